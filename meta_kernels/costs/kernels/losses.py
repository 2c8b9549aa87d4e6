"""Losses that compute every element's term before they reduce."""

from __future__ import annotations

from typing import Any

from meta_kernels.core.target import SINCE_2_16
from meta_kernels.costs.kernels.calls import Call, model


@model("mse_loss smooth_l1_loss binary_cross_entropy soft_margin_loss")
def shrinking_loss(call: Call, a: Any) -> None:
    """The result is allocated with a term for each element, and keeps that storage when it becomes one number."""
    has_own_terms = call.name.startswith(("aten.mse", "aten.smooth"))
    if a.reduction and not (has_own_terms and SINCE_2_16):
        call.result_of_size(0, a.self.numel() * call.outputs[0].dtype.itemsize)
    if a.reduction and has_own_terms:
        call.temporary(a.self)


@model("huber_loss")
def huber_loss(call: Call, a: Any) -> None:
    if a.reduction:
        call.temporary(a.self)


@model("binary_cross_entropy_with_logits")
def binary_cross_entropy_with_logits(call: Call, a: Any) -> None:
    for _ in range(2 if a.reduction else 1):
        call.temporary(a.self)


@model("soft_margin_loss_backward")
def soft_margin_loss_backward(call: Call, a: Any) -> None:
    call.results()
    for _ in range(2):
        call.temporary(a.self)


@model("nll_loss_forward nll_loss2d_forward")
def negative_log_likelihood(call: Call, a: Any) -> None:
    call.results()
    if a.reduction:
        call.contiguous(a.self)
        call.contiguous(a.target)
