"""Turns the nodes of a graph into the steps of a run.

Most graphs need no run to be answered, so this is done late, and only as far as a check or a report asks.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from meta_kernels.compat.graphs import arguments_of
from meta_kernels.compat.ops import OpOverload
from meta_kernels.core.operators import operator_for
from meta_kernels.core.spec import TensorSpec
from meta_kernels.graphs.frame import Frame, Traced
from meta_kernels.graphs.indices import check_unfed
from meta_kernels.graphs.origins import describe_target
from meta_kernels.program import checks, contents
from meta_kernels.program.run import Run
from meta_kernels.program.steps import Step, Storage, Tensor
from meta_kernels.tensors.trees import leaves, map_tree


class Feed:
    def __init__(self, frame: Frame, run: Run, outer: Feed | None = None) -> None:
        self.frame, self.run, self._outer = frame, run, outer
        self.records: dict[Node, Any] = {}  # results, with a `Tensor` for each spec
        self.inner: dict[Frame, Feed] = {}
        self._top: Feed = outer._top if outer else self  # noqa: SLF001
        self._has_writes = False
        self._next: Any = next(iter(frame.graph.nodes), None)
        self._outside: dict[Any, Tensor] = {}  # attributes of the module, which several nodes may read

    def for_body(self, body: Frame) -> Feed:
        if body not in self.inner:
            self.inner[body] = Feed(body, self.run, self)
        return self.inner[body]

    def note_write(self) -> None:
        """From here on, what a tensor holds may depend on any earlier node, and not only on those that made it."""
        self._top._has_writes = True  # noqa: SLF001

    def check(self, node: Node, result: Any) -> None:
        """Raises `ShapeError` if the values of the node's inputs, or the memory that they share, make it fail."""
        if self._top._has_writes:  # noqa: SLF001
            self._catch_up_everywhere()
            self.records[node] = self._add(node, result, self.record_of, is_checked=True)
        elif node not in self.frame.traced and not checks.has_domain(operator_for(node.target)):
            check_unfed(self.frame, node, self.run, self.record_of)
        else:
            self._add(node, result, self._record_if_integral, is_checked=True)

    def catch_up(self) -> None:
        """Feeds every node that has been answered, in order."""
        while self._next in self.frame.values:
            self.record_of(self._next)
            self._next = self._next.next

    def record_of(self, node: Node) -> Any:
        """Feeds the node, after those that it reads."""
        records, frame, pending = self.records, self.frame, [node]
        while pending:
            last = pending[-1]
            if missing := [source for source in last.all_input_nodes if source not in records]:
                pending += missing
            elif pending.pop() not in records:
                records[last] = self._add(last, frame.first_values.get(last, frame.values[last]), records.__getitem__)
        return records[node]

    def _catch_up_everywhere(self) -> None:
        if self._outer:
            self._outer._catch_up_everywhere()  # noqa: SLF001
        self.catch_up()

    def _record_if_integral(self, node: Node) -> Any:
        """Only indices are looked into, which spares feeding all that made the tensor that they index."""
        value = self.frame.values[node]
        is_data = type(value) is TensorSpec and value.dtype.is_floating_point
        return Tensor(value, Storage(value, -1), -1) if is_data else self.record_of(node)

    def _add(self, node: Node, result: Any, read: Callable[[Node], Any], is_checked: bool = False) -> Any:
        frame = self.frame
        if node in frame.passed and self._outer:
            return map_arg(frame.passed[node], self._outer.record_of)
        if node.op in ("placeholder", "get_attr"):
            return self._leaves(node, result)
        if not isinstance(result, Exception):
            if node in frame.traced:
                return self._replay(node, frame.traced[node], read, is_checked)
            if isinstance(node.target, OpOverload) and node not in frame.mapped:
                return _with_records(result, self._step(self._step_of(node, result, read), is_checked).results)
            whole, index = map_arg(node.args, read) if node.target is operator.getitem else (None, None)
            if isinstance(whole, (list, tuple)) and type(index) is int:
                return whole[index]
        for body in frame.bodies.get(node, ()):
            (inner := self.for_body(body)).catch_up()
            if body.output is result:
                return map_arg(body.graph.output_node().args[0], inner.record_of)
        operands = [x.now() for source in node.all_input_nodes for x in leaves(read(source)) if type(x) is Tensor]
        step = Step(describe_target(node), (), {}, operands, result, node)
        may_write = isinstance(result, Exception) or node in frame.mapped
        return _with_records(result, self.run.add_opaque(step, may_alias=True, may_write=may_write).results)

    def _leaves(self, node: Node, result: Any) -> Any:
        if node.op == "placeholder" or not isinstance(result, (TensorSpec, Exception)):
            is_tensor = (TensorSpec, Exception)
            return map_tree(lambda x: self.run.add_leaf("input", x, node) if isinstance(x, is_tensor) else x, result)
        if node.target not in self._outside:
            real = self.frame.target_of(node) if type(result) is TensorSpec else None
            self._outside[node.target] = self.run.add_leaf("constant", result, node, contents.readable(real))
        return self._outside[node.target]

    def _step_of(self, node: Node, result: Any, read: Callable[[Node], Any]) -> Step:
        operands: list[Tensor] = []

        def specs(given: Iterable[Any]) -> tuple[Any, ...]:
            found = []
            for value in given:
                value = read(value) if type(value) is Node else value
                if type(value) is not int and type(value) is not Tensor:
                    if isinstance(value, (list, tuple)):
                        value = specs(value)
                    elif isinstance(value, torch.Tensor):
                        value = self.run.add_leaf("constant", TensorSpec.from_tensor(value), node)
                if type(value) is Tensor:
                    operands.append(value.now())
                    value = operands[-1].spec
                found.append(value)
            return tuple(found)

        given, named = arguments_of(node)
        args, kwargs = specs(given), dict(zip(named, specs(named.values()), strict=True)) if named else {}
        return Step(operator_for(node.target), args, kwargs, operands, result, node)

    def _step(self, step: Step, is_checked: bool) -> Step:
        if step.operator is None:
            return self.run.add_opaque(step)
        if is_checked:
            checks.check(self.run, step)
        return self.run.add(step)

    def _replay(self, node: Node, traced: Traced, read: Callable[[Node], Any], is_checked: bool) -> Any:
        """Takes the steps of a call of Python again, on the node's own inputs."""
        given = leaves([read(source) for source in node.all_input_nodes])
        ours = {x: y for x, y in zip(leaves(traced.inputs), given, strict=True) if type(x) is Tensor}

        def own(theirs: Any) -> Any:
            if type(theirs) is not Tensor:
                return theirs
            first, storage = theirs.first or theirs, theirs.storage
            known = self._outside if storage.is_callers and first not in ours else ours
            if first not in known:  # a module's own tensor, or one that the call built from Python numbers
                is_foreign = type(first.stated) is tuple and Tensor in map(type, first.stated)  # of the call's own run
                known[first] = self.run.add_leaf("constant", first.spec, node, ... if is_foreign else first.stated)
                known[first].storage.is_callers = storage.is_callers
            return known[first].now()

        self.run.is_rewritten |= traced.is_rewritten
        for theirs in traced.steps:
            if theirs.operator or theirs.operands:
                operands = list(map(own, theirs.operands))
                step = Step(theirs.operator or theirs.op, theirs.args, theirs.kwargs, operands, theirs.result, node)
                results = self._step(step, is_checked).results
                ours.update((x, y) for x, y in zip(theirs.results, results, strict=True) if x.first is None)
                for x, y in zip(theirs.results, results, strict=True):
                    if x.storage.may_be and not y.storage.may_be and y.storage.made == y.step:
                        y.storage.link([operands[0].storage])  # a copy that eager spares at some sizes
        return map_tree(own, traced.outputs)


def _with_records(result: Any, records: Any) -> Any:
    if len(records) == 1 and not isinstance(result, (list, tuple)):
        return records[0]
    queue = iter(records)
    return map_tree(lambda x: next(queue, x) if type(x) is TensorSpec else x, result)


def free_after_last_use(run: Run, outputs: Any) -> None:
    """As the code that FX generates does."""
    for at, step in enumerate(run.steps):
        for x in (*step.operands, *step.results):
            x.storage.freed = None if x.storage.is_callers else at + 1
    for x in leaves(outputs):
        if type(x) is Tensor:
            x.now().storage.freed = None
