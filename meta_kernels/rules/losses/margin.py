"""Hinge losses over several classes."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

from meta_kernels.core import (
    FLOAT,
    FLOAT32_64,
    ByDevice,
    Out,
    Scalar,
    Size,
    TensorSpec,
    check_dtype,
    contiguous,
    describe,
    eq,
    is_contiguous,
    limits,
    numel,
    require,
    require_dtype,
    require_shape,
    rule,
    same_dtype,
    sizes,
    uses,
    write_out,
)
from meta_kernels.core.kernel_limits import INT32_MAX, at_most
from meta_kernels.core.operands import Arguments, Use
from meta_kernels.rules.common import write_contiguous
from meta_kernels.rules.losses.reduction import NONE

_KERNELS = ByDevice(cpu=FLOAT32_64, cuda=FLOAT)


@rule("multi_margin_loss")
def multi_margin_loss(
    self: TensorSpec, target: TensorSpec, p: Scalar, margin: Scalar, weight: TensorSpec | None, reduction: int
) -> TensorSpec:
    _check_one_label(self, target, p, weight)
    return contiguous(self, target.shape if reduction == NONE else ())


@rule("multi_margin_loss_backward")
def multi_margin_loss_backward(
    grad_output: TensorSpec,
    self: TensorSpec,
    target: TensorSpec,
    p: Scalar,
    margin: Scalar,
    weight: TensorSpec | None,
    reduction: int,
) -> TensorSpec:
    _check_one_label(self, target, p, weight)
    _check_kernel(self, target, grad_output)
    if _reads_each_sample(grad_output, self, reduction):
        sizes(grad_output, 1, "grad_output")
    return contiguous(self)


@rule("multilabel_margin_loss_forward")
def multilabel_margin_loss(self: TensorSpec, target: TensorSpec, reduction: int) -> tuple[TensorSpec, TensorSpec]:
    batch = _check_many_labels(self, target)
    if self.is_cuda and eq(batch, 0):  # the kernel returns before it sizes its results
        return contiguous(self, (0,)), contiguous(self, (0,))
    return contiguous(self, self.shape[:-1] if reduction == NONE else ()), contiguous(self, target.shape)


@rule("multilabel_margin_loss_backward")
def multilabel_margin_loss_backward(
    grad_output: TensorSpec, self: TensorSpec, target: TensorSpec, reduction: int, is_target: TensorSpec
) -> TensorSpec:
    batch = _check_many_labels(self, target)
    require_shape(is_target, target.shape, "is_target")
    _check_kernel(self, target, grad_output, is_target)
    if _reads_each_sample(grad_output, self, reduction):
        require_shape(grad_output, (batch,), "grad_output")
    return contiguous(self)


@rule("multi_margin_loss.out")
def multi_margin_loss_out(
    self: TensorSpec,
    target: TensorSpec,
    p: Scalar,
    margin: Scalar,
    weight: TensorSpec | None,
    reduction: int,
    out: TensorSpec,
) -> TensorSpec:
    ends_in_sum = self.is_cuda and len(self.shape) == 2 and reduction != NONE
    loss = multi_margin_loss(self, target, p, margin, weight, reduction)
    return write_out(out, loss, Out("any" if ends_in_sum else "same"))


@rule("multi_margin_loss_backward.grad_input")
def multi_margin_loss_backward_out(*arguments: Any) -> TensorSpec:
    return _written(arguments[-1], multi_margin_loss_backward(*arguments[:-1]), "grad_input")


@rule("multilabel_margin_loss_forward.output")
def multilabel_margin_loss_out(
    self: TensorSpec, target: TensorSpec, reduction: int, output: TensorSpec, is_target: TensorSpec
) -> tuple[TensorSpec, TensorSpec]:
    loss, flags = multilabel_margin_loss(self, target, reduction)
    if self.is_cuda and not is_contiguous(is_target):  # the kernel resizes and fills a copy
        write_out(contiguous(is_target), flags)
        return write_out(output, loss), is_target
    return write_out(output, loss), _written(is_target, flags, "is_target")


@rule("multilabel_margin_loss_backward.grad_input")
def multilabel_margin_loss_backward_out(*arguments: Any) -> TensorSpec:
    return _written(arguments[-1], multilabel_margin_loss_backward(*arguments[:-1]), "grad_input")


def _written(out: TensorSpec, result: TensorSpec, name: str) -> TensorSpec:
    return write_out(out, result) if out.is_cuda else write_contiguous(out, result, name)


def _reads_each_sample(grad_output: TensorSpec, self: TensorSpec, reduction: int) -> bool:
    """Whether the CPU's kernel takes the gradient for a vector."""
    return reduction == NONE and grad_output.ndim > 0 and not self.is_cuda and 0 not in self.shape


def _check_one_label(self: TensorSpec, target: TensorSpec, p: Scalar, weight: TensorSpec | None) -> None:
    require(not isinstance(p, (int, float)) or 1 <= p < 3, "p must be 1 or 2, but is {}", p)
    batch, classes = _batch_and_classes(self)
    _require_vector(target, batch, "target")
    if weight is not None:
        _require_vector(weight, classes, "weight")
    _check_kernel(self, target, weight)


def _check_many_labels(self: TensorSpec, target: TensorSpec) -> Size:
    """Returns the batch size."""
    batch, classes = _batch_and_classes(self)
    if len(self.shape) == 2:
        require_shape(target, self.shape, "target")
    else:
        _require_vector(target, classes, "target")
    _check_kernel(self, target)
    return batch


def _batch_and_classes(self: TensorSpec) -> tuple[Size, Size]:
    require(len(self.shape) <= 2, "self must have rank 0, 1 or 2, but has rank {}", len(self.shape))
    batch, classes = (1, 1, *self.shape)[-2:]
    require(classes > 0, "self must have at least one class")
    return batch, classes


def _require_vector(x: TensorSpec, length: Size, name: str) -> None:
    reason = "{} must be a vector of length {}, but has shape {}"
    require(len(x.shape) <= 1 and eq(numel(x), length), reason, name, length, list(x.shape))


def _check_kernel(self: TensorSpec, target: TensorSpec, *others: TensorSpec | None) -> None:
    """For an empty batch, eager returns before it looks at any dtype."""
    if 0 not in self.shape:
        check_dtype(same_dtype(self, *others), self.device, _KERNELS)
        require_dtype(target, torch.int64, "target")


@limits("multi_margin_loss multilabel_margin_loss_forward")
def block_for_each_sample_limits(result: Any, x: TensorSpec, *options: Any) -> None:
    if x.ndim > 1:
        at_most(x.shape[0], INT32_MAX, "the batch size of this loss")


@limits("multi_margin_loss_backward multilabel_margin_loss_backward")
def margin_backward_limits(result: TensorSpec, *arguments: Any) -> None:
    block_for_each_sample_limits(result, result)


def _class_uses(low: int, named: Arguments) -> Iterator[Use]:
    yield Use(named["target"], (1, *named["self"].spec.shape)[-1], low, what="class")


uses("multi_margin_loss.*")(partial(_class_uses, 0))


uses("multilabel_margin_loss.* multilabel_margin_loss_forward.*")(partial(_class_uses, -1))


describe(
    """
    cosine_embedding_loss hinge_embedding_loss margin_ranking_loss multilabel_margin_loss triplet_margin_loss
    multi_margin_loss
""",
    autocast="float32",
)
