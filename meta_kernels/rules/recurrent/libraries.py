"""The recurrent layers of cuDNN and oneDNN. Buffers whose size the library picks get a fresh symbol."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from meta_kernels.core import (
    HALF,
    NO_KERNEL,
    ByDevice,
    Shape,
    Size,
    TensorSpec,
    contiguous,
    describe,
    fail,
    flops,
    make,
    numel,
    permuted,
    product,
    require,
    require_dtype,
    require_equal,
    require_shape,
    rule,
    same_dtype,
    scratch,
    sizes,
    unknown_size,
    view_of,
)
from meta_kernels.core.kernel_calls import KernelCall
from meta_kernels.core.spec import as_device
from meta_kernels.rules.common import CUDA_FLOAT, Maybe, onednn_takes, require_contiguous
from meta_kernels.rules.recurrent.layers import (
    check_weights,
    limit_steps,
    recurrence_flops,
    sequence_like,
    weight_shapes,
)

ONEDNN = ByDevice(cpu=HALF | {torch.float32}, cuda=NO_KERNEL)
_LSTM = 2
_GATES = {0: 1, 1: 1, _LSTM: 4, 3: 3}  # by mode: ReLU, tanh, LSTM, GRU
_KEPT = (1, 1, 5, 4)  # by mode: vectors of the hidden size that each cell keeps of each token
_ESTIMATE = "cuDNN's reserve and scratch for recurrent layers are estimates: cuDNN picks their sizes at run time."


@rule("_cudnn_rnn_flatten_weight", dtypes=CUDA_FLOAT)
def cudnn_rnn_flatten_weight(
    weights: Sequence[TensorSpec],
    per_cell: int,
    input_size: Size,
    mode: int,
    hidden_size: Size,
    proj_size: Size,
    num_layers: int,
    batch_first: bool,
    bidirectional: bool,
) -> TensorSpec:
    require(len(weights) > 0, "the list of weights cannot be empty")
    shapes = _weight_shapes(per_cell, input_size, mode, hidden_size, proj_size, num_layers, bidirectional)
    check_weights(weights[0], weights, shapes)
    return _weight_buffer(weights[0], shapes)


@rule("_cudnn_rnn", dtypes=CUDA_FLOAT)
def cudnn_rnn(
    input: TensorSpec,
    weights: Sequence[TensorSpec],
    per_cell: int,
    weight_buf: Maybe,
    hx: TensorSpec,
    cx: Maybe,
    mode: int,
    hidden_size: Size,
    proj_size: Size,
    num_layers: int,
    batch_first: bool,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_sizes: Shape,
    dropout_state: Maybe,
) -> tuple[TensorSpec, ...]:
    layers = (mode, hidden_size, proj_size, num_layers, bidirectional)
    width = _check_cudnn(input, weights, per_cell, hx, cx, batch_first, batch_sizes, *layers)
    return (
        sequence_like(input, width, batch_first),
        contiguous(hx),
        contiguous(hx, (0,)) if cx is None else contiguous(cx),
        contiguous(input, (unknown_size() if train else 0,), torch.uint8),
        weight_buf or _weight_buffer(input, [weight.shape for weight in weights]),
    )


@rule("_cudnn_rnn_backward", dtypes=CUDA_FLOAT)
def cudnn_rnn_backward(
    input: TensorSpec,
    weights: Sequence[TensorSpec],
    per_cell: int,
    weight_buf: TensorSpec,
    hx: TensorSpec,
    cx: Maybe,
    output: TensorSpec,
    grad_output: Maybe,
    grad_hy: Maybe,
    grad_cy: Maybe,
    mode: int,
    hidden_size: Size,
    proj_size: Size,
    num_layers: int,
    batch_first: bool,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_sizes: Shape,
    dropout_state: Maybe,
    reserve: TensorSpec,
    output_mask: tuple[bool, ...],
) -> tuple[Maybe, Maybe, Maybe, list[Maybe]]:
    if grad_output is None and grad_hy is None and grad_cy is None:
        return None, None, None, [None] * len(weights)
    require(train, "cuDNN's backward needs a forward pass in training mode")
    require(cx is not None or not output_mask[2], "only an LSTM has a gradient of cx")
    layers = (mode, hidden_size, proj_size, num_layers, bidirectional)
    width = _check_cudnn(input, weights, per_cell, hx, cx, batch_first, batch_sizes, *layers)
    require_shape(output, (*input.shape[:-1], width), "output")
    _check_gradients((grad_output, output), (grad_hy, hx), (grad_cy, cx))
    gradients: list[Maybe] = []
    for weight in map(contiguous, weights if output_mask[3] else ()):
        # With biases they are views of one buffer, in cuDNN's own order.
        offset = unknown_size(sum(map(numel, weights))) if per_cell >= 4 else 0
        gradients.append(view_of(weight, weight.shape, weight.stride, offset))
    return sequence_like(input, input.shape[-1], batch_first), contiguous(hx), cx and contiguous(cx), gradients


@rule("_cudnn_init_dropout_state")
def cudnn_init_dropout_state(
    dropout: float, train: bool, seed: int, dtype: torch.dtype | None, layout: Any, device: Any, pin_memory: Any
) -> TensorSpec:
    require(
        device is not None and as_device(device).type == "cuda", "there is only a CUDA kernel", like=NotImplementedError
    )
    require(dtype is torch.uint8, "the state must be uint8, but dtype is {}", dtype)
    require(train and dropout > 0, "there is a state only for dropout in training")
    return make((unknown_size(),), (1,), torch.uint8, as_device(device))


def _check_cudnn(
    input: TensorSpec,
    weights: Sequence[TensorSpec],
    per_cell: int,
    hx: TensorSpec,
    cx: Maybe,
    batch_first: bool,
    batch_sizes: Shape,
    mode: int,
    hidden: Size,
    projected: Size,
    layers: int,
    bidirectional: bool,
) -> Size:
    """Returns the output's width."""
    sizes(input, 2 if batch_sizes else 3, "input")
    batch = batch_sizes[0] if batch_sizes else input.shape[0 if batch_first else 1]
    limit_steps(len(batch_sizes) or input.shape[1 if batch_first else 0])
    directions, outputs = 2 if bidirectional else 1, projected or hidden
    require(cx is None or mode == _LSTM, "only an LSTM takes cx")
    same_dtype(input, hx, cx)
    for name, state, width in (("hx", hx, outputs), ("cx", cx, hidden)):
        if state is not None:
            require_shape(state, (layers * directions, batch, width), name)
            require_contiguous(state, name)
    shapes = _weight_shapes(per_cell, input.shape[-1], mode, hidden, projected, layers, bidirectional)
    check_weights(input, weights, shapes)
    return directions * outputs


