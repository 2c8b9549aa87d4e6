"""What is being verified: a program and its inputs, which can be run with symbolic or with known sizes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextvars import copy_context
from dataclasses import dataclass
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Graph, GraphModule

from meta_kernels.compat.patching import Rollback, with_rollback
from meta_kernels.core.hints import LARGEST_PINNED
from meta_kernels.core.scope import DEFERS_LIMITS, Scope
from meta_kernels.core.spec import TensorSpec, result_at
from meta_kernels.graphs.entry import propagate
from meta_kernels.graphs.exported import own_inputs
from meta_kernels.program.steps import Step
from meta_kernels.report.report import Report
from meta_kernels.tensors.subclasses import is_subclassed
from meta_kernels.tensors.trees import leaves, map_tree
from meta_kernels.testing.masks import mask_facts
from meta_kernels.testing.points import LONGEST_LOOP
from meta_kernels.testing.type_tests import Footprint, TypeTests
from meta_kernels.tracing.entry import trace
from meta_kernels.tracing.state.positions import USED_UP
from meta_kernels.tracing.values.plans import PLAN, BranchPlan, Choice, Fork
from symbolic import Cond, Dim


class UnrepeatableError(Exception):
    """A run has changed what the next would start from, so the two are not of one program."""


@dataclass(frozen=True)
class Outcome:
    """One run. A failure of the program is the report's `error`."""

    report: Report
    choices: list[Choice]
    has_read_numbers: bool  # from tensors, so that Python got symbols for them
    steps: Sequence[Step]
    facts: list[Cond]  # that relate the symbols for values
    footprint: Footprint | None  # if it is to be compared with another run
    forks: list[Fork]


class Subject:
    def __init__(self, fn: Any, inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if "hints" in kwargs:
            raise TypeError(
                "verify takes no hints, as it follows every path; narrow the sizes with `assume`, "
                "or ask for `verdict.near(hints)`"
            )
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
                if not is_subclassed(leaf):
                    scope.declare(TensorSpec.from_tensor(leaf) if isinstance(leaf, torch.Tensor) else leaf)
        self.dims = tuple(scope.dims.values())
        self.preconditions = [needed.condition for needed in scope.requirements]  # no input's size is negative
        self.type_tests = TypeTests()

    def follow(self, point: Mapping[Dim, int]) -> Report:
        """The path that those sizes take, in symbols, as `trace` follows it."""
        return self._run(self.inputs, self.kwargs, {dim.name: point[dim] for dim in self.dims}, None, False).report

    def explore(
        self, point: Mapping[Dim, int], known: Sequence[Dim], plan: BranchPlan, *, is_compared: bool = False
    ) -> Outcome:
        """The same, with answers for branches on values. The `known` dimensions are passed as plain ints.

        `is_compared` gives it a footprint, if any function may tell a symbol from an int.
        """
        part = Subject(self.fn, *self.inputs_at({dim: point[dim] for dim in known})) if known else self
        hints, tellers = {dim.name: point[dim] for dim in part.dims}, self.type_tests.namespaces
        while True:
            count = len(tellers)
            outcome = self._run(part.inputs, part.kwargs, hints, plan, True, set() if is_compared and count else None)
            if len(tellers) == count:  # or else a new one got its answers too late
                return outcome

    def run_at(
        self, point: Mapping[Dim, int], plan: BranchPlan, *, is_watched: bool = False, is_compared: bool = False
    ) -> Outcome:
        """With no symbol in the inputs, so that nothing rests on reasoning about them."""
        return self._run(*self.inputs_at(point), None, plan, is_watched or is_compared, set() if is_compared else None)

    def inputs_at(self, point: Mapping[Dim, int]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return map_tree(lambda leaf: result_at(leaf, point), (self.inputs, self.kwargs))  # type: ignore[no-any-return]

    def _run(
        self,
        inputs: tuple[Any, ...],
        kwargs: dict[str, Any],
        hints: dict[str, int] | None,
        plan: BranchPlan | None,
        is_watched: bool,
        footprint: Footprint | None = None,
    ) -> Outcome:
        """A failure of the call itself, such as a bad `device`, is raised."""

        def run(rollback: Rollback) -> Report:
            LARGEST_PINNED.set(LONGEST_LOOP)
            DEFERS_LIMITS.set(bool(hints) and plan is not None)
            PLAN.set(plan)
            self.type_tests.apply(rollback)
            if is_watched and not self.is_graph:
                self.type_tests.watch(footprint, rollback)
            try:
                return (propagate if self.is_graph else trace)(self.fn, *inputs, hints=hints, **kwargs)
            except (Exception, SystemExit) as error:
                report = getattr(error, "report", None)
                if not isinstance(report, Report):
                    raise
                return report

        report = copy_context().run(with_rollback, run)
        for each in report.assumptions:
            if each.reason.startswith(USED_UP):
                raise UnrepeatableError(f"{each.reason}; make it inside the function, or pass in what it gives")
        plan = plan or BranchPlan()
        facts = mask_facts(plan.run) if plan.run and report.unknowns else []
        steps = plan.run.steps if plan.run else ()
        return Outcome(report, plan.made, plan.has_read_numbers, steps, facts, footprint, plan.forks)
