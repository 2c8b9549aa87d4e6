"""`propagate`."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Graph, GraphModule

from meta_kernels.core.errors import ShapeError, UnsupportedOp
from meta_kernels.core.scope import Scope, in_new_scope
from meta_kernels.graphs import exported
from meta_kernels.graphs.inputs import declared, with_dynamic_sizes
from meta_kernels.graphs.lenient import LenientWalk
from meta_kernels.graphs.python_calls import ambient_autocast
from meta_kernels.graphs.record import GraphRecord
from meta_kernels.graphs.walk import Walk
from meta_kernels.report.blame import explain
from meta_kernels.report.report import Report
from symbolic import Undecided


def propagate(graph: Any, /, *inputs: Any, hints: Mapping[str, int] | None = None, keep_going: bool = False) -> Report:
    """Infers every node of a graph.

    An `fx.Graph` or `GraphModule` takes one input for each placeholder. An `ExportedProgram` takes its user
    inputs, or none to use the dimensions that it was exported with. `hints` are sizes by name, which choose
    the path where a result depends on a size.

    With `keep_going`, only a `ShapeError` ends the run. A node that has no answer gets the exception that says why
    as its result, and so does every node that uses it. An input of which nothing is known is given as an exception.

    A `ShapeError`, `UnsupportedOp` or `Undecided` carries what was learnt before it, as its `report`.
    """
    again = partial(propagate, graph, *inputs, keep_going=keep_going)
    program = graph if isinstance(graph, ExportedProgram) else None
    module = program.graph_module if program else graph
    root: GraphModule | None
    if isinstance(module, GraphModule):
        graph, root = module.graph, module
    elif isinstance(module, Graph):
        root = module.owning_module
    else:
        kind = type(graph).__name__
        advice = "; use trace for a module" if isinstance(graph, torch.nn.Module) else ""
        raise TypeError(f"propagate takes an fx.Graph, GraphModule or ExportedProgram, but got {kind}{advice}")

    def run(scope: Scope) -> Report:
        walk = (LenientWalk if keep_going else Walk)(scope, graph, root, ambient_autocast())
        try:
            if program:
                outputs = exported.user_outputs(program, walk.run(exported.graph_inputs(program, inputs, scope, hints)))
            else:
                given, examples = with_dynamic_sizes(graph, _checked_count(graph, inputs))
                specs = declared(scope, given)
                scope.set_hints(hints or examples)
                outputs = walk.run(specs)
        except (ShapeError, UnsupportedOp, Undecided) as error:
            error.report = explain(Report(scope, None, GraphRecord(walk, walk.node), error))  # type: ignore[union-attr]
            raise
        return Report(scope, outputs, GraphRecord(walk, program=program), again=lambda hints: again(hints=hints))

    return in_new_scope(run)


def _checked_count(graph: Graph, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    placeholders = graph.find_nodes(op="placeholder", sort=False)
    if len(inputs) == len(placeholders):
        return inputs
    rest = sorted(placeholders)[len(inputs) :]
    if not rest or not all(node.args for node in rest):
        names = ", ".join(node.name for node in sorted(placeholders)[:8]) + (", ..." if len(placeholders) > 8 else "")
        raise TypeError(f"the graph takes {len(placeholders)} inputs ({names}), but got {len(inputs)}")
    return (*inputs, *[node.args[0] for node in rest])  # their defaults
