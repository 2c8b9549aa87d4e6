"""Counterexamples near the sizes that the user has in mind, since 1 by 1 often fails for a dull reason."""

from __future__ import annotations

import contextlib

from meta_kernels.testing import points
from meta_kernels.testing.failures import Failure, Failures
from meta_kernels.testing.paths import Exploration, Region
from meta_kernels.testing.sizes import distance, nearest
from meta_kernels.testing.solver import Point
from symbolic import Undecided

_MAX_TRIED = 8


def failure_near(found: Exploration, wanted: Point) -> tuple[Region, Failure] | None:
    """The nearest sizes in a failing region at which a run with no symbols fails too."""
    candidates: list[tuple[Point, Region]] = []
    for region in dict.fromkeys(region for region, _ in found.failures):
        with contextlib.suppress(Undecided):
            candidates += [
                (point, region) for point in nearest((*found.assumed, *region), found.subject.dims, wanted, 1)
            ]
        if candidates and not distance(candidates[-1][0], wanted):
            break
    candidates.sort(key=lambda pair: (distance(pair[0], wanted), sum(pair[0].values())))
    runs = Failures(found.subject, found.returns)
    for point, region in candidates[:_MAX_TRIED]:
        if points.is_small(point) and (failure := runs.point(point)) is not None:
            return region, failure
    return None
