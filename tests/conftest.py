import pytest
import torch

torch.set_num_threads(1)  # eager runs in forked children, and tests run side by side


@pytest.fixture
def kept_cublas_workspace(monkeypatch):
    """For figures from a release that keeps the workspace, as later ones do with TORCH_CUBLAS_WORKSPACE_CACHE=1."""
    monkeypatch.setattr("meta_kernels.core.kernel_calls.KEEPS_CUBLAS_WORKSPACE", True)


@pytest.fixture
def settable_flags(monkeypatch):
    """Importing torch's own test suite freezes those of `torch.backends`."""
    monkeypatch.setitem(torch.backends.flags_frozen.__globals__, "__allow_nonbracketed_mutation_flag", True)


@pytest.fixture(scope="session", autouse=True)
def no_autograd_threads():
    """The first backward pass starts one for each device, and FakeTensor makes one up. Forks could then run none."""
    torch.ones(1, requires_grad=True).sum().backward()
