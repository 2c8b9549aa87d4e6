"""Losses that compare each element with its own target."""

from __future__ import annotations

from typing import Any

import torch

from meta_kernels.core import (
    COMPLEX,
    FLOAT,
    REAL,
    ByDevice,
    Dtypes,
    Number,
    TensorSpec,
    all_of,
    broadcast_shapes,
    can_cast,
    check_dtype,
    contiguous,
    cpu_scalar,
    describe,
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
    scratch,
    to_floating,
)
from meta_kernels.core.kernel_calls import KernelCall
from meta_kernels.core.target import SINCE_2_16
from meta_kernels.core.writing import require_no_overlap
from meta_kernels.rules.common import SAFE, SAME
from meta_kernels.rules.losses.reduction import NONE, reduced


@rule("mse_loss", out=SAFE)
def mse_loss(self: TensorSpec, target: TensorSpec, reduction: int) -> TensorSpec:
    dtype = check_dtype(result_type(self, target), self.device, FLOAT)
    if reduction != NONE:
        broadcast_shapes(self.shape, target.shape)
        return contiguous(self, (), dtype)
    return iterate((self, target), dtype, dtype)


@rule("smooth_l1_loss", out=SAFE)
def smooth_l1_loss(self: TensorSpec, target: TensorSpec, reduction: int, beta: float) -> TensorSpec:
    require(not isinstance(beta, float) or beta >= 0, "beta cannot be negative, but is {}", beta)
    return mse_loss(self, target, reduction)


@rule("huber_loss", out=SAFE)
def huber_loss(self: TensorSpec, target: TensorSpec, reduction: int, delta: float) -> TensorSpec:
    require(not isinstance(delta, float) or delta > 0, "delta must be positive, but is {}", delta)
    _check_promotion(FLOAT, self, target)
    return reduced(_iterated_into(preserving(self), self, target), reduction)


@rule("mse_loss_backward", out=SAFE)
def mse_loss_backward(grad_output: TensorSpec, self: TensorSpec, target: TensorSpec, reduction: int) -> TensorSpec:
    _check_promotion(ByDevice(cpu=REAL, cuda=FLOAT), self, target, grad_output)
    return _iterated_into(contiguous(self), self, target, grad_output)


@rule("smooth_l1_loss_backward", out=SAFE)
def smooth_l1_loss_backward(
    grad_output: TensorSpec, self: TensorSpec, target: TensorSpec, reduction: int, beta: float
) -> TensorSpec:
    _check_promotion(REAL, self, target, grad_output)
    return _iterated_into(contiguous(self), self, target, grad_output)


@rule("huber_loss_backward", out=SAFE if SINCE_2_16 else SAME)
def huber_loss_backward(
    grad_output: TensorSpec, self: TensorSpec, target: TensorSpec, reduction: int, delta: float
) -> TensorSpec:
    if not SINCE_2_16:
        same_dtype(self, target, grad_output)
    _check_promotion(FLOAT, self, target, grad_output)
    return _iterated_into(contiguous(self), self, target, grad_output)


@rule("soft_margin_loss", dtypes=FLOAT | COMPLEX, devices=cpu_scalar("target"), out=SAME)
def soft_margin_loss(self: TensorSpec, target: TensorSpec, reduction: int) -> TensorSpec:
    return reduced(_scaled(iterate((self,), self.dtype), target, "target"), reduction)


@rule("soft_margin_loss_backward", devices=cpu_scalar("grad_output", "target"), out=SAFE)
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
    return binary_cross_entropy_out(self, target, weight, reduction, preserving(self))


@rule("binary_cross_entropy.out", dtypes=FLOAT, devices=cpu_scalar("weight"))
def binary_cross_entropy_out(
    self: TensorSpec, target: TensorSpec, weight: TensorSpec | None, reduction: int, out: TensorSpec
) -> TensorSpec:
    _check_squeezed(out, self, target)
    require_no_overlap(out)
    return reduced(_scaled(out, weight, "weight"), reduction)


