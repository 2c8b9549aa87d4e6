"""Hands an op to the wrapper subclasses among its arguments, whose own code then runs over spec tensors."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch

from meta_kernels.compat import subclasses as compat
from meta_kernels.core.operators import operator_for
from meta_kernels.tensors.subclasses import is_wrapper, spec_tensors_in
from meta_kernels.tensors.tensor import revealed
from meta_kernels.tensors.trees import tensors_in

if TYPE_CHECKING:
    from meta_kernels.device.ops.mode import RecordingMode

NO_WRAPPER: Any = object()
_VIEW = torch.ops.aten.view.default


def dispatch(mode: RecordingMode, op: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """The op's result, `NotImplemented` to leave the call to torch, or `NO_WRAPPER` to leave it to the rules."""
    given = [x for x in tensors_in([args, list(kwargs.values())]) if is_wrapper(x)]
    if not given or (operator_for(op).is_query and not given[0].is_nested):
        return NO_WRAPPER
    if any(mode.adopt(x) is not x for x in given):  # C++ has passed one from outside the trace
        with mode:
            return op(*_adopted(mode, args), **{name: _adopted(mode, value) for name, value in kwargs.items()})
    if op is _VIEW:
        for x in spec_tensors_in(args[0]):
            mode.commit_guards(x)
    for cls in filter(set(map(type, given)).__contains__, types):
        if compat.dispatches_natively(cls):
            return NotImplemented
        if kwargs.get("device") is not None:
            kwargs = {**kwargs, "device": revealed(kwargs["device"])}
        with mode, compat.under_function_mode(mode.function_mode):
            if (result := cls.__torch_dispatch__(op, types, args, kwargs)) is not NotImplemented:
                return result
    return NotImplemented


def _adopted(mode: RecordingMode, value: Any) -> Any:
    if type(value) is list or type(value) is tuple:
        return type(value)(_adopted(mode, item) for item in value)
    return mode.adopt(value) if is_wrapper(value) else value
