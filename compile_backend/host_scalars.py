"""Moves an update's arithmetic on per-parameter scalars, such as step counts, from the GPU to the host.

CUDA has no multi-tensor route for a list of 0-dim tensors, but has one for a list of numbers.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch.fx import Graph, Node

from compile_backend import plan, routes
from compile_backend.elementwise import SCALES
from compile_backend.scalar_program import COMPARISONS, OPS, ScalarProgram
from compile_backend.updates import UpdateCall, Updates, Variable
from meta_kernels import TensorSpec
from meta_kernels.compat import dynamo as compat

# Reading the scalars waits for the GPU, which is worth it only where it spares this many launches.
MIN_SPARED = 16
_WIDE = (torch.float32, torch.float64)
# For each op, the operands that may be numbers.
_NUMBER_AT = {"add": (1, 2), "sub": (1, 2), "mul": (1,), "div": (1,), "lerp": (2,), "addcmul": (3,), "addcdiv": (3,)}


class _NeedsTensor(Exception):
    """A call cannot take a number in place of a 0-dim tensor."""


class HostScalars:
    """`graph` has the calls on larger tensors. Before the old inputs, it takes the numbers that the host computes."""

    def __init__(self, updates: Updates) -> None:
        self.graph, self.spared = Graph(), 0
        self.scalars = [x for x in updates.inputs.values() if _is_wide_scalar(x.spec)]
        self._program = ScalarProgram([x.spec for x in self.scalars])
        self._slots = {x: at for at, x in enumerate(self.scalars)}  # where the program keeps each one's value now
        self._numbers: dict[tuple[int, bool], Node] = {}  # by slot, and whether the graph had it in float32
        inputs = sorted(updates.inputs, key=lambda node: node.op != "placeholder")
        self._new = {updates.inputs[node]: self.graph.node_copy(node) for node in inputs}
        self._first = self._new[updates.inputs[inputs[0]]]
        for node, calls in updates.calls.items():
            if calls := [call for call in calls if not self._runs_on_host(call)]:
                self._emit(node, calls, is_foreach=isinstance(updates.variables[node], list))
        self.graph.output(())

    @classmethod
    def of(cls, updates: Updates, devices: tuple[str, ...]) -> HostScalars | None:
        """None unless the graph keeps scalars of its own on such a device, and gains from the move."""
        if not any(_is_wide_scalar(x.spec) and x.spec.device.type in devices for x in updates.written.values()):
            return None
        try:
            found = cls(updates)
        except _NeedsTensor:
            return None
        return found if found.spared >= MIN_SPARED else None

    @property
    def examples(self) -> list[float]:
        return [0.5] * len(self._numbers)

    def feed(self, graph: Graph) -> None:
        """Has `graph`, which is `self.graph` or a plan of it, compute the numbers that it took as inputs."""
        inputs = {node.target: node for node in graph.nodes if node.op in ("placeholder", "get_attr")}
        written = {at: self._slots[x] for at, x in enumerate(self.scalars) if self._slots[x] != at}
        compute = self._program.compiled(written, list(self._numbers))
        with graph.inserting_before(next(node for node in graph.nodes if node.op not in ("placeholder", "get_attr"))):
            numbers = graph.call_function(compute, ([inputs[self._new[x].target] for x in self.scalars],))
            for at, number in enumerate(self._numbers.values()):
                inputs[number.target].replace_all_uses_with(graph.call_function(operator.getitem, (numbers, at)))
                graph.erase_node(inputs[number.target])

    def _runs_on_host(self, call: UpdateCall) -> bool:
        if not all(map(self._is_number, call.operands)):
            if call.result in self._slots:
                raise _NeedsTensor
            return False
        dtype = getattr(call.result.spec, "dtype", torch.float64)
        is_exact = dtype in _WIDE or (dtype is torch.bool and call.name in COMPARISONS)
        if call.name not in OPS or not is_exact or (call.writes and call.result not in self._slots):
            raise _NeedsTensor
        self._slots[call.result] = self._program.apply(call.name, *map(self._slot, call.operands))
        return True

    def _emit(self, node: Node, calls: list[UpdateCall], is_foreach: bool) -> None:
        name, first = calls[0].name, calls[0]
        rows = [list(call.operands) for call in calls]
        is_in_place = first.writes and first.result is first.operands[0]
        moved = {at for row in rows for at, x in enumerate(row) if x in self._slots}
        if not moved:
            self._copy(node, calls, is_foreach)
            return
        # Beside a floating tensor with sizes, a 0-dim tensor promotes as a number does.
        for call in calls:
            tensors = [x.spec for x in call.operands if not self._is_number(x)]
            if not all(isinstance(x, TensorSpec) and x.shape and x.dtype.is_floating_point for x in tensors):
                raise _NeedsTensor
            if call.writes != is_in_place or not all(self._is_number(call.operands[at]) for at in moved):
                raise _NeedsTensor
        self.spared += len(calls)
        if name == "addcmul" and moved & {1, 2} and all(self._is_number(row[3]) for row in rows):
            scalar, tensor = (1, 2) if 1 in moved else (2, 1)
            if 0 in moved or tensor in moved:
                raise _NeedsTensor
            for part in _in_parts(calls):  # each holds its products at once
                scaled = [Variable(None, call.operands[tensor].spec) for call in part]
                factors = [[x[tensor], self._product(x[scalar], x[3])] for x in [call.operands for call in part]]
                self._call("mul", factors, scaled, is_foreach)
                terms = [[call.operands[0], x] for call, x in zip(part, scaled, strict=True)]
                self._call("add" + "_" * is_in_place, terms, [call.result for call in part], is_foreach)
            return
        if name == "mul" and moved == {0}:
            rows, moved = [row[::-1] for row in rows], {1}
        is_scaled_number = name in ("add", "sub") and moved and self._is_number(rows[0][1]) and rows[0][2].term != 1
        if not moved.issubset(_NUMBER_AT.get(name, ())) or is_scaled_number:
            raise _NeedsTensor
        self._call(name + "_" * is_in_place, rows, [call.result for call in calls], is_foreach)

    def _call(self, name: str, rows: list[list[Variable]], results: list[Variable], is_foreach: bool) -> None:
        columns = [list(map(self._argument, column)) for column in zip(*rows, strict=True)]
        args = [c if is_foreach and (len(set(c)) > 1 or not self._is_number(x)) else c[0]
                for c, x in zip(columns, rows[0], strict=True)]  # fmt: skip
        scale = SCALES.get(name.removesuffix("_")) if len(args) > 2 else None
        kwargs = {}
        if scale and not isinstance(args[-1], list) and (last := args.pop()) != 1:
            kwargs[scale] = last
        if is_foreach:
            call = self.graph.call_function(compat.foreach(name), tuple(args), kwargs)
        else:
            call = self.graph.call_method(name, tuple(args), kwargs)
        self._keep(call, results, is_foreach)

    def _copy(self, node: Node, calls: list[UpdateCall], is_foreach: bool) -> None:
        """The call as it was, less the members that run on the host."""
        given = iter(zip(*[call.operands for call in calls], strict=True))

        def argument(old: Any) -> Any:
            column = list(map(self._argument, next(given)))
            return column if isinstance(old, (list, tuple)) else column[0]

        args = tuple(map(argument, node.args))
        kwargs = {key: argument(x) for key, x in node.kwargs.items() if key != "out"}
        new = self.graph.create_node(node.op, node.target, args, kwargs)
        if node.kwargs.get("out") is not None:  # A plan moves nothing across `out=`.
            self.graph.call_method("copy_", (self._new[calls[0].result], new))
        self._keep(new, [call.result for call in calls], is_foreach)

    def _keep(self, call: Node, results: list[Variable], is_foreach: bool) -> None:
        for at, result in enumerate(results):
            if result not in self._new:
                self._new[result] = self.graph.call_function(operator.getitem, (call, at)) if is_foreach else call

    def _argument(self, x: Variable) -> Any:
        if x not in self._slots:
            return self._new.get(x, x.term)
        key = self._slots[x], getattr(x.spec, "dtype", None) is torch.float32
        if key not in self._numbers:
            with self.graph.inserting_before(self._first):
                self._numbers[key] = self.graph.placeholder(f"number_{len(self._numbers)}")
        return self._numbers[key]

    def _product(self, x: Variable, scale: Variable) -> Variable:
        product = Variable(None, x.spec)
        self._slots[product] = self._program.apply("mul", self._slot(x), self._slot(scale))
        return product

    def _is_number(self, x: Variable) -> bool:
        return x in self._slots or type(x.term) in (int, float)

    def _slot(self, x: Variable) -> int:
        return self._slots[x] if x in self._slots else self._program.constant(x.term)


def _in_parts(calls: list[UpdateCall]) -> Iterator[list[UpdateCall]]:
    """Runs of calls whose results together are within the bound on temporaries."""
    start, room = 0, float(plan.MAX_TEMPORARIES)
    for at, call in enumerate(calls):
        needed = routes.at_hints(routes.bytes_of(call.result.spec), {})
        if needed > room and at:
            yield calls[start:at]
            start, room = at, plan.MAX_TEMPORARIES
        room -= needed
    yield calls[start:]


def _is_wide_scalar(spec: Any) -> bool:
    return isinstance(spec, TensorSpec) and not spec.shape and spec.dtype in _WIDE
