"""Pooling, padding, resampling and torch's own convolution kernels."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import torch

from meta_kernels.core import (
    Shape,
    Size,
    TensorSpec,
    Truth,
    all_of,
    ceil_div,
    contiguous,
    contiguous_strides,
    eq,
    known,
    maximum,
    negate,
    numel,
    product,
)
from meta_kernels.core.limits import (
    BLOCK_SHARED_MEMORY,
    GRID_YZ,
    INT32_MAX,
    UINT32_MAX,
    at_most,
    limit,
    limits,
    whole_blocks,
)
from meta_kernels.core.spec import storage_span
from meta_kernels.core.target import SINCE_2_14, SINCE_2_15, current_target
from meta_kernels.rules.limits.products import blas


def _first(result: Any) -> TensorSpec:
    return result if type(result) is TensorSpec else result[0]


def _is_channels_last(result: TensorSpec) -> bool:
    """The rule has made the choice, and guarded it."""
    return result.ndim == 4 and result.stride != contiguous_strides(result.shape)


def _counted(x: TensorSpec, name: str, unless: Truth = False) -> None:
    at_most(numel(x), INT32_MAX - 1, f"the number of elements of {name}, which has 32-bit indices,", unless)


def _indexed(x: TensorSpec, name: str) -> None:
    _counted(x, name)
    if x.stride != contiguous_strides(x.shape):
        at_most(storage_span(x), INT32_MAX, f"the span in memory of {name}, which has 32-bit indices,")


def _sides(shape: Shape) -> None:
    for size in shape:
        at_most(size, INT32_MAX, "a size of an image")


def _planes(result: TensorSpec, dims: int) -> None:
    at_most(product(result.shape[:-dims]), INT32_MAX, "the number of channels in a batch")


def window(dims: int, result: Any, x: TensorSpec, *options: Any) -> None:
    _sides((*x.shape[-dims:], *[step for option in options[:2] for step in option]))
    if dims == 3:
        pooled = _first(result)
        rows = 8 if pooled.stride == contiguous_strides(pooled.shape) else 4  # those of a block
        at_most(pooled.shape[-2], rows * GRID_YZ, "the height of a 3-D pool's result")


def window_backward(dims: int, result: TensorSpec, grad: TensorSpec, x: TensorSpec, *options: Any) -> None:
    window(dims, contiguous(grad), x)


@limits("max_pool2d max_pool2d_with_indices")
def max_pool(result: Any, x: TensorSpec, *options: Any) -> None:
    if _is_channels_last(_first(result)):
        at_most(x.shape[1], 2**30, "the number of a channels-last pool's channels")


@limits("avg_pool1d avg_pool2d")
def average(result: TensorSpec, *arguments: Any) -> None:
    at_most(numel(result), INT32_MAX, "the number of elements of an average pool's result")


@limits("avg_pool3d_backward")
def average_backward(result: TensorSpec, grad: TensorSpec, x: TensorSpec, kernel: Shape, *options: Any) -> None:
    stride, padding = options[:2]
    if all(step == 1 for step in stride or kernel) and all(amount == 0 for amount in padding):
        window(3, result, x)  # this case has a thread for each element of the input


@limits("adaptive_avg_pool2d _adaptive_avg_pool2d")
def adaptive_average(result: TensorSpec, x: TensorSpec, output_size: Shape) -> None:
    if output_size == (1, 1) or 0 in output_size:  # a mean, or nothing
        return
    if _is_channels_last(result):
        _counted(x, "a channels-last input")
        at_most(result.stride[0], INT32_MAX, "the number of elements in a channels-last result's sample")
    else:
        _planes(result, 2)


@limits("_adaptive_avg_pool2d_backward")
def adaptive_average_backward(result: TensorSpec, grad: TensorSpec, x: TensorSpec) -> None:
    if not _is_channels_last(result):
        return _planes(result, 2)
    _counted(x, "a channels-last input")
    channels = ceil_div(x.shape[1], ceil_div(x.shape[1], 4)) if type(x.shape[1]) is int else 4
    shared = (channels + grad.shape[2] + grad.shape[3]) * x.dtype.itemsize + 8 * x.shape[3]
    at_most(shared, BLOCK_SHARED_MEMORY, "the bytes of shared memory that a channels-last image's sides need")


@limits("adaptive_avg_pool1d")
def adaptive_average1d(result: TensorSpec, x: TensorSpec, output_size: Shape) -> None:
    if output_size[0] not in (0, 1):
        _planes(result, 1)


def adaptive_max(dims: int, result: Any, *arguments: Any) -> None:
    _planes(_first(result), dims)


def fractional(dims: int, result: Any, *arguments: Any) -> None:
    shape = _first(result).shape
    for size in () if 0 in shape else shape[:-dims]:  # an empty result needs no launch
        at_most(size, GRID_YZ, "a fractional pool's batch size, and its number of channels,")


@limits("im2col")
def patches(result: TensorSpec, x: TensorSpec, *windows: Shape) -> None:
    """Eager counts the steps along each side in 32 bits."""
    for size, kernel, dilation, padding, stride in zip(x.shape[-2:], *windows, strict=True):
        _sides(((size + 2 * padding - dilation * (kernel - 1) - 1) // stride,))


@limits("reflection_pad1d reflection_pad2d reflection_pad3d replication_pad2d")
def pad(result: TensorSpec, x: TensorSpec, padding: Shape) -> None:
    _indexed(x, "the input")


@limits("reflection_pad2d")
def reflected_plane(result: TensorSpec, *arguments: Any) -> None:
    if not SINCE_2_15:
        at_most(product(result.shape[-2:]), INT32_MAX, "the number of elements in a padded channel")


@limits("reflection_pad1d_backward")
def pad_backward(result: TensorSpec, grad: TensorSpec, x: TensorSpec, padding: Shape) -> None:
    _indexed(x, "the input")


@limits("reflection_pad3d_backward replication_pad2d_backward replication_pad3d_backward")
def pad_backward_of_both(result: TensorSpec, grad: TensorSpec, x: TensorSpec, padding: Shape) -> None:
    _indexed(x, "the input")
    _indexed(grad, "the gradient")


def nearest1d(result: TensorSpec, *arguments: Any) -> None:
    at_most(numel(result), INT32_MAX, "the number of elements of a 1-D nearest resize")


def nearest1d_backward(result: TensorSpec, grad: TensorSpec, *arguments: Any) -> None:
    nearest1d(result)
    nearest1d(grad)


def _is_copied(result: TensorSpec, x: TensorSpec) -> Truth:
    return all_of(map(eq, x.shape, result.shape))


def nearest2d(result: TensorSpec, x: TensorSpec, *options: Any) -> None:
    """A block of 512 threads covers as much of a row as it can, in a power of two."""
    if not (_is_channels_last(result) and known(result.shape[1] >= 4)) or x.shape[2:] == (1, 1):
        height, width = result.shape[2:]
        _planes(result, 2)
        at_most(width, whole_blocks(512), "the width of a nearest resize", _is_copied(result, x))
        if type(width) is int:
            rows = 512 >> min(width.bit_length() - 1, 9)
            at_most(height, rows * GRID_YZ, f"the height of a nearest resize to width {width}", _is_copied(result, x))
        else:
            at_most(height, GRID_YZ, "the height of a wide nearest resize", height * width <= 512 * GRID_YZ)


def nearest2d_backward(result: TensorSpec, grad: TensorSpec, *options: Any) -> None:
    if _is_channels_last(result) and not known(result.shape[1] < 4):
        for x in (result, grad):
            _counted(x, "a channels-last gradient", _is_copied(result, grad))


def nearest3d(result: TensorSpec, *arguments: Any) -> None:
    at_most(product(result.shape[1:]), UINT32_MAX - 511, "the number of elements in a 3-D nearest resize's sample")
    _planes(result, 3)


def bilinear(result: TensorSpec, x: TensorSpec, *options: Any) -> None:
    is_copied = _is_copied(result, x)
    if _is_channels_last(result) and not known(result.shape[1] < 16):
        if not SINCE_2_14:
            _counted(x, "a channels-last input", is_copied)
            at_most(numel(result), whole_blocks(1024), "the number of elements of a channels-last resize", is_copied)
    else:
        at_most(product(result.shape[2:]), whole_blocks(1024), "the number of elements in a channel", is_copied)


def bilinear_backward(result: TensorSpec, grad: TensorSpec, *options: Any) -> None:
    for x in () if SINCE_2_14 else (result, grad):
        at_most(numel(x), INT32_MAX, "the number of elements of a bilinear resize's gradient", _is_copied(result, grad))


def thread_for_each_point(threads: int, result: TensorSpec, x: TensorSpec, *options: Any) -> None:
    _sides(x.shape[2:])
    at_most(product(result.shape[2:]), whole_blocks(threads), "the number of elements in a channel")


def linear1d_backward(result: TensorSpec, grad: TensorSpec, *options: Any) -> None:
    thread_for_each_point(512, grad, result)


def bicubic_backward(result: TensorSpec, grad: TensorSpec, *options: Any) -> None:
    thread_for_each_point(1024, grad, result)


def bicubic(result: TensorSpec, x: TensorSpec, *options: Any) -> None:
    thread_for_each_point(1024, result, x)
    _planes(result, 2)


def antialiased(reach: int, result: TensorSpec, x: TensorSpec, size: Any, align_corners: bool, *scales: Any) -> None:
    """A block keeps the filter's weights for 32 columns, and at least one row of partial sums, in shared memory."""
    scales = scales if len(scales) == 2 else scales[0] or (None, None)
    tall, wide = (
        1 + 2 * maximum(_support(reach, old, new, scale, align_corners), reach)
        for old, new, scale in zip(x.shape[2:], result.shape[2:], scales, strict=True)
    )
    reason = "an antialiased resize from {} to {} shrinks too much for the {} bytes of a block's shared memory on CUDA"
    fits = (33 * tall + 32 * wide) * x.dtype.itemsize <= BLOCK_SHARED_MEMORY
    limit(fits, reason, list(x.shape[2:]), list(result.shape[2:]), BLOCK_SHARED_MEMORY)
    _planes(result, 2)
    for side, threads in zip(result.shape[2:], (8, 32), strict=True):
        at_most(side, whole_blocks(threads), "a side of an antialiased resize")


