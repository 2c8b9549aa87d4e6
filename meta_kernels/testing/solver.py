"""Finds small sizes that meet conditions, or shows that there are none."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from functools import lru_cache

from meta_kernels.core.hints import is_within
from symbolic import Cond, Contradiction, Dim, Facts, TooComplex, Undecided, eq
from symbolic.conditions import FALSE, TRUE
from symbolic.evaluation import truth_at
from symbolic.expr import Unknown

Point = dict[Dim, int]

_SEARCHED = 300  # points that are tried before z3 is asked
_MAX_FIXED = 4


def is_possible(conditions: Sequence[Cond]) -> bool:
    """Raises `Undecided` if that is not found out."""
    return all(_any_point(group) is not None for group in _independent(conditions))


def is_ruled_out(conditions: Sequence[Cond]) -> bool:
    """True only if it is proved that no sizes meet the conditions."""
    for group in _independent(conditions):
        with contextlib.suppress(Undecided):
            if _any_point(group) is None:
                return True
    return False


def smallest(conditions: Sequence[Cond], dims: Sequence[Dim]) -> Point | None:
    """Sizes with the least sum that meet the conditions, or None if none do. Raises `Undecided` if it cannot tell."""
    if is_ruled_out(conditions):
        return None
    point = {dim: least(dim) for dim in dims}
    for group in _independent(conditions):
        point.update(_smallest_point(group))
    return point


def meets(point: Point, conditions: Sequence[Cond]) -> bool:
    return all(truth_at(condition, point) for condition in conditions)


def least(dim: Dim) -> int:
    return dim.min + -dim.min % dim.multiple_of


def _independent(conditions: Sequence[Cond]) -> list[tuple[Cond, ...]]:
    """Groups that share no symbol, which are far easier to solve one by one."""
    groups: list[tuple[frozenset[Dim], tuple[Cond, ...]]] = []
    for condition in dict.fromkeys(conditions):
        if condition is not TRUE:
            symbols = _symbols((condition,))
            joined = [group for group in groups if group[0] & symbols]
            groups = [group for group in groups if not group[0] & symbols]
            members = (*(member for _, others in joined for member in others), condition)
            groups.append((symbols.union(*[shared for shared, _ in joined]), members))
    return sorted((members for _, members in groups), key=len)


def _symbols(conditions: Sequence[Cond]) -> frozenset[Dim]:
    """With those that bound a value-dependent one."""
    found = {symbol for condition in conditions for symbol in condition.symbols}
    pending = list(found)
    while pending:
        limit = getattr(pending.pop(), "limit", None)
        new = set(getattr(limit, "symbols", ())) - found
        found |= new
        pending += new
    return frozenset(found)


def _any_point(group: tuple[Cond, ...]) -> Point | None:
    found = _attempt(group)
    if isinstance(found, str):
        raise Undecided(found)
    return found


@lru_cache(4096)
def _attempt(group: tuple[Cond, ...]) -> Point | str | None:
    """A point, None if there is none, or why that is not known."""
    if FALSE in group:
        return None
    if (found := _search(group)) is not None:
        return found
    try:
        facts = Facts()
        for condition in group:
            facts.learn(condition)
    except Contradiction:
        return None
    except TooComplex:
        pass
    from meta_kernels.testing.smt import Problem

    with contextlib.suppress(Undecided):
        found = Problem(group).solve()
        if found is None or meets(found, group):  # z3 gives a division by zero any value
            return found
    dims = sorted(_symbols(group), key=str)
    for free in dims if 1 < len(dims) <= _MAX_FIXED else ():
        # Products of sizes are linear once all but one are fixed.
        for step in range(3):
            fixed = [eq(dim, least(dim) + step * dim.multiple_of) for dim in dims if dim is not free]
            with contextlib.suppress(Undecided):
                if (found := Problem((*fixed, *group)).solve()) is not None and meets(found, group):
                    return found
    return f"the solver could not decide `{' and '.join(f'({condition})' for condition in group[-3:])}`"


@lru_cache(4096)
def _smallest_point(group: tuple[Cond, ...]) -> Point:
    if (best := _search(group)) is not None:
        return best
    from meta_kernels.testing.smt import Problem

    best, problem = _any_point(group) or {}, Problem(group)
    too_small = sum(map(least, best)) - 1
    with contextlib.suppress(Undecided):
        while (total := sum(best.values())) > too_small + 1:
            # The first try is just below the best, which often is the least already. Then the gap is halved.
            is_first = too_small < sum(map(least, best))
            middle = total - 1 if is_first and total < 2**16 else min((too_small + total) // 2, 16 * too_small + 64)
            found = problem.solve(middle)
            if found is not None and meets(found, group):
                best, too_small = found, max(too_small, sum(map(least, best)))
            else:
                too_small = middle
    return best


@lru_cache(4096)
def _search(group: tuple[Cond, ...]) -> Point | None:
    dims = sorted(_symbols(group), key=str)
    if any(isinstance(dim, Unknown) for dim in dims):
        return None
    newest_first = group[::-1]
    for steps in itertools.islice(_by_sum(len(dims)), _SEARCHED):
        point = {dim: least(dim) + step * dim.multiple_of for dim, step in zip(dims, steps, strict=True)}
        if meets(point, newest_first) and all(is_within(dim, size) for dim, size in point.items()):
            return point
    return None


def _by_sum(length: int) -> Iterator[tuple[int, ...]]:
    """Every tuple of natural numbers, those with a smaller sum first."""
    for total in itertools.count():
        for cuts in itertools.combinations_with_replacement(range(total + 1), length - 1):
            yield tuple(b - a for a, b in itertools.pairwise((0, *cuts, total)))
