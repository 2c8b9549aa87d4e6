"""Objects that a run may use up for good: iterators, and those through which other threads or processes talk."""

from __future__ import annotations

import gc
import io
import warnings
from collections import deque
from collections.abc import Iterable
from types import CellType, GeneratorType
from typing import Any

from meta_kernels.tracing.state import reach
from meta_kernels.tracing.state.snapshots import position_in_sequence

USED_UP = "the run uses up an object from before it, which cannot be put back"

_VALUES = frozenset({int, bool, str, bytes, range})
_MOST = 1000  # parts of one position
_FIRST = 64  # members of one part, so that a long list leaves room for the iterator over it


class Positions:
    def __init__(self) -> None:
        self._watched: list[tuple[Any, list[Any]]] = []

    def watch(self, value: Any) -> None:
        if _has_position(value):
            self._watched.append((value, _lasting_position(value)))

    def moved(self) -> list[str]:
        """A sentence for each kind of object that is not where it was."""
        kinds = [type(each).__name__ for each, before in self._watched if not _is_same(before, _lasting_position(each))]
        return [f"{USED_UP}: {kind}" for kind in dict.fromkeys(kinds)]


def _has_position(value: Any) -> bool:
    """The position of a file is not followed."""
    kind = type(value)
    may_move = hasattr(kind, "__next__") or reach.is_channel(kind)
    return may_move and not issubclass(kind, io.IOBase) and not reach.is_plain(kind)


def _lasting_position(value: Any) -> list[Any]:
    return _position(value) if position_in_sequence(value) is None else []


def _position(root: Any) -> list[Any]:
    """What decides the next thing that it gives. The parts are held, so that their ids are not used again."""
    found, pending = list[Any](), deque([root])
    while pending and len(found) < _MOST:
        value = pending.popleft()
        if (parts := _parts(value)) is None:
            found.append(value)
        else:
            members = list(parts)
            found.append(len(members))
            pending += members[:_FIRST]
    return found


def _parts(value: Any) -> Iterable[Any] | None:
    kind = type(value)
    if kind in (tuple, list, deque):
        return value  # type: ignore[no-any-return]
    if kind is CellType:
        return (reach.contents(value),)
    if kind is GeneratorType:
        return () if value.gi_frame is None else (value.gi_frame.f_lasti, *gc.get_referents(value))
    if reach.is_ctypes(kind):
        return (bytes(value),)
    if not _has_position(value):
        return None
    if hasattr(value, "__dict__"):
        return list(vars(value).values())
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            return value.__reduce__()[1:]  # type: ignore[no-any-return]
    except TypeError:
        return (repr(value), *gc.get_referents(value))


def _is_same(these: list[Any], those: list[Any]) -> bool:
    return len(these) == len(those) and all(
        a is b or (type(a) is type(b) and type(a) in _VALUES and a == b) for a, b in zip(these, those, strict=True)
    )
