"""Puts back what Dynamo takes apart for Inductor's sake: floats, and calls whose parts eager would run one by one."""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_arg

from meta_kernels.compat.dynamo import example_of, fixed_float, name_of, with_graph

_FUSED = {torch.mul: "addcmul_", torch.div: "addcdiv_"}


def restored(module: GraphModule) -> GraphModule:
    """A copy of the module, if there is anything to put back."""
    if not any(map(_is_opened, module.graph.nodes)):
        return module
    graph = _copy(module.graph)
    for node in list(graph.nodes):
        if _is_opened_update(node):
            _close_update(node)
        elif lerp := _opened_lerp(node):
            _close_lerp(node, *lerp)
        elif _is_opened_fill(node):
            _close_fill(node)
        elif (number := fixed_float(node)) is not None:
            _replace(node, number)
    return with_graph(module, graph)


def copied(module: GraphModule) -> GraphModule:
    return with_graph(module, _copy(module.graph))


def _copy(graph: Graph) -> Graph:
    twin = Graph()
    twin.output(twin.graph_copy(graph, {}))
    return twin


def _is_opened(node: Node) -> bool:
    return bool(_is_opened_update(node) or _opened_lerp(node) or _is_opened_fill(node) or fixed_float(node) is not None)


def _replace(node: Node, number: float) -> None:
    for user in list(node.users):
        user.args, user.kwargs = map_arg((user.args, user.kwargs), lambda x: number if x is node else x)
    node.graph.erase_node(node)


def _is_opened_update(node: Node) -> bool:
    """`x.copy_(fma(a, scale, x))`, for `add_`, `addcmul_` or `addcdiv_` with a scale."""
    if node.target != "copy_" or len(node.args) != 2 or node.kwargs:
        return False
    x, fma = node.args
    if fma is not node.prev or name_of(node.prev) != "fma" or len(node.prev.users) != 1 or node.prev.args[2] is not x:
        return False
    term, scale = map(example_of, node.prev.args[:2])
    if not isinstance(scale, torch.Tensor):
        return isinstance(term, torch.Tensor)
    return not scale.dim() and not scale.requires_grad and (scale.is_cpu or _are_alike(x, node.prev.args[0]))


def _close_update(node: Node) -> None:
    graph, fma = node.graph, node.prev
    term, scale, x = fma.args
    assert isinstance(term, Node)
    parts, example = [fma], example_of(scale)
    with graph.inserting_before(node):
        if isinstance(example, torch.Tensor) and example.is_cpu:
            scale = graph.call_method("item", (scale,))
    if isinstance(example, torch.Tensor) and not example.is_cpu:  # reading it would wait for the GPU
        node.target, node.args = "addcmul_", (x, term, scale)
    elif (
        term is fma.prev
        and term.target in _FUSED
        and len(term.users) == 1
        and _are_alike(x, *term.args)
        and not term.kwargs
    ):
        node.target, node.args, node.kwargs = _FUSED[term.target], (x, *term.args), {"value": scale}
        parts.append(term)
    else:
        node.target, node.args, node.kwargs = "add_", (x, term), {"alpha": scale}
    for part in parts:
        graph.erase_node(part)


def _is_opened_fill(node: Node) -> bool:
    """`x.copy_(where(y.gt(0), number, x))`, which is how Rprop's capturable code writes `x[y.gt(0)] = number`."""
    where = node.prev
    if node.target != "copy_" or node.kwargs or node.args[1:] != (where,) or where.target is not torch.where:
        return False
    if len(where.args) != 3 or where.kwargs or len(where.users) != 1:
        return False
    mask, number, x = where.args
    is_small = isinstance(number, (int, float)) and abs(number) <= torch.finfo(torch.float16).max
    is_new_mask = mask is where.prev and name_of(where.prev) in ("gt", "lt", "eq") and _are_alike(x, where.prev.args[0])
    return is_small and is_new_mask and x is node.args[0]


def _close_fill(node: Node) -> None:
    where = node.prev
    node.target, node.args = "masked_fill_", (node.args[0], *where.args[:2])
    node.graph.erase_node(where)


def _are_alike(*nodes: Any) -> bool:
    first, *rest = tensors = list(map(example_of, nodes))
    return (
        all(isinstance(x, torch.Tensor) and x.is_floating_point() for x in tensors)
        and all(x.dtype is first.dtype and x.device == first.device for x in rest)
    )  # fmt: skip


def _opened_lerp(node: Node) -> tuple[Node, float] | None:
    """For `_foreach_lerp_` with a number: the `_foreach_sub` that its parts begin with, and the weight."""
    if name_of(node) != "_foreach_addcmul_" or len(node.args) != 3 or node.kwargs or node.users:
        return None
    args: Any = node.args
    if not all(isinstance(arg, (list, tuple)) for arg in args):
        return None
    starts, weights, gaps = map(list, args)
    sub = gaps[0].args[0] if gaps[0].target is operator.getitem else None
    if not isinstance(sub, Node) or name_of(sub) != "_foreach_sub" or sub.kwargs:
        return None
    args = sub.args
    if not all(isinstance(arg, (list, tuple)) for arg in args) or list(map(list, args[1:])) != [starts]:
        return None
    ends = args[0]
    if [(gap.target, gap.args) for gap in gaps] != [(operator.getitem, (sub, at)) for at in range(len(starts))]:
        return None
    parts = _between(sub, node)
    rest = list(parts)[len(gaps) :]
    if any(user is not node and user not in parts for part in (sub, *parts) for user in part.users):
        return None
    if list(parts)[: len(gaps)] != gaps or not rest or not all(map(_are_alike, starts, ends)):
        return None
    calls = [(name_of(part), part.args) for part in rest]
    weight: Any = rest[0].args[-1] if rest[0].args else None
    if type(weight) not in (int, float) and not isinstance(example_of(weight), torch.SymFloat):
        return None
    if rest == weights and calls == [("full_like", (gap, weight)) for gap in gaps]:
        return None if any(part.kwargs for part in rest) else (sub, weight)
    from_end = [("tensor", (weight,)), ("sub", (1.0, rest[0])), ("neg", tuple(rest[1:2]))]
    from_end += [("copy_", pair) for pair in zip(starts, ends, strict=True)]
    return (sub, weight) if calls == from_end and set(weights) == {rest[2]} else None


def _close_lerp(node: Node, sub: Node, weight: float) -> None:
    node.target, node.args = torch._foreach_lerp_, (node.args[0], sub.args[0], weight)
    for part in reversed([sub, *_between(sub, node)]):
        node.graph.erase_node(part)


def _between(first: Node, last: Node) -> dict[Node, None]:
    """An ordered set."""
    found: dict[Node, None] = {}
    while (first := first.next) is not last:
        found[first] = None
    return found
