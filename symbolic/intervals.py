"""The least and greatest value of an expression, from those of its atoms."""

from __future__ import annotations

import math
from typing import Final

from symbolic.atoms import FloorDiv, Group, Max, Min, Mod
from symbolic.errors import TooComplex
from symbolic.expr import Atom, Bound, Dim, Expr, Interval, Size, Terms, atoms_of, cofactor, from_terms
from symbolic.groups import is_tied, scale_of

INF: Final[Bound] = math.inf
EVERYTHING: Final[Interval] = (-INF, INF)
_HUGE: Final[Bound] = 2**256  # beyond this a bound is dropped, so that it still mixes with an infinity
_MAX_OPENED: Final = 3  # atoms of one sum
_MAX_OPERANDS: Final = 3


class Intervals:
    """Starts from the symbols' declared bounds."""

    def interval(self, size: Size) -> Interval:
        if not isinstance(size, Expr):
            return size, size
        found = size.interval
        if found is None:
            found = size.interval = self.of_sum(size)
        return found

    def of_atom(self, atom: Atom) -> Interval:
        if isinstance(atom, Dim):
            return atom.interval or EVERYTHING
        parts = [self.interval(arg) for arg in atom.args]
        if isinstance(atom, Group):
            return parts[0]
        if isinstance(atom, FloorDiv):
            return _quotient(parts[0], parts[1])
        if isinstance(atom, Mod):
            return _remainder(parts[0], parts[1])
        return _extreme(parts, isinstance(atom, Max))

    def of_sum(self, size: Expr) -> Interval:
        if not size.depth:
            return self._term_by_term(size.terms)
        try:
            return self._tied(size, _MAX_OPENED)
        except TooComplex:
            return self._term_by_term(size.terms)

    def _term_by_term(self, terms: Terms) -> Interval:
        low: Bound = 0
        high: Bound = 0
        for monomial, coefficient in terms.items():
            term: Interval = (coefficient, coefficient)
            for atom in monomial:
                term = _product(term, self.interval(atom))
            low, high = low + term[0], high + term[1]
        return low, high

    def _tied(self, size: Expr, openings: int) -> Interval:
        """Term by term, `x - x // 10` has no bound. Opening the newest atom lets the two x cancel."""
        low, high = self._term_by_term(size.terms)
        if not openings or not is_tied(size):
            return low, high
        atom = atoms_of(size)[0]
        scale = size.terms[(atom,)]
        rest = cofactor(size, atom)[1]
        if isinstance(atom, FloorDiv) and isinstance(d := atom.args[1], int):
            # d * (x // d) is x - x % d.
            least, most = self._part(scale * atom.args[0] + d * rest, atom, openings - 1)
            lost = _product((-scale, -scale), (0, d - 1))
            least, most = least + lost[0], most + lost[1]
            least, most = (least if least == -INF else -(-least // d)), (most if most == INF else most // d)
        elif isinstance(atom, (Min, Max)) and len(atom.args) <= _MAX_OPERANDS:
            parts = [self._part(scale * arg + rest, atom, openings - 1) for arg in atom.args]
            least, most = _extreme(parts, isinstance(atom, Max) == (scale > 0))
        else:
            return low, high
        return max(low, least), min(high, most)

    def _part(self, size: Size, opened: Atom, openings: int) -> Interval:
        if not isinstance(size, Expr):
            return size, size
        for group in opened.anchored:
            if scale := scale_of(size, group):
                low, high = _product((scale, scale), self.interval(group))
                constant = size.terms.get((), 0)
                return low + constant, high + constant
        return self._tied(size, openings)


def without_constant(size: Expr) -> tuple[Size, int]:
    constant = size.terms.get((), 0)
    return (from_terms({m: c for m, c in size.terms.items() if m}) if constant else size), constant


def _extreme(parts: list[Interval], is_max: bool) -> Interval:
    lows, highs = [low for low, _ in parts], [high for _, high in parts]
    return (max(lows), max(highs)) if is_max else (min(lows), min(highs))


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

    def floor(x: Bound, y: Bound) -> Bound:
        if abs(x) == INF:
            return x
        return x // y if y < INF else -(x < 0)

    return floor(a[0], most if a[0] >= 0 else least), floor(a[1], least if a[1] >= 0 else most)


def _remainder(a: Interval, b: Interval) -> Interval:
    if b[0] >= 0 and a[0] >= 0:
        return 0, max(min(a[1], b[1] - 1), 0)
    return min(b[0] + 1, 0), max(b[1] - 1, 0)
