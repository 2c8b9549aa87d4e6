"""Splits the sizes into regions, in each of which the program works, fails, or is beyond us.

A trace at one point of a region gives conditions c1, c2, ... that hold on its path. What is left of the region is
`not c1`, `c1 and not c2`, and so on, and each of those that has a point is traced in turn. A requirement is flipped
like a guard, since the program may catch the error. So is a branch on values, by a script of answers; both of its
sides share a region, so regions can overlap. Sides that meet again are not flipped one by one: see `merges`.
"""

from __future__ import annotations

import heapq
import itertools
import math
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from meta_kernels.core.errors import Origin, ShapeError, UnsupportedOp
from meta_kernels.core.scope import Assumption, Cause, Condition, depends_on_values, release_assumptions
from meta_kernels.report.report import Report
from meta_kernels.testing import deadline, points, solver
from meta_kernels.testing.expectations import compare
from meta_kernels.testing.failures import Failure, Failures, is_our_limit
from meta_kernels.testing.merges import ApartError, other_sides
from meta_kernels.testing.solver import Point
from meta_kernels.testing.subject import Outcome, Subject
from meta_kernels.tracing.values.plans import Answer, BranchPlan, Choice, Key, Kind, Route
from symbolic import Cond, Dim, Facts, TooComplex, Undecided, eq, ne
from symbolic.conditions import TRUE, Comparison

Region = tuple[Cond, ...]

_ENDLESS_TRIES = 16  # values that are tried of a pinned size that has more than the budget allows
_FEW_STEPS = 32
_SPARE_STEPS = 2  # that a run on ints may have beyond those in symbols, though torch has opened no loop
_LAST = 1 << 62  # the order of what is asked after the run
_CHECKS = ("aten._assert_scalar", "aten.sym_constrain_range", "aten.sym_constrain_range_for_size")


@dataclass(frozen=True)
class Gap:
    """A region that is not settled."""

    region: Region
    reason: str


@dataclass(frozen=True)
class Start:
    """Where a path starts: its sizes, and its answers to the first branches on values."""

    region: Region = ()
    script: Mapping[Key, Answer] = field(default_factory=dict)
    flips: int = 0  # how many of the answers are not the typical ones


