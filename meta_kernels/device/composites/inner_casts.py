"""Kernels that are no composites, and yet call a matrix product that autocast then casts.

The dispatch mode cannot see that autocast is on, so the level above tells it. The casts come below autograd, which
thus saves the tensors that it would in eager.
"""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any

import torch

from meta_kernels.compat.ops import find
from meta_kernels.core.errors import UnsupportedOp
from meta_kernels.core.operators import operator_for
from meta_kernels.device.ops.internals import ANSWERS
from meta_kernels.device.ops.mode import RecordingMode
from meta_kernels.device.state.log import Log
from meta_kernels.device.threads import running
from meta_kernels.tensors.tensor import device_of

_TO = find("aten::_to_copy")
_dtype: ContextVar[torch.dtype | None] = ContextVar("dtype of the inner casts", default=None)


def call(first: Any, carry_on: Callable[[], Any]) -> Any:
    """Runs one of `OPS`, whose first operand is `first`."""
    device = device_of(first).type
    is_cast = device != "meta" and torch.is_autocast_enabled(device)
    token = _dtype.set(torch.get_autocast_dtype(device) if is_cast else None)
    try:
        return carry_on()
    finally:
        _dtype.reset(token)


def _answer(op: Any, cast: Callable[..., Any], log: Log, *args: Any, **kwargs: Any) -> Any:
    dtype = _dtype.get()
    return NotImplemented if dtype is None else cast(running().mode, dtype, op, args, kwargs)


def _lowered(mode: RecordingMode, dtype: torch.dtype, x: Any) -> Any:
    is_cast = isinstance(x, torch.Tensor) and x.dtype.is_floating_point and x.dtype not in (torch.float64, dtype)
    return mode.run(operator_for(_TO), (x,), {"dtype": dtype}) if is_cast else x


def _cast_result(mode: RecordingMode, dtype: torch.dtype, op: Any, args: Any, kwargs: Any) -> Any:
    """The product comes last, after steps in the operands' own dtype."""
    return _lowered(mode, dtype, mode.run(operator_for(op), args, kwargs))


def _cast_operands(mode: RecordingMode, dtype: torch.dtype, op: Any, args: Any, kwargs: Any) -> Any:
    return mode.run(operator_for(op), [_lowered(mode, dtype, x) for x in args], kwargs)


def _cast_on_cpu(mode: RecordingMode, dtype: torch.dtype, op: Any, args: Any, kwargs: Any) -> Any:
    return (_unknown if args[0].is_cuda else _cast_operands)(mode, dtype, op, args, kwargs)


def _unknown(mode: RecordingMode, dtype: torch.dtype, op: Any, args: Any, kwargs: Any) -> Any:
    raise UnsupportedOp(f"autocast casts some of the steps inside {op}, in a way that is not known; turn autocast off")


OPS = {
    "aten::linalg_pinv.atol_rtol_tensor": _cast_result,
    "aten::affine_grid_generator": _cast_result,
    "aten::affine_grid_generator_backward": _cast_result,
    "aten::_euclidean_dist": _cast_operands,
    "aten::_transformer_encoder_layer_fwd": _cast_on_cpu,
    "aten::_native_multi_head_attention": _unknown,
    "aten::_cdist_forward": _unknown,
}
ANSWERS.update({id(find(name)): partial(_answer, find(name), cast) for name, cast in OPS.items()})
