"""A finished walk, as the report reads it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from meta_kernels.compat.ops import OpOverload
from meta_kernels.core.errors import Origin
from meta_kernels.core.info import Aliasing
from meta_kernels.core.operators import operator_for
from meta_kernels.costs.opening import OpenCall
from meta_kernels.graphs.feed import Feed, free_after_last_use
from meta_kernels.graphs.frame import Frame
from meta_kernels.graphs.origins import modules_of, origin_of
from meta_kernels.program.marks import PARAMETERS, Holder
from meta_kernels.program.run import Run
from meta_kernels.program.steps import Step, Tensor
from meta_kernels.report.rows import FAILED, FileChange, Row
from meta_kernels.report.values import specs_in
from meta_kernels.tensors.trees import leaves


class GraphRecord:
    def __init__(self, frame: Frame, failed: Node | None = None, program: Any = None) -> None:
        self._program = program  # if the graph is that of an `ExportedProgram`
        self._frame, self._failed = frame, failed
        frame.memo.clear()

    @property
    def run(self) -> Run:
        return self._feed.run

    @property
    def open_call(self) -> OpenCall:
        from meta_kernels.device.opening import open_call  # most graphs need none of the device

        return open_call

    def rows(self) -> list[Row]:
        values = self._frame.results()
        if self._failed is not None and self._failed not in values:
            values[self._failed] = FAILED
        return [
            Row(node.name, result, origin_of(node), tuple([source.name for source in node.all_input_nodes]))
            for node, result in values.items()
        ]

    def files(self) -> tuple[FileChange, ...]:
        return ()

    def origin(self, step: Step) -> Origin:
        return origin_of(step.place)

    def module_calls(self) -> dict[str, tuple[str, Any]]:
        """A graph does not mark where a module returns, so its result is what the nodes outside it use."""
        results, classes = self._frame.results(), {}
        homes = {node: modules_of(node) for node in self._frame.graph.nodes}
        readers = {node for node in homes if node.op == "output" or specs_in(results.get(node))}
        used: dict[str, list[Node]] = defaultdict(list)
        for node in results:
            classes.update(homes[node])
            for path in homes[node] if node in readers else ():
                if any(path not in homes[user] for user in readers.intersection(node.users)):
                    used[path].append(node)

        def result_of(path: str) -> Any:
            # Export routes later uses of an input through the module's `to`, even where that changes nothing.
            own = [node for node in used[path] if not _changes_nothing(node, results)] or used[path]
            return results[own[0]] if len(own) == 1 else tuple(map(results.get, own)) or None

        return {path: (kind, result_of(path)) for path, kind in classes.items()}

    def inner_results(self) -> dict[Any, Any]:
        found: dict[Node, Any] = {}
        for body in _bodies(self._frame):
            for node, result in body.results().items():
                if found.setdefault(node, result) != result:
                    found[node] = KeyError(f"{node.name} ran several times, with different results")
        modules = [x for frame in (self._frame, *_bodies(self._frame)) for x in frame.values.values()]
        for node in [node for x in modules if isinstance(x, GraphModule) for node in x.graph.nodes]:
            found.setdefault(node, KeyError(f"{node.name} has no result, as it was not run"))
        return found

    def tensors(self, key: Any) -> list[Tensor]:
        return [x for x in leaves(self._records.get(key)) if type(x) is Tensor]

    @cached_property
    def _feed(self) -> Feed:
        frame = self._frame
        feed = Feed(frame, Run(frame.scope))
        with frame.scope:
            feed.catch_up()
        outputs = frame.graph.find_nodes(op="output")
        free_after_last_use(feed.run, [map_arg(node.args, feed.records.get) for node in outputs])
        inputs = self._program.graph_signature.input_specs if self._program else ()
        state = {entry.arg.name: entry.target for entry in inputs if entry.target}
        for step in feed.run.steps:
            if step.op == "constant" or (step.op == "input" and step.place.name in state):
                name = state.get(step.place.name, str(step.place.target))
                feed.run.holders.update(
                    (x.storage, Holder(PARAMETERS, name)) for x in step.results if x.storage.is_callers
                )
        return feed

    @cached_property
    def _records(self) -> dict[Any, Any]:
        found: dict[Any, Any] = {node.name: records for node, records in self._feed.records.items()}
        pending = list(self._feed.inner.values())
        for feed in pending:
            pending += feed.inner.values()
            for node, records in feed.records.items():
                found.setdefault(node, []).append(records)
        return found


def _bodies(frame: Frame) -> Iterator[Frame]:
    for bodies in frame.bodies.values():
        for body in bodies:
            yield body
            yield from _bodies(body)


def _changes_nothing(node: Node, results: dict[Node, Any]) -> bool:
    is_conversion = isinstance(node.target, OpOverload) and operator_for(node.target).aliasing is Aliasing.CONVERSION
    return is_conversion and results[node] == results.get(node.all_input_nodes[0])
