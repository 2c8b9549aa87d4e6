"""Convolutions, normalisations, pooling and dropout."""

from __future__ import annotations

from typing import Any

import torch

from meta_kernels.core.layout import suggested_format
from meta_kernels.costs.kernels.calls import Call, model
from meta_kernels.costs.kernels.reductions import accumulator_bytes, reduce

_CUDNN = "cuDNN's scratch for convolutions is not counted: cuDNN picks its size at run time."


@model("native_dropout")
def dropout(call: Call, a: Any) -> None:
    call.results(1, 0)


@model("convolution _convolution cudnn_convolution")
def convolution(call: Call, a: Any) -> None:
    layout = suggested_format(call.outputs[0])
    call.contiguous(a.self if hasattr(a, "self") else a.input, layout)
    call.contiguous(a.weight, layout)
    call.note(_CUDNN)


@model("convolution_backward")
def convolution_backward(call: Call, a: Any) -> None:
    formats = {suggested_format(a.input), suggested_format(a.weight)} - {torch.contiguous_format}
    layout = formats.pop() if formats else torch.contiguous_format
    call.contiguous(a.input, layout)
    if a.transposed:
        call.contiguous(a.grad_output, layout)
    elif a.output_mask[0]:
        call.results(0)
        call.free(call.contiguous(a.grad_output, layout))
    if a.output_mask[1] and not a.transposed:
        gradient = call.contiguous(a.grad_output, layout)
        call.results(int(a.output_mask[0]))
        call.free(gradient)
    call.results()
    if a.output_mask[2]:
        dims = [dim for dim in range(a.grad_output.ndim) if dim != 1]
        reduce(call, a.grad_output, dims, accumulator_bytes(a.grad_output.dtype))
    call.note(_CUDNN)


@model("cudnn_batch_norm _batch_norm_with_update _batch_norm_no_update")
def cudnn_batch_norm(call: Call, a: Any) -> None:
    call.results(0, 1, 2)
    call.result_of_size(3, 0)  # cuDNN keeps a reserve only for kernels that are fused with an activation


@model("native_layer_norm _fused_rms_norm native_layer_norm_backward _fused_rms_norm_backward")
def layer_norm(call: Call, a: Any) -> None:
    call.contiguous(a.input)
    call.results()
    call.contiguous(getattr(a, "grad_out", None))
