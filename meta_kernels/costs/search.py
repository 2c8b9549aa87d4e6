"""Finds the largest size that fits."""

from __future__ import annotations

from collections.abc import Callable

from meta_kernels.core.errors import ShapeError
from symbolic import Dim

_FIRST = 8  # small sizes often take a path of their own, which costs another trace
_LIMIT = 1 << 48  # where a dimension has no bound, and memory does not grow with it
_NEAR = 256  # sizes that are tried to get past a requirement, such as that the size be even


def largest_that_fits(dim: Dim, may_fit: Callable[[int], bool], fits: Callable[[int], bool]) -> int:
    """A size that fits, while the next at which the program runs does not. Both tests raise where it does not run.

    `may_fit` is quick, and gives a bound. Fragments put the answer a little lower, so the search goes down from it.
    """
    step = dim.multiple_of
    low, high = max(-(-dim.min // step), 1), (_LIMIT if dim.max is None else dim.max) // step
    failures: list[ShapeError] = []
    has_run = False

    def attempt(test: Callable[[int], bool], count: int, floor: int) -> int | None:
        """The nearest count at or below this one at which the program runs, if it passes there."""
        nonlocal has_run
        for near in range(count, max(count - _NEAR, floor), -1):
            try:
                passes = test(near * step)
            except ShapeError as error:
                failures[:] = failures or [error]
                continue
            has_run = True
            return near if passes else None
        return floor if count - _NEAR <= floor else None

    def bisect(test: Callable[[int], bool], good: int, bad: int) -> int:
        """`good` passes, or is below the range."""
        floor = good
        while bad - floor > 1:
            middle = (floor + bad) // 2
            if (found := attempt(test, middle, floor)) is None:
                bad = middle
            else:
                good, floor = found if found > floor else good, middle
        return good

    good, floor, probe = low - 1, low - 1, min(max(low, _FIRST), high)
    while probe <= high and (found := attempt(may_fit, probe, floor)) is not None:
        good, floor, probe = found if found > floor else good, probe, min(2 * probe, high) if probe < high else high + 1
    bound = found if (found := bisect(may_fit, floor, probe)) > floor else good
    if not has_run and failures:
        raise failures[0]
    if dim.max is None and bound == high:
        raise ValueError(f"every size of {dim} fits: the memory does not grow with it")
    bad, gap = bound + 1, 1
    while bad - gap >= low:
        if (found := attempt(fits, bad - gap, low - 1)) is not None and found >= low:
            return bisect(fits, found, bad) * step
        bad, gap = bad - gap, max(2 * gap, bound // 32)
    best = bisect(fits, low - 1, bad)
    return best * step if best >= low else 0
