"""The layout of a gradient, where eager's is not that of the formula which a trace runs."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from meta_kernels.compat import dispatcher
from meta_kernels.compat.views import BASE, is_view
from meta_kernels.core.scope import Condition
from meta_kernels.device.functions.mode import FunctionMode, handles
from meta_kernels.device.functions.subclasses import RUN_OTHER_CODE
from meta_kernels.device.ops import hidden_views
from meta_kernels.device.ops.layout_guards import UNKNOWN_LAYOUT
from meta_kernels.device.state.history import original_of
from meta_kernels.program.run import Run
from meta_kernels.tensors.tensor import SpecTensor
from meta_kernels.tensors.trees import leaves
from symbolic import eq
from symbolic.conditions import all_of

Tensor: Any = torch.Tensor
_TRANSFORMS = [
    getattr(torch.fft, f"{kind}fft{rank}") for kind in ("", "i", "r", "ir", "h", "ih") for rank in ("", "2", "n")
]


@handles(*RUN_OTHER_CODE)
def _backward(mode: FunctionMode, func: Any, *args: Any, **options: Any) -> Any:
    roots, backward = list(leaves(args[:1])), partial(mode.call, func, args, options)
    is_plain = func is not torch.autograd.grad and not options.get("create_graph") and options.get("inputs") is None
    if mode.session.blocks and not is_plain:
        mode.session.blocks.note_use_of_graph(is_seen=False)
    if dispatcher.running_backward_node() is not None or not any(getattr(x, "is_cuda", False) for x in roots):
        return backward()
    return mode.session.node_order.run(backward, roots, creates_graph=bool(options.get("create_graph")))


@handles(Tensor.grad.__get__)
def _grad(mode: FunctionMode, func: Any, x: Any) -> Any:
    """Autograd lays a leaf's gradient out like the leaf. It keeps a view that is laid out so, with its offset."""
    grad = func(x)
    if type(grad) is not SpecTensor:
        return grad
    if (
        (grad.deferred_guards or (grad.record and grad.record.storage.writes))
        and x.is_leaf
        and grad.spec.storage_offset == 0
    ):
        grad.deferred_guards = _guards_of_copy(mode.session.log.run, grad)
    return grad.original if grad.original is not None and mode.session.is_reachable(grad.original) else grad


@handles(Tensor.grad_fn.__get__)
def _grad_fn(mode: FunctionMode, func: Any, x: Any) -> Any:
    """Any node may lead to those of a replayed call, which are not eager's."""
    node, blocks = func(x), mode.session.blocks
    if node is not None and blocks:
        blocks.note_use_of_graph(is_seen=True)
    return node


@handles(BASE.__get__)
def _base(mode: FunctionMode, func: Any, x: Any) -> Any:
    """A stand-in is no view to autograd, though its tensor may be one."""
    hidden_views.check_replayed([x])
    base = func(x)
    root = original_of(x if base is None else base)
    if type(root) is torch.Tensor and (earlier := func(root)) is not None:
        return earlier
    return None if base is None else root


@handles(is_view)
def _is_view(mode: FunctionMode, func: Any, x: Any) -> Any:
    hidden_views.check_replayed([x])
    return func(x)


def _guards_of_copy(run: Run, grad: SpecTensor) -> frozenset[Condition]:
    """If it is a copy of a view with an offset: that the view is laid out in another way."""
    writes = grad.record.storage.writes if grad.record else ()
    if not writes or writes[0] is None or (step := run.steps[writes[0].step]).op != "aten.copy_":
        return frozenset()
    copy, view = (x.spec for x in step.operands)
    if view.storage_offset == 0 or view.shape != copy.shape:
        return frozenset()
    is_kept = all_of([eq(n, 1) | eq(a, b) for n, a, b in zip(view.shape, view.stride, copy.stride, strict=True)])
    if not run.scope.is_hinted(~is_kept):
        return frozenset({UNKNOWN_LAYOUT})  # type: ignore[arg-type]
    return frozenset({Condition(~is_kept, "a layout", run.scope.locate())})


@handles(torch.ormqr, Tensor.ormqr)
def _reflected(mode: FunctionMode, func: Any, /, *args: Any, **options: Any) -> Any:
    """torch's derivative takes another path for a tensor subclass."""
    return mode.call(func, list(map(_unknown_gradient, args)), {k: _unknown_gradient(x) for k, x in options.items()})


@handles(*_TRANSFORMS)
def _transformed(mode: FunctionMode, func: Any, /, *args: Any, **options: Any) -> Any:
    """Eager neither pads nor cuts a signal that has the given length, and a trace does not guard on that."""
    x, *rest = args or (None,)
    length = rest[0] if rest else options.get("n", options.get("s"))
    lengths = list(length) if isinstance(length, (list, tuple)) else [length]
    if length is not None and type(x) is SpecTensor and torch.SymInt in map(type, [*x.shape, *lengths]):
        args = (_unknown_gradient(x), *rest)
    return mode.call(func, args, options)


def _unknown_gradient(x: Any) -> Any:
    if type(x) is not SpecTensor or not (x.requires_grad and torch.is_grad_enabled()) or dispatcher.is_transforming():
        return x
    view = torch.ops.aten.alias.default(x)
    view.register_hook(_forget_layout)
    return view


def _forget_layout(grad: Any) -> None:
    if type(grad) is SpecTensor:
        grad.deferred_guards |= {UNKNOWN_LAYOUT}
