"""The widest sizes around an example that meet a set of conditions, in the forms that export can state.

Export knows a dimension with a range, and `a * dimension + b`. So sizes that must vary together get one root, a root
that must skip sizes is replaced by one that counts its steps, and each root keeps the unbroken run around its example.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from meta_kernels.exporting.restrictions import Restriction
from symbolic import Cond, Dim, Expr, Facts, Size
from symbolic.atoms import FloorDiv, Mod
from symbolic.conditions import FALSE, TRUE, And, Comparison, Junction
from symbolic.evaluation import substitute, truth_at, value_at
from symbolic.expr import atoms_of, cofactor

_LARGEST = 2**48  # a bound beyond this is the end of int64, which no tensor reaches
_NEAR = 48  # how many sizes are tried one by one, on either side of the example
_LONGEST_STEP = 2**16

Pending = list[tuple[Cond, Restriction]]


@dataclass
class Root:
    """A dimension that varies freely within its range."""

    dim: Dim
    low: int = 0
    high: int | None = None
    why_low: Restriction | None = None
    why_high: Restriction | None = None


@dataclass
class Solution:
    forms: dict[Dim, Size]  # each size, as an int or a formula of the roots
    sizes: dict[Dim, int]  # the example, for the roots too
    reasons: dict[Dim, list[Restriction]]  # why a size is no root of its own
    roots: dict[Dim, Root] = field(default_factory=dict)
    joint: Pending = field(default_factory=list)  # conditions on several roots, which no range can state

    def least(self) -> dict[Dim, int]:
        return {dim: root.low for dim, root in self.roots.items()}

    def in_roots(self, condition: Cond) -> Cond:
        return substitute(condition, self.forms)


def linear(size: Size) -> tuple[int, Dim, int] | None:
    """`a`, `x` and `b`, if the size is `a * x + b`."""
    if isinstance(size, Expr) and len(size.symbols) == 1:
        (dim,) = size.symbols
        factor, rest = cofactor(size, dim)
        if isinstance(factor, int) and isinstance(rest, int):
            return factor, dim, rest
    return None


def solve(example: Mapping[Dim, int], restrictions: Sequence[Restriction]) -> Solution:
    """Of two sizes that are tied, the one that comes first in `example` is the root."""
    solver = _Solver(example)
    # A bound that the example breaks belongs to a path that export does not take.
    given = [r for r in restrictions if truth_at(r.condition, example)]
    while solver.reduce(pending := solver.pending(given)):
        pass
    return solver.finish(pending)


class _Solver:
    def __init__(self, example: Mapping[Dim, int]) -> None:
        self.solution = Solution({dim: dim for dim in example}, dict(example), {dim: [] for dim in example})
        self.sizes = self.solution.sizes
        self.order = {dim: at for at, dim in enumerate(example)}

    def pending(self, restrictions: Iterable[Restriction]) -> Pending:
        found: dict[Cond, Restriction] = {}
        for restriction in restrictions:
            condition = self.solution.in_roots(restriction.condition)
            for part in condition.parts if type(condition) is And else (condition,):
                found.setdefault(part, restriction)
        for dim, form in self.solution.forms.items():
            if isinstance(form, Expr):
                found.setdefault(form >= 1, Restriction(dim >= 1, ""))
        return [
            (condition, why) for condition, why in found.items() if condition is not TRUE and condition is not FALSE
        ]

    def reduce(self, pending: Pending) -> bool:
        """Replaces one root, if any must be."""
        equations = [(c.expr, why) for c, why in pending if type(c) is Comparison and c.relation == "=="]
        # A mask may have more rows than its batch, but where the example has as many, the two are meant as one.
        bounds = [(c.expr, why) for c, why in pending if type(c) is Comparison and c.relation == ">="]
        tight = [(expr, why) for expr, why in bounds if value_at(expr, self.sizes) == 0]
        return (
            any(self._fix(expr, why) for expr, why in equations)
            or any(self._tie(expr, why) for expr, why in equations + tight)
            or any(self._stride(root, _on(root, pending)) for root in self._roots())
            or any(self._eliminate(expr, why) for expr, why in equations)
        )

    def finish(self, pending: Pending) -> Solution:
        solution = self.solution
        solution.roots = {root: _run(root, self.sizes[root], _on(root, pending)) for root in self._roots()}
        solution.joint = [(condition, why) for condition, why in pending if len(condition.symbols) > 1]
        for condition, why in solution.joint:
            self._narrow(condition, why)
        facts = Facts()
        for root in solution.roots.values():
            facts.assume((root.dim >= root.low) & (root.high is None or root.dim <= root.high))
        solution.joint = [(c, why) for c, why in solution.joint if facts.reduce(c) is not TRUE]
        return solution

    def _roots(self) -> list[Dim]:
        used = {dim for form in self.solution.forms.values() if isinstance(form, Expr) for dim in form.symbols}
        return sorted(used, key=self.order.__getitem__)

    def _replace(self, values: Mapping[Dim, Size], reasons: Iterable[Restriction]) -> bool:
        forms, reasons = self.solution.forms, [why for why in reasons if why.reason]
        for dim, form in forms.items():
            if isinstance(form, Expr) and not form.symbols.isdisjoint(values):
                forms[dim] = substitute(form, values)
                # What fixes a size is all that there is to say of it.
                earlier = [] if isinstance(forms[dim], int) else self.solution.reasons[dim]
                self.solution.reasons[dim] = list(dict.fromkeys([*earlier, *reasons]))
        return True

    def _counter(self, after: Dim, example: int) -> Dim:
        dim = Dim(f"_{len(self.order)}", min=0)
        self.sizes[dim], self.order[dim] = example, self.order[after]
        return dim

    def _fix(self, zero: Expr, why: Restriction) -> bool:
        found = linear(zero)
        return found is not None and self._replace({found[1]: self.sizes[found[1]]}, [why])

    def _tie(self, zero: Expr, why: Restriction) -> bool:
        """For `a * x - b * y + c == 0`."""
        if len(zero.symbols) != 2:
            return False
        x, y = sorted(zero.symbols, key=lambda dim: (self.sizes[dim], self.order[dim]))
        a, rest = cofactor(zero, x)
        other = linear(rest)
        if not isinstance(a, int) or other is None or other[1] is not y or a * other[0] >= 0:
            return False
        steps = {x: abs(other[0]) // math.gcd(a, other[0]), y: abs(a) // math.gcd(a, other[0])}
        if 1 in steps.values():
            root, derived = (x, y) if steps[x] == 1 else (y, x)
            return self._replace({derived: steps[derived] * (root - self.sizes[root]) + self.sizes[derived]}, [why])
        count = min(self.sizes[dim] // step for dim, step in steps.items())
        root = self._counter(x, count)
        return self._replace({dim: step * (root - count) + self.sizes[dim] for dim, step in steps.items()}, [why])

    def _eliminate(self, zero: Expr, why: Restriction) -> bool:
        """For a size that the others decide, such as a mask's length, which is the past's plus the present's."""
        if len(zero.symbols) < 2:
            return False
        for dim in sorted(zero.symbols, key=lambda dim: (-self.sizes[dim], -self.order[dim])):
            factor, rest = cofactor(zero, dim)
            if factor in (1, -1) and isinstance(rest, Expr) and dim not in rest.symbols:
                return self._replace({dim: -factor * rest}, [why])
        return False

    def _stride(self, root: Dim, conditions: Pending) -> bool:
        """Fixes a root that cannot vary, or makes it skip sizes if that allows more of them."""
        example = self.sizes[root]
        horizon = max(8 * example, 4096)

        def count(step: int) -> int:
            """Of the sizes in the run, up to the horizon."""
            counter = Dim("_", min=0)
            values = {root: step * counter + example % step}
            run = _run(counter, example // step, [(substitute(c, values), why) for c, why in conditions])
            return min(horizon // step, horizon if run.high is None else run.high) - run.low + 1

        run = _run(root, example, conditions)
        if run.high is None or run.high - run.low > _LONGEST_STEP:
            return False
        step = max(_steps(condition for condition, _ in conditions), key=count)
        reasons = [why for why in (run.why_low, run.why_high) if why]
        if count(step) <= 1:
            return self._replace({root: example}, reasons)
        if step == 1:
            return False
        counter = self._counter(root, example // step)
        values = {root: step * counter + example % step}
        periodic = [why for c, why in conditions if any(_divisors(c)) and substitute(c, values) is TRUE]
        return self._replace(values, periodic[:3] or reasons)

    def _narrow(self, condition: Cond, why: Restriction) -> None:
        """Takes out of each range the sizes at which a joint condition fails whatever the other roots are."""
        roots = [self.solution.roots[dim] for dim in sorted(condition.symbols, key=self.order.__getitem__)]
        for root in roots:
            others = [other for other in roots if other is not root]
            corners = [
                {other.dim: other.low for other in others},
                {other.dim: self.sizes[other.dim] for other in others},
                {other.dim: _LARGEST * 2 if other.high is None else other.high for other in others},
            ]
            is_monotone = type(condition) is Comparison and condition.relation == ">="
            if is_monotone:
                anywhere = substitute(condition, corners[0]) | substitute(condition, corners[1])
                run = _run(root.dim, self.sizes[root.dim], [(anywhere | substitute(condition, corners[2]), why)])
                if run.low > root.low:
                    root.low, root.why_low = run.low, why
                if run.high is not None and (root.high is None or run.high < root.high):
                    root.high, root.why_high = run.high, why
        # Where only the least corner fails, as for `H * W != 1`, one range gives way so that every size is valid.
        least = {root.dim: root.low for root in roots}
        for root in () if truth_at(condition, least) else reversed(roots):
            for low in range(root.low + 1, min(self.sizes[root.dim], root.low + _NEAR) + 1):
                if type(condition) is not Comparison or condition.relation == "==":
                    return
                if truth_at(condition, least | {root.dim: low}) and (root.high is None or low < root.high):
                    root.low, root.why_low = low, why
                    return


def _on(root: Dim, pending: Pending) -> Pending:
    return [(condition, why) for condition, why in pending if condition.symbols == {root}]


def _run(root: Dim, example: int, conditions: Pending) -> Root:
    """The unbroken run of sizes around the example at which all the conditions hold."""
    run = Root(root, root.min)
    for condition, why in conditions:
        for size in _telling_sizes(condition, root, example):
            is_inside = run.low <= size and (run.high is None or size <= run.high)
            if is_inside and size != example and not truth_at(condition, {root: size}):
                if size < example:
                    run.low, run.why_low = size + 1, why
                else:
                    run.high, run.why_high = size - 1, why
    return run


def _telling_sizes(condition: Cond, root: Dim, example: int) -> Iterator[int]:
    """Those near the example, and on both sides of each place where a comparison or a remainder changes."""
    yield from range(max(example - _NEAR, 0), example + _NEAR)
    for divisor in _divisors(condition):
        start = example - example % divisor
        yield from (start + turn * divisor + gap for turn in (-1, 0, 1, 2) for gap in (-1, 0, 1))
    marks = sorted({root.min, example, *[2**power for power in range(_LARGEST.bit_length())]})
    for comparison in _comparisons(condition):
        signs = [_sign(comparison.expr, root, size) for size in marks]
        for at in range(len(marks) - 1):
            low, sign = marks[at], signs[at]
            for _ in range(2):  # a sign may pass through 0 on its way
                if sign == signs[at + 1]:
                    break
                high = marks[at + 1]
                while high - low > 1:
                    middle = (low + high) // 2
                    low, high = (middle, high) if _sign(comparison.expr, root, middle) == sign else (low, middle)
                yield from (low, high)
                low, sign = high, _sign(comparison.expr, root, high)
    yield root.min


def _sign(size: Expr, root: Dim, at: int) -> int:
    try:
        value = value_at(size, {root: at})
    except ZeroDivisionError:
        return 2
    return (value > 0) - (value < 0)


def _comparisons(condition: Cond) -> Iterator[Comparison]:
    if isinstance(condition, Junction):
        for part in condition.parts:
            yield from _comparisons(part)
    elif type(condition) is Comparison:
        yield condition


def _divisors(condition: Cond) -> Iterator[int]:
    """The periods of its quotients and remainders."""

    def periods(size: Size) -> Iterator[int]:
        for atom in atoms_of(size) if isinstance(size, Expr) else ():
            inner = [period for arg in atom.args for period in periods(arg)]
            yield from inner
            if type(atom) in (FloorDiv, Mod) and isinstance(atom.args[1], int):
                yield abs(atom.args[1]) * math.lcm(*inner)

    for comparison in _comparisons(condition):
        yield from periods(comparison.expr)


def _steps(conditions: Iterable[Cond]) -> list[int]:
    period = math.lcm(*{divisor for condition in conditions for divisor in _divisors(condition)})
    return [step for step in range(1, min(period, _LONGEST_STEP) + 1) if period % step == 0]
