"""Autograd nodes whose backward is any Python function, and the tokens that chain them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from meta_kernels.compat import replay as compat
from meta_kernels.compat import tensors as tensors_compat

Work = Callable[[Any], Any]  # from the result's gradient, or None, to one for each input


class _Replayed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, given: list[Any], *inputs: Any) -> Any:
        ctx.work = given.pop()
        ctx.set_materialize_grads(False)
        return given.pop()

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        return None, *ctx.work(gradient)


_apply = compat.function_apply.__get__(None, _Replayed)


def link(work: Work, result: Any, *inputs: Any) -> Any:
    """Gives `result` a history. Call it without the function mode."""
    return _apply([result, work], *inputs)


def new_token() -> torch.Tensor:
    """A real tensor that no gradient ever reaches. Call it without the function mode."""
    with tensors_compat.plain_kernels():
        return torch.empty((), dtype=torch.float32, device="cpu")
