"""Conditions on one symbol that repeat, written as conditions on its remainder."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Final, TypeAlias, TypeVar

from symbolic.atoms import Group, Max, Min, Mod
from symbolic.conditions import FALSE, TRUE, Comparison, Cond
from symbolic.expr import CACHE_SIZE, Expr, Interval, Size, terms_of
from symbolic.intervals import EVERYTHING

_T = TypeVar("_T")
Pattern: TypeAlias = tuple[bool, ...]

_MAX_PERIOD: Final = 512
_MAX_JOINT_PERIOD: Final = 2048
_MAX_WEIGHT: Final = 64


def by_remainder(size: Expr, relation: str) -> Cond | None:
    """`size >= 0` or `size == 0` as a range of remainders: D // 2 == (D + 1) // 2 is D % 2 == 0."""
    truths = pattern(size, relation)
    if truths is None:
        return None
    step, hits = len(truths), truths.count(True)
    if step == 1:
        return TRUE if hits else FALSE
    starts = [n for n in range(step) if truths[n] and not truths[n - 1]]
    (symbol,) = size.symbols
    rest = symbol % step
    if len(starts) > 1 or not isinstance(rest, Mod) or rest.args != (symbol, step):
        return None
    if hits == step - 1 and (step > 2 or truths[1]):
        return _comparison(rest - truths.index(False), "!=")
    if hits == 1:
        return _comparison(rest - starts[0], "==")
    if starts[0] + hits == step:
        return _comparison(rest - starts[0], ">=")
    return _comparison(hits - 1 - (symbol - starts[0]) % step, ">=")


@lru_cache(CACHE_SIZE)
def pattern(size: Expr, relation: str) -> Pattern | None:
    """Whether `size <relation> 0` where its symbol is 0, 1, 2 and so on, until that repeats."""
    table = _table(size) if size.depth else None
    if table is None or table[1]:
        return None
    values, period = table[0], len(table[0])
    truths = tuple([value >= 0 if relation == ">=" else (value == 0) == (relation == "==") for value in values])
    return next(truths[:n] for n in range(1, period + 1) if period % n == 0 and truths[n:] == truths[: period - n])


def both(known: Pattern, new: Pattern) -> Pattern:
    """Where both hold, or just `known` if that would be too long."""
    period = math.lcm(len(known), len(new))
    if period > _MAX_JOINT_PERIOD:
        return known
    return tuple([known[n % len(known)] and new[n % len(new)] for n in range(period)])


def outcomes(known: Pattern, asked: Sequence[_T]) -> set[_T]:
    """The values that a repeating sequence has where `known` holds. Remainders meet if they agree modulo the gcd."""
    shared = math.gcd(len(known), len(asked))
    possible = {n % shared for n, holds in enumerate(known) if holds}
    return {value for n, value in enumerate(asked) if n % shared in possible}


@lru_cache(CACHE_SIZE)
def range_and_divisor(size: Expr, known: Pattern) -> tuple[Interval, int]:
    """Where `known` holds: bounds of the expression if it repeats, and a number that divides it."""
    table = _table(size)
    if table is None or not any(known):
        return EVERYTHING, 1
    values, rise = table
    if not rise:
        found = outcomes(known, values)
        return (min(found), max(found)), math.gcd(*found) or 1
    laps = len(known) // math.gcd(len(known), len(values))
    period = laps * len(values)
    if period > _MAX_JOINT_PERIOD:
        return EVERYTHING, 1
    taken = [values[n % len(values)] + n // len(values) * rise for n in range(period) if known[n % len(known)]]
    return EVERYTHING, math.gcd(laps * rise, *taken)


@lru_cache(CACHE_SIZE)
def _table(size: Expr) -> tuple[list[int], int] | None:
    """The values where its one symbol is 0, 1, 2 and so on for a period, and what each further period adds."""
    if len(size.symbols) > 1 or size.weight > _MAX_WEIGHT or not 0 < (period := _period(size)) <= _MAX_PERIOD:
        return None
    values = _values(size, period + 1)
    return values[:-1], values[-1] - values[0]


def _values(size: Size, count: int) -> list[int]:
    """For an expression that has a period."""
    total = [0] * count
    for monomial, c in terms_of(size).items():
        column = [1] * count if not monomial else list(range(count))
        if monomial and (atom := monomial[0]).args:
            column, d = _values(atom.args[0], count), atom.args[-1]
            if isinstance(d, int):
                column = [n % d for n in column] if isinstance(atom, Mod) else [n // d for n in column]
        total = [so_far + c * n for so_far, n in zip(total, column, strict=True)]
    return total


def _comparison(size: Size, relation: str) -> Cond | None:
    return Comparison.of(size, relation) if isinstance(size, Expr) else None


def _period(size: Size) -> int:
    """A step in its symbol that always adds the same amount to the expression, or 0 if none is known."""
    periods = [1]
    for monomial in size.terms if isinstance(size, Expr) else ():
        if len(monomial) > 1 or any(isinstance(atom, (Min, Max)) for atom in monomial):
            return 0
        for atom in monomial:
            if atom.args:
                d = 1 if isinstance(atom, Group) else atom.args[1]
                periods.append(_period(atom.args[0]) * d if isinstance(d, int) else 0)
    return math.lcm(*periods)
