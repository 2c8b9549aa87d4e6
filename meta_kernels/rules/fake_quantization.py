"""The fake quantisers of quantisation-aware training. All their tensors are ordinary ones."""

from __future__ import annotations

from typing import Any

import torch

from meta_kernels.core import (
    FLOAT,
    TensorSpec,
    apply,
    contiguous,
    numel,
    preserving,
    require,
    require_dtype,
    require_equal,
    require_shape,
    rule,
    sizes,
    wrap_dim,
)

_SCALES = frozenset({torch.float32, torch.bfloat16})
_ZERO_POINTS = frozenset({torch.int32, torch.float32, torch.float16})


def _values_and_mask(x: TensorSpec, low: int, high: int) -> tuple[TensorSpec, TensorSpec]:
    require(low <= high, "quant_min {} cannot be above quant_max {}", low, high)
    return preserving(x), preserving(x, torch.bool)


@rule("fake_quantize_per_tensor_affine_cachemask", dtypes=FLOAT)
def per_tensor(self: TensorSpec, scale: float, zero_point: int, low: int, high: int) -> tuple[TensorSpec, TensorSpec]:
    require((low <= zero_point) & (zero_point <= high), "zero_point {} is not from {} to {}", zero_point, low, high)
    return _values_and_mask(self, low, high)


@rule("_fake_quantize_per_tensor_affine_cachemask_tensor_qparams", dtypes=FLOAT)
def per_tensor_by_tensors(
    self: TensorSpec, scale: TensorSpec, zero_point: TensorSpec, is_enabled: TensorSpec, low: int, high: int
) -> tuple[TensorSpec, TensorSpec]:
    if self.is_cuda:  # the kernel reads the first element of each in place
        require_dtype(scale, torch.float32, "scale")
        require_dtype(zero_point, torch.int32, "zero_point")
        require_dtype(is_enabled, torch.int64, "fake_quant_enabled")
    else:
        for name, x in (("scale", scale), ("zero_point", zero_point), ("fake_quant_enabled", is_enabled)):
            require_equal(numel(x), 1, f"the size of {name} and 1")
    return _values_and_mask(self, low, high)


@rule("fake_quantize_per_channel_affine_cachemask", dtypes=FLOAT)
def per_channel(
    self: TensorSpec, scale: TensorSpec, zero_point: TensorSpec, axis: int, low: int, high: int
) -> tuple[TensorSpec, TensorSpec]:
    require_dtype(scale, _SCALES if self.is_cuda else torch.float32, "scale")
    require_dtype(zero_point, _ZERO_POINTS, "zero_point")
    _check_channels(self, scale, zero_point, axis)
    return _values_and_mask(self, low, high)


@rule("_fake_quantize_learnable_per_tensor_affine", dtypes=FLOAT)
def learnable_per_tensor(
    self: TensorSpec, scale: TensorSpec, zero_point: TensorSpec, low: int, high: int, grad_factor: float
) -> TensorSpec:
    _check_first_rows(scale, zero_point)
    return _values_and_mask(self, low, high)[0]


@rule("_fake_quantize_learnable_per_channel_affine", dtypes=FLOAT)
def learnable_per_channel(
    self: TensorSpec, scale: TensorSpec, zero_point: TensorSpec, axis: int, low: int, high: int, grad_factor: float
) -> TensorSpec:
    rounded = apply("clamp", apply("round", zero_point), low, high)
    return per_channel(self, scale, contiguous(rounded, None, torch.int32), axis, low, high)[0]


@rule("_fake_quantize_learnable_per_tensor_affine_backward")
def learnable_per_tensor_backward(
    grad: TensorSpec, self: TensorSpec, scale: TensorSpec, zero_point: TensorSpec, low: int, high: int, factor: float
) -> tuple[TensorSpec, TensorSpec, TensorSpec]:
    _check_first_rows(scale, zero_point)
    _check_learnable(grad, self, scale, zero_point, low, high)
    if 0 in self.shape:
        return self, scale, zero_point
    dtype = torch.float32
    return preserving(self, dtype), contiguous(scale, (1,), dtype), contiguous(zero_point, (1,), dtype)