def _weight_shapes(
    per_cell: int, inputs: Size, mode: int, hidden: Size, projected: Size, layers: int, bidirectional: bool
) -> list[Shape]:
    if mode not in _GATES:
        fail("the mode must be from 0 to 3, but is {}", mode)
    return weight_shapes(_GATES[mode], inputs, hidden, projected or None, layers, 1 + bidirectional, per_cell >= 4)


def _weight_buffer(like: TensorSpec, shapes: Sequence[Shape]) -> TensorSpec:
    least = sum(map(product, shapes))
    return contiguous(like, (unknown_size(None, least if isinstance(least, int) else 0),))


@rule("mkldnn_rnn_layer", dtypes=ONEDNN)
def onednn_lstm_layer(
    input: TensorSpec,
    weight_ih: TensorSpec,
    weight_hh: TensorSpec,
    bias_ih: TensorSpec,
    bias_hh: TensorSpec,
    hx: TensorSpec,
    cx: TensorSpec,
    reverse: bool,
    batch_sizes: Shape,
    mode: int,
    hidden_size: int,
    num_layers: int,
    has_biases: bool,
    *options: bool,
) -> tuple[TensorSpec, ...]:
    """One direction of one layer, time first. The answer is for grad mode: without it there is no workspace."""
    biases = (bias_ih, bias_hh) if has_biases else ()
    _check_onednn(input, (weight_ih, weight_hh, *biases), hx, cx, mode, hidden_size)
    workspace = contiguous(input, (unknown_size(),), torch.uint8)
    return sequence_like(input, hidden_size, False), contiguous(hx), contiguous(cx), workspace


