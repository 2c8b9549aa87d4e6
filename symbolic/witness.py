"""Finds large, generic sizes that meet a set of conditions."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from symbolic.atoms import Mod
from symbolic.conditions import FALSE, TRUE, Comparison, Cond, all_of
from symbolic.errors import Contradiction
from symbolic.evaluation import substitute
from symbolic.expr import Dim, Expr, symbols_of
from symbolic.facts import Facts

# Primes, so that no two dimensions are equal or divide each other by chance.
_GENERIC = (1009, 1013, 1019, 1021, 1031, 1033, 1039, 1049, 1051, 1061, 1063, 1069)
_NEARBY = 32  # candidates on each side of the first
_TRIES = 2000  # candidates, over all dimensions


def generic_size(dim: Dim, position: int, facts: Facts) -> int:
    return _candidates(dim, position, facts, ())[0]


def find_sizes(free: Sequence[Dim], conditions: Sequence[Cond], fixed: Mapping[Dim, int]) -> dict[Dim, int] | None:
    """Sizes for the `free` dimensions, or None if a short search finds none."""
    # Where one dimension must divide another, sizes at which both it and the quotient are above 1 are generic.
    splits = [c.expr.args for c in conditions if type(c) is Comparison and c.relation == "==" and type(c.expr) is Mod]
    splits = [(x, d) for x, d in splits if isinstance(d, Expr)]
    if splits:
        wishes = [all_of([d >= 2, x >= 2 * d]) for x, d in splits]
        found = _Search(free, symbols_of([x for x, _ in splits])).run([*conditions, *wishes], fixed)
        if found is not None:
            return found
    return _Search(free, frozenset()).run(conditions, fixed)


class _Search:
    """Gives each dimension a size in turn, and goes back when the conditions on the rest cannot hold."""

    def __init__(self, free: Sequence[Dim], divided: frozenset[Dim]) -> None:
        self._free, self._divided, self._tries = free, divided, _TRIES

    def run(self, conditions: Sequence[Cond], fixed: Mapping[Dim, int]) -> dict[Dim, int] | None:
        return self._extend(dict(fixed), 0, [substitute(condition, fixed) for condition in conditions])

    def _extend(self, values: dict[Dim, int], position: int, pending: list[Cond]) -> dict[Dim, int] | None:
        pending = [condition for condition in pending if condition is not TRUE]
        if FALSE in pending:
            return None
        facts = Facts()
        try:
            for condition in pending:
                facts.learn(condition)
        except Contradiction:
            return None
        if position == len(self._free):
            return values
        dim = self._free[position]
        is_alone = all(len(condition.symbols) == 1 for condition in pending if dim in condition.symbols)
        sizes = _candidates(dim, position, facts, list(values.values()))
        if dim in self._divided:
            sizes.sort(key=lambda size: -math.gcd(size, 5040) if size else 0)
        for size in sizes:
            self._tries -= 1
            if self._tries < 0:
                break
            rest = [substitute(condition, {dim: size}) for condition in pending]
            if FALSE not in rest:
                found = self._extend({**values, dim: size}, position + 1, rest)
                if found is not None or is_alone:  # another size would leave the others no better off
                    return found
        return None


def _candidates(dim: Dim, position: int, facts: Facts, taken: Sequence[int]) -> list[int]:
    simple = facts.simplify(dim)
    if isinstance(simple, int):
        return [simple]
    step = math.lcm(facts.multiple(dim), facts.multiple(simple))
    (low, high), (own_low, own_high) = facts.interval(simple), facts.interval(dim)
    low, high = max(low, own_low, 0), min(high, own_high)
    wanted = _GENERIC[position % len(_GENERIC)] + 100 * (position // len(_GENERIC))
    start = int(max(wanted + position * step if step > 1 else wanted, low + 2 * step))
    if start > high:
        start = int(max(high - position * step, (low + high + 1) // 2))
    start = max(start - start % step, int(low) + -int(low) % step)
    allowed = facts.remainders(dim)
    nearby: list[int] = []
    for gap in range(max(_NEARBY, len(allowed))):
        around = (start + gap * step, start - gap * step)
        nearby += [size for size in around if low <= size <= high and allowed[size % len(allowed)]]
        if len(nearby) > 2 * _NEARBY:
            break
    sizes = [*nearby[:1], *taken, *nearby, 1024, 1680, 5040, *range(64, -1, -1)]
    return list(dict.fromkeys([size for size in sizes if low <= size <= high and size % step == 0])) or [start]
