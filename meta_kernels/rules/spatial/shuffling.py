"""Ops that move elements between the channels and the spatial dimensions."""

from __future__ import annotations

from typing import Any

import torch

from meta_kernels.core import (
    BOOL,
    COMPLEX,
    FLOAT,
    STANDARD,
    Shape,
    Size,
    TensorSpec,
    check_dtype,
    contiguous,
    fail,
    in_format,
    limits,
    maximum,
    preserving,
    product,
    require,
    require_equal,
    rule,
    scratch,
    suggested,
    suggested_format,
    viewed,
)
from meta_kernels.core.kernel_calls import KernelCall
from meta_kernels.rules.common import divided, is_empty
from meta_kernels.rules.spatial.images import require_at_least, require_length, split_filled_image, window_counts
from meta_kernels.rules.spatial.indices import limit_sides

_COLUMN_DTYPES = FLOAT | COMPLEX | BOOL


@rule("pixel_shuffle")
def pixel_shuffle(self: TensorSpec, upscale_factor: Size) -> TensorSpec:
    channels, height, width = _pixel_sizes(self, upscale_factor)
    channels = divided(channels, upscale_factor * upscale_factor, "the channels")
    return _shuffled_pixels(self, (channels, height * upscale_factor, width * upscale_factor))


@rule("pixel_unshuffle")
def pixel_unshuffle(self: TensorSpec, downscale_factor: Size) -> TensorSpec:
    channels, height, width = _pixel_sizes(self, downscale_factor)
    height, width = divided(height, downscale_factor, "the height"), divided(width, downscale_factor, "the width")
    if not self.is_cuda and is_empty(self.shape):
        return preserving(self)  # the CPU clones an empty input, shape and all
    return _shuffled_pixels(self, (channels * downscale_factor * downscale_factor, height, width))


@rule("channel_shuffle")
def channel_shuffle(self: TensorSpec, groups: Size) -> TensorSpec:
    if 0 in self.shape:
        _channels_per_group(self, groups)
        return self
    return native_channel_shuffle(self, groups)


@rule("native_channel_shuffle")
def native_channel_shuffle(self: TensorSpec, groups: Size) -> TensorSpec:
    per_group = _channels_per_group(self, groups)
    if not self.is_cuda:
        check_dtype(self.dtype, self.device, STANDARD)
        return suggested(self)
    viewed(self, (self.shape[0], groups, per_group, -1))  # CUDA starts from this view, and fails without it
    return contiguous(self)


@rule("im2col", dtypes=_COLUMN_DTYPES)
def im2col(self: TensorSpec, kernel_size: Shape, dilation: Shape, padding: Shape, stride: Shape) -> TensorSpec:
    (*batch, channels), spatial = split_filled_image(self, 2)
    blocks = _block_count(spatial, kernel_size, dilation, padding, stride)
    return contiguous(self, (*batch, channels * product(kernel_size), blocks))


@rule("col2im", dtypes=_COLUMN_DTYPES)
def col2im(
    self: TensorSpec, output_size: Shape, kernel_size: Shape, dilation: Shape, padding: Shape, stride: Shape
) -> TensorSpec:
    require_length(output_size, 2, "output_size")
    require_at_least(output_size, 1, "output_size")
    (*batch, rows), (columns,) = split_filled_image(self, 1)
    blocks = _block_count(output_size, kernel_size, dilation, padding, stride)
    require_equal(columns, blocks, "the input's last size and the number of blocks")
    return contiguous(self, (*batch, divided(rows, product(kernel_size), "the rows"), *output_size))


def _pixel_sizes(x: TensorSpec, factor: Size) -> Shape:
    require(x.ndim >= 3, "the input must have rank 3 or more, but has rank {}", x.ndim)
    require(factor > 0, "the factor must be positive, but got {}", factor)
    return x.shape[-3:]


def _shuffled_pixels(x: TensorSpec, image: Shape) -> TensorSpec:
    shape = x.shape[:-3] + image
    if x.is_cuda or 0 in shape:
        return contiguous(x, shape)
    check_dtype(x.dtype, x.device, STANDARD)
    memory_format = suggested_format(x, shape if x.ndim == 4 else None)
    if memory_format is torch.channels_last_3d:
        fail("the CPU kernel does not take the channels_last_3d format")
    return in_format(x, memory_format, shape)


def _channels_per_group(x: TensorSpec, groups: Size) -> Size:
    require(x.ndim >= 3, "the input must have rank 3 or more, but has rank {}", x.ndim)
    require(groups > 0, "groups must be positive, but got {}", groups)
    return divided(x.shape[1], groups, "the channels")


def _block_count(spatial: Shape, kernel_size: Shape, dilation: Shape, padding: Shape, stride: Shape) -> Size:
    for name, values in (("kernel_size", kernel_size), ("dilation", dilation), ("stride", stride)):
        require_length(values, 2, name)
        require_at_least(values, 1, name)
    require_length(padding, 2, "padding")
    require_at_least(padding, 0, "padding")
    return product(window_counts(spatial, kernel_size, stride, padding, dilation))


@limits("im2col")
def patches_limits(result: TensorSpec, x: TensorSpec, *windows: Shape) -> None:
    """Eager counts the steps along each side in 32 bits."""
    for size, kernel, dilation, padding, stride in zip(x.shape[-2:], *windows, strict=True):
        limit_sides(((size + 2 * padding - dilation * (kernel - 1) - 1) // stride,))


@scratch("im2col.*")
def unfold_scratch(call: KernelCall, a: Any) -> None:
    call.temporary(a.self)  # the result is first made like the input, and then resized
    call.contiguous(a.self)


@scratch("col2im.*")
def fold_scratch(call: KernelCall, a: Any) -> None:
    call.result_of_size(0, maximum(a.self.nbytes, call.outputs[0].nbytes))  # made like the input, and then resized
    call.contiguous(a.self)
