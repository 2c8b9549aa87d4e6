"""The private torch functions that Dynamo's graphs call, and the private APIs that `propagate` uses."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

_C: Any = torch._C

ASSERTIONS = (torch._check, torch._assert)
ENTER_AUTOCAST = torch.amp.autocast_mode._enter_autocast
EXIT_AUTOCAST = torch.amp.autocast_mode._exit_autocast
GET_DATA = _C._autograd._get_data_attr
# These change no result's spec.
IGNORED = (
    _C._set_grad_enabled,
    _C._log_api_usage_once,
    torch.autograd.grad_mode._enter_inference_mode,
    torch.autograd.grad_mode._exit_inference_mode,
)
_TENSOR_API = (
    *[f"torch._C._{name}" for name in ("nn", "fft", "linalg", "special")],
    *[f"torch.{name}" for name in ("functional", "nn.functional", "nn.init", "_tensor", "_ops", "_jit_internal")],
)


def is_machinery(function: Any) -> bool:
    """Whether it is a function of torch's that is no op on tensors. It may switch a mode, a stream or a transform."""
    module = getattr(function, "__module__", None) or ""
    if module == "torch":
        return not hasattr(_C._VariableFunctions, function.__name__)
    return module.startswith("torch.") and not module.startswith(_TENSOR_API)


@contextlib.contextmanager
def without_modes() -> Iterator[None]:
    """A compiler calls its backend under a fake mode of its own, which must not see our tensors."""
    no_modes = _disable_current_modes() if _C._len_torch_dispatch_stack() else contextlib.nullcontext()
    with no_modes, _C._DisablePythonDispatcher():
        yield
