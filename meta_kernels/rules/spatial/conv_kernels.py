"""The kernels behind `convolution`, called by name, and the time-major `conv_tbc`."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from meta_kernels.core import (
    COMPLEX,
    FLOAT,
    NO_KERNEL,
    NUMERIC,
    REAL,
    ByDevice,
    Scalar,
    Shape,
    Size,
    TensorSpec,
    contiguous,
    describe,
    fail,
    in_format,
    is_contiguous,
    limits,
    minimum,
    numel,
    product,
    require,
    require_equal,
    require_expandable,
    require_shape,
    require_sizes,
    rule,
    same_dtype,
    sizes,
    suggested,
    suggested_format,
    view_of,
    viewed,
    write_out,
)
from meta_kernels.core.kernel_limits import INT32_MAX, at_most
from meta_kernels.core.target import SINCE_2_16
from meta_kernels.rules.common import CUDA_FLOAT, limit_blas, write_unresized
from meta_kernels.rules.spatial.conv_geometry import Conv, check_runnable, conv_arguments, output_shape
from meta_kernels.rules.spatial.conv_routes import DILATED_OR_TRANSPOSED, PLAIN, either_format, kernel_converts
from meta_kernels.rules.spatial.convolution import Gradients
from meta_kernels.rules.spatial.images import require_at_least, require_length
from meta_kernels.rules.spatial.indices import limit_elements
from meta_kernels.rules.views.axes import unsqueeze

_TIME_MAJOR = ByDevice(cpu=NUMERIC, cuda=FLOAT | COMPLEX)


def slow_conv(
    dims: int,
    self: TensorSpec,
    weight: TensorSpec,
    kernel_size: Shape,
    bias: TensorSpec | None,
    stride: Shape,
    padding: Shape,
) -> TensorSpec:
    groups: Size = 1
    if dims == 3:  # this kernel works the groups out from the channels
        channels, per_group = sizes(self, 5)[1], sizes(weight, 5, "the weight")[1]
        require(per_group > 0, "the weight cannot be empty")
        groups = channels // per_group
    conv = _exact_arguments(dims, weight, kernel_size, stride, padding, (1,) * dims, groups=groups)
    return _native_output(self, weight, bias, conv)


def slow_conv_dilated(
    dims: int,
    self: TensorSpec,
    weight: TensorSpec,
    kernel_size: Shape,
    bias: TensorSpec | None,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
) -> TensorSpec:
    conv = _exact_arguments(dims, weight, kernel_size, stride, padding, dilation)
    bias = bias and contiguous(bias, None, self.dtype)  # both devices convert it
    if self.ndim == dims + 2:
        return _native_output(self, weight, bias, conv)
    return _unbatched_output(self, weight, bias, conv)


def slow_conv_transpose(
    dims: int,
    self: TensorSpec,
    weight: TensorSpec,
    kernel_size: Shape,
    bias: TensorSpec | None,
    stride: Shape,
    padding: Shape,
    output_padding: Shape,
    dilation: Shape,
) -> TensorSpec:
    conv = _exact_arguments(dims, weight, kernel_size, stride, padding, dilation, output_padding)
    require_at_least(self.shape, 1, "the input's sizes")
    require_at_least(weight.shape, 1, "the weight's sizes")
    if self.ndim == dims + 2:
        return _native_output(self, weight, bias, conv)
    output = _unbatched_output(self, weight, bias, conv)
    # The 2-D kernel adds a batch to a contiguous input in place, and then takes it for the caller's.
    return unsqueeze(output, 0) if dims == 2 and is_contiguous(self) else output


def conv_depthwise(
    dims: int,
    self: TensorSpec,
    weight: TensorSpec,
    kernel_size: Shape,
    bias: TensorSpec | None,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
) -> TensorSpec:
    channels = sizes(self, dims + 2)[1]
    require_at_least(self.shape, 1, "the input's sizes")
    conv = _exact_arguments(dims, weight, kernel_size, stride, padding, dilation, groups=channels)
    return _native_output(self, weight, bias, conv)


@rule("_slow_conv2d_backward.output_mask", dtypes=FLOAT)
def slow_conv2d_backward(
    grad_output: TensorSpec,
    self: TensorSpec,
    weight: TensorSpec,
    kernel_size: Shape,
    stride: Shape,
    padding: Shape,
    output_mask: tuple[bool, ...],
) -> Gradients:
    require_shape(grad_output, slow_conv(2, self, weight, kernel_size, None, stride, padding).shape, "grad_output")
    same_dtype(self, grad_output)
    memory_format = _native_format(self, weight, None)
    wants_input, wants_weight, wants_bias = output_mask
    grad_weight = contiguous(weight) if self.is_cuda else suggested(weight)
    if wants_weight:
        require(is_contiguous(grad_weight, memory_format), "a channels-last input needs a channels-last weight")
    return (
        in_format(self, memory_format) if wants_input else None,
        grad_weight if wants_weight else None,
        contiguous(weight, weight.shape[:1]) if wants_bias else None,
    )


@rule("_slow_conv2d_backward.grad_input", dtypes=FLOAT)
def slow_conv2d_backward_out(
    grad_output: TensorSpec,
    self: TensorSpec,
    weight: TensorSpec,
    kernel_size: Shape,
    stride: Shape,
    padding: Shape,
    *outs: TensorSpec,
) -> tuple[TensorSpec, ...]:
    results = slow_conv2d_backward(grad_output, self, weight, kernel_size, stride, padding, (True, True, True))
    return tuple([write_out(out, result) for out, result in zip(outs, results, strict=True) if result])


@rule("_nnpack_spatial_convolution", dtypes=ByDevice(cpu=frozenset({torch.float32}), cuda=NO_KERNEL))
def nnpack_spatial_convolution(
    input: TensorSpec, weight: TensorSpec, bias: TensorSpec | None, padding: Shape, stride: Shape
) -> TensorSpec:
    require(not SINCE_2_16, "torch no longer has NNPACK")
    same_dtype(input, bias)
    conv = _exact_arguments(2, weight, weight.shape[2:], stride, padding, (1, 1))
    return contiguous(input, _checked_shape(input, weight, bias, conv))


@rule("cudnn_convolution", dtypes=CUDA_FLOAT)
def cudnn_convolution(
    self: TensorSpec, weight: TensorSpec, padding: Shape, stride: Shape, dilation: Shape, groups: Size, *options: bool
) -> TensorSpec:
    return _cudnn_output(self, weight, None, stride, padding, dilation, None, groups)


@rule("cudnn_convolution.out", dtypes=CUDA_FLOAT)
def cudnn_convolution_out(*arguments: Any) -> TensorSpec:
    return write_unresized(arguments[-1], cudnn_convolution(*arguments[:-1]))


@rule("cudnn_convolution_transpose", dtypes=CUDA_FLOAT)
def cudnn_convolution_transpose(
    self: TensorSpec,
    weight: TensorSpec,
    padding: Shape,
    output_padding: Shape,
    stride: Shape,
    dilation: Shape,
    groups: Size,
    *options: bool,
) -> TensorSpec:
    return _cudnn_output(self, weight, None, stride, padding, dilation, output_padding, groups)


@rule("cudnn_convolution_relu", dtypes=CUDA_FLOAT)
def cudnn_convolution_relu(
    self: TensorSpec,
    weight: TensorSpec,
    bias: TensorSpec | None,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
    groups: Size,
) -> TensorSpec:
    return _cudnn_output(self, weight, bias, stride, padding, dilation, None, groups)


@rule("cudnn_convolution_add_relu", dtypes=CUDA_FLOAT)
def cudnn_convolution_add_relu(
    self: TensorSpec,
    weight: TensorSpec,
    z: TensorSpec,
    alpha: Scalar | None,
    bias: TensorSpec | None,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
    groups: Size,
) -> TensorSpec:
    output = _cudnn_output(self, weight, bias, stride, padding, dilation, None, groups)
    same_dtype(self, z)
    require_expandable(z.shape, output.shape, "z")
    return output


@rule("conv_tbc", dtypes=_TIME_MAJOR)
def conv_tbc(self: TensorSpec, weight: TensorSpec, bias: TensorSpec, pad: Size) -> TensorSpec:
    length, batch, channels = sizes(self, 3)
    kernel, taken, filters = sizes(weight, 3, "the weight")
    require_equal(channels, taken, "the channels of the input and the weight")
    require_shape(bias, (filters,), "the bias")
    same_dtype(self, weight)
    shape = (length - kernel + 1 + 2 * pad, batch, filters)
    require_sizes(shape)
    _require_matrix_view(self, minimum(length, shape[0]))
    return contiguous(self, shape)


@rule("conv_tbc_backward", dtypes=_TIME_MAJOR)
def conv_tbc_backward(
    self: TensorSpec, input: TensorSpec, weight: TensorSpec, bias: TensorSpec, pad: Size
) -> tuple[TensorSpec, TensorSpec, TensorSpec]:
    require_shape(self, conv_tbc(input, weight, bias, pad).shape, "the output's gradient")
    same_dtype(self, input)
    _require_matrix_view(self, minimum(input.shape[0], self.shape[0]))
    return contiguous(input), contiguous(weight), contiguous(bias)


def _require_matrix_view(x: TensorSpec, steps: Size) -> None:
    """`conv_tbc` multiplies this many time steps at once, viewed as one matrix."""
    _, batch, channels = x.shape
    viewed(view_of(x, (steps, batch, channels), x.stride), (steps * batch, channels))


def _exact_arguments(
    dims: int,
    weight: TensorSpec,
    kernel_size: Shape,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
    output_padding: Shape | None = None,
    groups: Size = 1,
) -> Conv:
    """Unlike `convolution`, a kernel wants a number for each dimension. An `output_padding` means transposed."""
    extra = (0,) * dims if output_padding is None else output_padding
    named = {"kernel_size": kernel_size, "stride": stride, "padding": padding, "dilation": dilation}
    for name, values in (*named.items(), ("output_padding", extra)):
        require_length(values, dims, name)
    require_shape(weight, weight.shape[:2] + kernel_size, "the weight")
    return conv_arguments(weight, stride, padding, dilation, output_padding is not None, extra, groups)


def _checked_shape(input: TensorSpec, weight: TensorSpec, bias: TensorSpec | None, conv: Conv) -> Shape:
    shape = output_shape(input, weight, bias, conv)
    check_runnable(input.shape[2:], weight.shape[2:], conv)
    require_at_least(shape[2:], 1, "the output's spatial sizes")
    is_converted = bias is not None and not input.is_cuda and kernel_converts(input, bias, conv)
    same_dtype(input, weight, None if is_converted else bias)
    return shape


def _native_format(input: TensorSpec, weight: TensorSpec, result: Shape | None) -> torch.memory_format:
    return torch.contiguous_format if input.is_cuda or input.ndim != 4 else either_format(input, weight, result)


def _native_output(input: TensorSpec, weight: TensorSpec, bias: TensorSpec | None, conv: Conv) -> TensorSpec:
    shape = _checked_shape(input, weight, bias, conv)
    return in_format(input, _native_format(input, weight, shape), shape)


def _unbatched_output(input: TensorSpec, weight: TensorSpec, bias: TensorSpec | None, conv: Conv) -> TensorSpec:
    sizes(input, weight.ndim - 1)
    if not input.is_cuda and weight.ndim == 4 and suggested_format(weight) is torch.channels_last:
        fail("a channels-last weight needs a batched input")
    return contiguous(input, _checked_shape(unsqueeze(input, 0), weight, bias, conv)[1:])


def _cudnn_output(
    input: TensorSpec,
    weight: TensorSpec,
    bias: TensorSpec | None,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
    output_padding: Shape | None,
    groups: Size,
) -> TensorSpec:
    kernel = weight.shape[2:]
    conv = _exact_arguments(len(kernel), weight, kernel, stride, padding, dilation, output_padding, groups)
    shape = _checked_shape(input, weight, bias, conv)
    return in_format(input, None if input.dtype is torch.float64 else either_format(input, weight, shape), shape)


rule("_slow_conv2d_forward", dtypes=PLAIN)(partial(slow_conv, 2))
rule("slow_conv3d_forward", dtypes=ByDevice(cpu=REAL, cuda=NO_KERNEL))(partial(slow_conv, 3))
rule("_conv_depthwise2d", dtypes=CUDA_FLOAT)(partial(conv_depthwise, 2))
rule("conv_depthwise3d", dtypes=CUDA_FLOAT)(partial(conv_depthwise, 3))
for _dims in (2, 3):
    rule(f"slow_conv_dilated{_dims}d", dtypes=DILATED_OR_TRANSPOSED)(partial(slow_conv_dilated, _dims))
    rule(f"slow_conv_transpose{_dims}d", dtypes=DILATED_OR_TRANSPOSED)(partial(slow_conv_transpose, _dims))


@limits("_conv_depthwise2d")
def depthwise2d_limits(result: TensorSpec, x: TensorSpec, *arguments: Any) -> None:
    limit_elements(x, "a depthwise convolution's input")
    limit_elements(result, "a depthwise convolution's result")


@limits("conv_depthwise3d")
def depthwise3d_limits(result: TensorSpec, x: TensorSpec, *arguments: Any) -> None:
    for each in (x, result):
        at_most(numel(each), INT32_MAX, "the number of elements of a depthwise convolution's input and result")
    for size, amount in zip(x.shape[2:], arguments[4], strict=True):
        at_most(size + 2 * amount, INT32_MAX, "a padded side of a depthwise convolution's input")


@limits("conv_tbc")
def time_first_limits(result: TensorSpec, x: TensorSpec, weight: TensorSpec, *options: Any) -> None:
    at_most(x.shape[0], INT32_MAX, "the number of time steps")
    limit_blas(product(x.shape[:2]), *weight.shape[1:])


@limits("conv_tbc_backward")
def time_first_backward_limits(result: Any, grad: TensorSpec, *arguments: Any) -> None:
    time_first_limits(grad, *arguments)


describe("conv_tbc cudnn_convolution cudnn_convolution_transpose", autocast="lower")
