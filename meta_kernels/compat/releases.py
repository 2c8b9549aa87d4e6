"""The installed release of torch."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from meta_kernels.compat.errors import UnsupportedOp

TESTED = ((2, 13), (2, 14), (2, 15), (2, 16))


def installed() -> tuple[int, ...]:
    return tuple(map(int, torch.__version__.split(".")[:2]))


def untested() -> str | None:
    """What an answer has to assume, unless the tests run on this release."""
    if installed() in TESTED:
        return None
    first, last = ("{}.{}".format(*release) for release in (TESTED[0], TESTED[-1]))
    return f"torch {torch.__version__} is untested, and is taken to behave as {first} to {last} do"


@contextmanager
def blaming_untested() -> Iterator[None]:
    """Around an import of our modules. Some look up a private name at once, which an untested release may lack."""
    try:
        yield
    except (ImportError, AttributeError) as error:
        if installed() in TESTED:
            raise
        raise UnsupportedOp(f"torch {torch.__version__} is not supported ({type(error).__name__}: {error})") from error
