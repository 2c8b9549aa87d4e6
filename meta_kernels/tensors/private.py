"""The private torch APIs that the spec-backed tensors use. A new torch release is this file's work."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

_C: Any = torch._C
_Key = _C.DispatchKey

device = _C.device
no_torch_function = _C._disabled_torch_function_impl
without_torch_function = _C.DisableTorchFunction
without_dispatch_modes = _C._DisableTorchDispatch
_AUTOCAST = functools.reduce(operator.or_, [_C.DispatchKeySet(getattr(_Key, n)) for n in dir(_Key) if "Autocast" in n])
_make_wrapper = torch.Tensor._make_wrapper_subclass
_make_subclass = torch.Tensor._make_subclass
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
# And when it reads the memory that a spec-backed tensor lacks.
NEEDS_VALUES = ("data is not allocated", "Cannot access data pointer")
# And when it fails in another way that only a stand-in could cause.
CANNOT_RUN = ("Could not run", "Expected IntList but got GenericList", "python object of type SpecTensor")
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
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # the wrapper that this asks for is slow, and imports Dynamo


def wrapper_subclass(cls: type, shape: Any, stride: Any, offset: Any, dtype: torch.dtype, where: torch.device) -> Any:
    # A storage size spares C++ working one out with symbolic arithmetic.
    return _make_wrapper(cls, shape, stride, offset, dtype=dtype, device=where, storage_size=0)


def fresh_copy(template: torch.Tensor) -> Any:
    """A tensor of the template's class and metadata, with no history and a version counter of its own."""
    with without_dispatch_modes(), without_torch_function():
        return _make_subclass(type(template), _get_data(template))


def can_copy() -> bool:
    """Under these, a copy would not be the kind of tensor that a new one is."""
    return not (torch.is_inference_mode_enabled() or _C._are_functorch_transforms_active())


def set_bits(tensor: torch.Tensor, is_conj: bool, is_neg: bool) -> None:
    _C._set_conj(tensor, is_conj)
    _C._set_neg(tensor, is_neg)


def copy_metadata(tensor: torch.Tensor, source: torch.Tensor) -> None:
    with without_torch_function(), without_dispatch_modes():
        _set_data(tensor, source)


def base_of(tensor: torch.Tensor) -> torch.Tensor | None:
    with without_torch_function():
        return tensor._base


def is_copying_gradients() -> bool:
    """Autograd is in a node that skips dimensions of size 1 only to save work."""
    node = _C._current_autograd_node()
    return node is not None and node.name().endswith(_SKIP_ONES)


def run_composite(op: Any, args: Any, kwargs: Any) -> Any:
    """torch's C++ definition of a composite, never a Python decomposition of it."""
    return op._op_dk(_Key.CompositeImplicitAutograd, *args, **kwargs)


@contextlib.contextmanager
def below_autograd() -> Iterator[None]:
    """Composites inside it reach a dispatch mode whole, whatever modes and transforms the caller is under."""
    keys = _C.DispatchKeySet(_Key.BackendSelect)
    with (
        _C._ForceDispatchKeyGuard(keys, _AUTOCAST),
        _C._AutoDispatchBelowADInplaceOrView(),
        _C._DisablePythonDispatcher(),
    ):
        yield


def fake_implementation(op: Any) -> Callable[..., Any] | None:
    """What a custom op's author registered to stand in for its kernel."""
    definition = torch._library.custom_ops._maybe_get_opdef(op)
    if definition is not None and definition._abstract_fn is None:
        return (lambda *args, **kwargs: None) if not op._schema.returns else None
    kernel = torch._library.simple_registry.singleton.find(op.name()).fake_impl.kernel
    if kernel is not None:
        return kernel.func  # type: ignore[no-any-return]
    if _C._dispatch_has_kernel(op.name()) and _C._dispatch_has_kernel_for_dispatch_key(op.name(), "Meta"):
        return lambda *args, **kwargs: op._op_dk(_Key.Meta, *args, **kwargs)
    return None


def fake_context(context: Any) -> contextlib.AbstractContextManager[Any]:
    """Makes `torch.library.get_ctx()` return `context`."""
    return torch._library.fake_impl.set_ctx_getter(lambda: context)
