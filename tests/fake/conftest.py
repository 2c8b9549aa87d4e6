import logging

import pytest


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call():
    """pytest gives torch's trace log a handler, and Dynamo then prints every graph into it."""
    logging.getLogger("torch.__trace").handlers.clear()
