"""Making tensors without data, and the modes that answer for them."""

from __future__ import annotations

import contextlib
import functools
import operator
import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _pop_mode, _push_mode

_C: Any = torch._C
_Key = _C.DispatchKey

device = _C.device
no_torch_function = _C._disabled_torch_function_impl
without_torch_function = _C.DisableTorchFunction
with_torch_function = _C._EnableTorchFunction
without_dispatch_modes = _C._DisableTorchDispatch
_AUTOCAST = functools.reduce(operator.or_, [_C.DispatchKeySet(getattr(_Key, n)) for n in dir(_Key) if "Autocast" in n])
_ABOVE_KERNELS = functools.reduce(
    operator.or_,
    map(_C.DispatchKeySet, (_Key.Python, _Key.PythonTLSSnapshot, _Key.ADInplaceOrView, _Key.AutogradFunctionality)),
    _AUTOCAST,
)
_BACKEND_SELECT = _C.DispatchKeySet(_Key.BackendSelect)
_make_wrapper = torch.Tensor._make_wrapper_subclass
_make_subclass = torch.Tensor._make_subclass
_below_views = _C._AutoDispatchBelowADInplaceOrView
_get_data = _C.TensorBase.data.__get__
_set_data = _C.TensorBase.data.__set__

_SKIP_ONES = (
    "AccumulateGrad",
    "CopySlices",
    "AsStridedBackward0",
    "AsStridedBackward1",
    "MmBackward0",
    "AddmmBackward0",
    "RepeatBackward0",
)

# What C++ says when it needs a plain int and meets a symbol.
NEEDS_KNOWN_SIZES = ("with symbolic sizes/strides", "only concrete integers", "when unpacking SymInt", "NYI")
# The same from an internal assertion, in a kernel that takes a list of sizes as plain ints.
NEEDS_LIST_OF_INTS = "Expected IntList but got GenericList"
# And when it reads the memory that a spec-backed tensor lacks.
NEEDS_VALUES = ("data is not allocated", "Cannot access data pointer")
# And when it fails in another way that only a stand-in could cause.
CANNOT_RUN = ("Could not run", "python object of type SpecTensor")
# Composites that read a tensor's memory through a pointer without asking, which would end the process.
READS_MEMORY = frozenset(
    f"aten::{name}"
    for name in (
        *("lstm.data", "gru.data", "rnn_tanh.data", "rnn_relu.data"),
        *("_pad_packed_sequence", "_pack_padded_sequence_backward"),
        *("_saturate_weight_to_fp16", "fbgemm_pack_gemm_matrix_fp16"),
        *("_sobol_engine_ff_", "_sobol_engine_initialize_state_"),
    )
)


class DispatchMode(TorchDispatchMode):
    """torch's own `with` also sets flags of the whole process, which threads that overlap would leave set."""

    def __enter__(self) -> Any:
        _push_mode(self)
        return self

    def __exit__(self, *exception: Any) -> None:
        _pop_mode()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # the wrapper that this asks for is slow, and imports Dynamo


def wrapper_subclass(cls: type, shape: Any, stride: Any, offset: Any, dtype: torch.dtype, where: torch.device) -> Any:
    # A storage size spares C++ working one out with symbolic arithmetic.
    return _make_wrapper(cls, shape, stride, offset, dtype=dtype, device=where, storage_size=0)


def template_of(tensor: torch.Tensor) -> torch.Tensor:
    """A plain tensor with its metadata, for `fresh_copy` alone."""
    with without_dispatch_modes(), without_torch_function():
        return _get_data(tensor)  # type: ignore[no-any-return]


def fresh_copy(cls: type, template: torch.Tensor) -> Any:
    """A tensor with the template's metadata, no history, and a version counter of its own."""
    with _below_views():
        return _make_subclass(cls, template)


def can_copy() -> bool:
    """Under these, a copy would not be the kind of tensor that a new one is."""
    return not (torch.is_inference_mode_enabled() or _C._are_functorch_transforms_active())


def set_bits(tensor: torch.Tensor, is_conj: bool, is_neg: bool) -> None:
    _C._set_conj(tensor, is_conj)
    _C._set_neg(tensor, is_neg)


def copy_metadata(tensor: torch.Tensor, source: torch.Tensor) -> None:
    with without_torch_function(), without_dispatch_modes():
        _set_data(tensor, source)


def is_in_backward() -> bool:
    return _C._current_autograd_node() is not None


def is_copying_gradients() -> bool:
    """Autograd is in a node that skips dimensions of size 1 only to save work."""
    node = _C._current_autograd_node()
    return node is not None and node.name().endswith(_SKIP_ONES)


@contextlib.contextmanager
def below_autograd() -> Iterator[None]:
    """Composites inside it reach a dispatch mode whole, whatever modes and transforms the caller is under."""
    with (
        _C._ForceDispatchKeyGuard(_BACKEND_SELECT, _AUTOCAST),
        _below_views(),
        _C._DisablePythonDispatcher(),
    ):
        yield


def negative_view(tensor: torch.Tensor) -> torch.Tensor:
    return tensor._neg_view()


def mark_as_parameter(tensor: torch.Tensor) -> None:
    """Makes a subclass's instance pass `isinstance(tensor, nn.Parameter)`."""
    tensor._is_param = True


def register_hooks_again(tensor: torch.Tensor) -> None:
    """After a swap of its contents: the Python object keeps the hooks, and setting them tells C++."""
    with without_torch_function():
        for name in ("_backward_hooks", "_post_accumulate_grad_hooks"):
            if (hooks := getattr(tensor, name)) is not None:
                setattr(tensor, name, hooks)


def is_recorded_by_proxies() -> bool:
    return _C._get_dispatch_mode(_C._TorchDispatchModeKey.PROXY) is not None


def disguised(real: torch.device) -> torch.device:
    """C++ is shown `cuda:N` as `meta:N`, which needs no driver, and whose index survives composites and backward."""
    return device("meta", real.index or 0) if real.type == "cuda" else real


def undisguised(shown: torch.device) -> torch.device:
    return shown if shown.type != "meta" or shown.index is None else device("cuda", shown.index)


def is_in_users_check() -> bool:
    """Whether a node's method was called by a `torch._check` that stands outside torch."""
    frame, is_check = sys._getframe(2), False
    while frame.f_back and frame.f_globals.get("__name__") in ("torch", "torch.fx.experimental.symbolic_shapes"):
        frame, is_check = frame.f_back, is_check or frame.f_code.co_name.startswith("_check")
    return is_check and not str(frame.f_globals.get("__name__")).startswith(("torch.", "meta_kernels."))


def plain_kernels() -> contextlib.AbstractContextManager[None]:
    """Calls inside it go straight to their kernels, past every mode, transform, cast and autograd."""
    return _C._ForceDispatchKeyGuard(_BACKEND_SELECT, _ABOVE_KERNELS)  # type: ignore[no-any-return]
