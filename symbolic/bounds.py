"""Intervals of expressions, and a small prover for `expression >= 0`. It errs only towards "not proved"."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

from symbolic.atoms import FloorDiv, Max, Min, Mod
from symbolic.expr import CACHE_SIZE, Atom, Dim, Expr, Interval, Size, Terms, Unknown, atoms_of, cofactor, from_terms

INF = math.inf
EVERYTHING: Interval = (-INF, INF)
_HUGE = 2**256  # beyond this a bound is dropped, so that it still mixes with an infinity
_STEPS = 48  # rewritten goals that one proof may try
_MAX_SHIFTED_DEGREE = 6


class Prover:
    """Reasons from the symbols' declared bounds. `Facts` extends it with what has been learnt."""

    def interval(self, size: Size) -> Interval:
        if not isinstance(size, Expr):
            return size, size
        if size.interval is None:
            size.interval = self._interval(size)
        return size.interval

    def is_nonnegative(self, size: Size) -> bool:
        return self._proves(size, iter(range(_STEPS)), 4)

    def envelope(self, atom: Atom, *, upper: bool) -> Iterator[Size]:
        """Formulas that are at least (`upper`) or at most the atom."""
        if type(atom) is (Min if upper else Max):
            yield from atom.args
        elif upper and isinstance(atom, Unknown) and isinstance(atom.limit, Expr):
            yield atom.limit
        elif upper and isinstance(atom, (FloorDiv, Mod)) and self.interval(atom.args[1])[0] >= 1:
            if type(atom) is Mod:
                yield atom.args[1] - 1
            if self.interval(atom.args[0])[0] >= 0:
                yield atom.args[0]

    def _interval(self, size: Expr) -> Interval:
        if isinstance(size, Dim):
            return size.interval  # type: ignore[return-value]
        if not isinstance(size, Atom):
            return self._sum_interval(size.terms)
        parts = [self.interval(arg) for arg in size.args]
        if type(size) is FloorDiv:
            return _quotient(*parts)
        if type(size) is Mod:
            return _remainder(*parts)
        pick = min if type(size) is Min else max
        return pick([low for low, _ in parts]), pick([high for _, high in parts])

    def _sum_interval(self, terms: Terms) -> Interval:
        low: float = 0
        high: float = 0
        for monomial, coefficient in terms.items():
            term: Interval = (coefficient, coefficient)
            for atom in monomial:
                term = _product(term, self.interval(atom))
            low, high = low + term[0], high + term[1]
        return low, high

    def _proves(self, goal: Size, steps: Iterator[int], depth: int) -> bool:
        low, high = self.interval(goal)
        if low >= 0 or high < 0 or not isinstance(goal, Expr):
            return low >= 0
        if self._is_nonnegative_when_shifted(goal):
            return True
        if depth == 0 or next(steps, None) is None:
            return False
        for atom in atoms_of(goal):
            for goals in self._sufficient(goal, atom):
                if all(self._proves(part, steps, depth - 1) for part in goals):
                    return True
        return False

    def _sufficient(self, goal: Expr, atom: Atom) -> Iterator[list[Size]]:
        """Sets of goals without the atom, each of which implies `goal >= 0`."""
        factor, rest = cofactor(goal, atom)
        low, high = self.interval(factor)
        if low >= 0 or high <= 0:
            for bound in self.envelope(atom, upper=low < 0):
                yield [factor * bound + rest]
            if type(atom) is FloorDiv and type(d := atom.args[1]) is int:
                # d * (x // d) is x - x % d; and an integer above -1 is at least 0.
                least, most = self.interval(atom.args[0] % d)
                yield [factor * (atom.args[0] - int(most if low >= 0 else least)) + d * rest + d - 1]
        if type(atom) is Mod:
            x, y = atom.args
            yield [factor * (x - y * (x // y)) + rest]
        elif isinstance(atom, (Min, Max)):  # it equals one of its operands
            yield [factor * arg + rest for arg in atom.args]

    def _is_nonnegative_when_shifted(self, goal: Expr) -> bool:
        """Writes each atom as its lower bound plus t >= 0, and looks for no negative coefficient: B*S - S."""
        if not 2 <= max(map(len, goal.terms)) <= _MAX_SHIFTED_DEGREE or len(goal.terms) < 2:
            return False
        shifted: dict[tuple[Atom, ...], float] = {}
        for monomial, coefficient in goal.terms.items():
            lows = [self.interval(atom)[0] for atom in monomial]
            if -INF in lows:
                return False
            for keep in itertools.product((True, False), repeat=len(monomial)):
                kept = tuple(itertools.compress(monomial, keep))
                scale = math.prod([low for low, k in zip(lows, keep, strict=True) if not k])
                shifted[kept] = shifted.get(kept, 0) + coefficient * scale
        return min(shifted.values()) >= 0


class _StaticProver(Prover):
    def __init__(self) -> None:
        self._verdicts: dict[Size, bool] = {}

    def is_nonnegative(self, size: Size) -> bool:
        verdict = self._verdicts.get(size)
        if verdict is None:
            if len(self._verdicts) >= CACHE_SIZE:
                self._verdicts.clear()
            verdict = self._verdicts[size] = super().is_nonnegative(size)
        return verdict


STATIC: Prover = _StaticProver()


def bounds(size: Size) -> Interval:
    """(low, high) that hold wherever the symbols are within their bounds. An open end is an infinity."""
    return STATIC.interval(size)


def without_constant(size: Expr) -> tuple[Size, int]:
    constant = size.terms.get((), 0)
    return (from_terms({m: c for m, c in size.terms.items() if m}) if constant else size), constant


def _product(a: Interval, b: Interval) -> Interval:
    if a[0] > 0 and b[0] > 0:
        low, high = a[0] * b[0], a[1] * b[1]
    else:
        corners = [x * y if x and y else 0 for x in a for y in b]
        low, high = min(corners), max(corners)
    return (min(low, _HUGE) if low > -_HUGE else -INF), (max(high, -_HUGE) if high < _HUGE else INF)


def _quotient(a: Interval, b: Interval) -> Interval:
    if b[1] <= 0:
        a, b = (-a[1], -a[0]), (-b[1], -b[0])
    if b[0] < 0 or b[1] < 1:  # the divisor has either sign
        reach = max(-a[0], a[1])
        return -reach, reach
    least, most = max(b[0], 1), b[1]

    def floor(x: float, y: float) -> float:
        if abs(x) == INF:
            return x
        return x // y if y < INF else -(x < 0)

    return floor(a[0], most if a[0] >= 0 else least), floor(a[1], least if a[1] >= 0 else most)


def _remainder(a: Interval, b: Interval) -> Interval:
    if b[0] >= 0 and a[0] >= 0:
        return 0, max(min(a[1], b[1] - 1), 0)
    return min(b[0] + 1, 0), max(b[1] - 1, 0)
