"""Splits the sizes into regions, in each of which the program works, fails, or is beyond us.

A trace at one point of a region gives conditions c1, c2, ... that hold on its path. What is left of the region is
`not c1`, `c1 and not c2`, and so on, and each of those that has a point is traced in turn. A requirement is flipped
like a guard, since the program may catch the error.
"""

from __future__ import annotations

import heapq
import itertools
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from meta_kernels.core.errors import Origin, ShapeError, UnsupportedOp
from meta_kernels.core.hints import is_within
from meta_kernels.core.scope import Cause, Condition
from meta_kernels.report.report import Report
from meta_kernels.testing import solver
from meta_kernels.testing.expectations import compare
from meta_kernels.testing.failures import Failure, failure_at, is_our_limit
from meta_kernels.testing.solver import Point
from meta_kernels.testing.subject import LONGEST_LOOP, Subject
from symbolic import Cond, Dim, Facts, Undecided, ne
from symbolic.conditions import TRUE, Comparison

Region = tuple[Cond, ...]

# Paths found at such sizes tend to be the widest, and a loop over one is still quick.
_ROOMY = (67, 71, 73, 79, 83, 89, 97)
_ENDLESS_TRIES = 16  # values that are tried of a pinned size that has more than the budget allows
_CHECKS = ("aten._assert_scalar", "aten.sym_constrain_range", "aten.sym_constrain_range_for_size")


@dataclass(frozen=True)
class Gap:
    """A region that is not settled."""

    region: Region
    reason: str


