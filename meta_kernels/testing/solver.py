"""Finds small sizes that meet conditions, or shows that there are none."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from meta_kernels.core.hints import is_within
from symbolic import Cond, Contradiction, Dim, Facts, TooComplex, Undecided, eq
from symbolic.atoms import FloorDiv, Mod
from symbolic.conditions import FALSE, TRUE, Comparison
from symbolic.evaluation import substitute, truth_at
from symbolic.expr import Unknown
from symbolic.walk import nested_atoms

Point = dict[Dim, int]

_SEARCHED = 300  # points that are tried before z3 is asked
_MAX_FIXED = 4
_MAX_REMAINDERS, _MAX_CASES = 1 << 14, 64  # combinations that are written out, and that z3 is then asked about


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
    if _is_empty_at_each_remainder(group, dims):
        return None
    for free in dims if 1 < len(dims) <= _MAX_FIXED else ():
        # Products of sizes are linear once all but one are fixed.
        for step in range(3):
            fixed = [eq(dim, least(dim) + step * dim.multiple_of) for dim in dims if dim is not free]
            with contextlib.suppress(Undecided):
                if (found := Problem((*fixed, *group)).solve()) is not None and meets(found, group):
                    return found
    return f"the solver could not decide `{' and '.join(f'({condition})' for condition in group[-3:])}`"


def _is_empty_at_each_remainder(group: tuple[Cond, ...], dims: list[Dim]) -> bool:
    """Writes each size as `m*q + r`, for a multiple `m` of its divisors.

    z3 does not see that `H // 4` is `4*(H // 16)` inside a product. At each `r`, both are polynomials in `q`.
    """
    divisions = {atom for condition in group for atom in _divisions(condition)}
    moduli = {dim: math.lcm(dim.multiple_of, *[a.args[1] for a in divisions if dim in a.symbols]) for dim in dims}
    if not divisions or math.prod(moduli.values()) > _MAX_REMAINDERS or any(isinstance(dim, Unknown) for dim in dims):
        return False
    cases = {group}
    with contextlib.suppress(TooComplex, ZeroDivisionError):
        for dim, modulus in moduli.items():
            sizes = [
                modulus * Dim(dim.name, max(-((r - dim.min) // modulus), 0)) + r
                for r in range(0, modulus, dim.multiple_of)
            ]
            split = {tuple(substitute(each, {dim: size}) for each in case) for case in cases for size in sizes}
            cases = {case for case in split if FALSE not in case}
        return len(cases) <= _MAX_CASES and all(_is_plainly_empty(case) for case in cases)
    return False


def _is_plainly_empty(conditions: Sequence[Cond]) -> bool:
    from meta_kernels.testing.smt import Problem

    with contextlib.suppress(Undecided):
        return Problem(conditions).solve() is None
    return False


def _divisions(condition: Cond) -> Iterator[Any]:
    """The quotients and remainders in it whose divisor is a number."""
    for part in getattr(condition, "parts", ()):
        yield from _divisions(part)
    for atom in nested_atoms(condition.expr, ()) if isinstance(condition, Comparison) else ():
        if isinstance(atom, (FloorDiv, Mod)) and type(atom.args[1]) is int:
            yield atom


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