@rule("_fake_quantize_learnable_per_channel_affine_backward")
def learnable_per_channel_backward(
    grad: TensorSpec,
    self: TensorSpec,
    scale: TensorSpec,
    zero_point: TensorSpec,
    axis: int,
    low: int,
    high: int,
    factor: float,
) -> tuple[TensorSpec, TensorSpec, TensorSpec]:
    _check_learnable(grad, self, scale, zero_point, low, high)
    _check_channels(self, scale, zero_point, axis)
    summed = contiguous(self, scale.shape if self.ndim > 1 else (), torch.float32)
    return preserving(self, torch.float32), summed, summed


def _check_channels(x: TensorSpec, scale: TensorSpec, zero_point: TensorSpec, axis: int) -> None:
    (count,) = sizes(scale, 1, "scale")
    require_shape(zero_point, (count,), "zero_point")
    wrap_dim(axis, x.ndim)
    require(0 <= axis < x.ndim, "axis must be from 0 to {}, but is {}", x.ndim - 1, axis)
    require_equal(count, x.shape[axis], "the number of scales and of channels")
    if not zero_point.dtype.is_floating_point:
        require(count > 0, "there must be a channel, as the least zero point is checked")


def _check_first_rows(scale: TensorSpec, zero_point: TensorSpec) -> None:
    for x in (scale, zero_point):
        require_equal(numel(apply("select.int", x, 0, 0)), 1, "the size of a parameter's first row and 1")


def _check_learnable(
    grad: TensorSpec, x: TensorSpec, scale: TensorSpec, zero_point: TensorSpec, low: int, high: int
) -> None:
    if x.dtype is not torch.bfloat16:  # with that, all are cast
        for name, operand in (("grad", grad), ("self", x), ("scale", scale), ("zero_point", zero_point)):
            require_dtype(operand, torch.float32, name)
    require_shape(grad, x.shape, "grad")
    require(low <= 0 <= high, "the range from {} to {} must hold 0", low, high)


@rule("_fused_moving_avg_obs_fq_helper", dtypes=FLOAT)
def observe_and_fake_quantize(
    self: TensorSpec,
    observer_on: TensorSpec,
    fake_quant_on: TensorSpec,
    running_min: TensorSpec,
    running_max: TensorSpec,
    scale: TensorSpec,
    zero_point: TensorSpec,
    averaging_const: float,
    quant_min: int,
    quant_max: int,
    ch_axis: int,
    per_row_fake_quant: bool,
    symmetric_quant: bool,
) -> tuple[TensorSpec, TensorSpec]:
    """What eager checks only while a flag's value is 1 is left unchecked."""
    require(ch_axis < len(self.shape), "ch_axis {} is out of range for rank {}", ch_axis, len(self.shape))
    if per_row_fake_quant and not self.is_cuda:
        require(ch_axis == 0, "per-row quantisation needs a ch_axis of 0, but it is {}", ch_axis)
    for name, flag in (("observer_on", observer_on), ("fake_quant_on", fake_quant_on)):
        require_equal(numel(flag), 1, f"the size of {name} and 1")
    return preserving(self), preserving(self, torch.bool)


@rule("_fused_moving_avg_obs_fq_helper_functional", dtypes=FLOAT)
def observe_and_fake_quantize_functional(self: TensorSpec, *arguments: Any) -> tuple[TensorSpec, ...]:
    results = observe_and_fake_quantize(self, *arguments)
    statistics, ch_axis, per_row = arguments[2:6], arguments[9], arguments[10]
    if per_row and 0 in statistics[0].shape:  # the first call sizes them
        return *results, *[contiguous(x, (self.shape[ch_axis],)) for x in statistics]
    return *results, *map(preserving, statistics)
