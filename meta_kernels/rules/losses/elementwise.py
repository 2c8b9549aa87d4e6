"""Losses that compare each element with its own target."""

from __future__ import annotations

import torch

from meta_kernels.core import (
    COMPLEX,
    FLOAT,
    Number,
    Out,
    TensorSpec,
    all_of,
    broadcast_shapes,
    can_cast,
    check_dtype,
    contiguous,
    cpu_scalar,
    dtype_name,
    eq,
    fail,
    iterate,
    ne,
    preserving,
    require,
    require_expandable,
    result_type,
    rule,
    same_dtype,
    to_floating,
)
from meta_kernels.rules.losses.reduction import NONE, reduced


@rule("mse_loss", out=Out("safe"))
def mse_loss(self: TensorSpec, target: TensorSpec, reduction: int) -> TensorSpec:
    dtype = check_dtype(result_type(self, target), self.device, FLOAT)
    if reduction != NONE:
        broadcast_shapes(self.shape, target.shape)
        return contiguous(self, (), dtype)
    return iterate((self, target), dtype, dtype)


@rule("smooth_l1_loss", out=Out("safe"))
def smooth_l1_loss(self: TensorSpec, target: TensorSpec, reduction: int, beta: float) -> TensorSpec:
    require(not isinstance(beta, float) or beta >= 0, "beta cannot be negative, but is {}", beta)
    return mse_loss(self, target, reduction)


@rule("huber_loss", out=Out("safe"))
def huber_loss(self: TensorSpec, target: TensorSpec, reduction: int, delta: float) -> TensorSpec:
    require(not isinstance(delta, float) or delta > 0, "delta must be positive, but is {}", delta)
    _check_promotion(self, target)
    return reduced(_iterated_into(preserving(self), self, target), reduction)


@rule("mse_loss_backward", "huber_loss_backward", dtypes=FLOAT)
def distance_backward(
    grad_output: TensorSpec, self: TensorSpec, target: TensorSpec, reduction: int, delta: float = 1.0
) -> TensorSpec:
    same_dtype(self, target, grad_output)
    return _iterated_into(contiguous(self), self, target, grad_output)


@rule("smooth_l1_loss_backward", out=Out("safe"))
def smooth_l1_loss_backward(
    grad_output: TensorSpec, self: TensorSpec, target: TensorSpec, reduction: int, beta: float
) -> TensorSpec:
    _check_promotion(self, target, grad_output)
    return _iterated_into(contiguous(self), self, target, grad_output)


@rule("soft_margin_loss", dtypes=FLOAT | COMPLEX, devices=cpu_scalar("target"))
def soft_margin_loss(self: TensorSpec, target: TensorSpec, reduction: int) -> TensorSpec:
    return reduced(_scaled(iterate((self,), self.dtype), target, "target"), reduction)


@rule("soft_margin_loss_backward", devices=cpu_scalar("grad_output", "target"))
def soft_margin_loss_backward(
    grad_output: TensorSpec, self: TensorSpec, target: TensorSpec, reduction: int
) -> TensorSpec:
    require(target.dtype is not torch.bool, "target cannot be bool")
    dtype = result_type(target, self)
    exponential = iterate((iterate((target,), target.dtype), self), to_floating(dtype), dtype)
    _require_cast(exponential.dtype, self)
    return _scaled(iterate((target, exponential), self.dtype, exponential.dtype), grad_output, "grad_output")


@rule("binary_cross_entropy", dtypes=FLOAT, devices=cpu_scalar("weight"))
def binary_cross_entropy(self: TensorSpec, target: TensorSpec, weight: TensorSpec | None, reduction: int) -> TensorSpec:
    _check_squeezed(self, target, "target")
    return reduced(_scaled(preserving(self), weight, "weight"), reduction)


@rule("binary_cross_entropy_backward", dtypes=FLOAT, devices=cpu_scalar("weight"))
def binary_cross_entropy_backward(
    grad_output: TensorSpec, self: TensorSpec, target: TensorSpec, weight: TensorSpec | None, reduction: int
) -> TensorSpec:
    _check_squeezed(self, target, "target")
    _check_squeezed(self, grad_output, "grad_output")
    return _scaled(preserving(self), weight, "weight")


@rule("binary_cross_entropy_with_logits", dtypes=FLOAT, devices=cpu_scalar("self", "weight", "pos_weight"))
def binary_cross_entropy_with_logits(
    self: TensorSpec, target: TensorSpec, weight: TensorSpec | None, pos_weight: TensorSpec | None, reduction: int
) -> TensorSpec:
    """Eager accumulates the loss in `1 - target`, so the target gives it its shape, dtype and layout."""
    if pos_weight is not None:
        require(pos_weight.dtype is not torch.bool, "pos_weight cannot be bool")
        _scaled(_scaled(self, pos_weight, "pos_weight"), target, "target")
    loss = _scaled(iterate((Number(1), target), target.dtype), self, "self")
    return reduced(_scaled(loss, weight, "weight"), reduction)


def _scaled(loss: TensorSpec, factor: TensorSpec | None, name: str) -> TensorSpec:
    """`loss.mul_(factor)`."""
    if factor is not None:
        require_expandable(factor.shape, loss.shape, name)
        _require_cast(factor.dtype, loss)
    return loss


def _check_promotion(self: TensorSpec, *others: TensorSpec) -> None:
    """The kernel runs in the operands' common dtype, and its result is cast to that of self."""
    _require_cast(check_dtype(result_type(self, *others), self.device, FLOAT), self)


def _require_cast(dtype: torch.dtype, result: TensorSpec) -> None:
    if not can_cast(dtype, result.dtype):
        fail("{} cannot be cast to the result's dtype, {}", dtype_name(dtype), dtype_name(result.dtype))


def _check_squeezed(self: TensorSpec, other: TensorSpec, name: str) -> None:
    """Eager drops the dimensions of size 1 from both, and then broadcasts `other` to self."""
    same_dtype(self, other)
    if other.shape and other.shape != self.shape:
        own, given = [tuple([n for n in x.shape if ne(n, 1)]) for x in (self, other)]
        require_expandable(given, own, f"without its dimensions of size 1, {name}")


def _iterated_into(output: TensorSpec, *operands: TensorSpec) -> TensorSpec:
    """The output that eager has allocated, unless the operands broadcast beyond it and it is made anew."""
    shape = broadcast_shapes(*[x.shape for x in operands])
    if shape == output.shape or (len(shape) == len(output.shape) and all_of(map(eq, shape, output.shape))):
        return output
    return iterate(operands, output.dtype)
