"""Pooling to a size that the caller names: adaptive, fractional, and unpooling."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

from meta_kernels.core import (
    COMPLEX,
    FLOAT,
    REAL,
    ByDevice,
    Shape,
    TensorSpec,
    ceil_div,
    check_dtype,
    contiguous,
    describe,
    limits,
    product,
    require,
    require_dtype,
    require_equal,
    require_shape,
    rule,
    same_dtype,
    sizes,
    suggested,
    uses,
)
from meta_kernels.core.kernel_calls import copies_to_contiguous, copies_to_results_layout
from meta_kernels.core.kernel_limits import BLOCK_SHARED_MEMORY, GRID_YZ, INT32_MAX, at_most, refuse_if_deterministic
from meta_kernels.core.operands import Arguments, Use
from meta_kernels.core.target import SINCE_2_14, SINCE_2_16
from meta_kernels.rules.spatial.images import (
    check_image_kernel,
    require_at_least,
    require_length,
    split_filled_image,
    split_image,
)
from meta_kernels.rules.spatial.indices import first_result, is_channels_last, limit_elements, limit_planes
from meta_kernels.rules.spatial.pooling import check_gradient, like_planar, with_indices

UNPOOL_DTYPES = ByDevice(cpu=FLOAT, cuda=REAL)


def adaptive_avg_pool(dims: int, self: TensorSpec, output_size: Shape) -> TensorSpec:
    """The composite. It takes a mean for a single element, and so accepts more."""
    if output_size != (1,) * dims:
        return adaptive_avg_kernel(dims, self, output_size)
    check_dtype(self.dtype, self.device, FLOAT | COMPLEX)
    if dims == 1:
        return like_planar(self, (*split_image(self, 1)[0], 1))
    require(self.ndim >= dims, "the input must have rank {} or more, but has rank {}", dims, self.ndim, like=IndexError)
    shape = self.shape[:-dims] + output_size
    return suggested(self, shape) if self.ndim == dims + 2 else contiguous(self, shape)


def adaptive_avg_kernel(dims: int, self: TensorSpec, output_size: Shape) -> TensorSpec:
    return _adaptive_pool(dims, self, output_size, is_lenient=dims < 3 or SINCE_2_16)


def adaptive_max_pool(dims: int, self: TensorSpec, output_size: Shape) -> tuple[TensorSpec, TensorSpec]:
    return with_indices(_adaptive_pool(dims, self, output_size, is_lenient=False))


def adaptive_pool_backward(
    dims: int, grad_output: TensorSpec, self: TensorSpec, indices: TensorSpec | None = None
) -> TensorSpec:
    leading, _ = split_image(self, dims)
    _, pooled = split_filled_image(grad_output, dims, "grad_output")
    check_gradient(grad_output, self, leading + pooled, indices)
    check_image_kernel(self, FLOAT, self.shape)
    return _laid_out(dims, self, self.shape)


def fractional_max_pool(
    dims: int, self: TensorSpec, kernel_size: Shape, output_size: Shape, random_samples: TensorSpec
) -> tuple[TensorSpec, TensorSpec]:
    shape = _fractional_shape(dims, self, kernel_size, output_size)
    same_dtype(self, random_samples)
    check_image_kernel(self, FLOAT, shape, cpu_skips_empty=True)
    rows, channels, columns = sizes(random_samples, 3, "random_samples")
    batch = shape[0] if len(shape) == dims + 2 else 1
    require(rows >= batch, "random_samples has {} rows, too few for a batch of {}", rows, batch)
    require_equal(channels, shape[-dims - 1], "the channels of random_samples and the input")
    require_equal(columns, dims, "the last size of random_samples and the number of pooled dimensions")
    return with_indices(contiguous(self, shape))


def fractional_max_pool_backward(
    dims: int, grad_output: TensorSpec, self: TensorSpec, kernel_size: Shape, output_size: Shape, indices: TensorSpec
) -> TensorSpec:
    check_gradient(grad_output, self, _fractional_shape(dims, self, kernel_size, output_size), indices)
    check_image_kernel(self, FLOAT, self.shape)
    return contiguous(self)


@rule("max_unpool2d")
def max_unpool2d(self: TensorSpec, indices: TensorSpec, output_size: Shape) -> TensorSpec:
    shape = _unpooled_shape(2, self, indices, output_size)
    return contiguous(self, shape) if self.is_cuda else suggested(self, shape)


@rule("max_unpool3d")
def max_unpool3d(
    self: TensorSpec, indices: TensorSpec, output_size: Shape, stride: Shape, padding: Shape
) -> TensorSpec:
    require_length(stride, 3, "stride")
    require_length(padding, 3, "padding")
    require_at_least(stride, 1, "stride")
    return contiguous(self, _unpooled_shape(3, self, indices, output_size))


def _resized_shape(dims: int, x: TensorSpec, output_size: Shape) -> Shape:
    require_length(output_size, dims, "output_size")
    require_at_least(output_size, 0, "output_size")
    return split_image(x, dims)[0] + output_size


def _adaptive_pool(dims: int, x: TensorSpec, output_size: Shape, is_lenient: bool) -> TensorSpec:
    """A lenient kernel takes an input without channels, and any dtype for an empty result."""
    shape = _resized_shape(dims, x, output_size)
    require_at_least(x.shape[-dims:] if is_lenient else x.shape[1:], 1, "the input's sizes after the batch")
    check_image_kernel(x, FLOAT, shape, cpu_skips_empty=is_lenient)
    return _laid_out(dims, x, shape)


def _laid_out(dims: int, x: TensorSpec, shape: Shape) -> TensorSpec:
    return like_planar(x, shape) if dims == 1 else suggested(x, shape) if dims == 2 else contiguous(x, shape)


def _fractional_shape(dims: int, x: TensorSpec, kernel_size: Shape, output_size: Shape) -> Shape:
    require_length(kernel_size, dims, "kernel_size")
    if SINCE_2_14:
        require_at_least(kernel_size, 1, "kernel_size")
    shape = _resized_shape(dims, x, output_size)
    require_at_least(x.shape[1:], 1, "the input's sizes after the batch")
    spare = dims - 2  # the 3-D op wants one element more than its windows cover
    for size, k, count in zip(x.shape[-dims:], kernel_size, output_size, strict=True):
        require(count + k - 1 + spare <= size, "{} windows of {} do not fit in size {}", count, k, size)
    return shape


def _unpooled_shape(dims: int, x: TensorSpec, indices: TensorSpec, output_size: Shape) -> Shape:
    refuse_if_deterministic()
    require_dtype(indices, torch.int64, "indices")
    shape = _resized_shape(dims, x, output_size)
    require_shape(indices, x.shape, "indices")
    check_image_kernel(x, UNPOOL_DTYPES, x.shape, cpu_skips_empty=True)
    require_at_least(x.shape[1:], 1, "the input's sizes after the batch")
    return shape


for _dims in (1, 2, 3):
    rule(f"adaptive_avg_pool{_dims}d")(partial(adaptive_avg_pool, _dims))
    rule(f"adaptive_max_pool{_dims}d")(partial(adaptive_max_pool, _dims))
for _dims in (2, 3):
    rule(f"_adaptive_avg_pool{_dims}d")(partial(adaptive_avg_kernel, _dims))
    rule(f"_adaptive_avg_pool{_dims}d_backward", f"adaptive_max_pool{_dims}d_backward")(
        partial(adaptive_pool_backward, _dims)
    )
    rule(f"fractional_max_pool{_dims}d")(partial(fractional_max_pool, _dims))
    rule(f"fractional_max_pool{_dims}d_backward")(partial(fractional_max_pool_backward, _dims))


@limits("adaptive_avg_pool2d _adaptive_avg_pool2d")
def adaptive_average_limits(result: TensorSpec, x: TensorSpec, output_size: Shape) -> None:
    if output_size == (1, 1) or 0 in output_size:  # a mean, or nothing
        return
    if is_channels_last(result):
        limit_elements(x, "a channels-last input")
        at_most(result.stride[0], INT32_MAX, "the number of elements in a channels-last result's sample")
    else:
        limit_planes(result, 2)


@limits("_adaptive_avg_pool2d_backward")
def adaptive_average_backward_limits(result: TensorSpec, grad: TensorSpec, x: TensorSpec) -> None:
    if not is_channels_last(result):
        return limit_planes(result, 2)
    limit_elements(x, "a channels-last input")
    channels = ceil_div(x.shape[1], ceil_div(x.shape[1], 4)) if type(x.shape[1]) is int else 4
    shared = (channels + grad.shape[2] + grad.shape[3]) * x.dtype.itemsize + 8 * x.shape[3]
    at_most(shared, BLOCK_SHARED_MEMORY, "the bytes of shared memory that a channels-last image's sides need")


@limits("adaptive_avg_pool1d")
def adaptive_average1d_limits(result: TensorSpec, x: TensorSpec, output_size: Shape) -> None:
    if output_size[0] not in (0, 1):
        limit_planes(result, 1)


def adaptive_max_limits(dims: int, result: Any, *arguments: Any) -> None:
    limit_planes(first_result(result), dims)


def fractional_limits(dims: int, result: Any, *arguments: Any) -> None:
    shape = first_result(result).shape
    for size in () if 0 in shape else shape[:-dims]:  # an empty result needs no launch
        at_most(size, GRID_YZ, "a fractional pool's batch size, and its number of channels,")


for _dims in (2, 3):
    limits(f"fractional_max_pool{_dims}d fractional_max_pool{_dims}d_backward")(partial(fractional_limits, _dims))


limits("adaptive_max_pool1d")(partial(adaptive_max_limits, 1))


limits("adaptive_max_pool2d adaptive_max_pool2d_backward")(partial(adaptive_max_limits, 2))


@uses("max_unpool2d.* max_unpool3d.*")
def unpool_uses(named: Arguments) -> Iterator[Use]:
    yield Use(named["indices"], product(named["output_size"]))


describe(
    """
    adaptive_max_pool2d_backward _adaptive_avg_pool2d_backward _adaptive_avg_pool3d_backward
    fractional_max_pool2d_backward fractional_max_pool3d_backward
""",
    is_nondeterministic=True,
)
describe("_adaptive_avg_pool2d.*", scratch=copies_to_results_layout("self"))
describe("_adaptive_avg_pool2d_backward.*", scratch=copies_to_results_layout("self grad_output"))
describe("adaptive_max_pool2d.* adaptive_max_pool3d.*", scratch=copies_to_contiguous("self"))
describe(
    "adaptive_max_pool2d_backward.* adaptive_max_pool3d_backward.*", scratch=copies_to_contiguous("grad_output self")
)