def _support(reach: int, old: Size, new: Size, scale: Any, align_corners: bool) -> Size:
    """How many elements of the input lie on either side of one of the result."""
    if align_corners:
        return 0 if new == 1 else ceil_div(reach * (old - 1), maximum(new - 1, 1))
    if isinstance(scale, float) and scale > 0:
        return math.ceil(reach / scale)
    return ceil_div(reach * old, new)


@limits("_conv_depthwise2d")
def depthwise2d(result: TensorSpec, x: TensorSpec, *arguments: Any) -> None:
    _counted(x, "a depthwise convolution's input")
    _counted(result, "a depthwise convolution's result")


@limits("conv_depthwise3d")
def depthwise3d(result: TensorSpec, x: TensorSpec, *arguments: Any) -> None:
    for each in (x, result):
        at_most(numel(each), INT32_MAX, "the number of elements of a depthwise convolution's input and result")
    for size, amount in zip(x.shape[2:], arguments[4], strict=True):
        at_most(size + 2 * amount, INT32_MAX, "a padded side of a depthwise convolution's input")


@limits("_slow_conv2d_forward slow_conv_dilated2d slow_conv_dilated3d")
def unfolded(result: TensorSpec, x: TensorSpec, weight: TensorSpec, *options: Any) -> None:
    """Each sample is one product of the filters with its patches."""
    blas(product(result.shape[2 - weight.ndim :]), weight.shape[0], product(weight.shape[1:]))


