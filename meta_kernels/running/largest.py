"""Searches one of a script's arguments for the largest size at which it runs and fits."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from meta_kernels.running.outcome import Outcome

_FIRST = (2, 1, 8, 64)  # a batch of one is special, and some sizes must be multiples
_LEAP = 8
_FLAT_FROM = 1 << 12  # a size that still changes no peak is taken to have no limit
_MOST = 1 << 40


class Search(NamedTuple):
    size: int | None  # None if none of the first sizes runs
    outcome: Outcome  # at that size
    above: tuple[int, Outcome] | None = None  # the smallest larger size that was tried, and does not run


def search(attempt: Callable[[int], Outcome], capacity: int) -> Search:
    tried: dict[int, Outcome] = {}
    for low in _FIRST:
        outcome = tried[low] = attempt(low)
        if outcome.stopped_by == "interrupt" or outcome.status == "unknown":
            return Search(None, outcome)
        if outcome.status == "ok":
            break
        if low == 1 and "out_of_memory" in (outcome.status, tried[2].status):
            return Search(None, tried[2] if outcome.status == "fails" else outcome)
    else:
        return Search(None, tried[_FIRST[0]])
    high, earlier = 2 if low == 1 else None, None
    while high != low + 1 and low < _MOST:
        is_flat = earlier and tried[earlier].memory.requested == tried[low].memory.requested
        if high is None and is_flat and low >= _FLAT_FROM:
            break
        size = (low + high) // 2 if high else _next_size(low, earlier, tried, capacity)
        outcome = tried[size] = attempt(size)
        if outcome.stopped_by == "interrupt":
            return Search(low, outcome)
        if outcome.status == "ok":
            earlier, low = low, size
        else:
            high = size
    return Search(low, tried[low], (high, tried[high]) if high else None)


def _next_size(low: int, earlier: int | None, tried: dict[int, Outcome], capacity: int) -> int:
    """Just past where the last two peaks point, so that the host is not asked for a far larger batch."""
    peak = tried[low].memory.allocated
    if earlier is None or (rise := peak - tried[earlier].memory.allocated) <= 0:
        return low * _LEAP
    return min(low * _LEAP, low + 1 + max((capacity - peak) * (low - earlier) // rise, low // 16))
