"""Writes a plan as a graph, from which FX makes straight-line Python that frees each value after its last use."""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.node import map_arg

from compile_backend.elementwise import LIST, NUMBERS, Member
from compile_backend.plan import GroupingPlan
from compile_backend.splitting import taken
from meta_kernels import TensorSpec
from meta_kernels.compat.dynamo import name_of


def emit(plan: GroupingPlan) -> Graph:
    writer = _Writer(plan)
    for step in plan.steps():
        if isinstance(step, list):
            writer.merged(step)
        elif step in plan.splits:
            writer.split(step)
        else:
            writer.plain(step)
    writer.drop_repeated_scalars()
    return writer.graph


class _Writer:
    def __init__(self, plan: GroupingPlan) -> None:
        self.plan, self.graph = plan, Graph()
        self._new: dict[Node, Any] = {}  # a list of nodes for a call that was split

    def plain(self, node: Node) -> None:
        whole = self._new.get(node.args[0]) if node.target is operator.getitem else None  # type: ignore[arg-type]
        if isinstance(whole, list) and type(node.args[1]) is int:
            self._new[node] = whole[node.args[1]]
        else:
            self._new[node] = self.graph.node_copy(node, self._new.__getitem__)

    def merged(self, members: list[Member]) -> None:
        first = members[0]
        args: list[Any] = []
        for at, role in enumerate(first.roles):
            if role == LIST:
                args.append([self._new[member.operands[at]] for member in members])
            else:
                args.append(self._numbers(members, at) if role == NUMBERS else self._argument(first.operands[at]))
        if first.first_step:
            args[0] = self.graph.call_function(getattr(torch, first.first_step), (args[0],))
        kwargs = {} if first.alpha is None else {"alpha": self._argument(first.alpha)}
        call = self.graph.call_function(getattr(torch, first.name), tuple(args), kwargs)
        for at, member in enumerate(members):
            if member.node.users:
                self._new[member.node] = args[0][at] if first.is_in_place else self._pick(call, at, member.node.name)

    def split(self, node: Node) -> None:
        args, kwargs = self._argument((node.args, node.kwargs))
        results = {}
        for indices in self.plan.splits[node].values():
            part = tuple(list(arg) if isinstance(arg, tuple) else arg for arg in taken(args, indices))
            call = self.graph.call_function(node.target, part, kwargs)  # type: ignore[arg-type]
            for at, index in enumerate(indices):
                results[index] = part[0][at] if name_of(node).endswith("_") else self._pick(call, at, node.name)
        self._new[node] = [results[index] for index in range(len(results))]

    def drop_repeated_scalars(self) -> None:
        """A merged call takes one of its members' equal scalars, which leaves the others unused."""
        spare = {self._new[node] for node in self.plan.effects.scalars if node.users}
        for node in reversed(self.graph.nodes):
            if node in spare and not node.users:
                self.graph.erase_node(node)

    def _numbers(self, members: list[Member], at: int) -> Any:
        """Each distinct CPU tensor is read here, so on every call."""
        numbers: dict[Any, Any] = {}
        keys = [self.plan.effects.identity(member.operands[at], member.node) for member in members]
        for key, member in zip(keys, members, strict=True):
            if key not in numbers:
                operand = member.operands[at]
                numbers[key] = self._argument(operand)
                if isinstance(operand, Node) and isinstance(self.plan.report[operand], TensorSpec):
                    numbers[key] = self.graph.call_method("item", (numbers[key],))
        return numbers[keys[0]] if len(numbers) == 1 else [numbers[key] for key in keys]

    def _pick(self, call: Node, index: int, name: str) -> Node:
        return self.graph.create_node("call_function", operator.getitem, (call, index), name=name)

    def _argument(self, value: Any) -> Any:
        return map_arg(value, self._new.__getitem__)
