"""Activation functions and their backward ops."""

from __future__ import annotations

from typing import Any

import torch

from meta_kernels.core import (
    FLOAT,
    FLOAT8,
    HALF,
    REAL,
    ByDevice,
    Scalar,
    TensorSpec,
    all_of,
    any_device,
    apply,
    check_dtype,
    contiguous,
    describe,
    eq,
    fail,
    is_contiguous,
    is_integral,
    negate,
    numel,
    preserving,
    require,
    require_fits,
    require_shape,
    rule,
    same_dtype,
    to_accumulator,
    view_of,
    write_out,
)
from meta_kernels.core.target import SINCE_2_15, SINCE_2_16
from meta_kernels.rules.common import SAFE, SAME, onednn_takes
from meta_kernels.rules.pointwise.kernels import (
    BOOL_REFUSAL,
    INEXACT,
    INEXACT_WITH_CUDA_COMPLEX32,
    allocated_like,
    binary,
    mapped,
    register,
    unary,
    unpromoted,
)
from meta_kernels.rules.pointwise.selection import require_bounds_fit

_RRELU_TRAINING = ByDevice(cpu=FLOAT - {torch.float16}, cuda=FLOAT)
_ONEDNN_CONVERTS = FLOAT8 | {torch.float32, torch.int8, torch.uint8}
_ONEDNN_RANK = 12

register(unary, [(INEXACT, "silu"), (FLOAT, "mish hardsigmoid hardswish")], out=SAME)
register(
    binary,
    [
        (INEXACT_WITH_CUDA_COMPLEX32, "sigmoid_backward tanh_backward"),
        (ByDevice(cpu=INEXACT, cuda=FLOAT), "silu_backward"),
        (FLOAT, "logit_backward hardsigmoid_backward hardswish_backward"),
    ],
    out=SAFE,
)


@rule("elu", "leaky_relu", "softplus", out=SAME)
def parametrised(self: TensorSpec, *parameters: Scalar) -> TensorSpec:
    return _with_parameters(unary(FLOAT, self), *parameters)


@rule("softplus_backward", "hardtanh_backward", out=SAFE)
def parametrised_backward(grad_output: TensorSpec, self: TensorSpec, *parameters: Scalar) -> TensorSpec:
    return _with_parameters(binary(FLOAT, grad_output, self), *parameters)


def _with_parameters(result: TensorSpec, *parameters: Scalar) -> TensorSpec:
    for value in parameters:
        require_fits(value, to_accumulator(result.dtype), "the parameter")
    return result


@rule("relu", out=SAME)
def relu(self: TensorSpec) -> TensorSpec:
    if self.dtype is torch.bool:
        fail("self cannot be bool", like=BOOL_REFUSAL)
    return unary(REAL, self)


@rule("gelu", out=SAME)
def gelu(self: TensorSpec, approximate: str) -> TensorSpec:
    _check_approximation(approximate)
    if len(self.shape) > _ONEDNN_RANK:
        check_onednn_gelu(self, self, approximate)
    return unary(FLOAT, self)


@rule("gelu_backward", out=SAFE)
def gelu_backward(grad_output: TensorSpec, self: TensorSpec, approximate: str) -> TensorSpec:
    _check_approximation(approximate)
    result = binary(FLOAT, grad_output, self)
    check_onednn_gelu(self, grad_output, approximate)
    return result


def check_onednn_gelu(self: TensorSpec, gradient: TensorSpec, approximate: str) -> None:
    """The CPU hands a contiguous input to oneDNN, which does not broadcast, and converts only some dtypes."""
    if approximate != "none" or self.is_cuda or not onednn_takes(self.dtype):
        return
    convertible = _ONEDNN_CONVERTS | (HALF if self.dtype is torch.float32 else {self.dtype})
    is_fit = gradient.dtype in convertible and gradient.ndim == self.ndim <= _ONEDNN_RANK
    if not is_fit or gradient.shape != self.shape:
        is_alike = is_fit and all_of(map(eq, gradient.shape, self.shape))
        reason = "oneDNN takes at most {} dimensions, and a gradient like the input {}, but got {}"
        require(is_alike | negate(is_contiguous(self)) | (numel(self) <= 1), reason, _ONEDNN_RANK, self, gradient)


def _check_approximation(approximate: str) -> None:
    if approximate not in ("none", "tanh"):
        fail("approximate must be 'none' or 'tanh', but is {!r}", approximate)


@rule("mish_backward")
def mish_backward(grad_output: TensorSpec, self: TensorSpec) -> TensorSpec:
    return write_out(contiguous(self, (0,)), binary(FLOAT, grad_output, self), SAFE)