class Exploration:
    def __init__(self, subject: Subject, returns: Any, assumed: Sequence[Cond], max_paths: int, timeout: float) -> None:
        self.subject, self.returns, self.assumed = subject, returns, tuple(assumed)
        self.paths = 0
        self.working: list[Region] = []
        self.failures: list[tuple[Region, Failure]] = []
        self.gaps: list[Gap] = []
        self.origins: dict[Cond, Origin] = {}  # of each side of each guard
        self._max_paths, self._timeout = max_paths, timeout
        self._queue: list[tuple[int, int, Region, Point]] = []
        self._serials = itertools.count()
        self._pinned: set[Dim] = set()
        self._pins: Counter[Origin] = Counter()

    def run(self) -> Exploration:
        deadline = time.monotonic() + self._timeout
        self._enqueue(())
        while self._queue:
            _, _, region, point = heapq.heappop(self._queue)
            if self.paths >= self._max_paths:
                self.gaps.append(Gap(region, f"there are more paths than max_paths={self._max_paths}"))
            elif self.paths and time.monotonic() > deadline:
                self.gaps.append(Gap(region, f"the time-out of {self._timeout:g} s ran out"))
            else:
                self._visit(region, point)
        return self

    def _smallest(self, region: Region) -> Point | None:
        """A region that may or may not be empty becomes a gap."""
        try:
            return solver.smallest((*self.assumed, *region), self.subject.dims)
        except Undecided as error:
            self.gaps.append(Gap(region, str(error)))
            return None

    def _enqueue(self, region: Region) -> None:
        if (point := self._smallest(region)) is not None:
            heapq.heappush(self._queue, (sum(point.values()), next(self._serials), region, point))

    def _visit(self, region: Region, smallest: Point, known: Sequence[Dim] = ()) -> None:
        point = self._roomy(region, smallest)
        report = self.subject.follow(point, known)
        recorded = _in_order(report)
        pinned = {dim for c in recorded if c.cause is Cause.PIN for dim in c.condition.symbols} - self._pinned
        self._pinned |= pinned
        if any(point.get(dim) != smallest.get(dim) for dim in pinned):  # values are best counted from the least
            return self._visit(region, smallest, known)
        self.paths += 1
        on_sizes = [c for c in recorded if c.condition.symbols <= point.keys()]
        if not solver.meets(point, [c.condition for c in on_sizes]):
            return self.gaps.append(Gap(region, "a trace did not follow the sizes that it was given"))
        for guard in report.guards:
            self.origins.setdefault(guard.condition, guard.origin)
            self.origins.setdefault(~guard.condition, guard.origin)
        for step in on_sizes:
            if step.condition not in region:
                self._branch_off(region, step)
                region = (*region, step.condition)
        if report.error is None:
            self._judge(region, report, [c for c in recorded if c not in on_sizes])
        elif not isinstance(report.error, ShapeError) and len(fixed := self._fixed(region, point)) > len(known):
            self._visit(region, point, fixed)  # code that refuses a symbol may take an int
        else:
            self._confirm(region, report.error)

    def _fixed(self, region: Region, point: Point) -> list[Dim]:
        """The dimensions that have one value in the region."""
        return [dim for dim, size in point.items() if solver.is_ruled_out((*self.assumed, *region, ne(dim, size)))]

    def _roomy(self, region: Region, smallest: Point) -> Point:
        point, conditions = dict(smallest), (*self.assumed, *region)
        for dim, wanted in zip(self.subject.dims, itertools.cycle(_ROOMY)):
            start = min(wanted, dim.max or wanted)
            for size in range(start, point[dim], -1) if dim not in self._pinned else ():
                if is_within(dim, size) and solver.meets({**point, dim: size}, conditions):
                    point[dim] = size
                    break
        return point

    def _branch_off(self, region: Region, step: Condition) -> None:
        other = (*region, ~step.condition)
        if step.cause is Cause.PIN:
            self._pins[step.origin] += 1
            if self._pins[step.origin] >= _ENDLESS_TRIES and self._has_many_values(region, step.condition):
                reason = f"{step.reason}, so each value is a path of its own, at {step.origin}"
                if not solver.is_ruled_out((*self.assumed, *other)):
                    self.gaps.append(Gap(other, reason))
                return
        self._enqueue(other)

    def _has_many_values(self, region: Region, pin: Cond) -> bool:
        facts = Facts([condition for condition in (*self.assumed, *region) if condition is not TRUE])
        sizes = [pin.expr] if isinstance(pin, Comparison) else pin.symbols
        return any(
            (high - low) / facts.multiple(size) > self._max_paths
            for size in sizes
            for low, high in [facts.interval(size)]
        )

    def _judge(self, region: Region, report: Report, on_values: list[Condition]) -> None:
        """Settles a path that ran to its end."""
        promised = [c.condition for c in on_values if _is_promise(c)]
        doubts = [
            (c.condition, f"`{c}` depends on a tensor's values, and is needed at {c.origin}")
            for c in on_values
            if not _is_promise(c)
        ]
        for part in compare(self.returns, report.outputs):
            if part.condition.symbols <= set(self.subject.dims):
                self._confirm((*region, ~part.condition), None)
                region = (*region, part.condition)
            else:
                doubts.append(
                    (
                        part.condition,
                        f"whether {part.place}, {part.actual}, is {part.expected} depends on a tensor's values",
                    )
                )
        given = (*self.assumed, *region)
        if (point := self._smallest(region)) is None:
            return
        for condition, reason in doubts:
            if not solver.is_ruled_out((*given, *promised, ~condition)):
                return self._try(region, reason)
        # Code can tell a symbol from an int, and more of the values are known without symbols.
        if (failure := self._failure_if_small(point) if point else None) is None:
            return self.working.append(region)
        self.failures.append((region, failure))
        self.gaps.append(Gap(region, "the code fails at known sizes, but not in symbols"))

    def _failure_if_small(self, point: Point) -> Failure | None:
        """With no symbols, nothing would stop a loop over a huge size."""
        is_small = max(point.values(), default=0) <= LONGEST_LOOP
        return failure_at(self.subject, self.returns, point) if is_small else None

    def _confirm(self, region: Region, error: Exception | None) -> None:
        """A region counts as failing only if the program fails at its smallest point, with no symbols."""
        if error is None:
            self._try(region, "the output differs in symbols, but not at known sizes", is_uniform=True)
        elif is_our_limit(error):
            self._try(region, str(error) if isinstance(error, (Undecided, UnsupportedOp)) else repr(error))
        else:
            self._try(region, f"only with symbolic sizes, the code raises {error!r}", is_uniform=True)

    def _try(self, region: Region, reason: str, *, is_uniform: bool = False) -> None:
        """Unless the region `is_uniform`, a failure at one point says nothing of the others."""
        if (point := self._smallest(region)) is not None:
            failure = failure_at(self.subject, self.returns, point) if is_uniform else self._failure_if_small(point)
            if failure is not None:
                self.failures.append((region, failure))
            if failure is None or not is_uniform:
                self.gaps.append(Gap(region, reason))


def _in_order(report: Report) -> list[Condition]:
    missed = getattr(report.error, "guard", None)
    recorded = [*report.requirements, *report.guards, *([missed] if isinstance(missed, Condition) else [])]
    return sorted(recorded, key=lambda condition: condition.order)


def _is_promise(recorded: Condition) -> bool:
    """Whether the program itself states the condition, with `torch._check`."""
    return recorded.cause is Cause.CHECK or recorded.origin.op in _CHECKS
