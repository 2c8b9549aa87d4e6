"""`Verdict`: what `verify` found."""

from __future__ import annotations

import contextlib
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, Literal, NoReturn

from meta_kernels.core.errors import Origin, ShapeError
from meta_kernels.core.hints import describe
from meta_kernels.core.kernel_limits import tightest
from meta_kernels.core.scope import Assumption, Condition, release_assumptions
from meta_kernels.core.spec import TensorSpec
from meta_kernels.tensors.trees import map_tree
from meta_kernels.testing import deadline, solver
from meta_kernels.testing.expectations import compare
from meta_kernels.testing.failures import Failure
from meta_kernels.testing.nearby import failure_near
from meta_kernels.testing.paths import Exploration, Region
from meta_kernels.testing.sizes import as_point, listed
from meta_kernels.testing.snippets import reproduction
from meta_kernels.testing.wording import condition_for, needs_an_example
from meta_kernels.tracing.values.plans import BranchPlan, Kind
from symbolic import Cond, Facts, Undecided
from symbolic.conditions import FALSE, all_of, any_of

_MAX_LINES = 3  # of reasons, of branches, and of outputs that differ
_MAX_ASSUMPTIONS = 10
_WORDING_SECONDS = 10


class Verdict:
    """`str()` of it is the whole account.

    status: "proved", "refuted" or "unknown".
    counterexample: if refuted, small sizes by name at which the program fails or returns something else.
    error: if refuted by an exception, that exception.
    origin: if refuted, the op and line that failed, or that made the wrong output.
    paths: how many paths were followed.
    is_exhaustive: whether every size is settled, and `works_if` is not only the part that was searched.
    assumptions: what the paths that work take on trust about values.
    limits: conditions that the GPU's kernels set on dimensions without a bound. The proof holds within them.
    tried: from `verify_annotations`, the ranks, dtypes and alternatives that the verdict is about, in words.
    """

    def __init__(self, found: Exploration, chosen: tuple[Region, Failure] | None = None) -> None:
        self._found = found
        self._worst = chosen or min(found.failures, key=lambda pair: sum(pair[1].point.values()), default=None)
        failure = self._worst[1] if self._worst else None
        self.status: Literal["proved", "refuted", "unknown"] = (
            "refuted" if failure else "unknown" if found.gaps else "proved"
        )
        self.counterexample = {dim.name: size for dim, size in failure.point.items()} if failure else None
        self.error: Exception | None = failure.error if failure else None
        self.origin: Origin | None = failure.origin if failure else None
        self.paths = found.paths
        self.is_exhaustive = not found.gaps
        self.assumptions: tuple[Assumption, ...] = tuple(found.assumptions)
        self.tried: tuple[str, ...] = ()

    def with_cases(self, others: Sequence[Verdict], tried: Sequence[str]) -> Verdict:
        """Takes in the proofs of the same function for other inputs."""
        self.tried = tuple(tried)
        self.paths += sum(other.paths for other in others)
        self.assumptions = tuple(dict.fromkeys(each for verdict in (self, *others) for each in verdict.assumptions))
        self.limits = tuple(dict.fromkeys(each for verdict in (self, *others) for each in verdict.limits))
        return self

    @cached_property
    def limits(self) -> tuple[Condition, ...]:
        return tightest(list(self._found.limits.values()), Facts(self._found.assumed))

    @cached_property
    def works_if(self) -> Cond:
        """Where, within the bounds, `assume` and `limits`, the program is proved to work. `assume` accepts it."""
        found = self._found
        others = list(dict.fromkeys([region for region, _ in found.failures] + [gap.region for gap in found.gaps]))
        working = list(dict.fromkeys(found.working))
        # Where one side of a branch on values works and the other does not, nothing is proved.
        elsewhere = [~all_of(region) for region in others] if found.has_overlaps else []

        def plainly() -> Cond:
            regions = [(*region, *elsewhere) for region in working]
            kept = [each for each in regions if not (elsewhere and solver.is_ruled_out((*found.assumed, *each)))]
            return condition_for(kept, others, found.assumed)

        try:
            return deadline.within(min(found.timeout, _WORDING_SECONDS), plainly)
        except deadline.TimeUp:
            return all_of([any_of(map(all_of, working)), *elsewhere])

    def sizes(
        self, *, near: Mapping[str, int] | None = None, within: Mapping[str, int | Iterable[int]] | None = None
    ) -> list[dict[str, int]]:
        """Sizes that are proved to work: the least, those nearest to `near`, or all of those `within` given ranges."""
        conditions = [*self._found.assumed, *[limit.condition for limit in self.limits], self.works_if]
        return listed(conditions, self._found.subject.dims, near, within)

    def near(self, hints: Mapping[str, int]) -> Verdict:
        """The same verdict, with the counterexample that is nearest to those sizes."""
        chosen = failure_near(self._found, as_point(hints, self._found.subject.dims, "hints"))
        if chosen is None:
            return self
        moved = Verdict(self._found, chosen)
        moved.works_if, moved.tried = self.works_if, self.tried
        return moved

    @property
    def reason(self) -> str | None:
        """Why it is refuted or unknown."""
        if self._worst:
            return "\n".join(_complaint(self._worst[1]))
        return "\n".join(list(dict.fromkeys(gap.reason for gap in self._found.gaps))[:_MAX_LINES]) or None

    def __bool__(self) -> NoReturn:
        raise TypeError('a verdict has three values, so compare its status with "proved", or use assert_shapes')

    def __repr__(self) -> str:
        return f"<Verdict: {self._headline()}>"

    def __str__(self) -> str:
        found = self._found
        lines = [self.reason] if self.reason else []
        if self._worst:
            lines += self._in_symbols(self._worst[1]) + self._branches(self._worst[0])
        if self.status != "proved" and found.subject.dims:
            if self.works_if is not FALSE:
                lines += self._where_it_works()
            else:
                is_open = found.gaps or any(failure.data for _, failure in found.failures)
                lines.append("no sizes are proved to work" if is_open else "it fails at every size")
        lines += [f"tried {each}" for each in self.tried]
        if self._worst:
            failure = self._worst[1]
            lines += ["in eager:", *[f"  {line}" for line in reproduction(found.subject, failure)]]
            lines += [f"assuming: {assumption}" for assumption in release_assumptions()]
        else:
            lines += [f"assuming: {assumption}" for assumption in self.assumptions[:_MAX_ASSUMPTIONS]]
            if (more := len(self.assumptions) - _MAX_ASSUMPTIONS) > 0:
                lines.append(f"and {more} more, in `assumptions`")
        return "\n".join([self._headline(), *[textwrap.indent(line, "  ") for line in lines]])

    def _where_it_works(self) -> list[str]:
        lines = [f"works if {self.works_if}"]
        with contextlib.suppress(Undecided):
            for sizes in self.sizes() if needs_an_example(self.works_if) else ():
                lines.append(f"  such as {', '.join(f'{name}={size}' for name, size in sizes.items())}")
        return (
            lines
            if self.is_exhaustive
            else [*lines, "  that is only the part that was searched: other sizes may work too"]
        )

    def _headline(self) -> str:
        if self.counterexample is not None:
            sizes = ", ".join(f"{name}={size}" for name, size in self.counterexample.items())
            return f"refuted at {sizes}" if sizes else "refuted"
        paths = f"{self.paths} path{'s' * (self.paths != 1)}"
        if self.status == "unknown":
            return f"unknown after {paths}"
        bounds = [*map(describe, self._found.subject.dims), *map(str, self._found.assumed)]
        covered = f"for {'; '.join(bounds) or 'the given sizes'} ({paths})"
        if self.limits:
            whose = "the GPU's" if self._found.uses_gpu else "the dtypes'"
            return f"proved up to {whose} limits: {'; '.join(map(str, self.limits))}, {covered}"
        return f"proved {covered}"

    def _in_symbols(self, failure: Failure) -> list[str]:
        """The outputs that differ, as the formulas that they are on the counterexample's path."""
        if not failure.mismatches or not failure.point or failure.data:
            return []
        report = self._found.subject.explore(failure.point, (), BranchPlan()).report
        parts = [] if report.error else compare(self._found.returns, report.outputs)
        wrong = {part.place: (part.expected, part.actual) for part in failure.mismatches[:_MAX_LINES]}
        return [
            f"in symbols, {part.place} is {_brief(part.actual)} and not {_brief(part.expected)}"
            for part in parts
            if wrong.get(part.place, (part.expected, part.actual)) != (part.expected, part.actual)
        ]

    def _branches(self, region: Region) -> list[str]:
        origins = self._found.origins
        taken = [condition for condition in region if condition in origins]
        return [f"the path takes `{condition}` at {origins[condition]}" for condition in taken[-_MAX_LINES:]]


def _complaint(failure: Failure) -> list[str]:
    if isinstance(failure.error, ShapeError):
        return [f"ShapeError: {failure.error}"]
    lines = [f"{type(failure.error).__name__}: {failure.error}"] if failure.error else []
    for part in failure.mismatches[:_MAX_LINES]:
        lines += [f"{part.place} is not as expected", f"  expected: {_brief(part.expected)}"]
        lines.append(f"  actual:   {_brief(part.actual)}")
    if failure.origin.file or failure.origin.node:
        lines.append(f"  {'at' if failure.error else f'from {failure.origin.op} at'} {failure.origin}")
    if failure.data is not None:
        lines.append(f"it depends on a tensor's values, and fails for {failure.data}")
        branches = [choice for choice in failure.choices if choice.kind is Kind.BRANCH]
        lines += [f"the values make a test {each.answer} at {each.origin}" for each in branches[-_MAX_LINES:]]
    return lines


def _brief(value: Any) -> str:
    """Only what is compared."""
    return repr(map_tree(lambda x: TensorSpec(x.shape, x.dtype, x.device) if isinstance(x, TensorSpec) else x, value))