@rule("threshold", out=SAFE)
def threshold(self: TensorSpec, threshold: Scalar, value: Scalar) -> TensorSpec:
    result = unary(REAL, self)
    require_fits(threshold, self.dtype if self.is_cuda else to_accumulator(self.dtype), "threshold")
    require_fits(value, self.dtype, "value")
    return result


@rule("threshold_backward", out=SAFE)
def threshold_backward(grad_output: TensorSpec, self: TensorSpec, threshold: Scalar) -> TensorSpec:
    result = binary(REAL, self, grad_output)
    if threshold != 0:
        require_fits(threshold, result.dtype if result.is_cuda else to_accumulator(result.dtype), "threshold")
    return result


@rule("hardtanh", out=SAME)
def hardtanh(self: TensorSpec, min_val: Scalar, max_val: Scalar) -> TensorSpec:
    if self.dtype is torch.bool:
        fail("self cannot be bool")
    check_dtype(self.dtype, self.device, REAL)
    bounds = []
    for bound in (min_val, max_val):
        if is_integral(self.dtype) and isinstance(bound, (float, complex)):
            require_fits(bound, torch.int64, "the bound")
            bound = int(bound.real)
        if self.dtype is torch.uint8 and isinstance(bound, int) and not SINCE_2_15:
            require(bound >= 0, "the bounds for a uint8 tensor cannot be negative, but got {}", bound)
        bounds.append(bound)
    require_bounds_fit(bounds[0], bounds[1], self)
    return preserving(self)


@rule("hardtanh.out")
def hardtanh_out(self: TensorSpec, min_val: Scalar, max_val: Scalar, out: TensorSpec) -> TensorSpec:
    hardtanh(self, min_val, max_val)
    return write_out(out, mapped(self), SAME)


@rule("relu6", out=SAME)
def relu6(self: TensorSpec) -> TensorSpec:
    return hardtanh(self, 0, 6)


@rule("hardshrink", out=SAME)
def hardshrink(self: TensorSpec, lambd: Scalar) -> TensorSpec:
    result = unary(FLOAT, self)
    require_fits(lambd, self.dtype, "lambd")
    return result


@rule("hardshrink_backward", "softshrink_backward", out=SAFE)
def shrink_backward(grad_output: TensorSpec, self: TensorSpec, lambd: Scalar) -> TensorSpec:
    result = binary(FLOAT, grad_output, self)
    require_fits(lambd, result.dtype, "lambd")
    return result


@rule("softshrink", out=SAME)
def softshrink(self: TensorSpec, lambd: Scalar) -> TensorSpec:
    result = parametrised(self, lambd)
    if isinstance(lambd, (int, float)):
        largest = torch.finfo(self.dtype).max
        require(0 <= lambd <= largest, "lambd must be between 0 and {}, but is {}", largest, lambd)
    return result


@rule("celu", out=SAME)
def celu(self: TensorSpec, alpha: Scalar) -> TensorSpec:
    require(alpha != 0, "alpha cannot be 0")
    return parametrised(self, alpha)


@rule("elu_backward", out=SAFE)
def elu_backward(
    grad_output: TensorSpec,
    alpha: Scalar,
    scale: Scalar,
    input_scale: Scalar,
    is_result: bool,
    self_or_result: TensorSpec,
) -> TensorSpec:
    _require_invertible(is_result, alpha)
    return parametrised_backward(grad_output, self_or_result, alpha, scale, input_scale)


@rule("leaky_relu_backward", out=SAFE)
def leaky_relu_backward(
    grad_output: TensorSpec, self: TensorSpec, negative_slope: Scalar, self_is_result: bool
) -> TensorSpec:
    _require_invertible(self_is_result, negative_slope)
    return _with_parameters(binary(FLOAT, self, grad_output), negative_slope)


def _require_invertible(is_result: bool, slope: Scalar) -> None:
    """With a negative slope, the result no longer tells which side of zero the input was on."""
    if is_result and isinstance(slope, (int, float)):
        require(slope >= 0, "an in-place activation with the negative slope {} has no backward", slope)


@rule("rrelu_with_noise", dtypes=FLOAT)
def rrelu_with_noise(
    self: TensorSpec, noise: TensorSpec, lower: Scalar, upper: Scalar, training: bool, generator: Any
) -> TensorSpec:
    if not self.is_cuda:
        require_shape(noise, self.shape, "noise")
    elif training:  # the kernel does not check, and would write out of bounds
        require(numel(noise) >= numel(self), "noise cannot have fewer elements than self")
    if training:
        check_dtype(same_dtype(self, noise), self.device, _RRELU_TRAINING)
    return _with_parameters(contiguous(self), lower, upper)


