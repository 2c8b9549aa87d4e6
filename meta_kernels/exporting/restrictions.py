"""Conditions on the inputs' axes, from the three that set them: the user, export and eager."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from meta_kernels.compat import export_guards
from meta_kernels.compat.export_guards import Export
from meta_kernels.core.errors import Origin, ShapeError
from meta_kernels.core.scope import Scope, depends_on_values
from meta_kernels.core.spec import TensorSpec
from meta_kernels.device.state import frames
from meta_kernels.exporting.examples import Axis, Examples
from meta_kernels.graphs.entry import propagate
from meta_kernels.report.report import Report
from meta_kernels.tracing import entry
from symbolic import Cond, Dim, Expr, Size, TooComplex, Undecided, eq, from_sympy
from symbolic.conditions import And
from symbolic.evaluation import substitute


@dataclass(frozen=True)
class Restriction:
    condition: Cond
    reason: str
    origin: Origin | None = None
    is_declared: bool = False  # by the user's own spec, so it needs no comment

    def __str__(self) -> str:
        has_line = self.origin is not None and self.origin.file
        return f"{self.reason}, at {self.origin}" if has_line else self.reason


def restrictions(condition: Cond | bool, reason: str, origin: Origin | None = None) -> list[Restriction]:
    if isinstance(condition, bool):
        return []  # it is true, as the example meets it
    return [Restriction(part, reason, origin) for part in (condition.parts if type(condition) is And else [condition])]


def of_user(examples: Examples) -> Iterator[Restriction]:
    """What specs declare. Their dimensions take part as axes of no tensor."""
    for dim in examples.sizes:
        own = unbounded(dim)
        yield from _declared((own >= dim.min) & eq(own % dim.multiple_of, 0))
        yield from _declared(dim.max is None or own <= dim.max)
    for axis in examples.axes:
        if isinstance(axis.declared, Expr):
            size = substitute(axis.declared, {dim: unbounded(dim) for dim in examples.sizes})
            yield from _declared(eq(axis.dim, size))
        elif axis.declared is not None:
            yield from restrictions(eq(axis.dim, axis.declared), "it is held fixed")
        if axis.example < 2:
            reason = "export fixes a size that is 0 or 1 in the example; give a larger one to let it vary"
            yield from restrictions(eq(axis.dim, axis.example), reason)


def _declared(condition: Cond | bool) -> list[Restriction]:
    return [replace(each, is_declared=True) for each in restrictions(condition, "it is declared so")]


def unbounded(dim: Dim) -> Dim:
    return Dim(dim.name, min=0)


def of_export(attempt: Export, examples: Examples) -> Iterator[Restriction]:
    """Its guards, which an exported program checks when it is called."""
    dims = {attempt.symbols[key]: a.dim for a in examples.axes if (key := (a.key, a.index)) in attempt.symbols}
    for guard, stack in attempt.guards():
        if not guard.free_symbols or not guard.free_symbols <= dims.keys():
            continue
        origin = _origin(stack)
        condition: Cond | bool = True  # one that our algebra lacks is left for the program to check
        with Scope() as scope, contextlib.suppress(ValueError, TypeError, Undecided, TooComplex):
            for axis in examples.axes:
                scope.declare(axis.dim)
            scope.set_hints({axis.dim.name: axis.example for axis in examples.axes})
            condition = from_sympy(guard, dims.__getitem__)
        if not scope.guards:
            yield from restrictions(condition, "export needs it", origin)


def of_error(axis: Axis, error: Exception) -> list[Restriction]:
    """For an axis that export cannot trace as a symbol."""
    words = " ".join(str(error).split())
    reason = f"export fails otherwise, with {type(error).__name__}: {words[:120]}{'...' * (len(words) > 120)}"
    return restrictions(eq(axis.dim, axis.example), reason, frames.place_of_error(error, None))


class Eager:
    """What our rules say of the model and of its exported graph. Export does not see an index pass its table's end."""

    def __init__(self, examples: Examples, program: Any, forms: Mapping[Dim, Size], sizes: Mapping[Dim, int]) -> None:
        leaves = partial(examples.resized, TensorSpec.from_tensor, lambda axis: forms[axis.dim])
        used = {dim for axis in examples.axes for dim in getattr(forms[axis.dim], "symbols", ())}
        hints = {dim.name: sizes[dim] for dim in used}
        self.gaps: list[Exception] = []
        self.of_model = self._report(lambda: entry.trace(examples.caller(examples.model), leaves(), hints=hints))
        if self.gaps and isinstance(self.gaps[0], ShapeError):
            raise self.gaps[0]  # the example itself would fail
        self.of_graph = self._report(lambda: propagate(program, *leaves(), hints=hints))

    def restrictions(self) -> Iterator[Restriction]:
        for report in filter(None, (self.of_model, self.of_graph)):
            for needed in report.requirements:
                if not depends_on_values(needed.condition) and needed.origin.op != "placeholder":
                    reason = f"{needed.origin.op}: {needed.reason}" if needed.origin.op else needed.reason
                    yield from restrictions(needed.condition, reason, needed.origin)

    def _report(self, run: Callable[[], Report]) -> Report | None:
        try:
            return run()
        except Exception as error:
            self.gaps.append(error)
            return getattr(error, "report", None)


def _origin(stack: list[tuple[str, int]]) -> Origin:
    """The stack begins with the frames of whoever called us."""
    start = next((at for at, (file, _) in enumerate(stack) if file == export_guards.__file__), 0)
    return frames.innermost([place for place in stack[start:] if not place[0].startswith("<string")])
