"""Recurrent layers on CUDA, which are one op of cuDNN's. Its backward is torch's own, with all that it refuses."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from meta_kernels.core.registry import find_op
from meta_kernels.device.ops.mode import RecordingMode
from meta_kernels.program import contents
from meta_kernels.rules.recurrent.layers import uses_cudnn

_MODES = {"rnn_relu": 0, "rnn_tanh": 1, "lstm": 2, "gru": 3}


def padded(cell: str, mode: RecordingMode, x: Any, hx: Any, *options: Any) -> Any:
    return _by_cudnn(cell, x, [], hx, *options) if uses_cudnn(x.spec) else None


def packed(cell: str, mode: RecordingMode, x: Any, batch_sizes: Any, hx: Any, *options: Any) -> Any:
    """Where values decide the sizes of the batches, the first stands for them all: no shape depends on the rest."""
    if not uses_cudnn(x.spec):
        return None
    values = contents.value_of(batch_sizes)
    counts = [(hx[0] if cell == "lstm" else hx).shape[1]] if values is None else values.tolist()
    return _by_cudnn(cell, x, counts, hx, *options)


def _by_cudnn(
    cell: str,
    x: Any,
    counts: list[Any],
    states: Any,
    weights: list[Any],
    has_biases: bool,
    layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool = False,
) -> Any:
    hx, cx = states if cell == "lstm" else (states, None)
    per_cell = len(weights) // (layers * (1 + bidirectional))
    widths = (states[1].shape[2], hx.shape[2]) if per_cell % 2 else (hx.shape[2], 0)
    # A module keeps its weights in one buffer, which so takes no more memory. It does not do that for bfloat16.
    buffer = None if x.dtype is torch.bfloat16 else x.new_empty(0)
    options = (layers, batch_first, dropout, train, bidirectional, counts, None)
    results = find_op("_cudnn_rnn")(x, weights, per_cell, buffer, hx, cx, _MODES[cell], *widths, *options)
    return results[: 3 if cell == "lstm" else 2]


KERNELS: dict[str, Callable[..., Any]] = {
    f"aten::{cell}.{overload}": partial(kernel, cell)
    for cell in _MODES
    for overload, kernel in (("input", padded), ("data", packed))
}