@rule("mkldnn_rnn_layer_backward", dtypes=ONEDNN)
def onednn_lstm_layer_backward(
    input: TensorSpec,
    weight_ih: TensorSpec,
    weight_hh: TensorSpec,
    bias_ih: TensorSpec,
    bias_hh: TensorSpec,
    hx: TensorSpec,
    cx: TensorSpec,
    output: TensorSpec,
    hy: TensorSpec,
    cy: TensorSpec,
    grad_output: Maybe,
    grad_hy: Maybe,
    grad_cy: Maybe,
    reverse: bool,
    mode: int,
    hidden_size: int,
    num_layers: int,
    has_biases: bool,
    *options: Any,
) -> tuple[Maybe, ...]:
    if grad_output is None and grad_hy is None and grad_cy is None:
        return (None,) * 7
    biases = (bias_ih, bias_hh) if has_biases else ()
    _check_onednn(input, (weight_ih, weight_hh, *biases), hx, cx, mode, hidden_size)
    require_shape(output, (*input.shape[:2], hidden_size), "output")
    _check_gradients((grad_output, output), (grad_hy, hx), (grad_cy, cx))
    same_dtype(input, output, hy)
    same_dtype(cx, cy)
    require_dtype(options[-1], torch.uint8, "workspace")
    for gradient in (grad_output, grad_hy, grad_cy):
        if gradient is not None and input.dtype is torch.float32:  # for any other input, they are cast
            require_dtype(gradient, ONEDNN.cpu, "a gradient")
    bias = (4 * hidden_size,)
    shapes = (input.shape, weight_ih.shape, weight_hh.shape, bias, bias, hx.shape, cx.shape)
    return tuple([contiguous(input, shape, torch.float32) for shape in shapes])


def _check_onednn(
    input: TensorSpec, weights: Sequence[TensorSpec], hx: TensorSpec, cx: TensorSpec, mode: int, hidden: int
) -> None:
    require(mode == _LSTM, "oneDNN runs only LSTMs, whose mode is {}, but got {}", _LSTM, mode)
    require(onednn_takes(input.dtype), "on this processor, oneDNN does not take {}", input.dtype)
    same_dtype(input, hx)
    require_dtype(cx, frozenset({input.dtype, torch.float32}), "cx")
    _, batch, inputs = sizes(input, 3, "input")
    check_weights(input, weights, weight_shapes(4, inputs, hidden, None, 1, 1, len(weights) == 4))
    for state in (hx, cx):
        require_equal(numel(state), batch * hidden, "the size of a state and batch * hidden_size")


def _check_gradients(*pairs: tuple[Maybe, Maybe]) -> None:
    for gradient, x in pairs:
        if gradient is not None and x is not None:
            require_equal(numel(gradient), numel(x), "the sizes of a result and of its gradient")


def _by_time(x: TensorSpec, a: Any) -> TensorSpec:
    return permuted(x, (1, 0, 2)) if a.batch_first and x.ndim == 3 else x


def _vector_bytes(a: Any) -> Size:
    size: Size = product(a.input.shape[:-1]) * a.hidden_size * (1 + a.bidirectional) * a.input.dtype.itemsize
    return size


def _workspace(a: Any) -> Size:
    """A copy of the weights, and every token's gates."""
    return sum(weight.nbytes for weight in a.weight) + _vector_bytes(a) * (_GATES[a.mode] + 2)


@scratch("_cudnn_rnn.*")
def layers_scratch(call: KernelCall, a: Any) -> None:
    call.note(_ESTIMATE)
    call.contiguous(_by_time(a.input, a))
    call.results(0, 1, 2)
    if a.weight_buf is None:
        call.results(4)
    call.result_of_size(4, 0)
    call.scratch(_workspace(a))
    call.result_of_size(3, a.train * _vector_bytes(a) * (a.num_layers * (_KEPT[a.mode] + 1) - 1))


@scratch("_cudnn_rnn_backward.*")
def layers_backward_scratch(call: KernelCall, a: Any) -> None:
    states = 2 + (a.cx is not None)
    for state, gradient in ((a.hx, a.grad_hy), (a.cx, a.grad_cy)):
        if state is not None and gradient is None:
            call.temporary(state)
    copies = [call.contiguous(x and _by_time(x, a)) for x in (a.input, a.grad_output)]
    call.results(*range(states))
    call.briefly(_workspace(a))
    call.free(*copies)
    if a.output_mask[3]:
        call.contiguous(_by_time(a.input, a))
        for place in range(states, len(call.outputs)):  # they lie in one buffer, which the first stands for
            call.result_of_size(place, sum(weight.nbytes for weight in a.weight) if place == states else 0)
        call.scratch(_workspace(a))


flops("_cudnn_rnn.*")(lambda a, result: recurrence_flops(a.input, a.weight))


flops("_cudnn_rnn_backward.*")(lambda a, result: recurrence_flops(a.input, a.weight) * (1 + a.output_mask[3]))


flops("mkldnn_rnn_layer.*")(lambda a, result: recurrence_flops(a.input, (a.weight0, a.weight1)))


flops("mkldnn_rnn_layer_backward.*")(lambda a, result: 2 * recurrence_flops(a.input, (a.weight1, a.weight2)))


describe("_cudnn_rnn", autocast="recurrent")