@limits("slow_conv_transpose2d slow_conv_transpose3d")
def folded(result: TensorSpec, x: TensorSpec, weight: TensorSpec, *options: Any) -> None:
    unfolded(x, result, weight)
    if any(type(option) is TensorSpec for option in options):  # the bias is added by a product too
        blas(product(result.shape[2 - weight.ndim :]))
    if weight.ndim == 5:
        at_most(product(result.shape[-4:]), UINT32_MAX, "the number of elements in a transposed 3-D result's sample")


@limits("conv_tbc")
def time_first(result: TensorSpec, x: TensorSpec, weight: TensorSpec, *options: Any) -> None:
    at_most(x.shape[0], INT32_MAX, "the number of time steps")
    blas(product(x.shape[:2]), *weight.shape[1:])


@limits("conv_tbc_backward")
def time_first_backward(result: Any, grad: TensorSpec, *arguments: Any) -> None:
    time_first(grad, *arguments)


@limits("convolution _convolution _convolution.deprecated")
def convolution(result: TensorSpec, x: TensorSpec, weight: TensorSpec, *options: Any) -> None:
    if not options[4] and options[6] == 1 and options[9:10] == (False,):  # the call turns cuDNN off
        unfolded(result, x, weight)
    elif not options[4]:
        convolution_layer(result, x, weight, options[6])
    elif options[6] == 1 and any(known(extra >= step) for extra, step in zip(options[5], options[1], strict=False)):
        folded(result, x, weight)  # cuDNN does not take so large an output_padding


