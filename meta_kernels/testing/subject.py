"""What is being verified: a program and its inputs, which can be run with symbolic or with known sizes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Graph, GraphModule

from meta_kernels.core.hints import LARGEST_PINNED
from meta_kernels.core.scope import Scope
from meta_kernels.core.spec import TensorSpec, result_at
from meta_kernels.graphs.entry import propagate
from meta_kernels.graphs.exported import own_inputs
from meta_kernels.report.report import Report
from meta_kernels.tensors.trees import leaves, map_tree
from meta_kernels.tracing.entry import trace
from symbolic import Dim

LONGEST_LOOP = 100_000


class Subject:
    def __init__(self, fn: Any, inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if "hints" in kwargs:
            raise TypeError("verify takes no hints, as it follows every path; narrow the sizes with `assume`")
        self.is_graph = isinstance(fn, (Graph, ExportedProgram)) or (isinstance(fn, GraphModule) and not kwargs)
        if self.is_graph and kwargs:
            raise TypeError(f"a graph takes its inputs by position, but got {', '.join(kwargs)} by name")
        if not self.is_graph and not callable(fn):
            raise TypeError(f"verify takes a function, module or graph, but got {type(fn).__name__}")
        if isinstance(fn, ExportedProgram) and not inputs:
            inputs = tuple(own_inputs(fn).values())
        self.fn, self.inputs, self.kwargs = fn, inputs, kwargs
        with Scope() as scope:
            for leaf in leaves((inputs, kwargs)):
                scope.declare(TensorSpec.from_tensor(leaf) if isinstance(leaf, torch.Tensor) else leaf)
        self.dims = tuple(scope.dims.values())
        self.preconditions = [needed.condition for needed in scope.requirements]  # no input's size is negative

    def follow(self, point: Mapping[Dim, int], known: Sequence[Dim] = ()) -> Report:
        """The path that those sizes take, in symbols. The `known` dimensions are passed as plain ints."""
        part = Subject(self.fn, *self.inputs_at({dim: point[dim] for dim in known})) if known else self
        return self._run(part.inputs, part.kwargs, {dim.name: point[dim] for dim in part.dims})

    def run_at(self, point: Mapping[Dim, int]) -> Report:
        """With no symbol in the inputs, so that nothing rests on reasoning about them."""
        return self._run(*self.inputs_at(point), None)

    def inputs_at(self, point: Mapping[Dim, int]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return map_tree(lambda leaf: result_at(leaf, point), (self.inputs, self.kwargs))  # type: ignore[no-any-return]

    def _run(self, inputs: tuple[Any, ...], kwargs: dict[str, Any], hints: dict[str, int] | None) -> Report:
        """A failure of the program is the report's `error`. One of the call itself is raised."""
        token = LARGEST_PINNED.set(LONGEST_LOOP)
        try:
            return (propagate if self.is_graph else trace)(self.fn, *inputs, hints=hints, **kwargs)
        except Exception as error:
            report = getattr(error, "report", None)
            if not isinstance(report, Report):
                raise
            return report
        finally:
            LARGEST_PINNED.reset(token)
