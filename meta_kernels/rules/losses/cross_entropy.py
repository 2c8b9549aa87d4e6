"""The composites behind `F.cross_entropy` and `F.nll_loss`, which are hot and would branch on equal sizes."""

from __future__ import annotations

from typing import Any

import torch

from meta_kernels.core import (
    FLOAT,
    Size,
    TensorSpec,
    contiguous,
    describe,
    limits,
    ne,
    product,
    replaced,
    require,
    require_dtype,
    require_equal,
    require_shape,
    result_type,
    rule,
)
from meta_kernels.rules.common import is_empty
from meta_kernels.rules.losses.likelihood import nll_loss2d_forward, nll_loss_forward
from meta_kernels.rules.losses.margin import block_for_each_sample_limits
from meta_kernels.rules.losses.reduction import MEAN, NONE, SUM
from meta_kernels.rules.softmax import softmax_limits


@rule("nll_loss_nd", dtypes=FLOAT)
def nll_loss_nd(
    self: TensorSpec, target: TensorSpec, weight: TensorSpec | None, reduction: int, ignore_index: Size
) -> TensorSpec:
    rank = len(self.shape)
    require(rank > 0, "self cannot be 0-dim", like=ValueError)
    if rank > 1:
        require(bool(target.shape), "the target of a batch cannot be 0-dim", like=ValueError)
        require_equal(self.shape[0], target.shape[0], "the batch sizes of self and target", like=ValueError)
    if rank <= 2:
        return nll_loss_forward(self, target, weight, reduction, ignore_index)[0]
    batch, classes, *rest = self.shape
    require_shape(target, (batch, *rest), "target")
    require(rank == 4 or (classes > 0) | is_empty(target.shape), "self must have at least one class")
    pixels = (1, product(rest))
    images, labels = contiguous(self, (batch, classes, *pixels)), contiguous(target, (batch, *pixels))
    loss, _ = nll_loss2d_forward(images, labels, weight, reduction, ignore_index)
    return contiguous(self, (batch, *rest)) if reduction == NONE else loss


@rule("cross_entropy_loss", dtypes=FLOAT)
def cross_entropy_loss(
    self: TensorSpec,
    target: TensorSpec,
    weight: TensorSpec | None,
    reduction: int,
    ignore_index: Size,
    label_smoothing: float,
) -> TensorSpec:
    require(bool(self.shape), "self cannot be 0-dim", like=IndexError)
    smoothing = label_smoothing if isinstance(label_smoothing, float) else 0.0
    require(not smoothing > 1, "label_smoothing cannot exceed 1, but is {}", smoothing)
    if len(target.shape) == len(self.shape) and (len(self.shape) > 1 or target.dtype.is_floating_point):
        return _with_probabilities(self, target, weight, reduction, ignore_index)
    if len(target.shape) == len(self.shape):
        require(ne(self.shape[0], target.shape[0]), "a target of self's shape must hold floating point probabilities")
        require(not smoothing > 0, "with label_smoothing, the target of one sample must be 0-dim")
    if smoothing > 0 and weight is not None and reduction == MEAN:
        require_dtype(target, torch.int64, "with label_smoothing and weight, target")
    return nll_loss_nd(self, target, weight, reduction, ignore_index)


def _with_probabilities(
    self: TensorSpec, target: TensorSpec, weight: TensorSpec | None, reduction: int, ignore_index: Size
) -> TensorSpec:
    require_shape(target, self.shape, "a target of probabilities")
    require(target.dtype.is_floating_point, "a target of self's shape must hold floating point probabilities")
    require(ignore_index < 0, "ignore_index cannot be used with probabilities, but is {}", ignore_index)
    require(NONE <= reduction <= SUM, "reduction must be 0, 1 or 2, but is {}", reduction)
    class_dim = min(len(self.shape) - 1, 1)
    if weight is not None:
        require_shape(weight, (self.shape[class_dim],), "weight")
    shape = replaced(self.shape, class_dim) if reduction == NONE else ()
    return contiguous(self, shape, result_type(self, target, weight))


@limits("cross_entropy_loss")
def cross_entropy_limits(result: TensorSpec, x: TensorSpec, *options: Any) -> None:
    softmax_limits(result, x, min(x.ndim - 1, 1))
    nll_loss_limits(result, x)


@limits("nll_loss_nd")
def nll_loss_limits(result: TensorSpec, x: TensorSpec, *options: Any) -> None:
    if x.ndim > 2 and not result.shape:
        block_for_each_sample_limits(result, x)


describe(
    "nll_loss_nd cross_entropy_loss",
    is_nondeterministic=lambda x, target, weight, reduction, *_: reduction and 2 < x.ndim > target.ndim,
)
