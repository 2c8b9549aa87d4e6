"""Picks what a checked graph becomes: one fused kernel, or a plan, with its scalars on the host if that pays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch.fx import Graph, GraphModule, Node

from compile_backend import plan
from compile_backend.check import Check
from compile_backend.emit import emit
from compile_backend.fused_adam import fused_adam
from compile_backend.host_scalars import HostScalars
from compile_backend.updates import Updates
from meta_kernels import TensorSpec
from meta_kernels.compat import dynamo as compat


class Rewrite:
    """`module` is None where the graph is best run as written. It is right only for inputs that pass `InputTest`."""

    def __init__(self, check: Check, example_inputs: Sequence[Any]) -> None:
        self.module: GraphModule | None = None
        self.plan: plan.GroupingPlan | None = None
        self.notes: list[str] = []
        self._written: set[Node] = set()  # the inputs that a call which was changed or moved writes
        self.waits_for_gpu = False
        self.attributes: list[Any] = []  # the names of the module's tensors
        self.tensors: dict[int, tuple[TensorSpec, bool]] = {}  # by position: the spec, and whether it is written
        graph = self._of_update(check, example_inputs) or self._planned(check)
        if graph is None:
            return
        # A module looks its tensors up slowly, so they become the last inputs.
        inputs = [node for node in check.module.graph.nodes if node.op in ("placeholder", "get_attr")]
        tensors = [node for node in inputs if isinstance(check.report[node], TensorSpec)]
        self.attributes = list(dict.fromkeys(node.target for node in tensors if node.op == "get_attr"))
        _lift(graph, self.attributes)
        self.module = compat.with_graph(check.module, graph)
        places = {x: at for at, x in enumerate([*check.module.graph.find_nodes(op="placeholder"), *self.attributes])}
        for node in tensors:
            at = places[node if node.op == "placeholder" else node.target]
            self.tensors[at] = check.report[node], node in self._written or (at in self.tensors and self.tensors[at][1])

    def _planned(self, check: Check) -> Graph | None:
        self.plan = plan.GroupingPlan(check)
        if not self.plan.rewrites:
            return None
        self._written = self._written or self.plan.effects.written_inputs()
        return emit(self.plan)

    def _of_update(self, check: Check, example_inputs: Sequence[Any]) -> Graph | None:
        updates = Updates.of(list(check.module.graph.nodes), check.report)
        if updates is None:
            return None
        specs = [x.spec for x in updates.written.values()]
        if all(x.device.type in plan.MERGES_ON for x in specs) and (fused := fused_adam(updates)):
            self._written = set(updates.written)
            graph, self.notes = fused
            return graph
        if (host := HostScalars.of(updates, plan.MERGES_ON)) is None:
            return None
        self._written = set(updates.written)
        self.waits_for_gpu = any(isinstance(x, TensorSpec) and x.is_cuda for x in specs)
        self.notes = [f"the host computes with {len(host.scalars)} scalars, which spares {host.spared} launches"]
        rest = Check(compat.with_graph(check.module, host.graph), [*host.examples, *example_inputs], check.spec_of)
        graph = self._planned(rest) or host.graph
        host.feed(graph)
        return graph


def _lift(graph: Graph, attributes: list[Any]) -> None:
    with graph.inserting_before(next(node for node in graph.nodes if node.op != "placeholder")):
        inputs = {name: graph.placeholder(f"attribute_{at}") for at, name in enumerate(attributes)}
    for node in graph.find_nodes(op="get_attr"):
        if node.target in inputs:
            node.replace_all_uses_with(inputs[node.target])
            graph.erase_node(node)
