"""The negative log-likelihood loss."""

from __future__ import annotations

import torch
from torch import Tensor

_NONE, _MEAN = 0, 1  # eager sums for any other reduction


def nll_loss_forward(
    self: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignore_index: int
) -> tuple[Tensor, Tensor]:
    """`aten.nll_loss_forward`: the loss and `total_weight`, as eager gives them on the input's device.

    `reduction` is 0 for none, 1 for the mean and 2 for the sum.
    """
    _check_arguments(self, target, weight)
    is_batch = self.ndim == 2
    scores = self if is_batch else self.unsqueeze(0)
    classes = (target if is_batch else target.reshape(1)).long()
    counts = classes != ignore_index

    # Masking each factor keeps an infinity at an ignored target out of the loss and of its gradient.
    losses = torch.where(counts, -_pick(scores, classes, counts), 0)
    if weight is None:
        weights = counts.to(self.dtype)
    else:
        weights = torch.where(counts, _pick(weight.expand_as(scores), classes, counts), 0)
        losses = losses * weights
    if is_batch and reduction == _NONE:
        return losses, self.new_zeros(())

    # Only CUDA keeps half-precision totals in float32 until it has divided them.
    is_cuda = self.device.type == "cuda"
    accumulator = torch.promote_types(self.dtype, torch.float32) if is_cuda else self.dtype
    loss, total_weight = losses.sum(dtype=accumulator), weights.sum(dtype=accumulator)
    if reduction == _MEAN:
        # The mean of a lone ignored sample is 0 on CUDA. Every other mean of nothing is NaN.
        loss = loss / (torch.where(counts[0], total_weight, 1) if is_cuda and not is_batch else total_weight)
    return loss.to(self.dtype), total_weight.to(self.dtype)


def _pick(rows: Tensor, classes: Tensor, counts: Tensor) -> Tensor:
    """Each row's entry for its class. A row that does not count gives any entry."""
    if rows.shape[1] == 0:  # no row can count, and there is no entry to stand in
        return rows.sum(1)
    return rows.gather(1, torch.where(counts, classes, 0).unsqueeze(1)).squeeze(1)


def _check_arguments(self: Tensor, target: Tensor, weight: Tensor | None) -> None:
    name = "nll_loss_forward"
    if self.ndim not in (1, 2):
        raise RuntimeError(f"{name}: the input must have rank 1 or 2, but has rank {self.ndim}")
    if target.ndim > 1:
        raise RuntimeError(f"{name}: the target must have rank 0 or 1, but has rank {target.ndim}")
    if target.dtype not in (torch.int64, torch.uint8):
        raise RuntimeError(f"{name}: the target must be int64 or uint8, but is {target.dtype}")
    if self.ndim == 1 and target.numel() != 1:
        raise ValueError(f"{name}: a 1-D input is one sample, but the target has length {target.shape[0]}")
    if self.ndim == 2 and target.shape != self.shape[:1]:
        raise RuntimeError(f"{name}: the target must have shape [{self.shape[0]}], but has {list(target.shape)}")
    if not self.is_floating_point():
        raise NotImplementedError(f"{name}: the input must be floating point, but is {self.dtype}")
    if weight is not None and weight.shape != self.shape[-1:]:
        raise RuntimeError(f"{name}: the weight must have shape [{self.shape[-1]}], but has {list(weight.shape)}")
    if weight is not None and weight.dtype != self.dtype:
        raise RuntimeError(f"{name}: the weight must be {self.dtype} like the input, but is {weight.dtype}")
    for label, other in (("target", target), ("weight", weight)):
        if other is not None and other.device != self.device:
            raise RuntimeError(f"{name}: the input is on {self.device}, but the {label} is on {other.device}")
