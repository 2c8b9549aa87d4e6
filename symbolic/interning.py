"""The table that makes equal formulas one object, for as long as anything holds it.

Dead entries are swept in bulk, which is several times cheaper than `WeakValueDictionary`'s callback for each.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any, TypeVar
from weakref import ref

_T = TypeVar("_T")
_SMALLEST_SWEEP = 1 << 14

_table: dict[object, ref[Any]] = {}
_lock = threading.RLock()
_next_sweep = _SMALLEST_SWEEP


def find(key: object) -> Any:
    """The live object for `key`, or None."""
    found = _table.get(key)
    return found and found()


def keep(key: object, made: _T) -> _T:
    """Files a new object, unless another thread has filed one first."""
    global _next_sweep
    with _lock:
        reference = ref(made)
        if (found := _table.setdefault(key, reference)()) is not None and found is not made:
            return found  # type: ignore[no-any-return]
        if found is None:
            _table[key] = reference
        if len(_table) > _next_sweep:
            for dead in [dead for dead, entry in _table.items() if entry() is None]:
                del _table[dead]
            _next_sweep = max(2 * len(_table), _SMALLEST_SWEEP)
    return made


def intern(key: object, build: Callable[..., _T], *parts: Any) -> _T:
    found = find(key)
    return keep(key, build(*parts)) if found is None else found
