"""Max and average pooling with a sliding window."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from meta_kernels.core import (
    FLOAT,
    FLOAT32_64,
    REAL,
    ByDevice,
    Shape,
    Size,
    TensorSpec,
    all_of,
    check_dtype,
    contiguous,
    contiguous_strides,
    current_target,
    dense,
    describe,
    fail,
    in_format,
    is_contiguous,
    known,
    limits,
    make,
    minimum,
    ne,
    negate,
    numel,
    product,
    require,
    require_dtype,
    require_shape,
    rule,
    same_dtype,
    suggested,
    suggested_format,
)
from meta_kernels.core.kernel_calls import copies_to_results_layout
from meta_kernels.core.kernel_limits import GRID_YZ, INT32_MAX, at_most
from meta_kernels.rules.spatial.images import (
    check_image_kernel,
    per_dim,
    require_at_least,
    split_filled_image,
    window_count,
    without_unit_dim,
)
from meta_kernels.rules.spatial.indices import first_result, is_channels_last, limit_sides
from meta_kernels.rules.views.axes import unsqueeze

MAX_DTYPES = ByDevice(cpu=REAL, cuda=FLOAT)
AVERAGE_DTYPES = ByDevice(cpu=FLOAT | {torch.int64}, cuda=FLOAT)
AVERAGE_3D_DTYPES = ByDevice(cpu=FLOAT32_64 | {torch.int64}, cuda=FLOAT)
_NARROW = frozenset({torch.uint8, torch.int8, torch.int16})


def pooled_shape(
    dims: int, x: TensorSpec, kernel: Shape, stride: Shape, padding: Shape, dilation: Shape, ceil_mode: bool
) -> Shape:
    kernel = per_dim(kernel, dims, "kernel_size")
    stride = per_dim(stride, dims, "stride") if stride else kernel
    padding, dilation = per_dim(padding, dims, "padding"), per_dim(dilation, dims, "dilation")
    leading, spatial = split_filled_image(x, dims)
    require_at_least(kernel, 1, "kernel_size")
    require_at_least(stride, 1, "stride")
    require_at_least(dilation, 1, "dilation")
    shape = list(leading)
    for size, k, s, p, d in zip(spatial, kernel, stride, padding, dilation, strict=True):
        require((p >= 0) & (2 * p <= k), "padding must be from 0 to half of the kernel size {}, but got {}", k, p)
        margin = 2 * p - d * (k - 1) - 1
        if ceil_mode:  # a last window may hang over the end, but must start before the padding there
            margin = minimum(margin + s, p) - 1
        shape.append(window_count(size, k, s, p, d, margin))
    return tuple(shape)


def with_indices(output: TensorSpec) -> tuple[TensorSpec, TensorSpec]:
    return output, make(output.shape, output.stride, torch.int64, output.device)


def check_gradient(grad_output: TensorSpec, x: TensorSpec, shape: Shape, indices: TensorSpec | None = None) -> None:
    same_dtype(x, grad_output)
    require_shape(grad_output, shape, "grad_output")
    if indices is not None:
        require_shape(indices, shape, "indices")
        require_dtype(indices, torch.int64, "indices")


def max_pool(
    dims: int, self: TensorSpec, kernel_size: Shape, stride: Shape, padding: Shape, dilation: Shape, ceil_mode: bool
) -> TensorSpec:
    shape = pooled_shape(dims, self, kernel_size, stride, padding, dilation, ceil_mode)
    check_image_kernel(self, MAX_DTYPES, shape)
    if dims == 1:
        output = like_planar(self, shape)
    elif dims == 2 or len(shape) == 5:
        output = _in_suggested_format(self, shape, kernel_size, stride, padding)
    else:
        output = dense(self, shape, (1, 2, 3, 0)) if _is_unbatched_channels_last(self) else contiguous(self, shape)
    if self.dtype in _NARROW and output.stride != contiguous_strides(shape):
        # The channels-last kernel keeps its indices in signed integers as wide as the elements.
        count, limit = product(self.shape[-dims:]), 2 ** (8 * self.dtype.itemsize - 1) - 1
        reason = "a channels-last {} input can have {} elements in a channel, but has {}"
        require(count <= limit, reason, self.dtype, limit, count)
    return output


def max_pool_with_indices(
    dims: int, self: TensorSpec, kernel_size: Shape, stride: Shape, padding: Shape, dilation: Shape, ceil_mode: bool
) -> tuple[TensorSpec, TensorSpec]:
    return with_indices(max_pool(dims, self, kernel_size, stride, padding, dilation, ceil_mode))


def max_pool_backward(
    dims: int,
    grad_output: TensorSpec,
    self: TensorSpec,
    kernel_size: Shape,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
    ceil_mode: bool,
    indices: TensorSpec,
) -> TensorSpec:
    shape = pooled_shape(dims, self, kernel_size, stride, padding, dilation, ceil_mode)
    check_gradient(grad_output, self, shape, indices)
    check_image_kernel(self, FLOAT, shape)
    if dims == 2 or len(shape) == 5:
        return suggested(self)
    is_channels_last = _is_unbatched_channels_last(self)
    if self.is_cuda:  # it leaves the batch dimension that it added
        return dense(self, (1, *self.shape), (0, 2, 3, 4, 1)) if is_channels_last else contiguous(self)
    return dense(self, self.shape, (1, 2, 3, 0)) if _is_unbatched_channels_last(grad_output) else contiguous(self)


@rule("max_pool1d")
def max_pool1d(
    self: TensorSpec, kernel_size: Shape, stride: Shape, padding: Shape, dilation: Shape, ceil_mode: bool
) -> TensorSpec:
    shape = pooled_shape(1, self, kernel_size, stride, padding, dilation, ceil_mode)
    check_image_kernel(self, FLOAT, shape)
    # The CPU has a kernel of its own for when no gradient will need the indices.
    needs_indices = self.is_cuda or (self.requires_grad and current_target().switches.is_grad_enabled)
    return like_planar(self, shape) if needs_indices else contiguous(self, shape)


def avg_pool(
    dims: int,
    self: TensorSpec,
    kernel_size: Shape,
    stride: Shape,
    padding: Shape,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: Size | None = None,
) -> TensorSpec:
    shape = _averaged_shape(dims, self, kernel_size, stride, padding, ceil_mode, divisor_override)
    if dims == 2:
        return _in_suggested_format(self, shape, kernel_size, stride, padding)
    return like_planar(self, shape) if dims == 1 else contiguous(self, shape)


def avg_pool_backward(
    dims: int,
    grad_output: TensorSpec,
    self: TensorSpec,
    kernel_size: Shape,
    stride: Shape,
    padding: Shape,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: Size | None,
) -> TensorSpec:
    shape = _averaged_shape(dims, self, kernel_size, stride, padding, ceil_mode, divisor_override)
    check_gradient(grad_output, self, shape)
    return suggested(self) if dims == 2 else contiguous(self)


def like_planar(x: TensorSpec, shape: Shape) -> TensorSpec:
    """The result of a 1-D pool that runs as a 2-D one of height 1."""
    if x.stride == contiguous_strides(x.shape):
        return contiguous(x, shape)
    return without_unit_dim(suggested(unsqueeze(x, -2), (*shape[:-1], 1, shape[-1])), -2)


def _in_suggested_format(x: TensorSpec, shape: Shape, kernel: Shape, stride: Shape, padding: Shape) -> TensorSpec:
    """A single pixel fits both formats. If it pools to a single pixel, no guard need exclude it."""
    if x.stride == contiguous_strides(x.shape):
        return contiguous(x, shape)
    # A second window would have to start inside the padding or on the pixel.
    keeps_points = known(all_of([p < s for p in padding for s in stride or kernel]))
    return in_format(x, suggested_format(x, x.shape if keeps_points else shape), shape)


def _averaged_shape(
    dims: int, x: TensorSpec, kernel: Shape, stride: Shape, padding: Shape, ceil_mode: bool, divisor: Size | None
) -> Shape:
    require(divisor is None or ne(divisor, 0), "divisor_override cannot be 0")
    shape = pooled_shape(dims, x, kernel, stride, padding, (1,), ceil_mode)
    if dims < 3:
        check_image_kernel(x, AVERAGE_DTYPES, shape)
    else:
        check_dtype(x.dtype, x.device, AVERAGE_3D_DTYPES)
        for size, k in zip(x.shape[-3:], per_dim(kernel, 3, "kernel_size"), strict=True):
            require(size >= k, "a kernel of {} does not fit in size {}, before padding", k, size)
    return shape


def _is_unbatched_channels_last(volume: TensorSpec) -> bool:
    if volume.stride == contiguous_strides(volume.shape):
        return False
    batched = unsqueeze(volume, 0)
    if negate(is_contiguous(batched)) & is_contiguous(batched, torch.channels_last_3d):
        return True
    if not volume.is_cuda and suggested_format(volume) is torch.channels_last:
        fail("an unbatched volume cannot have the channels-last layout of a batch of images")
    return False


for _dims in (1, 2, 3):
    rule(f"max_pool{_dims}d_with_indices")(partial(max_pool_with_indices, _dims))
    rule(f"avg_pool{_dims}d")(partial(avg_pool, _dims))
for _dims in (2, 3):
    rule(f"max_pool{_dims}d")(partial(max_pool, _dims))
    rule(f"max_pool{_dims}d_with_indices_backward")(partial(max_pool_backward, _dims))
    rule(f"avg_pool{_dims}d_backward")(partial(avg_pool_backward, _dims))


def window_limits(dims: int, result: Any, x: TensorSpec, *options: Any) -> None:
    limit_sides((*x.shape[-dims:], *[step for option in options[:2] for step in option]))
    if dims == 3:
        pooled = first_result(result)
        rows = 8 if pooled.stride == contiguous_strides(pooled.shape) else 4  # those of a block
        at_most(pooled.shape[-2], rows * GRID_YZ, "the height of a 3-D pool's result")


def window_backward_limits(dims: int, result: TensorSpec, grad: TensorSpec, x: TensorSpec, *options: Any) -> None:
    window_limits(dims, contiguous(grad), x)


@limits("max_pool2d max_pool2d_with_indices")
def max_pool_limits(result: Any, x: TensorSpec, *options: Any) -> None:
    if is_channels_last(first_result(result)):
        at_most(x.shape[1], 2**30, "the number of a channels-last pool's channels")


@limits("avg_pool1d avg_pool2d")
def average_limits(result: TensorSpec, *arguments: Any) -> None:
    at_most(numel(result), INT32_MAX, "the number of elements of an average pool's result")


@limits("avg_pool3d_backward")
def average_backward_limits(result: TensorSpec, grad: TensorSpec, x: TensorSpec, kernel: Shape, *options: Any) -> None:
    stride, padding = options[:2]
    if all(step == 1 for step in stride or kernel) and all(amount == 0 for amount in padding):
        window_limits(3, result, x)  # this case has a thread for each element of the input


for _dims in (1, 2, 3):
    limits(f"max_pool{_dims}d max_pool{_dims}d_with_indices avg_pool{_dims}d")(partial(window_limits, _dims))


for _dims in (2, 3):
    limits(f"max_pool{_dims}d_with_indices_backward avg_pool{_dims}d_backward")(partial(window_backward_limits, _dims))


describe("max_pool3d_with_indices_backward avg_pool3d_backward", is_nondeterministic=True)
describe(
    "max_pool2d_with_indices.* max_pool3d_with_indices.* avg_pool2d.* avg_pool3d.*",
    scratch=copies_to_results_layout("self"),
)
describe(
    "max_pool2d_with_indices_backward.* max_pool3d_with_indices_backward.* avg_pool2d_backward.*",
    scratch=copies_to_results_layout("self grad_output"),
)
describe("avg_pool3d_backward.*", scratch=copies_to_results_layout("grad_output"))
