"""Gives a stand-in the attributes, the hooks and the graph of its tensor."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from meta_kernels.compat import history as compat
from meta_kernels.core.errors import UnsupportedOp
from meta_kernels.tensors.tensor import SpecTensor


def original_of(value: Any) -> Any:
    """What the program would be handed in eager."""
    return value if type(value) is not SpecTensor or value.original is None else value.original


def carry_hooks(real: torch.Tensor, stand_in: Any, will_change: Callable[[Any], None]) -> None:
    """They stay in the real tensor's dicts, from which a handle may still remove them."""
    on_gradient, after = compat.hooks_of(real)
    if on_gradient:
        will_change(on_gradient)
        stand_in.register_hook(partial(_run_on_gradient, on_gradient))
    if after:
        will_change(after)
        stand_in.register_post_accumulate_grad_hook(partial(_run_after, after))


def _run_on_gradient(hooks: dict[int, Any], gradient: Any) -> Any:
    for hook in list(hooks.values()):
        if (changed := hook(gradient)) is not None:
            gradient = changed
    return gradient


def _run_after(hooks: dict[int, Any], stand_in: SpecTensor) -> None:
    for hook in list(hooks.values()):
        hook(stand_in.original)


def carry_graph(real: torch.Tensor, stand_in: SpecTensor, get: Callable[[torch.Tensor], Any]) -> None:
    nodes = list(compat.nodes_behind(real))
    leaves = [get(node.variable) for node in nodes if hasattr(node, "variable")]
    compat.apply_plainly(_EarlierGraph, [stand_in], any(map(compat.keeps_state, nodes)), *leaves)


class _EarlierGraph(torch.autograd.Function):
    """One node for a graph that was made before the run, from its leaves to a tensor that the run reads."""

    @staticmethod
    def forward(ctx: Any, result: list[SpecTensor], keeps_state: bool, *leaves: Any) -> SpecTensor:
        ctx.keeps_state, ctx.leaves = keeps_state, leaves
        return result[0]

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        if ctx.keeps_state:
            raise UnsupportedOp(
                "backward reaches a graph that was made before the run; compute that tensor inside it, or detach it"
            )
        return None, None, *[torch.empty_like(leaf) for leaf in ctx.leaves]
