"""Lists sizes that meet conditions: the least, those nearest to given ones, or all in a range."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from meta_kernels.core.hints import is_within
from meta_kernels.testing import solver
from meta_kernels.testing.solver import Point
from symbolic import Cond, Dim, ne
from symbolic.conditions import FALSE, TRUE, any_of
from symbolic.evaluation import substitute

_MAX_TIES = 16
_MAX_GRID = 10**7


def listed(conditions: Sequence[Cond], dims: Sequence[Dim], near: Any, within: Any) -> list[dict[str, int]]:
    """`Verdict.sizes`. A dimension that neither argument names takes its least size that will do."""
    wanted = as_point(near, dims, "near")
    ranges = {dim: _as_range(dim, sizes) for dim, sizes in _by_dim(within, dims, "within").items()}
    if math.prod(map(len, ranges.values())) > _MAX_GRID:
        raise ValueError(f"`within` has more than {_MAX_GRID:,} combinations of sizes; narrow it, or use `near`")
    points = [
        {**point, **fixed}
        for fixed, rest in _grid(list(ranges.items()), conditions)
        for point in nearest(rest, [dim for dim in dims if dim not in fixed], _without(wanted, fixed))
    ]
    closest = min([distance(point, wanted) for point in points], default=0)
    return [{dim.name: point[dim] for dim in dims} for point in points if distance(point, wanted) == closest]


def nearest(conditions: Sequence[Cond], dims: Sequence[Dim], wanted: Point, most: int = _MAX_TIES) -> list[Point]:
    """The points with the least sum of differences from the wanted sizes. Raises `Undecided` if it cannot tell."""
    start = {dim: wanted.get(dim, solver.least(dim)) for dim in dims}
    if all(is_within(dim, size) for dim, size in start.items()) and solver.meets(start, conditions):
        return [start]
    best = solver.smallest(conditions, dims)
    if best is None or not wanted:
        return [] if best is None else [best]
    too_near, far_enough = -1, distance(best, wanted)
    while far_enough > too_near + 1:
        reach = min((too_near + far_enough) // 2, 8 * too_near + 16)
        if solver.is_possible([*conditions, *_within_reach(wanted, reach)]):
            far_enough = reach
        else:
            too_near = reach
    left, ties = [*conditions, *_within_reach(wanted, far_enough)], list[Point]()
    while len(ties) < most and (point := solver.smallest(left, dims)) is not None:
        ties.append(point)
        left.append(any_of([ne(dim, point[dim]) for dim in wanted]))
    return sorted(ties, key=lambda point: [point[dim] for dim in dims])


def distance(point: Point, wanted: Point) -> int:
    return sum(abs(point[dim] - size) for dim, size in wanted.items())


def as_point(sizes: Any, dims: Sequence[Dim], argument: str) -> Point:
    point = _by_dim(sizes, dims, argument)
    for dim, size in point.items():
        if type(size) is not int:
            raise TypeError(f"`{argument}` takes an int for {dim}, but got {size!r}")
    return point


def _by_dim(sizes: Any, dims: Sequence[Dim], argument: str) -> dict[Dim, Any]:
    if sizes is not None and not isinstance(sizes, Mapping):
        raise TypeError(f'`{argument}` takes sizes by name, such as {{"H": 224}}, but got {sizes!r}')
    given = {str(name): size for name, size in (sizes or {}).items()}
    if unknown := sorted(given.keys() - {dim.name for dim in dims}):
        known = ", ".join(map(str, dims)) or "none"
        raise ValueError(f"`{argument}` has a size for {', '.join(unknown)}, but the dimensions are: {known}")
    return {dim: given[dim.name] for dim in dims if dim.name in given}


def _as_range(dim: Dim, sizes: Any) -> Sequence[int]:
    if isinstance(sizes, range):
        return sizes
    values = list(itertools.islice(sizes, _MAX_GRID + 1)) if isinstance(sizes, Iterable) else [sizes]
    if any(type(size) is not int for size in values):
        raise TypeError(f"`within` takes an int, or a range or list of ints, for {dim}, but got {sizes!r}")
    return list(dict.fromkeys(values))


def _grid(
    ranges: list[tuple[Dim, Sequence[int]]], conditions: Sequence[Cond]
) -> Iterator[tuple[Point, Sequence[Cond]]]:
    """Each combination that is not plainly ruled out, with the conditions that it leaves on the other dimensions."""
    if not ranges:
        yield {}, conditions
        return
    (dim, sizes), *others = ranges
    for size in sizes:
        if is_within(dim, size):
            rest = [left for c in conditions if (left := substitute(c, {dim: size})) is not TRUE]
            if FALSE not in rest:
                yield from (({dim: size, **point}, left) for point, left in _grid(others, rest))


def _within_reach(wanted: Point, reach: int) -> list[Cond]:
    """The bounds on each dimension are implied, but spare the solver most of its work."""
    gaps = [abs(dim - size) for dim, size in wanted.items()]
    return [sum(gaps[1:], gaps[0]) <= reach, *[gap <= reach for gap in gaps]]  # type: ignore[list-item]


def _without(point: Point, fixed: Point) -> Point:
    return {dim: size for dim, size in point.items() if dim not in fixed}
