"""Activation functions and their backward ops."""

from __future__ import annotations

from typing import Any

import torch

from meta_kernels.core import (
    FLOAT,
    REAL,
    Scalar,
    TensorSpec,
    check_dtype,
    contiguous,
    fail,
    is_integral,
    preserving,
    require,
    require_fits,
    require_shape,
    rule,
    same_dtype,
    to_accumulator,
    write_out,
)
from meta_kernels.rules.pointwise.kernels import (
    EVERY_DTYPE,
    INEXACT,
    INEXACT_WITH_CUDA_COMPLEX32,
    ONE_CPU_SCALAR,
    SAFE,
    SAME,
    allocated_like,
    binary,
    register,
    require_parameter_fits,
    unary,
    unpromoted,
)

register(
    unary,
    [(INEXACT, "silu"), (FLOAT, "mish elu hardshrink hardsigmoid hardswish leaky_relu softplus")],
    out=SAME,
)
register(
    binary,
    [
        (INEXACT_WITH_CUDA_COMPLEX32, "sigmoid_backward tanh_backward"),
        (INEXACT, "silu_backward"),
        (FLOAT, "logit_backward softplus_backward hardshrink_backward softshrink_backward"),
        (FLOAT, "hardsigmoid_backward hardswish_backward hardtanh_backward"),
    ],
    out=SAFE,
)


@rule("relu", out=SAME)
def relu(self: TensorSpec) -> TensorSpec:
    if self.dtype is torch.bool:
        fail("self cannot be bool")
    return unary(REAL, self)


@rule("gelu", out=SAME)
def gelu(self: TensorSpec, approximate: str) -> TensorSpec:
    _check_approximation(approximate)
    return unary(FLOAT, self)


@rule("gelu_backward", out=SAFE)
def gelu_backward(grad_output: TensorSpec, self: TensorSpec, approximate: str) -> TensorSpec:
    _check_approximation(approximate)
    return binary(FLOAT, grad_output, self)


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
    for bound in (min_val, max_val):
        if is_integral(self.dtype) and isinstance(bound, float):
            require_fits(bound, torch.int64, "the bound")
            bound = int(bound)
        if self.dtype is torch.uint8 and isinstance(bound, int):
            require(bound >= 0, "the bounds for a uint8 tensor cannot be negative, but got {}", bound)
        require_parameter_fits(bound, self, "the bound")
    return preserving(self)


@rule("softshrink", out=SAME)
def softshrink(self: TensorSpec, lambd: Scalar) -> TensorSpec:
    result = unary(FLOAT, self)
    if isinstance(lambd, (int, float)):
        largest = torch.finfo(self.dtype).max
        require(0 <= lambd <= largest, "lambd must be between 0 and {}, but is {}", largest, lambd)
    return result


@rule("celu", out=SAME)
def celu(self: TensorSpec, alpha: Scalar) -> TensorSpec:
    require(alpha != 0, "alpha cannot be 0")
    return unary(FLOAT, self)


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
    return binary(FLOAT, grad_output, self_or_result)


@rule("leaky_relu_backward", out=SAFE)
def leaky_relu_backward(
    grad_output: TensorSpec, self: TensorSpec, negative_slope: Scalar, self_is_result: bool
) -> TensorSpec:
    _require_invertible(self_is_result, negative_slope)
    return binary(FLOAT, self, grad_output)


def _require_invertible(is_result: bool, slope: Scalar) -> None:
    """With a negative slope, the result no longer tells which side of zero the input was on."""
    if is_result and isinstance(slope, (int, float)):
        require(slope >= 0, "an in-place activation with the negative slope {} has no backward", slope)


@rule("rrelu_with_noise", dtypes=FLOAT)
def rrelu_with_noise(
    self: TensorSpec, noise: TensorSpec, lower: Scalar, upper: Scalar, training: bool, generator: Any
) -> TensorSpec:
    require_shape(noise, self.shape, "noise")
    if training:
        same_dtype(self, noise)
    return contiguous(self)


@rule("rrelu_with_noise_backward", devices=ONE_CPU_SCALAR)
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
        return binary(EVERY_DTYPE, noise, grad_output)
    return leaky_relu_backward(grad_output, self, lower + upper, self_is_result)


@rule("_prelu_kernel")
def prelu(self: TensorSpec, weight: TensorSpec) -> TensorSpec:
    return allocated_like(self, unpromoted(FLOAT, self, weight))


@rule("_prelu_kernel_backward")
def prelu_backward(grad_output: TensorSpec, self: TensorSpec, weight: TensorSpec) -> tuple[TensorSpec, TensorSpec]:
    """The weight's gradient is not yet summed to the weight's shape."""
    gradient = unpromoted(FLOAT, self, weight, grad_output)
    return gradient, gradient


@rule("log_sigmoid_forward", dtypes=FLOAT, out=SAME)
def log_sigmoid_forward(self: TensorSpec) -> tuple[TensorSpec, TensorSpec]:
    if self.is_cuda:
        return preserving(self), contiguous(self, (0,))
    return contiguous(self), contiguous(self)


@rule("log_sigmoid_backward", out=SAME)
def log_sigmoid_backward(grad_output: TensorSpec, self: TensorSpec, buffer: TensorSpec) -> TensorSpec:
    operands = (self, grad_output) if self.is_cuda else (self, buffer, grad_output)
    return allocated_like(grad_output, unpromoted(FLOAT, *operands))
