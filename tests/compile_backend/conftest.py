import pytest
import torch

from compile_backend import plan


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch.compiler.reset()


@pytest.fixture
def merging_on_cpu(monkeypatch):
    """Makes a GPU's plans on the CPU too, where their values can be had."""
    monkeypatch.setattr(plan, "MERGES_ON", ("cuda", "cpu"))


@pytest.fixture(params=["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])
def device(request):
    return request.param
