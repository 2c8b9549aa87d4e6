"""Batch norm's gradients, and the steps that synchronised batch norm runs one by one."""

from __future__ import annotations

from typing import Any, TypeAlias

import torch

from meta_kernels.core import (
    FLOAT,
    Shape,
    TensorSpec,
    Truth,
    any_of,
    contiguous,
    eq,
    fail,
    guard_layout,
    in_format,
    is_contiguous,
    known,
    limits,
    negate,
    numel,
    preserving,
    require,
    require_dtype,
    require_shape,
    rule,
    same_dtype,
    sizes,
    suggested,
    suggested_format,
    to_accumulator,
)
from meta_kernels.core.kernel_limits import INT32_MAX, at_most, is_at_most, whole_blocks
from meta_kernels.rules.common import CUDA_FLOAT, Maybe
from meta_kernels.rules.norms.batch import (
    are_contiguous,
    channels_of,
    check_channels,
    check_cudnn_operands,
    is_packed,
    packed_format,
    require_suggested_format,
    runs_on_cudnn,
)
from meta_kernels.rules.norms.parameters import parameter_dtype

Gradients: TypeAlias = tuple[Maybe, Maybe, Maybe]


@rule("native_batch_norm_backward", dtypes=FLOAT)
def native_batch_norm_backward(
    grad_out: TensorSpec,
    input: TensorSpec,
    weight: Maybe,
    running_mean: Maybe,
    running_var: Maybe,
    save_mean: Maybe,
    save_invstd: Maybe,
    train: bool,
    eps: float,
    output_mask: tuple[bool, ...],
) -> Gradients:
    used = (save_mean, save_invstd) if train else (running_mean, running_var)
    require(None not in used, "the {} statistics are needed", "saved" if train else "running")
    channels = check_channels(channels_of(input), ("weight", "the mean", "the variance"), (weight, *used))
    require_shape(grad_out, input.shape, "grad_out")
    same_dtype(grad_out, input)
    if input.is_cuda:
        saved = [x for x in (save_mean, save_invstd) if x is not None and 0 not in x.shape]
        _check_statistics(input, *saved)
        is_fused = output_mask[0] and (train or any(output_mask[1:])) and not known(_has_channels_innermost(input))
        parameter_dtype(input, weight, *((running_mean, running_var) if is_fused else ()))
        return _cuda_gradients(grad_out, input, weight, saved, train, output_mask)
    vectors = [x for x in (weight, running_mean, running_var, save_mean, save_invstd) if x is not None]
    for x in vectors:  # even those that the kernel does not read
        sizes(x, 1, "the weight and each statistic")
    dtype = parameter_dtype(input, *vectors)
    vector = contiguous(input, (channels,), dtype)
    for_input, for_weight, for_bias = output_mask
    return (
        _cpu_grad_input(grad_out, input) if for_input else None,
        vector if for_weight else None,
        vector if for_bias else None,
    )


def _cpu_grad_input(grad_out: TensorSpec, input: TensorSpec) -> TensorSpec:
    memory_format = suggested_format(input, input.shape)
    if is_packed(grad_out) and suggested_format(grad_out, grad_out.shape) is memory_format:
        memory_format = packed_format(input)
    return in_format(input, memory_format)


def _cuda_gradients(
    grad_out: TensorSpec,
    input: TensorSpec,
    weight: Maybe,
    saved: list[TensorSpec],
    train: bool,
    output_mask: tuple[bool, ...],
) -> Gradients:
    for_input, for_weight, for_bias = output_mask
    if not (train or for_weight or for_bias):
        return contiguous(input) if for_input else None, None, None
    _, _, grad_weight, grad_bias = _reduce(grad_out, input, weight, saved, for_input, for_weight, for_bias)
    if not for_input:
        return None, grad_weight, grad_bias
    if train and _is_large(input):  # only the general kernel has 64-bit indices
        return suggested(input), grad_weight, grad_bias
    if train and not known(is_contiguous(input)) and not guard_layout(negate(_has_channels_innermost(input))):
        is_alike = known(_has_channels_innermost(grad_out)) and len(input.shape) == 4
        return preserving(input) if is_alike else suggested(input), grad_weight, grad_bias
    return contiguous(input), grad_weight, grad_bias


