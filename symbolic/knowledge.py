"""The tables in which facts are filed, and the bounds and proofs that they give."""

from __future__ import annotations

import math
from collections.abc import Iterable

from symbolic.atoms import Group, Mod
from symbolic.bounds import STATIC, bounds
from symbolic.conditions import And, Comparison, Cond, Junction
from symbolic.division import declared_multiple
from symbolic.evaluation import truth_at, value_at
from symbolic.expr import (
    Atom,
    Dim,
    Expr,
    Interval,
    Size,
    Terms,
    Unknown,
    atoms_of,
)
from symbolic.intervals import EVERYTHING, without_constant
from symbolic.prover import Prover
from symbolic.remainders import Pattern, range_and_divisor
from symbolic.samples import COUNT, samples_of, typical_value
from symbolic.walk import SHALLOW, nested_atoms

# At the huge sample, a remainder can make up a gap below the first of these, and not one above the second.
_NEAR, _FAR = 1 << 12, 1 << 32
_REACH = 3  # levels of nesting below a fact that it may sharpen


class Knowledge(Prover):
    def __init__(self) -> None:
        super().__init__()
        self.version = 0  # grows with each thing learnt
        self._about: dict[Dim, dict[Cond, None]] = {}  # what has been learnt of each symbol
        self._known: dict[Cond, None] = {}
        self._rewrites: dict[Atom, Size] = {}
        self._ranges: dict[Size, Interval] = {}  # by an expression less its constant
        self._multiples: dict[Size, int] = {}
        self._patterns: dict[frozenset[Dim], Pattern] = {}  # the remainders that a symbol may have
        self._exchanges: list[tuple[Terms, Terms]] = []  # products that are known to be equal
        self._has_remainders = False  # whether a fact has a quotient or a remainder
        self._envelopes: dict[tuple[Atom, bool], list[Size]] = {}
        self._is_roughly_huge = True  # the huge sample meets every fact, or nearly
        self._least: dict[Dim, int] | None = None  # the least sizes, if they meet every fact; else empty
        self._at_least: dict[Atom, int] = {}
        self._intervals: dict[Size, Interval] = {}
        self._sizes: dict[Size, Size] = {}
        self._conditions: dict[Cond, Cond] = {}

    def _take_over(self, other: Knowledge) -> None:
        self.version, self._known, self._points = other.version, dict(other._known), other._points
        self._is_roughly_huge, self._has_remainders = other._is_roughly_huge, other._has_remainders
        self._about = {symbol: dict(found) for symbol, found in other._about.items()}
        self._rewrites, self._ranges = dict(other._rewrites), dict(other._ranges)
        self._multiples, self._patterns = dict(other._multiples), dict(other._patterns)
        self._exchanges = other._exchanges
        self._envelopes = {key: list(found) for key, found in other._envelopes.items()}
        self._forget_answers()

    def _note(self, fact: Cond) -> None:
        for symbol in fact.symbols:
            self._about.setdefault(symbol, {})[fact] = None
        self._known[fact] = None
        self.version += 1
        self._points = [at for at in self._points if _holds_at_sample(fact, at, 0)]
        self._is_roughly_huge &= _holds_at_sample(fact, COUNT - 1, _NEAR)
        self._forget_answers(fact)

    def _forget_answers(self, fact: Cond | None = None) -> None:
        """Old answers stay true, but a new fact may sharpen them. One on the end of a chain leaves its start alone."""
        size = fact.expr if isinstance(fact, Comparison) else None
        if size is None or size.depth <= SHALLOW or any(isinstance(atom, Dim) for atom in atoms_of(size)):
            self._intervals, self._sizes = {}, {}
        else:
            depth = size.depth - _REACH
            self._intervals = {k: v for k, v in self._intervals.items() if isinstance(k, Atom) and k.depth < depth}
            self._sizes = {k: v for k, v in self._sizes.items() if isinstance(k, Atom) and k.depth < depth}
        self._conditions, self._verdicts, self._least = {}, {}, None

    def multiple(self, size: Size) -> int:
        """A number that is known to divide the expression."""
        if isinstance(size, Group):
            size = size.args[0]
        found = math.lcm(self._multiples.get(size, 1), declared_multiple(size) if isinstance(size, Atom) else 1)
        if isinstance(size, Atom) and (known := self._patterns.get(size.symbols)) is not None:
            return math.lcm(found, range_and_divisor(size, known)[1])
        return found

    def remainders(self, symbol: Dim) -> Pattern:
        """False at the remainders, by its length, that the symbol is known not to have."""
        return self._patterns.get(symbol.symbols, (True,))

    def interval(self, size: Size) -> Interval:
        if not isinstance(size, Expr) or self._about.keys().isdisjoint(size.symbols):
            return bounds(size)
        found = self._intervals.get(size)
        if found is None:
            for atom in nested_atoms(size, self._intervals) if size.depth > SHALLOW else []:
                if atom is not size:
                    self.interval(atom)
            low, high = self.of_atom(size) if isinstance(size, Atom) else self.of_sum(size)
            form, constant = without_constant(size)
            least, most = self._ranges.get(form, EVERYTHING)
            low, high = max(low, least + constant), min(high, most + constant)
            if isinstance(size, Mod) and (known := self._patterns.get(size.symbols)) is not None:
                least, most = range_and_divisor(size, known)[0]
                low, high = max(low, least), min(high, most)
            if (step := self.multiple(size)) > 1:
                low += -low % step if low > -math.inf else 0
                high -= high % step if high < math.inf else 0
            found = self._intervals[size] = (low, high)
        return found

    def envelope(self, atom: Atom, upper: bool) -> list[Size]:
        return super().envelope(atom, upper) + self._envelopes.get((atom, upper), [])

    def is_nonnegative(self, size: Size) -> bool:
        if isinstance(size, Expr) and self._about.keys().isdisjoint(size.symbols):
            return STATIC.is_nonnegative(size)
        return super().is_nonnegative(size)

    def knows_of(self, symbol: Dim) -> bool:
        return symbol in self._about

    def looks_negative(self, goal: Expr) -> bool:
        if self._is_roughly_huge and typical_value(goal) < -_FAR:
            return True
        if self._least is None:
            self._least, self._at_least = {}, {}
            point = self._least_sizes(self._about)
            if point and all(truth_at(fact, point, self._at_least) for fact in self._known):
                self._least = point
        if not self._least or (others := self._least_sizes(goal.symbols.difference(self._least))) is None:
            return False
        self._least.update(others)
        try:
            return value_at(goal, self._least, self._at_least) < 0
        except ZeroDivisionError:
            return False

    def _least_sizes(self, symbols: Iterable[Dim]) -> dict[Dim, int] | None:
        point: dict[Dim, int] = {}
        for symbol in symbols:
            if isinstance(symbol, Unknown):
                return None
            low, allowed = self.interval(symbol)[0], self.remainders(symbol)
            point[symbol] = next((n for n in range(low, low + len(allowed)) if allowed[n % len(allowed)]), low)
        return point


def _holds_at_sample(condition: Cond, at: int, slack: int) -> bool:
    """Whether it holds there, or would if its sides moved by `slack`."""
    if isinstance(condition, Junction):
        truths = [_holds_at_sample(part, at, slack) for part in condition.parts]
        return all(truths) if isinstance(condition, And) else any(truths)
    if not isinstance(condition, Comparison) or at < COUNT - len(values := samples_of(condition.expr)):
        return False
    value = values[at - COUNT]
    if condition.relation == "!=":
        return bool(value or slack)
    return value >= -slack and (condition.relation == ">=" or value <= slack)