class Exploration:
    def __init__(self, subject: Subject, returns: Any, assumed: Sequence[Cond], max_paths: int, timeout: float) -> None:
        self.subject, self.returns, self.assumed, self.timeout = subject, returns, tuple(assumed), timeout
        self._max_paths, self._at = max_paths, Failures(subject, returns)
        self._apart: set[Any] | None = set()  # as in a `BranchPlan`
        self._start_over()

    def _start_over(self) -> None:
        self.paths = 0
        self.working: list[Region] = []
        self.failures: list[tuple[Region, Failure]] = []
        self.gaps: list[Gap] = []
        self.origins: dict[Cond, Origin] = {}  # of each side of each guard
        self.assumptions = dict.fromkeys(release_assumptions())
        self.limits: dict[Cond, Condition] = {}
        self.has_overlaps = self.uses_gpu = False
        self._has_merged = self._has_merged_tensors = False
        self._queue: list[tuple[int, int, int, Start, Point]] = []
        self._current: Region | None = ()
        self._serials = itertools.count()
        self._pinned: set[Dim] = set()
        self._pins: Counter[Origin] = Counter()

    def run(self) -> Exploration:
        end = time.monotonic() + self.timeout
        self._enqueue(Start())
        while self._queue and self.paths < self._max_paths and not (self.paths and time.monotonic() > end):
            self._current = self._queue[0][3].region
            *_, start, point = heapq.heappop(self._queue)
            try:
                self._visit(start, point)
            except (RecursionError, TooComplex) as error:
                self.gaps.append(Gap(start.region, f"the formulas are beyond us: {error!r}"))
            except ApartError as error:
                self._retry({*(self._apart or ()), *error.names})
            # What a merge forgets may be what settles a path.
            is_seen_through = self._has_merged_tensors and self.subject.type_tests.tells_tensors_apart
            if is_seen_through or (self._has_merged and self.gaps):
                self._retry(None)
        self._current = None
        if self.paths >= self._max_paths:
            self.give_up(f"there are more paths than max_paths={self._max_paths}")
        self.time_out()
        return self

    def _retry(self, apart: set[Any] | None) -> None:
        self._start_over()
        self._apart = apart
        self._enqueue(Start())

    def time_out(self) -> None:
        """Makes gaps of what is left to do."""
        self.give_up(f"the time-out of {self.timeout:g} s ran out")

    def give_up(self, reason: str) -> None:
        left = [] if self._current is None else [self._current]
        self.has_overlaps |= bool(left)
        self.gaps += [
            Gap(region, reason) for region in dict.fromkeys(left + [entry[3].region for entry in self._queue])
        ]
        self._queue, self._current = [], None

    def _smallest(self, region: Region) -> Point | None:
        """A region that may or may not be empty becomes a gap."""
        try:
            return solver.smallest((*self.assumed, *region), self.subject.dims)
        except Undecided as error:
            self.gaps.append(Gap(region, str(error)))
            return None

    def _enqueue(self, start: Start) -> None:
        if (point := self._smallest(start.region)) is not None:
            heapq.heappush(self._queue, (start.flips, sum(point.values()), next(self._serials), start, point))

    def _visit(self, start: Start, smallest: Point, known: Sequence[Dim] = ()) -> None:
        point = points.generic_sizes(smallest, (*self.assumed, *start.region), self._pinned)
        plan = BranchPlan(start.script, apart=self._apart)
        outcome = self.subject.explore(point, known, plan, is_compared=not start.flips)
        deadline.check()
        pinned = {
            dim for c in _in_order(outcome.report) if c.cause is Cause.PIN for dim in c.condition.symbols
        } - self._pinned
        self._pinned |= pinned
        if any(point.get(dim) != smallest.get(dim) for dim in pinned):  # values are best counted from the least
            return self._visit(start, smallest, known)
        self._has_merged |= bool(outcome.forks)
        self._has_merged_tensors |= any(fork.has_tensors for fork in outcome.forks)

        def follow(route: Route) -> Outcome:
            found = self.subject.explore(point, known, BranchPlan(apart=self._apart, route=route))
            deadline.check()
            return found

        others = other_sides(outcome, follow)
        region = self._settle(start, outcome, point, known)
        for other in others:
            script = {choice.key: choice.answer for choice in other.choices}
            region = self._settle(Start(region, script, start.flips + 1), other, point, known)

    def _settle(self, start: Start, outcome: Outcome, point: Point, known: Sequence[Dim]) -> Region:
        """Returns the sizes that take the run's path."""
        report, recorded = outcome.report, _in_order(outcome.report)
        self.paths += 1
        on_sizes = [c for c in recorded if c.condition.symbols <= point.keys()]
        if not solver.meets(point, [c.condition for c in on_sizes]):
            self.gaps.append(Gap(start.region, "a trace did not follow the sizes that it was given"))
            return start.region
        for guard in report.guards:
            self.origins.setdefault(guard.condition, guard.origin)
            self.origins.setdefault(~guard.condition, guard.origin)
        end = self._split(start, on_sizes, outcome)
        if report.error is None:
            self._judge(end, outcome, point, [c for c in recorded if c not in on_sizes])
        elif not isinstance(report.error, ShapeError) and len(fixed := self._fixed(end.region, point)) > len(known):
            if outcome.forks:  # the script has one side of each, and on ints they may be no forks
                raise ApartError(outcome.forks)
            self._visit(end, point, fixed)  # code that refuses a symbol may take an int
        else:
            self._confirm(end.region, outcome)
        return end.region

    def _split(self, start: Start, on_sizes: list[Condition], outcome: Outcome) -> Start:
        """Queues the other side of each step of a path. Returns the start that leads down the path itself."""
        region, script = start.region, dict(start.script)
        chosen, merged = list(outcome.facts), {choice.key for fork in outcome.forks for choice in fork.choices}
        steps: list[Choice | Condition] = [*outcome.choices, *on_sizes]
        for step in sorted(steps, key=lambda step: step.order):
            if isinstance(step, Condition):
                if step.condition not in region:
                    self._branch_off(Start(region, dict(script), start.flips), step)
                    region = (*region, step.condition)
                continue
            self.has_overlaps = True
            if step.key not in script and step.key not in merged and not self._is_forced(step, (*region, *chosen)):
                self._take_other_side(Start(region, dict(script), start.flips), step)
            script[step.key] = step.answer
            chosen.append(step.condition)
        return Start(region, script, start.flips)

    def _is_forced(self, choice: Choice, given: Region) -> bool:
        is_free = all(s.min == 0 and s.max == 1 for s in choice.condition.symbols) and not any(
            choice.condition.symbols & condition.symbols for condition in given
        )
        return not is_free and solver.is_ruled_out((*self.assumed, *given, ~choice.condition))

    def _take_other_side(self, start: Start, choice: Choice) -> None:
        if choice.kind is Kind.BRANCH:
            self._enqueue(Start(start.region, {**start.script, choice.key: not choice.answer}, start.flips + 1))
        elif choice.kind is Kind.NUMBER:
            self._try(start.region, f"a tensor's values become Python numbers, at {choice.origin}")
        elif choice.kind is Kind.ASSERTION:
            self._try(start.region, f"whether the code raises depends on a tensor's values, at {choice.origin}")
        elif not self._refute(start.region) and choice.kind is Kind.VALIDATION:
            self.assumptions[Assumption("an assertion on values is taken to hold", choice.origin)] = None

    def _fixed(self, region: Region, point: Point) -> list[Dim]:
        """The dimensions that have one value in the region."""
        return [dim for dim, size in point.items() if solver.is_ruled_out((*self.assumed, *region, ne(dim, size)))]

    def _branch_off(self, start: Start, step: Condition) -> None:
        other = (*start.region, ~step.condition)
        if step.cause is Cause.PIN:
            self._pins[step.origin] += 1
            if self._pins[step.origin] >= _ENDLESS_TRIES and self._has_many_values(start.region, step.condition):
                reason = f"{step.reason}, so each value is a path of its own, at {step.origin}"
                if not solver.is_ruled_out((*self.assumed, *other)):
                    self.gaps.append(Gap(other, reason))
                return
        self._enqueue(replace(start, region=other))

    def _has_many_values(self, region: Region, pin: Cond) -> bool:
        facts = Facts([condition for condition in (*self.assumed, *region) if condition is not TRUE])
        sizes = [pin.expr] if isinstance(pin, Comparison) else pin.symbols
        return any(
            (high - low) / facts.multiple(size) > self._max_paths
            for size in sizes
            for low, high in [facts.interval(size)]
        )

    def _judge(self, path: Start, outcome: Outcome, traced_at: Point, on_values: list[Condition]) -> None:
        """Settles a path that ran to its end."""
        region, report = path.region, outcome.report
        promised = [c.condition for c in on_values if _is_promise(c)] + outcome.facts
        doubts = [
            (c.condition, c.order, f"`{c}` depends on a tensor's values, and is needed at {c.origin}")
            for c in on_values
            if not _is_promise(c)
        ]
        for part in compare(self.returns, report.outputs):
            if part.condition.symbols <= set(self.subject.dims):
                self._confirm((*region, ~part.condition), outcome)
                region = (*region, part.condition)
            else:
                reason = f"whether {part.place}, {part.actual}, is {part.expected} depends on a tensor's values"
                doubts.append((part.condition, _LAST, reason))
        if report.limits and not self.uses_gpu:
            steps: Sequence[Any] = outcome.steps or report.steps  # the latter are slow to make, and a graph's only ones
            self.uses_gpu = any(getattr(step.result, "is_cuda", False) for step in steps)
        for limit in report.limits:
            region = self._within(region, limit)
        if (point := self._smallest(region)) is None:
            return
        for condition, order, reason in doubts:
            chosen = [choice.condition for choice in outcome.choices if choice.order < order]
            if not solver.is_ruled_out((*self.assumed, *region, *promised, *chosen, ~condition)):
                return self._try(region, reason)
        if unchecked := [each for each in report.assumptions if each.is_doubt]:
            return self._try(region, str(unchecked[0]))
        if self._holds_for_ints(replace(path, region=region), outcome, point, traced_at):
            self.working.append(region)
            self.assumptions.update(dict.fromkeys(report.assumptions))

    def _within(self, region: Region, limit: Condition) -> Region:
        """A limit refutes only where the user's own bounds pass it. Elsewhere it is stated with the proof."""
        given, symbols = (*self.assumed, *region), limit.condition.symbols
        if solver.is_ruled_out((*given, ~limit.condition)):
            return region
        facts = Facts([condition for condition in self.assumed if condition is not TRUE])
        open_dims = [dim for dim in symbols if facts.interval(dim)[1] == math.inf]
        if not depends_on_values(limit.condition) and (least := self._smallest(region)) is not None:
            beyond = (~limit.condition, *[eq(dim, least[dim]) for dim in open_dims])
            is_passed = len(open_dims) < len(symbols) or solver.is_ruled_out((*self.assumed, limit.condition))
            is_passed = is_passed and not solver.is_ruled_out((*given, *beyond))
            if is_passed and self._refute((*region, ~limit.condition), is_uniform=True):
                return (*region, limit.condition)
        self.limits.setdefault(limit.condition, limit)
        return region

    def _holds_for_ints(self, path: Start, outcome: Outcome, smallest: Point, traced_at: Point) -> bool:
        """Code can tell a symbol from an int, and more of the values are known without symbols."""
        limits = [limit.condition for limit in outcome.report.limits if not depends_on_values(limit.condition)]
        given = (*self.assumed, *path.region, *limits)
        reason = None
        for point in self._sizes_to_try(path, outcome, smallest, traced_at, given) if smallest else ():
            if solver.meets(point, given):
                reason = reason or self._at.difference(outcome, point, path.script, point == traced_at)
                if (failure := self._at.on_path(point, path.script)) is not None:
                    self.failures.append((path.region, failure))
                    reason = "the code fails at known sizes, but not in symbols"
                    break
        if reason is not None:
            self.gaps.append(Gap(path.region, reason))
        return reason is None

    def _sizes_to_try(
        self, path: Start, outcome: Outcome, smallest: Point, traced_at: Point, given: Region
    ) -> Iterator[Point]:
        """The two ends of a path's sizes, and those between where the code may tell a symbol or torch may loop."""
        yield smallest
        if path.flips:
            return
        least = self._at.plain(smallest, path.script)
        if outcome.footprint is not None or least is None or len(least.steps) > len(outcome.steps) + _SPARE_STEPS:
            yield traced_at
            middling = self._at.plain(traced_at, path.script)
            yield from points.probes(smallest, given, self.subject.type_tests.constants)
            if middling is None or len(middling.steps) >= 2 * len(outcome.steps) + _FEW_STEPS:
                return
        yield points.large(smallest, given)

    def _confirm(self, region: Region, outcome: Outcome) -> None:
        """A region counts as failing only if the program fails at its smallest point, with no symbols."""
        error, branches = outcome.report.error, [choice for choice in outcome.choices if choice.kind is Kind.BRANCH]
        if error is not None and is_our_limit(error):
            self._try(region, str(error) if isinstance(error, (Undecided, UnsupportedOp)) else repr(error))
        elif branches:
            fault = "the output differs" if error is None else f"the code raises {error!r}"
            side = f"a test of values is {branches[-1].answer}, at {branches[-1].origin}"
            self._try(region, f"{fault} where {side}; no values were found that get there", is_uniform=True)
        elif error is None:
            self._try(region, "the output differs in symbols, but not at known sizes", is_uniform=True)
        else:
            self._try(region, f"only with symbolic sizes, the code raises {error!r}", is_uniform=True)

    def _try(self, region: Region, reason: str, *, is_uniform: bool = False) -> None:
        """Unless the region `is_uniform`, a failure at one point says nothing of the others."""
        if not (self._refute(region, is_uniform) and is_uniform) and not solver.is_ruled_out((*self.assumed, *region)):
            self.gaps.append(Gap(region, reason))

    def _refute(self, region: Region, is_uniform: bool = False) -> bool:
        if (smallest := self._smallest(region)) is None:
            return False
        tried = [smallest]
        if self.has_overlaps:  # a few elements may be too few for values to get there
            tried += points.ladder(smallest, (*self.assumed, *region))
        for point in tried:
            if (is_uniform or points.is_small(point)) and (failure := self._at.point(point)) is not None:
                self.failures.append((region, failure))
                return True
        return False


def _in_order(report: Report) -> list[Condition]:
    missed = getattr(report.error, "guard", None)
    recorded = [*report.requirements, *report.guards, *([missed] if isinstance(missed, Condition) else [])]
    return sorted(recorded, key=lambda condition: condition.order)


def _is_promise(recorded: Condition) -> bool:
    """Whether the program itself states the condition, with `torch._check`."""
    return recorded.cause is Cause.CHECK or recorded.origin.op in _CHECKS
