"""Overloads, their schemas, and the kernels that the dispatcher holds for them."""

from __future__ import annotations

import contextlib
import functools
import operator
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch._ops import HigherOrderOperator as HigherOrderOperator
from torch._ops import OpOverload as OpOverload
from torch._ops import OpOverloadPacket as OpOverloadPacket

_C: Any = torch._C
_Key = _C.DispatchKey

DispatchKey = _Key
COMPOSITE = "CompositeImplicitAutograd"
_DENSE_KEYS = ("CPU", "CUDA", "CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")
schema_of: Callable[[Any], Any] = operator.attrgetter("_schema")
packet_name: Callable[[Any], str] = operator.attrgetter("_opname")
all_names: Callable[[], list[str]] = _C._dispatch_get_all_op_names  # as "aten::add.Tensor"
is_dispatched: Callable[[str], bool] = _C._dispatch_has_kernel  # false for an op of TorchScript alone


def find(name: str) -> Any:
    """The overload for a name such as "aten::add.Tensor", or None if this build of torch lacks it."""
    namespace, _, rest = name.partition("::")
    packet, _, overload = rest.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace), packet, None), overload or "default", None)


def libraries_stamp() -> Any:
    """It changes when ops may have been defined, and is much cheaper than `all_names`."""
    return frozenset(torch.library._defs), len(torch.library._impls), len(torch.ops.loaded_libraries), len(sys.modules)


def overload_behind(op: Any) -> Any:
    """The overload of what `torch.library.custom_op` returns. Anything else is returned as it is."""
    return getattr(op, "_opoverload", op)


def has_kernel(name: str, key: str) -> bool:
    return bool(is_dispatched(name) and _C._dispatch_has_kernel_for_dispatch_key(name, key))


def has_dense_kernel(name: str) -> bool:
    return any(has_kernel(name, key) for key in _DENSE_KEYS)


def is_composite(op: Any) -> bool:
    return has_kernel(op.name(), COMPOSITE)


def run_kernel(op: Any, key: Any, /, *args: Any, **kwargs: Any) -> Any:
    return op._op_dk(key, *args, **kwargs)


def run_composite(op: Any, args: Any, kwargs: Any) -> Any:
    """torch's C++ definition of a composite, never a Python decomposition of it."""
    if not _C._is_torch_function_mode_enabled():
        return op._op_dk(_Key.CompositeImplicitAutograd, *args, **kwargs)
    if op.namespace != "aten":  # its Python may name devices, so the mode stays on
        return _past_function_modes(op, _Key.Undefined, *args, **kwargs)
    with _C.DisableTorchFunction():
        return op._op_dk(_Key.CompositeImplicitAutograd, *args, **kwargs)


def _past_function_modes(op: Any, key: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`_op_dk` hands a function mode the op without its key, and the mode's call of that would come back here."""
    return op.redispatch(_C.DispatchKeySet(key), *args, **kwargs)


def fake_implementation(op: Any) -> Callable[..., Any] | None:
    """What a custom op's author registered to stand in for its kernel."""
    definition = torch._library.custom_ops._maybe_get_opdef(op)
    if definition is not None and definition._abstract_fn is None:
        return (lambda *args, **kwargs: None) if not op._schema.returns else None
    kernel = torch._library.simple_registry.singleton.find(op.name()).fake_impl.kernel
    if kernel is not None:
        return kernel.func  # type: ignore[no-any-return]
    if _C._dispatch_has_kernel(op.name()) and _C._dispatch_has_kernel_for_dispatch_key(op.name(), "Meta"):
        return functools.partial(_past_function_modes, op, _Key.Meta)
    return None


def fake_context(context: Any) -> contextlib.AbstractContextManager[Any]:
    """Makes `torch.library.get_ctx()` return `context`."""
    return torch._library.fake_impl.set_ctx_getter(lambda: context)


def onednn_takes_half(dtype: torch.dtype) -> bool:
    """Whether this machine's processor has the instructions for bfloat16, or for float16."""
    ops = torch.ops.mkldnn
    return bool(ops._is_mkldnn_bf16_supported() if dtype is torch.bfloat16 else ops._is_mkldnn_fp16_supported())
