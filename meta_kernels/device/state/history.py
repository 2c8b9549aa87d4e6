"""Gives a stand-in the attributes, the hooks and the graph of its tensor."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch

from meta_kernels.compat import history as compat
from meta_kernels.compat import views
from meta_kernels.core.checks import require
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
    if real.is_leaf and any(around := compat.accumulator_hooks(real)):
        will_change(around)
        hooks = _AccumulatorHooks(*around)
        stand_in.register_hook(hooks.run_before)
        stand_in.register_post_accumulate_grad_hook(hooks.run_after)


class _AccumulatorHooks:
    """They run as the stand-in's own, since it could not hold its `AccumulateGrad` and ever be freed."""

    def __init__(self, before: dict[int, Any], after: dict[int, Any]) -> None:
        self._before, self._after = before, after
        self._gradients: tuple[Any, ...] = ()

    def run_before(self, gradient: Any) -> Any:
        gradients = _run_on_gradient(self._before, (gradient,))
        self._gradients = gradients if self._after else ()
        return gradients[0]

    def run_after(self, stand_in: SpecTensor) -> None:
        gradients, self._gradients = self._gradients, ()
        for hook in list(self._after.values()):
            hook((), gradients)


def _run_on_gradient(hooks: dict[int, Any], gradient: Any) -> Any:
    for hook in list(hooks.values()):
        if (changed := hook(gradient)) is not None:
            gradient = changed
    return gradient


def _run_after(hooks: dict[int, Any], stand_in: SpecTensor) -> None:
    for hook in list(hooks.values()):
        hook(stand_in.original)


def check_write(x: torch.Tensor) -> None:
    """Call it with grad mode on. A stand-in is no view to autograd, which so misses what a write does to its base."""
    real = getattr(x, "original", None)
    if type(real) is not torch.Tensor or not (real.requires_grad and views.is_view(real)):
        return
    require(views.is_writable_view(real), "autograd does not let this view, from before the run, be written in place")
    raise UnsupportedOp("a write to a view with a graph from before the run; make the view inside it")


def carry_graph(real: torch.Tensor, stand_in: SpecTensor, get: Callable[[torch.Tensor], Any]) -> None:
    nodes = list(compat.nodes_behind(real))
    leaves = [get(node.variable) for node in nodes if hasattr(node, "variable")]
    function = _earlier_graph(type(real.grad_fn).__name__)
    compat.apply_plainly(function, [stand_in], any(map(compat.keeps_state, nodes)), *leaves)


@cache
def _earlier_graph(name: str) -> type:
    """Its node has the name of the real one."""
    function = type(_EarlierGraph.__name__, (_EarlierGraph,), {"__module__": __name__})
    compat.name_node(function, name)
    return function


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
