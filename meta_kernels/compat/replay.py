"""What the replay of a module's call asks of torch's private parts."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch.nn import Module
from torch.nn.modules import module as _home
from torch.utils._device import DeviceContext

_C: Any = torch._C
_TORCH = os.path.dirname(torch.__file__)
_DEVICES = ("cpu", "cuda")

# The entries of a module's `__dict__` that torch's own call and `__getattr__` read.
HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
MEMBERS = ("_parameters", "_buffers", "_modules", "_compiled_call_impl", "forward")
_GLOBAL_HOOKS = [getattr(_home, f"_global{name}") for name in HOOKS]
# That code itself, which reads nothing else.
CALL_PATH = frozenset(id(each.__code__) for each in (Module._wrapped_call_impl, Module._call_impl, Module.__getattr__))
# The files whose functions do nothing but compute, or hand a call to the function mode.
PURE_FILES = tuple(
    os.path.join(_TORCH, *name.split("/"))
    for name in ("nn/functional.py", "functional.py", "_tensor.py", "overrides.py", "_jit_internal.py", "_ops.py")
)
# The methods of symbolic numbers are here, beside functions of every sort. The prefixes tell the pure ones.
SYMBOL_FILES = (os.path.join(_TORCH, "__init__.py"), os.path.join(_TORCH, "fx", "experimental", ""))
PURE_PREFIXES = ("sym_", "_sym_", "_check", "_assert", "is_tensor", "guard_", "statically_known_")
# Objects whose attributes and calls lead only to ops.
OP_TYPES = (
    torch._ops.OpOverload,
    torch._ops.OpOverloadPacket,
    torch._ops._OpNamespace,
    type(torch.ops),
    type(_C._VariableFunctions),
)
_OP_HOMES = frozenset(f"torch._C._{name}" for name in ("nn", "fft", "linalg", "special"))
_READERS = ("is_", "_is_", "get_", "_get_", "_has_", "_are_", "_len_")
# These read or set what `surroundings` holds.
_OF_SURROUNDINGS = frozenset(
    {
        *("get_autocast_dtype", "_is_autocast_available", "set_autocast_enabled", "set_autocast_dtype"),
        *("set_autocast_cache_enabled", "autocast_increment_nesting", "autocast_decrement_nesting"),
        *("_set_grad_enabled", "_has_torch_function", "_has_torch_function_unary", "_has_torch_function_variadic"),
        *("_is_key_in_tls", "_get_obj_in_tls"),  # a compiler's flags, and a compiler has modes of its own
    }
)
SET_GRAD_ENABLED, ASSERT = _C._set_grad_enabled, torch._assert
keeps_graph = _C._autograd._get_current_graph_task_keep_graph
function_apply = vars(_C._FunctionBase)["apply"]


def is_op_or_switch(function: Any) -> bool:
    """For one that is written in C++."""
    if function.__qualname__.startswith("_VariableFunctionsClass.") or function.__module__ in _OP_HOMES:
        return True
    return function.__module__ in ("torch", "torch._C") and function.__name__ in _OF_SURROUNDINGS


def reads_setting(function: Any) -> bool:
    return function.__module__ in ("torch", "torch._C") and function.__name__.startswith(_READERS)


class Autocast(NamedTuple):
    dtypes: tuple[torch.dtype, ...]  # for the CPU and for CUDA
    is_enabled: tuple[bool, ...]
    has_cache: bool


def autocast() -> Autocast:
    dtypes, flags = tuple(map(_C.get_autocast_dtype, _DEVICES)), tuple(map(_C.is_autocast_enabled, _DEVICES))
    return Autocast(dtypes, flags, _C.is_autocast_cache_enabled())


def set_autocast(state: Autocast) -> None:
    for device, dtype, is_enabled in zip(_DEVICES, state.dtypes, state.is_enabled, strict=True):
        _C.set_autocast_dtype(device, dtype)
        _C.set_autocast_enabled(device, is_enabled)
    _C.set_autocast_cache_enabled(state.has_cache)


@contextlib.contextmanager
def keeping_autocast() -> Iterator[None]:
    before = autocast()
    try:
        yield
    finally:
        set_autocast(before)


def surroundings(mode: Any) -> Any:
    """This thread's state that decides what a call does, beside the `Target`.

    None if something besides this dispatch mode would see the call or its graph.
    """
    if _C._len_torch_dispatch_stack() != 1 or _C._get_dispatch_stack_at(0) is not mode or any(_GLOBAL_HOOKS):
        return None
    if _C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0 or _C._is_tracing():
        return None
    if _C.is_anomaly_enabled() or _C._autograd._profiler_enabled():
        return None
    keys = _C._dispatch_tls_local_include_set().raw_repr(), _C._dispatch_tls_local_exclude_set().raw_repr()
    return autocast(), is_in_autocast(), _C.is_inference_mode_enabled(), keys


def is_in_autocast() -> bool:
    """Whether a region is open, even one that turns it off. Its cache lasts as long."""
    _C.autocast_increment_nesting()
    return bool(_C.autocast_decrement_nesting() > 0)


def saved_tensor_hooks() -> Any:
    """The pair that is in force, or None."""
    return _C._autograd._top_saved_tensors_default_hooks(True)


def has_saved_tensor_hooks() -> bool:
    return bool(saved_tensor_hooks())


def default_devices(function_mode: Any) -> list[Any] | None:
    """Those that `torch.device` blocks have set. None unless calls go to this function mode and to no other."""
    modes = list(map(_C._get_function_stack_at, range(_C._len_torch_function_stack())))
    devices = [each.device if type(each) is DeviceContext else None for each in modes]
    is_alone = function_mode in modes and devices.count(None) == 1 and _C._is_torch_function_mode_enabled()
    return devices if is_alone else None


def is_whole_backward() -> bool:
    """Whether the running pass is for every leaf, as `backward()` is without `inputs`."""
    return bool(torch.autograd._is_checkpoint_valid())


def number_of(node: Any) -> int:
    return int(node._sequence_nr())
