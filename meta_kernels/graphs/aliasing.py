"""Which nodes' results may share storage. Distinct inputs are taken not to."""

from __future__ import annotations

import operator
from functools import partial
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from meta_kernels.core.errors import ShapeError, UnsupportedOp
from meta_kernels.core.operators import Operator, operator_for
from meta_kernels.core.scope import Scope
from meta_kernels.core.spec import TensorSpec
from meta_kernels.graphs.walk import Walk
from meta_kernels.report.report import result_at
from meta_kernels.report.trees import leaves, map_tree
from meta_kernels.tensors.fallbacks import shared_storage
from symbolic import Undecided

Storages = frozenset[object]
_NONE: Storages = frozenset()


def storages(walk: Walk) -> dict[Node, Storages]:
    """For each node, a token for every storage that its result may live in."""
    found: dict[Node, Storages] = {}
    parts: dict[Node, list[Storages]] = {}  # of a node with several results
    composites: dict[Any, set[int]] = {}
    results = walk.results()
    for node, result in results.items():
        if isinstance(result, Exception):  # it has no answer, so may be a view of any input
            found[node] = _NONE.union(*[found[s] for s in node.all_input_nodes]) or frozenset([_token(node, 0)])
        elif not any(isinstance(leaf, TensorSpec) for leaf in leaves(result)):
            found[node] = _NONE
        elif node.target is operator.getitem and node.args[0] in parts and type(node.args[1]) is int:
            found[node] = parts[node.args[0]][node.args[1]]  # type: ignore[index]
        else:
            count = len(result) if isinstance(result, (list, tuple)) else 1
            sources = _sources(walk, results, node, count, composites)
            each = [
                _NONE.union(*[found[s] for s in shared]) or frozenset([_token(node, at)])
                for at, shared in enumerate(sources)
            ]
            found[node] = _NONE.union(*each)
            if isinstance(result, (list, tuple)):
                parts[node] = each
    return found


def _token(node: Node, index: int) -> object:
    return (node.target if node.op == "get_attr" else node), index


def _sources(
    walk: Walk, results: dict[Node, Any], node: Node, count: int, composites: dict[Any, set[int]]
) -> list[list[Node]]:
    """For each of the node's results, the nodes that it may be a view of."""
    if not isinstance(node.target, torch._ops.OpOverload):
        return [walk.shared.get(node, node.all_input_nodes)] * count
    op = operator_for(node.target)
    names = op.signature.names
    arguments = [node.args[at] if at < len(node.args) else node.kwargs.get(name) for at, name in enumerate(names)]

    def nodes_at(positions: Any) -> list[Node]:
        return [leaf for at in positions for leaf in leaves(arguments[at]) if isinstance(leaf, Node)]

    if op.signature.returned_writes:
        written = dict(op.signature.returned_writes)
        return [nodes_at([written[index]] if index in written else []) for index in range(count)]
    if op.is_composite:
        args, kwargs = map_arg((node.args, node.kwargs), results.__getitem__)
        key = op, repr((args, kwargs))
        if key not in composites:
            composites[key] = _shared_by_composite(walk.scope, op, args, kwargs)
        return [nodes_at(composites[key])] * count
    return [nodes_at(op.signature.tensors[:1] if op.is_view else [])] * count


def _shared_by_composite(scope: Scope, op: Operator, args: Any, kwargs: Any) -> set[int]:
    """Runs its definition. `reshape` and the like copy less at small sizes, so it also runs at the smallest."""
    found: set[int] = set()
    symbols = (*scope.dims.values(), *scope.unknowns)
    for sizes in ({}, {dim: max(dim.min + -dim.min % dim.multiple_of, 1) for dim in symbols})[: 1 + bool(symbols)]:
        with Scope() as scratch:
            scratch.facts = scratch.facts if sizes else scope.facts.copy()
            scratch.requirements, scratch.guards = ([], []) if sizes else (scope.requirements[:], scope.guards[:])
            try:
                found |= shared_storage(
                    op, op.signature.bind(*map_tree(partial(result_at, values=sizes), (args, kwargs)))
                )
            except (ShapeError, UnsupportedOp, Undecided):
                found |= set(op.signature.tensors[:1] if op.may_alias else ())
        if not op.may_alias:
            break
    return found
