"""How a program fails at known sizes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from meta_kernels.compat.checks import is_raised_by_users_check
from meta_kernels.core.errors import Origin, ShapeError, UnsupportedOp
from meta_kernels.core.spec import TensorSpec, result_at
from meta_kernels.device.state.frames import origin_at, place_of_error
from meta_kernels.report.report import Report
from meta_kernels.tensors.sizes import SYMBOLIC_TYPES
from meta_kernels.tensors.trees import leaves, map_tree
from meta_kernels.testing import deadline, solver
from meta_kernels.testing.expectations import Expectation, compare
from meta_kernels.testing.points import is_small
from meta_kernels.testing.solver import Point
from meta_kernels.testing.subject import Outcome, Subject
from meta_kernels.tracing.state.errors import our_last_call
from meta_kernels.tracing.values.plans import Answer, BranchPlan, Choice, Key, Kind
from meta_kernels.tracing.values.replay import Data
from symbolic import TooComplex, Undecided

_KEPT = 16
_MAX_SIDES = 8  # paths of values that are followed at one point, to show that all fail
# Data that any model may meet. NaN and huge values are left out, as a program need not be meant for them.
_ORDINARY = (
    Data((0, 1), (2, 4), 0),
    Data((-1, 0), (2, 4), 1),
    Data(None, (2, 4), 2),
    Data(None, (0, 2), 3),
    Data((0, 1), (1, 2), 4),
)


@dataclass(frozen=True)
class Failure:
    """An error, or else outputs that are not as expected."""

    point: Point
    origin: Origin
    error: Exception | None = None
    mismatches: tuple[Expectation, ...] = ()
    data: Data | None = None  # that it needs, unless it fails whatever the values
    choices: Sequence[Choice] = ()  # that the data leads to
    python_seed: int | None = None  # that `random` needs beside the data


class Failures:
    """Runs a program at known sizes, and remembers what came of it."""

    def __init__(self, subject: Subject, returns: Any) -> None:
        self._subject, self._returns = subject, returns
        self._outcomes: dict[Any, Outcome] = {}  # the last few, by point and script
        self._found: dict[Any, Failure | None] = {}

    def plain(self, point: Point, script: Mapping[Key, Answer], *, is_compared: bool = False) -> Outcome | None:
        """One run that follows the script. None at sizes that a loop could not get through.

        It is for a path whose code was watched in symbols, so only a failure is watched again.
        """
        if not is_small(point):
            return None
        kept = self._outcomes.get(key := _key(point, script))
        if kept is None or (is_compared and kept.footprint is None):
            outcome = self._subject.run_at(point, BranchPlan(dict(script)), is_compared=is_compared)
            deadline.check()
            if is_compared or (outcome.report.error is None and self._failure(point, outcome) is None):
                self._keep(key, outcome)
        return self._outcome(point, script)

    def on_path(self, point: Point, script: Mapping[Key, Answer]) -> Failure | None:
        """As `point`, but one run is enough if that works."""
        outcome = self.plain(point, script)
        return self.point(point) if outcome and self._failure(point, outcome) else None

    def point(self, point: Point) -> Failure | None:
        """None unless the program surely fails there: whatever the tensors' values, or on ordinary ones."""
        key = tuple(point.items())
        if key not in self._found:
            first = self._outcome(point, {})
            found = self._on_every_side(point, first)
            if found is None and (first.choices or first.has_read_numbers):
                found = next(filter(None, (self._on_data(point, data) for data in _ORDINARY)), None)
            self._found[key] = found
        return self._found[key]

    def difference(self, symbolic: Outcome, point: Point, script: Mapping[Key, Answer], is_traced: bool) -> str | None:
        """How the run at known sizes departs from the one in symbols. `is_traced` if these were its hints."""
        plain = self.plain(point, script, is_compared=is_traced and symbolic.footprint is not None)
        if plain is None or plain.report.error:
            return None
        if any(choice.kind is not Kind.KERNEL for choice in (*symbolic.choices, *plain.choices)):
            return None
        if is_traced and symbolic.footprint is not None and plain.footprint is not None:
            # A cache may keep a function from running the second time.
            both = {code for code, _ in symbolic.footprint} & {code for code, _ in plain.footprint}
            apart = [step for step in symbolic.footprint ^ plain.footprint if step[0] in both]
            for code, offset in sorted(apart, key=lambda step: step[1])[:1]:
                line = next((line for start, end, line in code.co_lines() if start <= offset < end), None)
                return f"the code can tell a symbolic size from an int, at {origin_at((code.co_filename, line or 0))}"
        formulas, known = (
            [x for x in leaves(each.report.outputs) if isinstance(x, TensorSpec)] for each in (symbolic, plain)
        )
        expected = [result_at(x, point) if not symbolic.report.unknowns else None for x in formulas]
        if any(solver.is_ruled_out([part.condition]) for part in compare(expected, known)):
            return "the output at known sizes is not that in symbols, so the code can tell a symbol from an int"
        return None

    def _outcome(self, point: Point, script: Mapping[Key, Answer]) -> Outcome:
        outcome = self._outcomes.get(key := _key(point, script))
        if outcome is None:
            self._keep(key, outcome := self._subject.run_at(point, BranchPlan(dict(script)), is_watched=True))
        deadline.check()
        return outcome

    def _keep(self, key: Any, outcome: Outcome) -> None:
        self._outcomes = dict([*self._outcomes.items(), (key, outcome)][-_KEPT:])

    def _on_every_side(self, point: Point, first: Outcome) -> Failure | None:
        if (found := self._failure(point, first)) is None:
            return None
        if first.has_read_numbers:  # the code may have refused only the symbols that stood for them
            again = self._failure(point, self._subject.run_at(point, BranchPlan(reads_numbers=True)))
            if again is None or again.origin != found.origin:
                return None
        pending: list[tuple[Mapping[Key, Answer], Outcome]] = [({}, first)]
        runs = 0
        while pending:
            script, outcome = pending.pop()
            for choice in outcome.choices:
                if choice.kind is Kind.NUMBER or runs > _MAX_SIDES:
                    return None
                if choice.kind is Kind.BRANCH and choice.key not in script:
                    other, runs = {**script, choice.key: not choice.answer}, runs + 1
                    pending.append((other, self._outcome(point, other)))
                    if self._failure(point, pending[-1][1]) is None:
                        return None
                script = {**script, choice.key: choice.answer}
        return found

    def _on_data(self, point: Point, data: Data) -> Failure | None:
        outcome = self._subject.run_at(point, plan := BranchPlan(data=data, reads_numbers=True))
        deadline.check()
        found = self._failure(point, outcome)
        if found is None or (found.error is not None and is_raised_by_users_check(found.error)):
            return None  # data that breaks the program's promise is no counterexample
        return replace(found, data=data, choices=outcome.choices, python_seed=plan.python_seed)

    def _failure(self, point: Point, outcome: Outcome) -> Failure | None:
        report = outcome.report
        if report.guards:  # these are on values
            return None
        if (error := report.error) is not None:
            if is_our_limit(error):
                return None
            origin = error.origin if isinstance(error, ShapeError) else None
            return Failure(point, origin or place_of_error(error, None), error)
        try:
            expected = map_tree(lambda leaf: result_at(leaf, point), self._returns)
        except ZeroDivisionError:
            at = ", ".join(f"{dim}={size}" for dim, size in point.items())
            raise ValueError(f"`returns` divides by zero at {at}") from None
        wrong = tuple(part for part in compare(expected, report.outputs) if solver.is_ruled_out([part.condition]))
        return Failure(point, _maker(report, wrong[0].actual), None, wrong) if wrong else None


