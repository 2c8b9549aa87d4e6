"""Tensor subclasses: telling their kinds apart, opening wrappers, and the constructors that make their instances."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor

_C: Any = torch._C
# These describe a plain tensor, or become one.
_STAND_FOR_PLAIN = (FakeTensor, FunctionalTensor, torch.nn.parameter.UninitializedTensorMixin)  # type: ignore[attr-defined]

MAKE_SUBCLASS = torch.Tensor, "_make_subclass"
MAKE_WRAPPER = torch.Tensor, "_make_wrapper_subclass"
overriding = torch.overrides._get_overloaded_args  # the arguments whose `__torch_function__` is due, in order


class Kind(Enum):
    PLAIN = auto()  # it changes no call, as `nn.Parameter`
    FUNCTION = auto()  # a plain tensor below its `__torch_function__`
    WRAPPER = auto()  # its `__torch_dispatch__` answers every op


@functools.lru_cache(256)
def kind_of(cls: Any) -> Kind:
    if cls is torch.Tensor or issubclass(cls, _STAND_FOR_PLAIN):
        return Kind.PLAIN
    if cls.__torch_dispatch__ is not _C._disabled_torch_dispatch_impl:
        return Kind.WRAPPER
    return Kind.PLAIN if cls.__torch_function__ is _C._disabled_torch_function_impl else Kind.FUNCTION


def can_open(tensor: torch.Tensor) -> bool:
    return hasattr(type(tensor), "__tensor_flatten__") and hasattr(type(tensor), "__tensor_unflatten__")


def opened(tensor: Any) -> tuple[dict[str, Any], Any]:
    """A wrapper's members by name, most of which are tensors, and whatever else it is rebuilt from."""
    names, context = tensor.__tensor_flatten__()
    return {name: getattr(tensor, name) for name in names}, context


@functools.lru_cache(256)
def dispatches_natively(cls: type) -> bool:
    """DTensor's dispatch is written in C++, and only torch can call it."""
    return any(base.__name__ == "DTensor" and base.__module__.startswith("torch.") for base in cls.__mro__)


def wants_real_tensors() -> bool:
    """Whether dispatch modes are turned off."""
    return bool(_C._dispatch_tls_is_dispatch_key_excluded(_C.DispatchKey.Python))


@contextlib.contextmanager
def under_function_mode(mode: Any) -> Iterator[None]:
    """Turns the mode on, although torch is in the middle of a call that it handled."""
    with contextlib.ExitStack() as stack:
        if _C._is_torch_function_all_disabled():
            stack.enter_context(_C._EnableTorchFunction())
            stack.enter_context(_C.DisableTorchFunctionSubclass())
        if not any(_C._get_function_stack_at(at) is mode for at in range(_C._len_torch_function_stack())):
            stack.enter_context(mode)
        yield


def call_function(overriders: Sequence[Any], func: Any, args: Any, kwargs: Any) -> Any:
    """Offers a call to each subclass in turn, as torch does."""
    types = tuple(map(type, overriders))
    for x in overriders:
        if (result := x.__torch_function__(func, types, args, kwargs)) is not NotImplemented:
            return result
    raise TypeError(f"no implementation of {getattr(func, '__name__', func)} is found for {list(types)}")
