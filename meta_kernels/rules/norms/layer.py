"""Layer norm and RMS norm, which normalise the trailing dimensions."""

from __future__ import annotations

from typing import Any

import torch

from meta_kernels.core import (
    COMPLEX,
    FLOAT,
    ByDevice,
    Shape,
    TensorSpec,
    contiguous,
    contiguous_strides,
    current_target,
    describe,
    eq,
    fail,
    is_contiguous,
    iterate,
    limits,
    preserving,
    product,
    require,
    require_dtype,
    require_equal,
    require_shape,
    result_type,
    rule,
    same_dtype,
    scratch,
    suggested_format,
    to_accumulator,
)
from meta_kernels.core.kernel_calls import KernelCall
from meta_kernels.core.kernel_limits import INT32_MAX, at_most
from meta_kernels.core.ordering import is_static
from meta_kernels.core.target import SINCE_2_14
from meta_kernels.rules.common import CUDA_FLOAT, Maybe
from meta_kernels.rules.norms.parameters import parameter_dtype


@rule("layer_norm", dtypes=FLOAT)
def layer_norm(
    input: TensorSpec, normalized_shape: Shape, weight: Maybe, bias: Maybe, eps: float, cudnn_enable: bool
) -> TensorSpec:
    _check_shapes(input, normalized_shape, weight, bias)
    _statistic_dtype(input, weight, bias)
    return contiguous(input)


@rule("native_layer_norm", dtypes=FLOAT)
def native_layer_norm(
    input: TensorSpec, normalized_shape: Shape, weight: Maybe, bias: Maybe, eps: float
) -> tuple[TensorSpec, TensorSpec, TensorSpec]:
    _check_shapes(input, normalized_shape, weight, bias)
    statistic = _statistic(input, normalized_shape, _statistic_dtype(input, weight, bias))
    return contiguous(input), statistic, statistic


@rule("native_layer_norm_backward", dtypes=FLOAT)
def native_layer_norm_backward(
    grad_out: TensorSpec,
    input: TensorSpec,
    normalized_shape: Shape,
    mean: TensorSpec,
    rstd: TensorSpec,
    weight: Maybe,
    bias: Maybe,
    output_mask: tuple[bool, ...],
) -> tuple[Maybe, ...]:
    _check_shapes(input, normalized_shape, weight, bias)
    dtype = _statistic_dtype(input, weight, bias if output_mask[2] else None)
    _check_saved(grad_out, input, normalized_shape, dtype, mean, rstd)
    return _gradients(output_mask, input=input, weight=weight, bias=bias)


@rule("rms_norm", dtypes=FLOAT | COMPLEX)
def rms_norm(input: TensorSpec, normalized_shape: Shape, weight: Maybe, eps: float | None) -> TensorSpec:
    _check_shapes(input, normalized_shape, weight, None, ValueError)
    return (
        contiguous(input) if uses_fused_rms_norm(input, weight) else _unfused_rms_norm(input, normalized_shape, weight)
    )


def uses_fused_rms_norm(input: TensorSpec, weight: Maybe) -> bool:
    is_fusable = input.is_cuda and not input.dtype.is_complex and (weight is None or weight.dtype is input.dtype)
    return is_fusable and suggested_format(input, input.shape) is torch.contiguous_format


@rule("_fused_rms_norm", dtypes=ByDevice(cpu=FLOAT | COMPLEX, cuda=FLOAT))
def fused_rms_norm(
    input: TensorSpec, normalized_shape: Shape, weight: Maybe, eps: float | None
) -> tuple[TensorSpec, TensorSpec]:
    _check_shapes(input, normalized_shape, weight, None)
    rstd = _statistic(input, normalized_shape, to_accumulator(input.dtype))
    if input.is_cuda:
        return contiguous(input, None, same_dtype(input, weight)), rstd
    return _unfused_rms_norm(input, normalized_shape, weight), rstd


def _unfused_rms_norm(input: TensorSpec, normalized_shape: Shape, weight: Maybe) -> TensorSpec:
    """Elementwise products in the accumulator's dtype, made contiguous unless the input is channels-last."""
    is_channels_last = suggested_format(input, input.shape) is not torch.contiguous_format
    if not is_channels_last and (input.stride == contiguous_strides(input.shape) or not is_static(input.shape)):
        return contiguous(input)
    dtype = to_accumulator(input.dtype)
    upcast = input if dtype is input.dtype else preserving(input, dtype)
    output = iterate((upcast, _statistic(input, normalized_shape, dtype)), dtype)
    if weight is not None:
        dtype = result_type(output, weight)
        output = iterate((output, weight), dtype, dtype)
    return preserving(output, input.dtype) if is_channels_last or is_contiguous(output) else contiguous(input)


