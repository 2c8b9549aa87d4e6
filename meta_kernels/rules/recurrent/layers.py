"""Whole recurrent layers. Eager loops over the sequence; these rules leave its length symbolic."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from meta_kernels.core import (
    COMPLEX,
    FLOAT,
    REAL,
    ByDevice,
    Dtypes,
    Shape,
    Size,
    TensorSpec,
    check_dtype,
    contiguous,
    current_target,
    dense,
    describe,
    flops,
    is_contiguous,
    ne,
    product,
    require,
    require_shape,
    rule,
    same_dtype,
    sizes,
)
from meta_kernels.core.kernel_calls import tensor_arguments
from meta_kernels.core.kernel_limits import GRID_YZ, at_most
from meta_kernels.rules.recurrent.packing import check_counts, counts_apart

_GATED = ByDevice(cpu=FLOAT | COMPLEX, cuda=FLOAT)
# The number of gates, and the dtypes.
_CELLS: dict[str, tuple[int, Dtypes]] = {
    "rnn_relu": (1, ByDevice(cpu=REAL, cuda=FLOAT)),
    "rnn_tanh": (1, FLOAT | COMPLEX),
    "gru": (3, _GATED),
    "lstm": (4, _GATED),
}


def padded_layers(
    cell: str,
    input: TensorSpec,
    hx: Any,
    params: Sequence[TensorSpec],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> tuple[TensorSpec, ...]:
    length, batch, _ = sizes(input, 3, "input")
    if batch_first:
        length, batch = batch, length
    require(length > 0, "the sequence cannot be empty")
    if uses_cudnn(input):
        limit_steps(length)
    width, states = _check_layers(cell, input, hx, batch, params, has_biases, num_layers, bidirectional)
    return sequence_like(input, width, batch_first), *states


def packed_layers(
    cell: str,
    data: TensorSpec,
    batch_sizes: TensorSpec,
    hx: Any,
    params: Sequence[TensorSpec],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
) -> tuple[TensorSpec, ...]:
    sizes(data, 2, "data")
    length = check_counts(batch_sizes, "batch_sizes")
    require(length > 0, "the sequence cannot be empty")
    if uses_cudnn(data):
        limit_steps(length)
    width, states = _check_layers(cell, data, hx, None, params, has_biases, num_layers, bidirectional)
    return sequence_like(data, width, False), *states


for _cell in _CELLS:
    rule(f"{_cell}.input")(partial(padded_layers, _cell))
    rule(f"{_cell}.data", devices=counts_apart)(partial(packed_layers, _cell))


def uses_cudnn(input: TensorSpec) -> bool:
    if not input.is_cuda or input.dtype not in FLOAT or 0 in input.shape:
        return False
    gpu = current_target()
    return gpu.switches.cudnn and (input.dtype is not torch.bfloat16 or gpu.capability >= (8, 0))


def limit_steps(length: Size) -> None:
    at_most(length, GRID_YZ, "the length of a sequence in cuDNN's recurrent layers")


def sequence_like(input: TensorSpec, width: Size, batch_first: bool) -> TensorSpec:
    """A value for each step of the input. Time is outermost in memory, even with `batch_first`."""
    shape = (*input.shape[:-1], width)
    return dense(input, shape, (1, 0, 2)) if batch_first and len(shape) == 3 else contiguous(input, shape)


def weight_shapes(
    gates: int, inputs: Size, hidden: Size, projected: Size | None, layers: int, directions: int, has_biases: bool
) -> list[Shape]:
    """The shapes of `nn.RNNBase`'s parameters, in its order."""
    outputs = hidden if projected is None else projected
    shapes: list[Shape] = []
    for layer in range(layers):
        cell: list[Shape] = [(gates * hidden, directions * outputs if layer else inputs), (gates * hidden, outputs)]
        cell += [(gates * hidden,)] * 2 if has_biases else []
        cell += [] if projected is None else [(projected, hidden)]
        shapes += cell * directions
    return shapes


def check_weights(input: TensorSpec, weights: Sequence[TensorSpec], shapes: Sequence[Shape]) -> None:
    require(len(weights) == len(shapes), "the layers take {} parameters, but got {}", len(shapes), len(weights))
    same_dtype(input, *weights)
    for at, (weight, shape) in enumerate(zip(weights, shapes, strict=True)):
        if weight.shape != shape:
            require_shape(weight, shape, f"parameter {at}")


def _check_layers(
    cell: str,
    input: TensorSpec,
    hx: Any,
    batch: Size | None,
    params: Sequence[TensorSpec],
    has_biases: bool,
    layers: int,
    bidirectional: bool,
) -> tuple[Size, list[TensorSpec]]:
    """Returns the output's width and the final states. `batch` is None where only values tell it."""
    gates, dtypes = _CELLS[cell]
    states = hx if cell == "lstm" else (hx,)
    require(cell != "lstm" or len(states) == 2, "an LSTM takes two hidden states, but got {}", len(states))
    require(layers > 0, "num_layers must be positive, but is {}", layers)
    directions = 2 if bidirectional else 1
    is_projected = cell == "lstm" and len(params) == layers * directions * (5 if has_biases else 3)
    # oneDNN has no projections. Without it, the cell state is only a factor of a product, which promotes it.
    is_promoted = (
        is_projected and not input.is_cuda and torch.promote_types(states[-1].dtype, input.dtype) is input.dtype
    )
    check_dtype(same_dtype(input, *states[: 1 if is_promoted else 2]), input.device, dtypes)
    _, own_batch, outputs = sizes(states[0], 3, "the hidden state")
    hidden = sizes(states[-1], 3, "the cell state")[2]
    is_cudnn = uses_cudnn(input)
    for state in states:
        shape = (layers * directions, own_batch if batch is None else batch, state.shape[2])
        require_shape(state, shape, "a hidden state")
        require(not is_cudnn or is_contiguous(state), "cuDNN needs contiguous hidden states")
    if is_projected:
        require(ne(outputs, hidden), "a projection must change the hidden size, but both are {}", hidden)
    else:
        require_shape(states[0], states[-1].shape, "the hidden state, without a projection,")
    projected = outputs if is_projected else None
    check_weights(
        input, params, weight_shapes(gates, input.shape[-1], hidden, projected, layers, directions, has_biases)
    )
    return directions * outputs, [contiguous(input, state.shape) for state in states]


@flops("lstm.* gru.* rnn_tanh.* rnn_relu.*")
def recurrent_layers_flops(a: Any, result: Any) -> Size:
    return recurrence_flops(tensor_arguments(a)[0], a.params)


describe(
    "lstm.input lstm.data gru.input gru.data rnn_tanh.input rnn_tanh.data rnn_relu.input rnn_relu.data",
    autocast="recurrent",
)


def recurrence_flops(x: TensorSpec, weights: Any) -> Size:
    """Each token meets every matrix once."""
    return 2 * product(x.shape[:-1]) * sum(w.numel() for w in weights if w is not None and w.ndim == 2)
