"""Convolutions, normalisations, pooling and dropout."""

from __future__ import annotations

from typing import Any

import torch

from meta_kernels.core.layout import suggested_format
from meta_kernels.core.spec import TensorSpec
from meta_kernels.core.target import SINCE_2_14, SINCE_2_15
from meta_kernels.costs.kernels.calls import Call, model
from meta_kernels.costs.kernels.reductions import accumulator_bytes, reduce

_NOT_COUNTED = "cuDNN's scratch for convolutions is not counted: cuDNN picks its size at run time."
_ESTIMATED = "cuDNN's scratch for convolutions is an estimate: cuDNN picks its size at run time."
_MEASURED = (9, 0)  # the least compute capability for which that scratch is known


@model("native_dropout")
def dropout(call: Call, a: Any) -> None:
    call.results(1, 0)


@model("native_group_norm native_group_norm_backward")
def group_norm(call: Call, a: Any) -> None:
    """Before 2.14 the callers make these copies."""
    if SINCE_2_14:
        layout = suggested_format(a.input) if SINCE_2_15 else torch.contiguous_format
        call.contiguous(getattr(a, "grad_out", None), layout)
        call.contiguous(a.input, layout)


def _cudnn_scratch(call: Call, a: Any, layout: torch.memory_format, *tensors: TensorSpec) -> None:
    """Tensor cores read channels last, so cuDNN transposes all three tensors of any other convolution.

    A 1x1 convolution is a plain product, and torch has its own kernel for a depthwise one.
    """
    call.note(_ESTIMATED if call.target.capability >= _MEASURED else _NOT_COUNTED)
    is_own = all(size == 1 for size in (*a.weight.shape[2:], *a.stride)) or (a.groups != 1 and a.weight.shape[1] == 1)
    if call.target.capability >= _MEASURED and layout is torch.contiguous_format and not is_own:
        call.briefly(sum(x.nbytes for x in (a.weight, *tensors)))


@model("convolution _convolution cudnn_convolution")
def convolution(call: Call, a: Any) -> None:
    x, layout = a.self if hasattr(a, "self") else a.input, suggested_format(call.outputs[0])
    call.contiguous(x, layout)
    call.contiguous(a.weight, layout)
    call.results()
    _cudnn_scratch(call, a, layout, x, call.outputs[0])


@model("convolution_backward")
def convolution_backward(call: Call, a: Any) -> None:
    formats = {suggested_format(a.input), suggested_format(a.weight)} - {torch.contiguous_format}
    layout = formats.pop() if formats else torch.contiguous_format
    call.contiguous(a.input, layout)
    if a.transposed:
        a.grad_output = call.packed(a.grad_output, layout)
    for place in range(a.output_mask[0] + a.output_mask[1]):
        if place == 0 and a.output_mask[0]:
            call.results(place)
        gradient = None if a.transposed else call.contiguous(a.grad_output, layout)
        call.results(place)
        _cudnn_scratch(call, a, layout, a.input, a.grad_output)
        call.free(gradient)
    call.results()
    if a.output_mask[2]:
        dims = [dim for dim in range(a.grad_output.ndim) if dim != 1]
        reduce(call, a.grad_output, dims, accumulator_bytes(a.grad_output.dtype))


@model("cudnn_batch_norm _batch_norm_with_update _batch_norm_no_update")
def cudnn_batch_norm(call: Call, a: Any) -> None:
    call.results(0, 1, 2)
    call.result_of_size(3, 0)  # cuDNN keeps a reserve only for kernels that are fused with an activation


@model("native_layer_norm _fused_rms_norm native_layer_norm_backward _fused_rms_norm_backward")
def layer_norm(call: Call, a: Any) -> None:
    call.contiguous(a.input)
    call.results()
    call.contiguous(getattr(a, "grad_out", None))
