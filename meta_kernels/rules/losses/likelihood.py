"""The negative log-likelihood of class indices."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch

from meta_kernels.core import (
    FLOAT,
    Shape,
    Size,
    TensorSpec,
    contiguous,
    describe,
    eq,
    fail,
    limits,
    numel,
    preserving,
    require,
    require_dtype,
    require_equal,
    require_shape,
    rule,
    same_dtype,
    scratch,
    sizes,
    uses,
)
from meta_kernels.core.kernel_calls import KernelCall
from meta_kernels.core.operands import Arguments, Use
from meta_kernels.rules.common import write_contiguous
from meta_kernels.rules.losses.margin import block_for_each_sample_limits
from meta_kernels.rules.losses.reduction import NONE

_CLASS_INDEX = frozenset({torch.int64, torch.uint8})


@rule("nll_loss_forward", dtypes=FLOAT)
def nll_loss_forward(
    self: TensorSpec, target: TensorSpec, weight: TensorSpec | None, reduction: int, ignore_index: Size
) -> tuple[TensorSpec, TensorSpec]:
    batch = _check_samples(self, target)
    if not batch and target.shape:
        reason = "target must have one element for an input of rank 1, but has {}"
        require(eq(target.shape[0], 1), reason, target.shape[0], like=ValueError)
    if weight is not None:
        require_shape(weight, self.shape[-1:], "weight")
        same_dtype(self, weight)
    total_weight = contiguous(self, ())
    return contiguous(self, batch) if reduction == NONE else total_weight, total_weight


@rule("nll_loss_backward", dtypes=FLOAT)
def nll_loss_backward(
    grad_output: TensorSpec,
    self: TensorSpec,
    target: TensorSpec,
    weight: TensorSpec | None,
    reduction: int,
    ignore_index: Size,
    total_weight: TensorSpec,
) -> TensorSpec:
    batch = _check_samples(self, target)
    if not batch and target.shape:
        require_equal(self.shape[0], target.shape[0], "the lengths of self and target")
    _check_gradient(grad_output, batch if reduction == NONE else (), total_weight)
    _check_class_weights(weight, self.shape[-1])
    same_dtype(self, grad_output, weight, None if batch and reduction == NONE else total_weight)
    return contiguous(self)


@rule("nll_loss2d_forward", dtypes=FLOAT)
def nll_loss2d_forward(
    self: TensorSpec, target: TensorSpec, weight: TensorSpec | None, reduction: int, ignore_index: Size
) -> tuple[TensorSpec, TensorSpec]:
    pixels = _check_pixels(self, target, weight)
    total_weight = contiguous(self, ())
    return contiguous(self, pixels) if reduction == NONE else total_weight, total_weight


@rule("nll_loss2d_backward", dtypes=FLOAT)
def nll_loss2d_backward(
    grad_output: TensorSpec,
    self: TensorSpec,
    target: TensorSpec,
    weight: TensorSpec | None,
    reduction: int,
    ignore_index: Size,
    total_weight: TensorSpec,
) -> TensorSpec:
    arguments = grad_output, self, target, weight, reduction, ignore_index, total_weight
    return nll_loss2d_backward_out(*arguments, preserving(self))


@rule("nll_loss2d_backward.grad_input", dtypes=FLOAT)
def nll_loss2d_backward_out(
    grad_output: TensorSpec,
    self: TensorSpec,
    target: TensorSpec,
    weight: TensorSpec | None,
    reduction: int,
    ignore_index: Size,
    total_weight: TensorSpec,
    grad_input: TensorSpec,
) -> TensorSpec:
    pixels = _check_pixels(self, target, weight)
    is_unchecked = self.is_cuda and reduction != NONE  # the kernel reads the first element
    _check_gradient(
        contiguous(self, ()) if is_unchecked else grad_output, pixels if reduction == NONE else (), total_weight
    )
    same_dtype(self, grad_output, None if reduction == NONE else total_weight)
    return write_contiguous(grad_input, contiguous(self), "the gradient, which by default is laid out like self,")


def _check_samples(self: TensorSpec, target: TensorSpec) -> Shape:
    """Returns the batch's shape: (N,), or () for a single sample."""
    if len(self.shape) not in (1, 2):
        fail("self must have rank 1 or 2, but has rank {}", len(self.shape))
    if len(target.shape) > 1:
        fail("target must have rank 0 or 1, but has rank {}", len(target.shape))
    require_dtype(target, _CLASS_INDEX, "target")
    if len(self.shape) == 1:
        return ()
    (count,) = sizes(target, 1, "the target of a batch", like=IndexError)
    return (require_equal(self.shape[0], count, "the batch sizes of self and target"),)


def _check_pixels(self: TensorSpec, target: TensorSpec, weight: TensorSpec | None) -> Shape:
    batch, classes, height, width = sizes(self, 4, "self")
    require_shape(target, (batch, height, width), "target")
    if not (self.is_cuda and 0 in target.shape):
        require_dtype(target, torch.int64, "target")
    _check_class_weights(weight, classes)
    same_dtype(self, weight)
    return batch, height, width


def _check_class_weights(weight: TensorSpec | None, classes: Size) -> None:
    if weight is not None:
        require_equal(numel(weight), classes, "the numbers of weights and of classes")


def _check_gradient(grad_output: TensorSpec, loss_shape: Shape, total_weight: TensorSpec) -> None:
    require(eq(numel(total_weight), 1), "total_weight must have one element, but has shape {}", total_weight.shape)
    if loss_shape:
        require_shape(grad_output, loss_shape, "grad_output")
    elif grad_output.shape:
        require_shape(grad_output, (1,), "the grad_output of a reduced loss, unless it is 0-dim,")


@limits("nll_loss2d_forward")
def nll_loss2d_limits(
    result: Any, x: TensorSpec, target: TensorSpec, weight: Any, reduction: int, ignored: Size
) -> None:
    if reduction:
        block_for_each_sample_limits(result, x)


@limits("nll_loss2d_backward")
def nll_loss2d_backward_limits(result: TensorSpec, grad: TensorSpec, *arguments: Any) -> None:
    nll_loss2d_limits(result, *arguments[:5])


@scratch("nll_loss_forward.* nll_loss2d_forward.*")
def negative_log_likelihood_scratch(call: KernelCall, a: Any) -> None:
    call.results()
    if a.reduction:
        call.contiguous(a.self)
        call.contiguous(a.target)


@uses("nll_loss.* nll_loss_nd.* nll_loss_forward.* nll_loss2d.* nll_loss2d_forward.* cross_entropy_loss.*")
def classes_uses(named: Arguments) -> Iterator[Use]:
    shape = named["self"].spec.shape
    yield Use(named["target"], shape[len(shape) > 1], 0, IndexError, named.get("ignore_index", -100), what="class")


describe("nll_loss nll_loss2d", autocast="float32")
describe("nll_loss2d_forward", is_nondeterministic=lambda x, target, weight, reduction, *_: reduction)
