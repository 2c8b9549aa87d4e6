"""Finds large, generic sizes that meet a set of conditions."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

from symbolic.atoms import Mod
from symbolic.conditions import Comparison, Cond, all_of
from symbolic.errors import Contradiction
from symbolic.evaluation import substitute
from symbolic.expr import Dim, Expr, symbols_of
from symbolic.facts import Facts

# Primes, so that no two dimensions are equal or divide each other by chance.
_GENERIC = (1009, 1013, 1019, 1021, 1031, 1033, 1039, 1049, 1051, 1061, 1063, 1069)
_TRIES = 2000  # candidates, over all dimensions


def generic_size(dim: Dim, position: int, facts: Facts) -> int:
    return next(_candidates(dim, position, facts, ()))


def find_sizes(free: Sequence[Dim], conditions: Sequence[Cond], fixed: Mapping[Dim, int]) -> dict[Dim, int] | None:
    """Sizes for the `free` dimensions, or None if a short search finds none."""
    # Where one dimension must divide another, sizes at which both it and the quotient are above 1 are generic.
    splits = [c.expr.args for c in conditions if type(c) is Comparison and c.relation == "==" and type(c.expr) is Mod]
    splits = [(x, d) for x, d in splits if isinstance(d, Expr)]
    if splits:
        wishes = [all_of([d >= 2, x >= 2 * d]) for x, d in splits]
        if (found := _search(free, [*conditions, *wishes], fixed, symbols_of(x for x, _ in splits))) is not None:
            return found
    return _search(free, conditions, fixed, frozenset())


def _search(
    free: Sequence[Dim], conditions: Sequence[Cond], fixed: Mapping[Dim, int], divided: frozenset[Dim]
) -> dict[Dim, int] | None:
    tries = iter(range(_TRIES))

    def extend(values: dict[Dim, int], position: int, pending: list[Cond]) -> dict[Dim, int] | None:
        facts = Facts()
        try:
            for condition in pending:
                facts.learn(condition)
        except Contradiction:
            return None
        if position == len(free):
            return values
        dim = free[position]
        candidates = list(_candidates(dim, position, facts, list(values.values())))
        if dim in divided:
            candidates.sort(key=lambda size: -math.gcd(size, 5040) if size else 0)
        for size, _ in zip(candidates, tries, strict=False):
            rest = [substitute(condition, {dim: size}) for condition in pending]
            if (found := extend({**values, dim: size}, position + 1, rest)) is not None:
                return found
        return None

    return extend(dict(fixed), 0, [substitute(condition, fixed) for condition in conditions])


def _candidates(dim: Dim, position: int, facts: Facts, taken: Sequence[int]) -> Iterator[int]:
    simple = facts.simplify(dim)
    if isinstance(simple, int):
        yield simple
        return
    step = math.lcm(facts.multiple(dim), facts.multiple(simple))
    (low, high), (own_low, own_high) = facts.interval(simple), facts.interval(dim)
    low, high = max(low, own_low, 0), min(high, own_high)
    wanted = _GENERIC[position % len(_GENERIC)] + 100 * (position // len(_GENERIC))
    start = int(max(wanted + position * step if step > 1 else wanted, low + 2 * step))
    if start > high:
        start = int(max(high - position * step, (low + high + 1) // 2))
    start = max(start - start % step, int(low) + -int(low) % step)
    nearby = (start + sign * gap * step for gap in range(1, 33) for sign in (1, -1))
    sizes = itertools.chain([start], taken, nearby, (1024, 1680, 5040), range(64, -1, -1))
    yield from dict.fromkeys(size for size in sizes if low <= size <= high and size % step == 0) or [start]
