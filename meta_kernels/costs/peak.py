"""The peak of a running sum of formulas, as the greatest of the few sums that no others rule out."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from operator import le
from typing import Any

from meta_kernels.costs.envelopes import envelope
from symbolic import Contradiction, Facts, Size, eq, maximum
from symbolic.atoms import Max, atom_of
from symbolic.expr import terms_of

Vector = tuple[int, ...]
_MAX_PIVOTS = 16  # sums that are tried in pairs
_LAYER = 128  # sums that one layer is taken to give at most
_MAX_PROVED = 24  # sums that the prover compares, each with each


def peak_formula(sizes: Sequence[Size], changes: Sequence[int], facts: Facts, gaps: Sequence[Size]) -> Size:
    """A change is `n` to add `sizes[n]`, and `~n` to take it away. Where a gap is 0 is a case apart."""
    summits = _summits(_as_vectors(sizes, _cases(facts, gaps)), changes)
    counts, done, sums = Counter[int](), 0, {}
    for vector in sorted(_contenders(list(summits)), key=summits.__getitem__):
        counts.update(changes[done : summits[vector]])
        done = summits[vector]
        sums[total_of(sizes, counts)] = vector
    kept = _without_dominated(_without_dominated(list(sums), facts, math.inf), facts, 1)
    corners = _contenders([sums[total] for total in kept])
    kept = [total for total in kept if sums[total] in corners]
    return maximum(0, *kept) if len(kept) <= _MAX_PROVED else atom_of(Max, *kept)


def total_of(sizes: Sequence[Size], counts: Counter[int]) -> Size:
    """After each change has been made so many times."""
    return sum(count * size for n, size in enumerate(sizes) if (count := counts[n] - counts[~n]))


def _summits(vectors: list[Vector], changes: Sequence[int]) -> dict[Vector, int]:
    """Each sum that a fall follows, with the number of changes that first reach it. A vector is summed as one int."""
    half = 2 * len(changes) * max(map(abs, itertools.chain(*vectors)), default=0) + 1
    scales = [(2 * half) ** at for at in range(len(vectors[0]) if vectors else 0)]
    packed = [sum(x * scale for x, scale in zip(vector, scales, strict=True)) for vector in vectors]
    signed = [*packed, *[-n for n in reversed(packed)]]
    totals = itertools.accumulate(map(signed.__getitem__, changes), initial=half * sum(scales))
    ends: dict[int, int] = {}
    for end, (total, last, following) in enumerate(zip(totals, [-1, *changes], [*changes, -1], strict=True)):
        if last >= 0 > following:
            ends.setdefault(total, end)
    return {tuple([n // scale % (2 * half) - half for scale in scales]): ends[n] for n in _without_midpoints([*ends])}


def _without_midpoints(sums: list[int]) -> list[int]:
    """Equal layers give sums in a line, of which only the ends can be the greatest."""
    known, kept, lag = set(sums), [], 0
    for at, n in enumerate(sums):
        if not (lag and 2 * n - sums[at - lag] in known):  # the length of a layer seldom changes
            lags = range(1, min(at, _LAYER) + 1)
            if not (lag := next((each for each in lags if 2 * n - sums[at - each] in known), 0)):
                kept.append(n)
    return kept


def _without_dominated(sums: list[Size], facts: Facts, cap: float) -> list[Size]:
    """Scratch has a formula of its own in each sum. Here such a sum is bounded by polynomials, to compare it."""
    ends = [[envelope(total, facts, cap, is_upper=side) for total in sums] for side in (False, True)]
    if None in ends[0] or None in ends[1]:
        return sums
    vectors = _vectors([_shifted_terms(terms or {}, facts) for side in ends for terms in side])
    lower, upper = vectors[: len(sums)], vectors[len(sums) :]
    kept = dict(enumerate(lower))
    pivots = _contenders(list(set(lower)))[:_MAX_PIVOTS]
    for at, vector in enumerate(upper):
        others = [pivot for pivot in pivots if pivot != lower[at] and pivot in kept.values()]
        if any(_is_below_mean(vector, *pair) for pair in itertools.combinations_with_replacement(others, 2)):
            del kept[at]
    return [sums[at] for at in kept]


def _cases(facts: Facts, gaps: Sequence[Size]) -> list[Facts]:
    cases = [facts]
    for gap in gaps:
        splits, cases = [(case.copy(), side) for case in cases for side in (eq(gap, 0), gap >= 1)], []
        for case, side in splits:
            with suppress(Contradiction):
                case.assume(side)
                cases.append(case)
    return cases


def _as_vectors(sizes: Sequence[Size], cases: list[Facts]) -> list[Vector]:
    """Coefficients of terms that are never negative, so that a sum is larger if each of its coefficients is."""
    rows = [[_shifted_terms(terms_of(facts.simplify(size)), facts) for facts in cases] for size in sizes]
    return _vectors([{(n, term): c for n, terms in enumerate(row) for term, c in terms.items()} for row in rows])


def _vectors(rows: list[dict[Any, Any]]) -> list[Vector]:
    """In whole numbers, and without columns that repeat another."""
    scale = math.lcm(*[coefficient.denominator for row in rows for coefficient in row.values()])
    columns = dict.fromkeys(itertools.chain.from_iterable(rows))
    distinct = dict.fromkeys(tuple([int(row.get(column, 0) * scale) for row in rows]) for column in columns)
    return list(zip(*distinct, strict=True)) if distinct else [()] * len(rows)


def _shifted_terms(terms: dict[Any, Any], facts: Facts) -> dict[Any, Any]:
    row: dict[Any, Any] = {}
    for monomial, coefficient in terms.items():
        for term, scale in _shifted(monomial, facts):
            row[term] = row.get(term, 0) + coefficient * scale
    return row


def _shifted(monomial: tuple[Any, ...], facts: Facts) -> list[tuple[Any, int]]:
    """Writes each atom as its least value plus something that is not negative."""
    lows = [facts.interval(atom)[0] for atom in monomial]
    if -math.inf in lows:  # two sums must then agree on it
        return [((monomial, "+"), 1), ((monomial, "-"), -1)]
    return [
        (tuple(itertools.compress(monomial, keep)), math.prod(low for low, k in zip(lows, keep, strict=True) if not k))
        for keep in itertools.product((True, False), repeat=len(monomial))
    ]


def _contenders(vectors: list[Vector]) -> list[Vector]:
    """Drops each sum that is below another, or below a mean of two, as those of a stack of equal layers are."""
    kept: list[Vector] = []
    for turn in itertools.count():
        if not vectors:
            break
        # The greatest in one coefficient, or in a ratio of them, is a corner of their hull.
        column = turn % len(vectors[0]) if vectors[0] else 0
        best = max(vectors, key=lambda v: (v[column : column + 1], v))
        pivots = kept[:_MAX_PIVOTS] if len(kept) < 2 * _MAX_PIVOTS else []
        vectors = [v for v in vectors if not all(map(le, v, best))]
        vectors = [v for v in vectors if not any(_is_below_mean(v, best, other) for other in pivots)]
        kept.append(best)
    for vector in kept[::-1]:
        others = [other for other in kept if other is not vector]
        pairs = itertools.combinations(others[:_MAX_PIVOTS], 2)
        if any(all(map(le, vector, other)) for other in others) or any(_is_below_mean(vector, *pair) for pair in pairs):
            kept = others
    return kept


def _is_below_mean(vector: Vector, a: Vector, b: Vector) -> bool:
    """Whether it is at most `t*a + (1 - t)*b` for some t in [0, 1]. Bounds on t are fractions, kept as pairs."""
    low, low_scale, high, high_scale = 0, 1, 1, 1
    for x, p, q in zip(vector, a, b, strict=True):
        if x > p:
            if x > q:
                return False
            if (q - x) * high_scale < high * (q - p):
                high, high_scale = q - x, q - p
        elif x > q and (x - q) * low_scale > low * (p - q):
            low, low_scale = x - q, p - q
    return low * high_scale <= high * low_scale
