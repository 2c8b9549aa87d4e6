import pytest
import torch

from compile_backend import backend, check, plan


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch.compiler.reset()


@pytest.fixture(autouse=True)
def no_gap(request, monkeypatch):
    """The backend would hide a failure of its own, and run the graph as written."""
    if "a_failure_of_ours" not in request.node.name:
        for module in (check, backend):
            monkeypatch.setattr(module, "unless_gap", lambda work: work())


@pytest.fixture
def merging_on_cpu(monkeypatch):
    """Makes a GPU's plans on the CPU too, where their values can be had."""
    monkeypatch.setattr(plan, "MERGES_ON", ("cuda", "cpu"))


@pytest.fixture(params=["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])
def device(request):
    return request.param
