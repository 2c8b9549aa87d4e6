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


def pause_collector(rollback: Rollback) -> None:
    if gc.isenabled():
        rollback.add(gc.enable)
        rollback.add(promote)
        gc.disable()


def without_collector(work: Callable[[], _T]) -> _T:
    def run(rollback: Rollback) -> _T:
        pause_collector(rollback)
        return work()

    return with_rollback(run)


def promote() -> None:
    """Moves the young objects to the oldest generation, unvisited, where collections would have taken them by now.

    The collector does not count objects that arrive this way, so they are counted here.
    """
    global _promoted, _collections, _has_frozen
    if _has_frozen or (young := gc.get_count()[0]) < gc.get_threshold()[0]:
        return
    collections = gc.get_stats()[-1]["collections"]
    _promoted, _collections = young + _promoted * (collections == _collections), collections
    if _promoted > YOUNG_OBJECTS:
        gc.collect()
    elif not (_has_frozen := gc.get_freeze_count() > _OWN_FROZEN):
        gc.freeze()
        gc.unfreeze()
