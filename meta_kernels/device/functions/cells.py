"""`LSTMCell` and `GRUCell` on CUDA, where one kernel computes all the gates."""

from __future__ import annotations

from typing import Any

import torch

from meta_kernels.compat.ops import find
from meta_kernels.device.functions.mode import FunctionMode, handles
from meta_kernels.tensors.tensor import SpecTensor


@handles(torch.lstm_cell, torch.gru_cell)
def _cell(mode: FunctionMode, func: Any, *args: Any, **kwargs: Any) -> Any:
    is_lstm = func is torch.lstm_cell
    if (
        kwargs
        or len(args) != 6
        or type(args[0]) is not SpecTensor
        or not args[0].is_cuda
        or (is_lstm and len(args[1]) != 2)
    ):
        return mode.call(func, args, kwargs)
    x, state, weight, own_weight, *biases = args
    hidden, carried = state if is_lstm else (state, state)
    results = find(f"aten::_thnn_fused_{func.__name__}")(x @ weight.t(), hidden @ own_weight.t(), carried, *biases)
    return results[:2] if is_lstm else results[0]