@rule("rrelu_with_noise.out", dtypes=FLOAT)
def rrelu_with_noise_out(
    self: TensorSpec, noise: TensorSpec, lower: Scalar, upper: Scalar, training: bool, generator: Any, out: TensorSpec
) -> TensorSpec:
    result = rrelu_with_noise(self, noise, lower, upper, training, generator)
    if training and not (self.is_cuda or SINCE_2_16):  # this kernel writes without resizing
        require(numel(out) >= numel(self), "in training, out cannot have fewer elements than self")
        result = contiguous(result, out.shape)
    if self.is_cuda or (training and SINCE_2_16):  # this one resizes first
        return write_out(out, result)
    return write_out(out, result if training else mapped(self), SAME)


@rule("rrelu_with_noise_functional", dtypes=FLOAT)
def rrelu_with_noise_functional(self: TensorSpec, noise: TensorSpec, *arguments: Any) -> tuple[TensorSpec, TensorSpec]:
    """It runs the in-place form on copies."""
    rrelu_with_noise(self, noise, *arguments)
    return preserving(self), preserving(noise)


@rule("rrelu_with_noise_backward", devices=any_device)
def rrelu_with_noise_backward(
    grad_output: TensorSpec,
    self: TensorSpec,
    noise: TensorSpec,
    lower: Scalar,
    upper: Scalar,
    training: bool,
    self_is_result: bool,
) -> TensorSpec:
    if training:
        product: TensorSpec = apply("mul.Tensor", noise, grad_output)
        return product
    slope = (lower + upper) / 2 if isinstance(lower, (int, float)) and isinstance(upper, (int, float)) else 0.0
    gradient: TensorSpec = apply("leaky_relu_backward", grad_output, self, slope, self_is_result)
    return gradient


# The composite branches on whether there is one weight.
@rule("prelu")
def prelu(self: TensorSpec, weight: TensorSpec) -> TensorSpec:
    same_dtype(self, weight)
    require(weight.ndim <= 1, "weight must be a vector or 0-dim, but has rank {}", weight.ndim)
    count, channels = numel(weight), self.shape[1] if self.ndim > 1 else 1
    require(eq(count, 1) | eq(count, channels), "weight must have 1 or {} elements, but has {}", channels, count)
    check_dtype(self.dtype, self.device, FLOAT)
    return preserving(self)


@rule("_prelu_kernel")
def prelu_kernel(self: TensorSpec, weight: TensorSpec) -> TensorSpec:
    return allocated_like(self, unpromoted(FLOAT, self, weight))


@rule("_prelu_kernel_backward")
def prelu_backward(grad_output: TensorSpec, self: TensorSpec, weight: TensorSpec) -> tuple[TensorSpec, TensorSpec]:
    """The weight's gradient is not yet summed to the weight's shape."""
    gradient = unpromoted(FLOAT, self, weight, grad_output)
    return gradient, gradient


@rule("log_sigmoid_forward", dtypes=FLOAT)
def log_sigmoid_forward(self: TensorSpec) -> tuple[TensorSpec, TensorSpec]:
    if self.is_cuda:
        return preserving(self), contiguous(self, (0,))
    return contiguous(self), contiguous(self)


@rule("log_sigmoid_forward.output", dtypes=FLOAT, devices=any_device)
def log_sigmoid_forward_out(self: TensorSpec, output: TensorSpec, buffer: TensorSpec) -> tuple[TensorSpec, TensorSpec]:
    if self.is_cuda:  # which has no use for the buffer
        return write_out(output, mapped(self), SAME), buffer
    result = contiguous(self)
    write_out(buffer, result)
    return write_out(output, result), view_of(buffer, result.shape, result.stride)


@rule("log_sigmoid_backward")
def log_sigmoid_backward(grad_output: TensorSpec, self: TensorSpec, buffer: TensorSpec) -> TensorSpec:
    return log_sigmoid_backward_out(grad_output, self, buffer, preserving(grad_output))


@rule("log_sigmoid_backward.grad_input")
def log_sigmoid_backward_out(
    grad_output: TensorSpec, self: TensorSpec, buffer: TensorSpec, grad_input: TensorSpec
) -> TensorSpec:
    operands = (self, grad_output) if self.is_cuda else (self, buffer, grad_output)
    return write_out(grad_input, unpromoted(FLOAT, *operands), SAME)


describe("prelu", autocast="lower")
describe("softplus", autocast="float32")
describe("gelu.*", overlap="elementwise")