@rule("_fused_rms_norm_backward", dtypes=CUDA_FLOAT)
def fused_rms_norm_backward(
    grad_out: TensorSpec,
    input: TensorSpec,
    normalized_shape: Shape,
    rstd: TensorSpec,
    weight: Maybe,
    output_mask: tuple[bool, ...],
) -> tuple[Maybe, ...]:
    _check_shapes(input, normalized_shape, weight, None)
    _check_saved(grad_out, input, normalized_shape, _statistic_dtype(input, weight, None), rstd)
    return _gradients(output_mask, input=input, weight=weight)


def _check_shapes(
    input: TensorSpec, normalized_shape: Shape, weight: Maybe, bias: Maybe, like: type[Exception] = RuntimeError
) -> None:
    """`like` is what eager raises for an input of too low a rank."""
    require(len(normalized_shape) > 0, "normalized_shape cannot be empty")
    if weight is not None:
        require_shape(weight, normalized_shape, "weight")
    if bias is not None:
        require_shape(bias, normalized_shape, "bias")
    trailing = input.shape[-len(normalized_shape) :]
    if trailing != normalized_shape:
        reason = "the input's shape {} must end in the normalized shape {}"
        shapes = list(input.shape), list(normalized_shape)
        require(len(trailing) == len(normalized_shape), reason, *shapes, like=like)
        for size, wanted in zip(trailing, normalized_shape, strict=True):
            require(eq(size, wanted), reason, *shapes)


def _statistic_dtype(input: TensorSpec, weight: Maybe, bias: Maybe) -> torch.dtype:
    if input.is_cuda:
        return to_accumulator(same_dtype(input, weight, bias))
    return parameter_dtype(input, weight, bias)


def _statistic(input: TensorSpec, normalized_shape: Shape, dtype: torch.dtype) -> TensorSpec:
    count = len(normalized_shape)
    return contiguous(input, input.shape[:-count] + (1,) * count, dtype)


def _check_saved(
    grad_out: TensorSpec, input: TensorSpec, normalized_shape: Shape, dtype: torch.dtype, *statistics: TensorSpec
) -> None:
    require_shape(grad_out, input.shape, "grad_out")
    same_dtype(grad_out, input)
    rows = input.shape[: -len(normalized_shape)]
    for x in statistics:
        if x.shape[: -len(normalized_shape)] != rows:
            require_equal(product(x.shape), product(rows), "the numbers of saved statistics and of rows")
        require_dtype(x, dtype, "a saved statistic")


def _gradients(output_mask: tuple[bool, ...], **operands: Maybe) -> tuple[Maybe, ...]:
    gradients = []
    for is_wanted, (name, x) in zip(output_mask, operands.items(), strict=True):
        if is_wanted and x is None:
            fail("the gradient of the {} was asked for, but there is none", name)
        gradients.append(contiguous(x) if is_wanted and x is not None else None)
    return tuple(gradients)


@limits("layer_norm native_layer_norm _fused_rms_norm")
def layer_norm_limits(result: Any, x: TensorSpec, normalized_shape: Shape, *options: Any) -> None:
    at_most(product(x.shape[: -len(normalized_shape)]), INT32_MAX, "the number of rows that are normalised")


@limits("rms_norm")
def rms_norm_limits(result: TensorSpec, x: TensorSpec, normalized_shape: Shape, weight: Any, eps: Any) -> None:
    is_fused = not x.dtype.is_complex and (weight is None or weight.dtype is x.dtype)
    if is_fused and result.stride == contiguous_strides(result.shape):
        layer_norm_limits(result, x, normalized_shape)


@limits("native_layer_norm_backward _fused_rms_norm_backward")
def layer_norm_backward_limits(
    result: Any, grad: TensorSpec, x: TensorSpec, normalized_shape: Shape, *options: Any
) -> None:
    layer_norm_limits(result, x, normalized_shape)
    at_most(product(normalized_shape), INT32_MAX, "the length of the rows that are normalised")
    if len(normalized_shape) > 1 and any(gradient is not None for gradient in result[1:]) and not SINCE_2_14:
        # Its kernel for many short rows returns gradients of the last size alone, which autograd refuses.
        is_long = product(normalized_shape) // 32 >= current_target().processors // 2
        rows = product(x.shape[: -len(normalized_shape)])
        at_most(rows, 65_536, "the number of short rows of several dimensions, in this backward,", unless=is_long)


@scratch("native_layer_norm.* _fused_rms_norm.* native_layer_norm_backward.* _fused_rms_norm_backward.*")
def layer_norm_scratch(call: KernelCall, a: Any) -> None:
    call.contiguous(a.input)
    call.results()
    call.contiguous(getattr(a, "grad_out", None))


describe("layer_norm native_layer_norm rms_norm", autocast="float32")
describe("layer_norm native_layer_norm native_layer_norm_backward", strides="ignored")
