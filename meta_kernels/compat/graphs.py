"""The private torch functions that Dynamo's graphs call, and the private APIs that `propagate` uses."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch._functorch import predispatch
from torch._higher_order_ops.flat_apply import flat_apply
from torch.utils._python_dispatch import _disable_current_modes

_C: Any = torch._C

# `Node.args` and `Node.kwargs`, without the two Python calls that those properties cost.
arguments_of = operator.attrgetter("_args", "_kwargs")


def calls_of(nodes: list[Any]) -> Iterator[tuple[Any, Any, Any, Any]]:
    """Each node with its target, `args` and `kwargs`. Reading them here is faster than `arguments_of` for each."""
    return zip(nodes, [n.target for n in nodes], [n._args for n in nodes], [n._kwargs for n in nodes], strict=True)


ASSERTIONS = (torch._check, torch._assert)
ENTER_AUTOCAST = torch.amp.autocast_mode._enter_autocast
EXIT_AUTOCAST = torch.amp.autocast_mode._exit_autocast
GET_DATA = _C._autograd._get_data_attr
# These change no result's spec.
IGNORED = (
    _C._set_grad_enabled,
    _C._log_api_usage_once,
    predispatch.lazy_load_decompositions,
    torch.autograd.grad_mode._enter_inference_mode,
    torch.autograd.grad_mode._exit_inference_mode,
)
ENTER_VMAP = (predispatch._vmap_increment_nesting, _C._functorch._vmap_increment_nesting)
EXIT_VMAP = (predispatch._vmap_decrement_nesting, _C._functorch._vmap_decrement_nesting)
VMAP_STEPS = (
    *ENTER_VMAP,
    *EXIT_VMAP,
    *[getattr(home, f"_{verb}_batch_dim") for home in (predispatch, _C._functorch) for verb in ("add", "remove")],
    predispatch.lazy_load_decompositions,
    flat_apply,  # how export writes an `autograd.Function` under vmap
)
_TENSOR_API = (
    *[f"torch._C._{name}" for name in ("nn", "fft", "linalg", "special")],
    *[f"torch.{name}" for name in ("functional", "nn.functional", "nn.init", "_tensor", "_ops", "_jit_internal")],
)


def batch_dims(tensor: torch.Tensor) -> list[int]:
    """The dimensions that vmap hides, in the order in which to take them off the plain tensor."""
    if not _C._functorch.is_batchedtensor(tensor):
        return []
    return [*batch_dims(_C._functorch.get_unwrapped(tensor)), _C._functorch.maybe_get_bdim(tensor)]


def is_non_tensor_call(function: Any) -> bool:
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