@limits("conv1d conv2d conv3d conv1d.padding conv2d.padding conv3d.padding")
def convolution_layer(result: TensorSpec, x: TensorSpec, weight: TensorSpec, *options: Any) -> None:
    """cuDNN takes any size. It gets a depthwise convolution that is channels-last or has too large an input."""
    groups, cudnn = options[-1], current_target().switches.cudnn
    if groups == 1 and not cudnn:
        unfolded(result, x, weight)
    if groups == 1 or weight.shape[1] != 1 or result.stride != contiguous_strides(result.shape):
        return
    if cudnn and x.dtype is torch.float16 and weight.ndim < 5 and not known(groups < 32):
        return  # it gets most of these too
    if not (cudnn and known(numel(result) <= numel(x))):
        _counted(result, "a depthwise convolution's result", cudnn and negate(numel(x) < INT32_MAX))


for _dims in (1, 2, 3):
    limits(f"max_pool{_dims}d max_pool{_dims}d_with_indices avg_pool{_dims}d")(partial(window, _dims))
for _dims in (2, 3):
    limits(f"max_pool{_dims}d_with_indices_backward avg_pool{_dims}d_backward")(partial(window_backward, _dims))
    limits(f"fractional_max_pool{_dims}d fractional_max_pool{_dims}d_backward")(partial(fractional, _dims))
limits("adaptive_max_pool1d")(partial(adaptive_max, 1))
limits("adaptive_max_pool2d adaptive_max_pool2d_backward")(partial(adaptive_max, 2))

# The limits of each mode of `interpolate`, and of its backward.
_RESIZES: dict[str, tuple[Any, Any]] = {
    "upsample_nearest1d": (nearest1d, nearest1d_backward),
    "_upsample_nearest_exact1d": (nearest1d, nearest1d_backward),
    "upsample_nearest2d": (nearest2d, nearest2d_backward),
    "_upsample_nearest_exact2d": (nearest2d, nearest2d_backward),
    "upsample_nearest3d": (nearest3d, None),
    "_upsample_nearest_exact3d": (nearest3d, None),
    "upsample_linear1d": (partial(thread_for_each_point, 512), linear1d_backward),
    "upsample_bilinear2d": (bilinear, bilinear_backward),
    "upsample_trilinear3d": (partial(thread_for_each_point, 512), None),
    "upsample_bicubic2d": (bicubic, bicubic_backward),
    "_upsample_bilinear2d_aa": (partial(antialiased, 1), None),
    "_upsample_bicubic2d_aa": (partial(antialiased, 2), None),
}
for _name, (_forward, _backward) in _RESIZES.items():
    limits(f"{_name} {_name}.vec")(_forward)
    if _backward:
        limits(f"{_name}_backward")(_backward)
