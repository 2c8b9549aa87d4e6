"""Keeps Python's cycle collector from walking a run's many small records, and with them the whole of torch's heap."""

from __future__ import annotations

import gc
from collections.abc import Callable
from typing import TypeVar

from meta_kernels.compat.patching import Rollback, with_rollback

_T = TypeVar("_T")
YOUNG_OBJECTS = 1_000_000  # allocated between two collections; some 200 MB
_OWN_FROZEN = 1000  # Python 3.12 starts with a few hundred frozen objects
_promoted = _collections = 0
_has_frozen = False  # the program has, and it is slow to count those


def pause_collector(rollback: Rollback, *, is_new_run: bool = True) -> None:
    if gc.isenabled():
        if is_new_run:
            collect_promoted()
        rollback.add(gc.enable)
        rollback.add(promote)
        gc.disable()


def without_collector(work: Callable[[], _T]) -> _T:
    """For a pass over a run."""

    def run(rollback: Rollback) -> _T:
        pause_collector(rollback, is_new_run=False)
        return work()

    return with_rollback(run)


def promote() -> None:
    """Moves the young objects to the oldest generation, unvisited, where collections would have taken them by now."""
    global _promoted, _collections, _has_frozen
    if _has_frozen or (young := gc.get_count()[0]) < gc.get_threshold()[0]:
        return
    collections = _full_collections()
    _promoted, _collections = young + _promoted * (collections == _collections), collections
    if not (_has_frozen := gc.get_freeze_count() > _OWN_FROZEN):
        gc.freeze()
        gc.unfreeze()


def collect_promoted() -> None:
    """The collector does not count promoted objects. Call this before a run: those of the last may be garbage now."""
    if _promoted > YOUNG_OBJECTS and gc.isenabled() and _collections == _full_collections():
        gc.collect()


def _full_collections() -> int:
    return int(gc.get_stats()[-1]["collections"])
