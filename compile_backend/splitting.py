"""Splits a foreach call into parts that each take CUDA's fast route."""

from __future__ import annotations

from typing import Any

from torch.fx import Node

from compile_backend import routes
from compile_backend.check import Check
from compile_backend.effects import Effects
from meta_kernels import ShapeError, TensorSpec, infer
from meta_kernels.compat import dynamo as compat

Parts = dict[str, list[int]]  # indices, by a description of what they have in common


def split(node: Node, check: Check, effects: Effects, known: dict[Any, routes.Route]) -> tuple[Parts, list[str]]:
    """The call's parts, or none if it is left whole, and why any of it stays slow."""
    report = check.report

    def value(arg: Any) -> Any:
        if isinstance(arg, (list, tuple)):
            return tuple(map(value, arg))
        return report[arg] if isinstance(arg, Node) else arg

    args, kwargs = value(node.args), {name: value(arg) for name, arg in node.kwargs.items()}
    lists = [arg for arg in node.args if isinstance(arg, (list, tuple))]
    if not lists or not any(x.is_cuda for x in value(lists[0])):
        return {}, []
    op = node.target
    if not isinstance(op, compat.OpOverload):
        op = routes.overload_for(compat.name_of(node), args, "alpha" in kwargs)
        if op is not None and isinstance(args[-1], TensorSpec) and str(op).endswith(".Scalar"):
            args = (*args[:-1], routes.as_number(args[-1]))
    if op is None or any(isinstance(arg, (list, tuple)) for arg in map(value, _whole_arguments(node))):
        return {}, []

    parts: Parts = {}
    obstacles: list[str] = []
    for index, first in enumerate(value(lists[0])):
        own = taken(args, [index])
        found = routes.route(op, own, kwargs, known)
        if found.result is None:
            return {}, [f"a part cannot stand alone: {found.obstacle}"]
        if obstacle := (found.obstacle or routes.size_obstacle(first, check.hints)) if first.is_cuda else None:
            obstacles += [obstacle.replace("[0]", f"[{index}]")] if found.obstacle else []
        kinds = dict.fromkeys(_kind(x[0], first) for x in own if isinstance(x, tuple) and isinstance(x[0], TensorSpec))
        label = "left as it is" if found.obstacle else "on its own route" if obstacle else " with ".join(kinds)
        parts.setdefault(label, []).append(index)
    is_gain = any(len(part) > 1 and "cuda" in label for label, part in parts.items())
    if len(parts) == 1 or not is_gain:
        return {}, obstacles
    if reason := _objection(node, op, args, kwargs, parts, check, effects):
        return {}, [reason, *obstacles]
    return parts, obstacles


def taken(args: Any, indices: list[int]) -> tuple[Any, ...]:
    return tuple(tuple(arg[at] for at in indices) if isinstance(arg, (list, tuple)) else arg for arg in args)


def _whole_arguments(node: Node) -> list[Any]:
    return [*[arg for arg in node.args if isinstance(arg, Node)], *node.kwargs.values()]


def _kind(x: TensorSpec, first: TensorSpec) -> str:
    return f"{'0-dim ' * bool(first.shape and not x.shape)}{str(x.dtype).removeprefix('torch.')} on {x.device}"


def _objection(node: Node, op: Any, args: Any, kwargs: Any, parts: Parts, check: Check, effects: Effects) -> str | None:
    if node in effects.differentiated:
        return "autograd records it"
    if compat.name_of(node).endswith("_"):
        written: Any = node.args[0]
        owner = {token: index for index, x in enumerate(written) for token in effects.memory[x]}
        for arg in (*node.args, *node.kwargs.values()):
            for index, x in enumerate(arg) if isinstance(arg, (list, tuple)) else [(-1, arg)]:
                if isinstance(x, Node) and any(
                    token in owner and (owner[token] != index or x is not written[index]) for token in effects.memory[x]
                ):
                    return "it writes memory that another of its tensors may share"
    for indices in parts.values():
        try:
            results = infer(op, *taken(args, indices), **kwargs)
        except ShapeError as error:
            return f"a part would fail: {error.reason}"
        for index, result in zip(indices, results or (), strict=False):
            if not routes.are_same(result, before := check.report[node][index]):
                return f"splitting would turn result {index} from {before} into {result}"
    return None
