"""Decides which calls are merged or split, and the order in which everything runs."""

from __future__ import annotations

import heapq
from collections import Counter, defaultdict
from functools import cached_property
from typing import Any

import networkx as nx
import torch
from torch.fx import Node

from compile_backend import routes
from compile_backend.check import Check
from compile_backend.effects import Effects
from compile_backend.elementwise import LIST, NUMBERS, SHARED, Member, as_member
from compile_backend.splitting import Parts, split
from meta_kernels import TensorSpec
from meta_kernels.compat.dynamo import name_of
from symbolic import Size

# A foreach op on the CPU is a loop, which gains nothing and uses the cache less well.
MERGES_ON = ("cuda",)
# A merged call holds all its members' results at once. So calls merge only within a stretch of the graph that
# allocates this many bytes, which is still more than one launch can write.
MAX_TEMPORARIES = 128 << 20
# For others, a foreach op converts or range-checks a number in another way than the ordinary op.
_DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.int64)


class GroupingPlan:
    def __init__(self, check: Check) -> None:
        self.check, self.report = check, check.report
        self.nodes: list[Node] = list(check.module.graph.nodes)
        self.merged: list[list[Member]] = []
        self.splits: dict[Node, Parts] = {}
        self.slow: dict[Node, list[str]] = {}  # why a call is not on a fast route
        self.temporaries: list[Size] = []  # the bytes that each stretch with a merged call allocates
        self._routes: dict[Any, routes.Route] = {}
        members = {at: member for at, node in enumerate(self.nodes) if (member := as_member(node, self.report))}
        counts = Counter((member.name, member.lead.device) for member in members.values())
        members = {at: m for at, m in members.items() if counts[m.name, m.lead.device] > 1}
        members = {at: m for at, m in members.items() if self._accepts(m, _type_objection(m.lead))}
        on_lists = [node for node in self.nodes if name_of(node).startswith("_foreach_")]
        if not members and not on_lists:
            return
        if not self.effects.is_trackable:
            reason = "the graph changes a tensor's metadata in place, or sets its strides"
            self.slow = {node: [reason] for node in (*[member.node for member in members.values()], *on_lists)}
            return
        self._merge({at: member for at, member in members.items() if self._accepts(member, self._objection(member))})
        for node in on_lists:
            if not isinstance(self.report[node], Exception):
                parts, reasons = split(node, check, self.effects, self._routes)
                self.splits |= {node: parts} if parts else {}
                self.slow |= {node: reasons} if reasons else {}

    @cached_property
    def effects(self) -> Effects:
        return Effects(self.nodes, self.report)

    @property
    def rewrites(self) -> int:
        return len(self.merged) + len(self.splits)

    def steps(self) -> list[Node | list[Member]]:
        """The nodes and merged calls, as near to the graph's order as their dependencies allow."""
        position = {node: at for at, node in enumerate(self.nodes)}
        steps: dict[int, Node | list[Member]] = dict(enumerate(self.nodes))
        head = list(steps)
        for members in self.merged:
            steps[first := position[members[0].node]] = members
            for member in members:
                head[position[member.node]] = first
        order = nx.DiGraph()
        order.add_nodes_from(head)
        order.add_edges_from({(head[a], head[b]) for a, b in self.effects.order.edges})
        return [steps[at] for at in nx.lexicographical_topological_sort(order)]

    def _merge(self, members: dict[int, Member]) -> None:
        """Runs every other node first, and then all the ready members of one kind, which are independent.

        The kind is that of the member with the longest chain after it, so that uneven chains end together.
        """
        if not members:
            return
        order = self.effects.order
        stretches, totals = self._stretches()
        height = [0] * len(self.nodes)
        for at in reversed(range(len(height))):
            height[at] = (at in members) + max([height[later] for later in order.successors(at)], default=0)
        waiting = dict(order.in_degree)
        free = [at for at, count in waiting.items() if not count]
        ready: dict[Any, list[int]] = defaultdict(list)
        queue: list[tuple[int, int, int, Any]] = []
        done: set[int] = set()
        used: set[int] = set()
        while free or queue:
            if not free:
                *_, at, kind = heapq.heappop(queue)
                batch = [] if at in done else sorted(ready.pop(kind))
                self._add_group([members[at] for at in batch])
                used.update([stretches[at]] * (len(batch) > 1))
            elif (at := free.pop()) in members:
                ready[kind := (stretches[at], self._kind(members[at]))].append(at)
                heapq.heappush(queue, (stretches[at], -height[at], at, kind))
                continue
            else:
                batch = [at]
            done.update(batch)
            for later in [later for at in batch for later in order.successors(at)]:
                waiting[later] -= 1
                free += [] if waiting[later] else [later]
        self.temporaries = [totals[stretch] for stretch in used]

    def _stretches(self) -> tuple[list[int], list[Size]]:
        """The number of each node's stretch, and the bytes that each stretch allocates."""
        numbers, totals, room = [], list[Size]([0]), float(MAX_TEMPORARIES)
        for node in self.nodes:
            size = sum(map(routes.bytes_of, self.effects.allocated(node)))
            needed = routes.at_hints(size, self.check.hints)
            if needed > room:
                totals, room = [*totals, 0], MAX_TEMPORARIES
            numbers.append(len(totals) - 1)
            totals[-1] += size
            room -= needed
        return numbers, totals

    def _add_group(self, members: list[Member]) -> None:
        if len(members) > 1:
            members = [member for member in members if self._accepts(member, self._rules_objection(member))]
        if len(members) > 1:
            self.merged.append(members)
        else:
            self.slow |= {member.node: ["no other call of its kind is independent of it"] for member in members}

    def _accepts(self, member: Member, objection: str | None) -> bool:
        if objection:
            self.slow[member.node] = [objection]
        return not objection

    def _kind(self, member: Member) -> Any:
        kind: list[Any] = [member.name, member.first_step, member.roles, member.lead.device]
        for operand, role in zip((*member.operands, member.alpha), (*member.roles, SHARED), strict=True):
            if role == SHARED:
                kind.append(self.effects.identity(operand, member.node))
            elif role == LIST:
                spec = self.report[operand]
                kind.append((spec.dtype, spec.device, spec.shape == member.lead.shape))
        return tuple(kind)

    def _objection(self, member: Member) -> str | None:
        lead, memory = member.lead, self.effects.memory
        if member.node in self.effects.differentiated:
            return "autograd records it"
        first, *rest = [operand for operand in member.operands if isinstance(operand, Node)]
        if member.is_in_place and any(x is not first and not memory[x].isdisjoint(memory[first]) for x in rest):
            return "it writes memory that another of its operands may share"
        if member.name == "_foreach_mul_" and not lead.is_cuda and lead.dtype.itemsize < 4:
            return "the CPU's foreach op would round the number to half precision"
        return routes.size_obstacle(lead, self.check.hints)

    def _rules_objection(self, member: Member) -> str | None:
        def value(operand: Any, role: str) -> Any:
            known = self.report[operand] if isinstance(operand, Node) else operand
            return (known,) if role == LIST else routes.as_number(known) if role == NUMBERS else known

        args = tuple(map(value, member.operands, member.roles))
        kwargs = {} if member.alpha is None else {"alpha": value(member.alpha, SHARED)}
        found = routes.Route(None, None)
        if member.first_step:
            found = routes.route(routes.overload_for(member.first_step, args[:1], False), args[:1], {}, self._routes)
            args = ((found.result,), *args[1:])
        if not found.obstacle:
            found = routes.route(routes.overload_for(member.name, args, bool(kwargs)), args, kwargs, self._routes)
        if found.obstacle or routes.are_same(found.result, self.report[member.node]):
            return found.obstacle
        return f"{member.name} would give {found.result}, not {self.report[member.node]}"


def _type_objection(x: TensorSpec) -> str | None:
    if x.device.type not in MERGES_ON:
        return f"there is no multi-tensor route on {x.device}"
    return None if x.dtype in _DTYPES else f"calls on {x.dtype} are not merged"
