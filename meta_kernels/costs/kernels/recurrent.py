"""Recurrent cells, and cuDNN's recurrent layers."""

from __future__ import annotations

from typing import Any

from meta_kernels.core.checks import product
from meta_kernels.core.reshaping import permuted
from meta_kernels.core.spec import TensorSpec
from meta_kernels.costs.kernels.calls import Call, model
from meta_kernels.costs.kernels.reductions import accumulator_bytes, reduce
from symbolic import Size

_KEPT = (1, 1, 5, 4)  # by mode: vectors of the hidden size that each cell keeps of each token
_ESTIMATE = "cuDNN's reserve and scratch for recurrent layers are estimates: cuDNN picks their sizes at run time."
_GATES = (1, 1, 4, 3)


def _by_time(x: TensorSpec, a: Any) -> TensorSpec:
    return permuted(x, (1, 0, 2)) if a.batch_first and x.ndim == 3 else x


def _vector_bytes(a: Any) -> Size:
    size: Size = product(a.input.shape[:-1]) * a.hidden_size * (1 + a.bidirectional) * a.input.dtype.itemsize
    return size


def _workspace(a: Any) -> Size:
    """A copy of the weights, and every token's gates."""
    return sum(weight.nbytes for weight in a.weight) + _vector_bytes(a) * (_GATES[a.mode] + 2)


@model("_thnn_fused_lstm_cell _thnn_fused_gru_cell")
def cell(call: Call, a: Any) -> None:
    call.results(len(call.outputs) - 1)


@model("_thnn_fused_lstm_cell_backward_impl _thnn_fused_gru_cell_backward")
def cell_backward(call: Call, a: Any) -> None:
    call.results()
    for gates in call.outputs[: 2 if "gru" in call.name else 1] if a.has_bias else ():
        reduce(call, gates, (0,), accumulator_bytes(gates.dtype))


@model("_cudnn_rnn")
def layers(call: Call, a: Any) -> None:
    call.note(_ESTIMATE)
    call.contiguous(_by_time(a.input, a))
    call.results(0, 1, 2)
    if a.weight_buf is None:
        call.results(4)
    call.result_of_size(4, 0)
    call.scratch(_workspace(a))
    call.result_of_size(3, a.train * _vector_bytes(a) * (a.num_layers * (_KEPT[a.mode] + 1) - 1))


@model("_cudnn_rnn_backward")
def layers_backward(call: Call, a: Any) -> None:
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
