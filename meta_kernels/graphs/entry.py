"""`propagate`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch.fx import Graph, GraphModule

from meta_kernels.core.errors import ShapeError
from meta_kernels.core.scope import Scope
from meta_kernels.core.spec import TensorSpec
from meta_kernels.graphs.record import GraphRecord
from meta_kernels.graphs.walk import Walk
from meta_kernels.report.report import Report


def propagate(graph: Any, /, *inputs: Any, hints: Mapping[str, int] | None = None) -> Report:
    """Infers every node of an `fx.Graph` or `GraphModule`, given one input for each placeholder."""
    if isinstance(graph, GraphModule):
        graph, root = graph.graph, graph
    elif isinstance(graph, Graph):
        root = graph.owning_module
    else:
        raise TypeError(f"propagate takes an fx.Graph, GraphModule or ExportedProgram, but got {type(graph).__name__}")
    placeholders = graph.find_nodes(op="placeholder", sort=False)
    if len(inputs) != len(placeholders):
        raise TypeError(f"the graph takes {len(placeholders)} inputs, but got {len(inputs)}")
    specs = [TensorSpec.from_tensor(x) if isinstance(x, torch.Tensor) else x for x in inputs]
    with Scope() as scope:
        walk = Walk(scope, graph, root)
        try:
            for spec in specs:
                scope.declare(spec)
            scope.set_hints(hints)
            outputs = walk.run(specs)
        except ShapeError as error:
            error.report = Report(scope, None, GraphRecord(walk), error)
            raise
    return Report(scope, outputs, GraphRecord(walk))
