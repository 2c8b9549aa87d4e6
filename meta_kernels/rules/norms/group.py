"""Group norm."""

from __future__ import annotations

from typing import Any

import torch

from meta_kernels.core import (
    FLOAT,
    HALF,
    Shape,
    Size,
    TensorSpec,
    contiguous,
    describe,
    eq,
    is_contiguous,
    limits,
    numel,
    require,
    require_equal,
    require_shape,
    rule,
    same_dtype,
    scratch,
    suggested,
    suggested_format,
    viewed,
)
from meta_kernels.core.kernel_calls import KernelCall
from meta_kernels.core.kernel_limits import GRID_YZ, INT32_MAX, at_most
from meta_kernels.core.target import SINCE_2_14, SINCE_2_15
from meta_kernels.rules.common import Maybe, has_elements
from meta_kernels.rules.norms.batch import channels_of
from meta_kernels.rules.norms.parameters import parameter_dtype


@rule("group_norm", dtypes=FLOAT)
def group_norm(
    input: TensorSpec, num_groups: int, weight: Maybe, bias: Maybe, eps: float, cudnn_enabled: bool
) -> TensorSpec:
    _check_parameters(input, channels_of(input), num_groups, weight, bias)
    _check_sample(input.shape[1:])
    return _output(input)


@rule("native_group_norm", dtypes=FLOAT)
def native_group_norm(
    input: TensorSpec, weight: Maybe, bias: Maybe, batch: Size, channels: Size, area: Size, groups: int, eps: float
) -> tuple[TensorSpec, TensorSpec, TensorSpec]:
    dtype = _check_parameters(input, channels, groups, weight, bias)
    require_equal(numel(input), batch * channels * area, "the number of elements and N * C * HxW")
    _check_sample((channels, area))
    if not SINCE_2_14:  # which makes a copy instead
        memory_format = torch.contiguous_format if input.is_cuda else suggested_format(input, input.shape)
        require(is_contiguous(input, memory_format), "the input must be contiguous, or on the CPU channels-last")
    statistic = contiguous(input, (batch, groups), dtype)
    return _output(input), statistic, statistic


@rule("native_group_norm_backward", dtypes=FLOAT)
def native_group_norm_backward(
    grad_out: TensorSpec,
    input: TensorSpec,
    mean: TensorSpec,
    rstd: TensorSpec,
    weight: Maybe,
    batch: Size,
    channels: Size,
    area: Size,
    groups: int,
    output_mask: tuple[bool, ...],
) -> tuple[Maybe, Maybe, Maybe]:
    for_input, for_weight, for_bias = output_mask
    same_dtype(grad_out, input)
    _check_parameters(input, channels, groups, weight, None)
    parameter_dtype(input, mean, rstd, weight)
    for x in (input, grad_out):
        require_equal(numel(x), batch * channels * area, "the number of elements and N * C * HxW")
    for x in (mean, rstd):
        require_equal(numel(x), batch * groups, "the numbers of saved statistics and of groups")
    if input.is_cuda and for_input and not SINCE_2_14:  # the kernel takes views of them, a row for each group
        width = channels // groups
        rows = (batch * groups, width * area) if weight is None else (batch * groups, width, area)
        for x in (input, grad_out):
            viewed(x, (batch, groups, width) if area == 1 else rows)
        if weight is None and area != 1:
            viewed(rstd, (batch * groups, 1))
    vector = contiguous(weight or input, (channels,))
    return _output(input) if for_input else None, vector if for_weight else None, vector if for_bias else None


def _check_parameters(input: TensorSpec, channels: Size, groups: int, weight: Maybe, bias: Maybe) -> torch.dtype:
    """Returns the dtype of the statistics."""
    require(groups > 0, "the number of groups must be positive, but is {}", groups)
    require(eq(channels % groups, 0), "{} channels cannot be split into {} groups", channels, groups)
    if weight is not None:
        require_shape(weight, (channels,), "weight")
    if bias is not None:
        require_shape(bias, (channels,), "bias")
    if not input.is_cuda:
        return parameter_dtype(input, weight, bias)
    casts_bias = weight is not None and input.dtype in HALF and all(size == 1 for size in input.shape[2:])
    return same_dtype(input, weight, None if casts_bias else bias)


def _check_sample(shape: Shape) -> None:
    require(not SINCE_2_14 or has_elements(shape), "only the batch can be empty")


def _output(input: TensorSpec) -> TensorSpec:
    return contiguous(input) if input.is_cuda and not SINCE_2_15 else suggested(input)


@limits("group_norm")
def group_norm_limits(result: Any, x: TensorSpec, groups: int, *options: Any) -> None:
    at_most(x.shape[0] * groups, INT32_MAX, "the number of groups in a batch")


@limits("native_group_norm")
def native_group_norm_limits(result: Any, *arguments: Any) -> None:
    at_most(numel(result[1]), INT32_MAX, "the number of groups in a batch")


@limits("native_group_norm_backward")
def group_norm_backward_limits(result: Any, *arguments: Any) -> None:
    batch, channels, area, groups, (for_input, *_) = arguments[5:]
    at_most(batch * (groups if area == 1 else channels), INT32_MAX, "the number of channels in a batch")
    if for_input:
        at_most(groups, GRID_YZ, "the number of groups, in group norm's backward,")


@scratch("native_group_norm.* native_group_norm_backward.*")
def group_norm_scratch(call: KernelCall, a: Any) -> None:
    """Before 2.14 the callers make these copies."""
    if SINCE_2_14:
        layout = suggested_format(a.input) if SINCE_2_15 else torch.contiguous_format
        call.contiguous(getattr(a, "grad_out", None), layout)
        call.contiguous(a.input, layout)


describe("group_norm", autocast="float32")