def _reduce(
    grad_out: TensorSpec,
    input: TensorSpec,
    weight: Maybe,
    saved: list[TensorSpec],
    for_input: bool,
    for_weight: bool,
    for_bias: bool,
) -> tuple[Maybe, Maybe, Maybe, Maybe]:
    total = contiguous(input, (input.shape[1],), to_accumulator(input.dtype))
    gradient = contiguous(total, (0,)) if weight is None else contiguous(weight, total.shape)
    if weight is None or not (for_input and for_weight and for_bias):
        # The channels-last kernel returns everything, whatever was asked for.
        is_general = negate(_has_channels_innermost(grad_out) & _has_channels_innermost(input))
        if not are_contiguous((weight, *saved)) or guard_layout(is_general):
            if weight is None and (for_weight or for_bias):
                fail("the gradients of the weight and the bias need a weight")
            sums = total if for_input else None
            return sums, sums, gradient if for_weight else None, gradient if for_bias else None
    return total, total, gradient, gradient


def _is_large(x: TensorSpec) -> bool:
    count = numel(x)
    return (type(count) is int or x.stride[1] == 1) and not is_at_most(count, INT32_MAX - 1, "a channels-last size")


def _has_channels_innermost(x: TensorSpec) -> Truth:
    """Whether the channels-last kernels take it. They have 32-bit indices."""
    if _is_large(x):
        return False
    formats = (torch.channels_last, torch.channels_last_3d)
    return any_of([*(is_contiguous(x, each) for each in formats), eq(x.stride[1], 1) & is_contiguous(x)])


@rule("batch_norm_backward", dtypes=FLOAT)
def batch_norm_backward(
    grad_out: TensorSpec,
    input: TensorSpec,
    weight: TensorSpec,
    running_mean: Maybe,
    running_var: Maybe,
    save_mean: Maybe,
    save_var: Maybe,
    update: bool,
    eps: float,
    output_mask: tuple[bool, ...],
    reserve: TensorSpec,
) -> Gradients:
    statistics = (running_mean, running_var, save_mean, save_var)
    if runs_on_cudnn(input, weight, weight, running_mean, running_var, True, eps):
        return cudnn_batch_norm_backward(input, grad_out, weight, *statistics, eps, reserve)
    return native_batch_norm_backward(grad_out, input, weight, *statistics, update, eps, output_mask)


@rule("cudnn_batch_norm_backward")
def cudnn_batch_norm_backward(
    input: TensorSpec,
    grad_output: TensorSpec,
    weight: TensorSpec,
    running_mean: Maybe,
    running_var: Maybe,
    save_mean: Maybe,
    save_var: Maybe,
    epsilon: float,
    reserve: TensorSpec,
) -> Gradients:
    check_cudnn_operands(input, weight, save_mean, save_var)
    for name, x in (("save_mean", save_mean), ("save_var", save_var)):
        require(x is not None and is_contiguous(x), "{} must be given, and contiguous", name)
    check_channels(channels_of(input), ("weight", "save_mean", "save_var"), (weight, save_mean, save_var))
    require_shape(grad_output, input.shape, "grad_output")
    same_dtype(input, grad_output)
    require_suggested_format(input)
    return suggested(input), contiguous(weight), contiguous(weight)


@rule("batch_norm_update_stats", dtypes=FLOAT)
def batch_norm_update_stats(
    input: TensorSpec, running_mean: Maybe, running_var: Maybe, momentum: float
) -> tuple[TensorSpec, TensorSpec]:
    channels = _check_vectors(input, running_mean=running_mean, running_var=running_var)
    require(numel(input) > 0, "the input cannot be empty, but has shape {}", input.shape)
    if input.is_cuda:
        require((running_mean is None) == (running_var is None), "give both running statistics, or neither")
        if running_mean is not None:
            require_dtype(running_mean, FLOAT, "running_mean")
    dtype = to_accumulator(input.dtype) if input.is_cuda else parameter_dtype(input, running_mean, running_var)
    statistic = contiguous(input, channels, dtype)
    return statistic, statistic


@rule("batch_norm_stats", dtypes=CUDA_FLOAT)
def batch_norm_stats(input: TensorSpec, eps: float) -> tuple[TensorSpec, TensorSpec]:
    statistic = contiguous(input, (channels_of(input),), to_accumulator(input.dtype))
    return statistic, statistic


