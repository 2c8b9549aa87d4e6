"""Gradients for an op that is answered by its rule alone, where torch's formulas would pin a size."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from meta_kernels.tensors.trees import leaves
from meta_kernels.tracing.ops.layout_guards import UNKNOWN_LAYOUT


def differentiable(answer: Callable[[], Any], arguments: Any, gradient: Callable[[Any], Any] | None = None) -> Any:
    """The result of `answer`, whose gradients have the shapes of the tensors in `arguments`.

    `gradient` makes the gradient of one of them, if its layout is known.
    """
    is_list: list[bool] = []

    def as_tuple() -> Any:
        result = answer()
        is_list.append(isinstance(result, list))
        return tuple(result) if is_list[0] else result

    result = _apply(as_tuple, gradient or _gradient, *[x for x in leaves(arguments) if isinstance(x, torch.Tensor)])
    return list(result) if is_list[0] else result


class _Opaque(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, answer: Callable[[], Any], gradient: Callable[[Any], Any], *tensors: Any) -> Any:
        ctx.inputs, ctx.gradient = tensors, gradient
        return answer()

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        def gradients() -> tuple[Any, ...]:
            wanted = zip(ctx.inputs, ctx.needs_input_grad[2:], strict=True)
            return tuple(ctx.gradient(x) if is_needed else None for x, is_needed in wanted)

        return None, None, *(differentiable(gradients, (ctx.inputs, grads)) if torch.is_grad_enabled() else gradients())


def _apply(*args: Any) -> Any:
    return _Opaque.apply(*args)  # type: ignore[no-untyped-call]


def _gradient(x: Any) -> Any:
    gradient = x.new_empty(x.shape)
    gradient.deferred_guards = frozenset({UNKNOWN_LAYOUT})
    return gradient