def _key(point: Point, script: Mapping[Key, Answer]) -> Any:
    return tuple(point.items()), tuple(script.items())


def is_our_limit(error: BaseException) -> bool:
    """Whether the error says nothing about what eager would do."""
    if isinstance(error, ShapeError):
        return False
    if isinstance(error, (UnsupportedOp, Undecided, TooComplex, RecursionError, MemoryError)):
        return True
    if isinstance(cause := error.__cause__ or error.__context__, Exception) and is_our_limit(cause):
        return True
    if isinstance(error, AttributeError) and _is_stand_in(error.obj, error.name or ""):
        return True
    return our_last_call(error) not in (None, "original")  # a patch that passes the call on only adds a frame


def _is_stand_in(owner: Any, name: str) -> bool:
    """Whether the attribute may be missing only because the object is not what eager would have there."""
    if isinstance(owner, SYMBOLIC_TYPES):
        return hasattr(owner.node.pytype, name)
    if isinstance(owner, torch.Tensor):
        return hasattr(torch.Tensor, name)
    return type(owner).__module__.partition(".")[0] in ("meta_kernels", "symbolic")


def _maker(report: Report, output: Any) -> Origin:
    """The last op with such a result."""
    if isinstance(output, TensorSpec):
        for step in reversed(report.steps):
            for x in leaves(step.result):
                if isinstance(x, TensorSpec) and (x.shape, x.dtype, x.device) == (
                    output.shape,
                    output.dtype,
                    output.device,
                ):
                    return step.origin
    return Origin()