@rule("batch_norm_elemt", dtypes=CUDA_FLOAT)
def batch_norm_elemt(
    input: TensorSpec, weight: Maybe, bias: Maybe, mean: TensorSpec, invstd: TensorSpec, eps: float
) -> TensorSpec:
    _check_vectors(input, weight=weight, bias=bias, mean=mean, invstd=invstd)
    if is_packed(input):  # the kernel for other layouts casts as it reads
        parameter_dtype(input, weight, bias)
        _check_statistics(input, mean, invstd)
    return preserving(input)


@rule("batch_norm_gather_stats", "batch_norm_gather_stats_with_counts")
def batch_norm_gather_stats(
    input: TensorSpec,
    mean: TensorSpec,
    invstd: TensorSpec,
    running_mean: Maybe,
    running_var: Maybe,
    momentum: float,
    eps: float,
    counts: TensorSpec | int,
) -> tuple[TensorSpec, TensorSpec]:
    require(input.is_cuda, "there is no {} kernel", input.device.type, like=NotImplementedError)
    replicas, channels = sizes(mean, 2, "mean")
    require_shape(invstd, mean.shape, "invstd")
    check_channels(channels, ("running_mean", "running_var"), (running_mean, running_var))
    like = running_mean or input  # picks the kernel's dtype
    require_dtype(like, FLOAT, "the running mean, or else the input,", NotImplementedError)
    _check_statistics(like, mean, invstd)
    same_dtype(like, running_var)
    if isinstance(counts, TensorSpec):
        require(sizes(counts, 1, "counts")[0] >= replicas, "counts needs an entry for each of {} replicas", replicas)
        same_dtype(like, counts)
    statistic = contiguous(mean, (channels,))
    return statistic, statistic


@rule("batch_norm_backward_reduce", dtypes=CUDA_FLOAT)
def batch_norm_backward_reduce(
    grad_out: TensorSpec,
    input: TensorSpec,
    mean: TensorSpec,
    invstd: TensorSpec,
    weight: Maybe,
    input_g: bool,
    weight_g: bool,
    bias_g: bool,
) -> tuple[Maybe, Maybe, Maybe, Maybe]:
    _check_backward_step(grad_out, input, mean, invstd, weight)
    return _reduce(grad_out, input, weight, [mean, invstd], input_g, weight_g, bias_g)


@rule("batch_norm_backward_elemt", dtypes=CUDA_FLOAT)
def batch_norm_backward_elemt(
    grad_out: TensorSpec,
    input: TensorSpec,
    mean: TensorSpec,
    invstd: TensorSpec,
    weight: Maybe,
    sum_dy: TensorSpec,
    sum_dy_xmu: TensorSpec,
    count: TensorSpec,
) -> TensorSpec:
    _check_backward_step(grad_out, input, mean, invstd, weight)
    _check_vectors(input, sum_dy=sum_dy, sum_dy_xmu=sum_dy_xmu)
    _check_statistics(input, sum_dy, sum_dy_xmu)
    require_dtype(count, torch.int32, "count")
    if known(is_contiguous(input)) or guard_layout(
        negate(_has_channels_innermost(grad_out) & _has_channels_innermost(input))
    ):
        return contiguous(input)
    return preserving(input)


def _check_backward_step(
    grad_out: TensorSpec, input: TensorSpec, mean: TensorSpec, invstd: TensorSpec, weight: Maybe
) -> None:
    _check_vectors(input, mean=mean, invstd=invstd, weight=weight)
    require_shape(grad_out, input.shape, "grad_out")
    same_dtype(grad_out, input)
    _check_statistics(input, mean, invstd)
    parameter_dtype(input, weight)


def _check_vectors(input: TensorSpec, **vectors: Maybe) -> Shape:
    shape = (channels_of(input),)
    for name, x in vectors.items():
        if x is not None:
            require_shape(x, shape, name)
    return shape


def _check_statistics(input: TensorSpec, *statistics: TensorSpec) -> None:
    for x in statistics:
        require_dtype(x, to_accumulator(input.dtype), "a statistic")


@limits("batch_norm_stats batch_norm_backward_reduce batch_norm_backward_elemt native_batch_norm_backward")
def channel_limits(result: Any, x: TensorSpec, *arguments: Any) -> None:
    at_most(x.shape[1], whole_blocks(512), "the number of batch norm's channels")
