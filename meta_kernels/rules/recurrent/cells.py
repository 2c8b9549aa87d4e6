"""CUDA's fused LSTM and GRU cells, which take gates that are already multiplied by the weights."""

from __future__ import annotations

from typing import Any

from meta_kernels.core import (
    TensorSpec,
    check_dtype,
    contiguous,
    describe,
    numel,
    require,
    require_equal,
    require_shape,
    rule,
    same_dtype,
    scratch,
    sizes,
)
from meta_kernels.core.kernel_calls import KernelCall
from meta_kernels.rules.common import CUDA_FLOAT, Maybe
from meta_kernels.rules.reductions.staging import accumulator_bytes, stage_reduction

_GRU_SAVED = 5  # values that a GRU cell keeps for each hidden unit


@rule("_thnn_fused_lstm_cell", dtypes=CUDA_FLOAT)
def lstm_cell(
    input_gates: TensorSpec, hidden_gates: TensorSpec, cx: TensorSpec, input_bias: Maybe, hidden_bias: Maybe
) -> tuple[TensorSpec, TensorSpec, TensorSpec]:
    _check_gates(4, input_gates, hidden_gates, cx, input_bias, hidden_bias)
    return contiguous(cx), contiguous(cx), contiguous(input_gates)


@rule("_thnn_fused_gru_cell", dtypes=CUDA_FLOAT)
def gru_cell(
    input_gates: TensorSpec, hidden_gates: TensorSpec, hx: TensorSpec, input_bias: Maybe, hidden_bias: Maybe
) -> tuple[TensorSpec, TensorSpec]:
    _check_gates(3, input_gates, hidden_gates, hx, input_bias, hidden_bias)
    return contiguous(hx), contiguous(hx, (hx.shape[0], _GRU_SAVED * hx.shape[1]))


@rule("_thnn_fused_lstm_cell_backward_impl")
def lstm_cell_backward(
    grad_hy: Maybe, grad_cy: Maybe, cx: TensorSpec, cy: TensorSpec, workspace: TensorSpec, has_bias: bool
) -> tuple[Maybe, Maybe, Maybe]:
    require(cx.is_cuda, "there is no {} kernel", cx.device.type, like=NotImplementedError)
    if grad_hy is None and grad_cy is None:
        return None, None, None
    check_dtype(same_dtype(cx, grad_hy, grad_cy, cy, workspace), cx.device, CUDA_FLOAT)
    batch, hidden = sizes(cx, 2, "cx")
    for name, x in (("grad_hy", grad_hy), ("grad_cy", grad_cy), ("cy", cy)):
        if x is not None:
            require_shape(x, cx.shape, name)
    gates = sizes(workspace, 2, "workspace")[1]
    require_equal(numel(workspace), 4 * batch * hidden, "the sizes of the workspace and of four gates")
    return contiguous(workspace), contiguous(cx), contiguous(cx, (gates,)) if has_bias else None


@rule("_thnn_fused_gru_cell_backward", dtypes=CUDA_FLOAT)
def gru_cell_backward(grad_hy: TensorSpec, workspace: TensorSpec, has_bias: bool) -> tuple[Maybe, ...]:
    batch, hidden = sizes(grad_hy, 2, "grad_hy")
    require_shape(workspace, (batch, _GRU_SAVED * hidden), "workspace")
    gates = contiguous(grad_hy, (batch, 3 * hidden), same_dtype(grad_hy, workspace))
    bias = contiguous(grad_hy, (3 * hidden,)) if has_bias else None
    return gates, gates, contiguous(grad_hy), bias, bias


def _check_gates(
    count: int, input_gates: TensorSpec, hidden_gates: TensorSpec, state: TensorSpec, *biases: Maybe
) -> None:
    batch, width = sizes(input_gates, 2, "input_gates")
    require_shape(hidden_gates, (batch, width), "hidden_gates")
    sizes(state, 2, "the state")
    require_equal(count * numel(state), batch * width, f"the sizes of the gates and of {count} states")
    same_dtype(input_gates, hidden_gates, state, *biases)
    require(biases[0] is None or biases[1] is not None, "input_bias needs hidden_bias")
    for bias in biases:
        if bias is not None:
            require_shape(bias, (width,), "a bias")


@scratch("_thnn_fused_lstm_cell.* _thnn_fused_gru_cell.*")
def cell_scratch(call: KernelCall, a: Any) -> None:
    call.results(len(call.outputs) - 1)


@scratch("_thnn_fused_lstm_cell_backward_impl.* _thnn_fused_gru_cell_backward.*")
def cell_backward_scratch(call: KernelCall, a: Any) -> None:
    call.results()
    for gates in call.outputs[: 2 if "gru" in call.name else 1] if a.has_bias else ():
        stage_reduction(call, gates, (0,), accumulator_bytes(gates.dtype))


describe("_thnn_fused_lstm_cell _thnn_fused_gru_cell lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell", autocast="lower")