@rule("binary_cross_entropy_backward", dtypes=FLOAT)
def binary_cross_entropy_backward(
    grad_output: TensorSpec, self: TensorSpec, target: TensorSpec, weight: TensorSpec | None, reduction: int
) -> TensorSpec:
    return binary_cross_entropy_backward_out(grad_output, self, target, weight, reduction, preserving(self))


@rule("binary_cross_entropy_backward.grad_input", dtypes=FLOAT)
def binary_cross_entropy_backward_out(
    grad_output: TensorSpec,
    self: TensorSpec,
    target: TensorSpec,
    weight: TensorSpec | None,
    reduction: int,
    grad_input: TensorSpec,
) -> TensorSpec:
    require_no_overlap(grad_input)
    if self.is_cuda:
        same_dtype(grad_input, grad_output, self, target)
        require_expandable(grad_output.shape, self.shape, "grad_output")
        grad_input = _iterated_into(grad_input, grad_output, self, target)
    else:
        _check_squeezed(grad_input, grad_output, self, target)
    return _scaled(grad_input, weight, "weight")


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


def _check_promotion(dtypes: Dtypes, self: TensorSpec, *others: TensorSpec) -> None:
    """The kernel runs in the operands' common dtype, and its result is cast to that of self."""
    _require_cast(check_dtype(result_type(self, *others), self.device, dtypes), self)


def _require_cast(dtype: torch.dtype, result: TensorSpec) -> None:
    if not can_cast(dtype, result.dtype):
        fail("{} cannot be cast to the result's dtype, {}", dtype_name(dtype), dtype_name(result.dtype))


def _check_squeezed(output: TensorSpec, *operands: TensorSpec) -> None:
    """Eager runs on views without the dimensions of size 1, so it never resizes the output itself."""
    same_dtype(output, *operands)
    shapes = list(dict.fromkeys(tuple([n for n in x.shape if n != 1]) for x in operands if x.shape))
    if len(shapes) > 1:
        broadcast_shapes(*[shape if len(shape) < 2 else tuple([n for n in shape if ne(n, 1)]) for shape in shapes])


def _iterated_into(output: TensorSpec, *operands: TensorSpec) -> TensorSpec:
    """The output that eager has allocated, unless the operands broadcast beyond it and it is made anew."""
    shape = broadcast_shapes(*[x.shape for x in operands])
    if shape == output.shape or (len(shape) == len(output.shape) and all_of(map(eq, shape, output.shape))):
        return output
    return iterate(operands, output.dtype)


@scratch("mse_loss.* smooth_l1_loss.* binary_cross_entropy.* soft_margin_loss.*")
def shrinking_loss_scratch(call: KernelCall, a: Any) -> None:
    """The result is allocated with a term for each element, and keeps that storage when it becomes one number."""
    has_own_terms = call.name.startswith(("aten.mse", "aten.smooth"))
    if a.reduction and not (has_own_terms and SINCE_2_16):
        call.result_of_size(0, a.self.numel() * call.outputs[0].dtype.itemsize)
    if a.reduction and has_own_terms:
        call.temporary(a.self)


@scratch("huber_loss.*")
def huber_loss_scratch(call: KernelCall, a: Any) -> None:
    if a.reduction:
        call.temporary(a.self)


@scratch("binary_cross_entropy_with_logits.*")
def binary_cross_entropy_with_logits_scratch(call: KernelCall, a: Any) -> None:
    for _ in range(2 if a.reduction else 1):
        call.temporary(a.self)


@scratch("soft_margin_loss_backward.*")
def soft_margin_loss_backward_scratch(call: KernelCall, a: Any) -> None:
    call.results()
    for _ in range(2):
        call.temporary(a.self)


describe(
    """
    poisson_nll_loss kl_div l1_loss smooth_l1_loss huber_loss mse_loss soft_margin_loss
    binary_cross_entropy_with_logits
""",
    autocast="float32",
)
describe("binary_cross_entropy", autocast="refused")
