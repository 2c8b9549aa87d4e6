"""Sizes within a region at which a program is worth running."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Sequence

from meta_kernels.core.hints import is_within
from meta_kernels.testing import solver
from meta_kernels.testing.solver import Point
from symbolic import Cond, Dim

LONGEST_LOOP = 100_000

# Paths found at such sizes tend to be the widest, and a loop over one is still quick.
_ROOMY = (67, 71, 73, 79, 83, 89, 97)
_LARGE = (4099, 4111, 4127)
_RUNGS = (3, 9, 40)
_TRIES = 100  # sizes that are tried below a wanted one
_MAX_PROBES = 48


def is_small(point: Point) -> bool:
    """With no symbols, nothing would stop a loop over a huge size."""
    return max(point.values(), default=0) <= LONGEST_LOOP


def generic_sizes(smallest: Point, conditions: Sequence[Cond], kept: Collection[Dim] = ()) -> Point:
    return _grown(smallest, conditions, _ROOMY, kept)


def ladder(smallest: Point, conditions: Sequence[Cond]) -> list[Point]:
    """A few points above the smallest, at which real tensors are still cheap."""
    return [_grown(smallest, conditions, (size,)) for size in _RUNGS]


def probes(smallest: Point, conditions: Sequence[Cond], constants: Iterable[int]) -> list[Point]:
    """Points with one size beside a constant."""
    sizes = sorted({constant + step for constant in constants for step in (-1, 0, 1)})
    near = (
        {**smallest, dim: size} for size in sizes for dim in smallest if smallest[dim] < size and is_within(dim, size)
    )
    inside = (point for point in near if is_small(point) and solver.meets(point, conditions))
    return list(itertools.islice(inside, _MAX_PROBES))


def large(smallest: Point, conditions: Sequence[Cond]) -> Point:
    return _grown(smallest, conditions, _LARGE)


def _grown(smallest: Point, conditions: Sequence[Cond], wanted: Sequence[int], kept: Collection[Dim] = ()) -> Point:
    point = dict(smallest)
    for dim, most in zip(smallest, itertools.cycle(wanted)):
        start = min(most, dim.max or most)
        for size in range(start, max(point[dim], start - _TRIES), -1) if dim not in kept else ():
            if is_within(dim, size) and solver.meets({**point, dim: size}, conditions):
                point[dim] = size
                break
    return point
