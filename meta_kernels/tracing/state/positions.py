"""Objects that a run may use up for good: iterators, and those through which other threads or processes talk."""

from __future__ import annotations

import gc
import io
import warnings
from collections import deque
from collections.abc import Iterable
from types import CellType, GeneratorType
from typing import Any

from meta_kernels.compat import loaders
from meta_kernels.tracing.state import reach, workers
from meta_kernels.tracing.state.snapshots import LARGEST, Undo, of_place, position_in_sequence

USED_UP = "the run uses up an object from before it, which cannot be put back"

_UNWALKED = "the objects in a very large collection are taken not to be changed by the run"
_VALUES = frozenset({int, bool, str, bytes, range})
_MOST = 1000  # parts of one position
_FIRST = 64  # members of one part, so that a long list leaves room for the iterator over it


class Positions:
    def __init__(self) -> None:
        self._watched: list[tuple[Any, list[Any]]] = []
        self.has_unwalked = False  # the walk left out some objects, as there were too many
        self._places: workers.Places = {}
        self._shared: dict[int, tuple[Any, list[Any]]] = {}  # the owners of those that were reached, and their contents

    def find_workers(self) -> None:
        self._places = workers.places()

    def watch_shared(self, owners: Iterable[Any]) -> None:
        """For containers, arrays, cells and dicts of attributes, which a background thread may change."""
        for owner in owners if self._places else ():
            if id(owner) in self._places:
                self._shared.setdefault(id(owner), (owner, self._contents(owner)))

    def is_shared(self, value: Any) -> bool:
        return id(value) in self._shared

    def snapshots_of_shared(self) -> list[Undo]:
        """An array needs none, since the undo log has taken none either."""
        owners = [owner for owner, _ in self._shared.values() if not reach.is_array(type(owner))]
        return [of_place(owner, self._places[id(owner)]) for owner in owners]

    def _contents(self, owner: Any) -> list[Any]:
        if (names := self._places[id(owner)]) is not None:
            return list(map(owner.get, names))
        if reach.is_array(type(owner)):  # a large one is taken to have changed
            return [owner.tobytes() if owner.size <= LARGEST else object()]
        return [reach.contents(owner)] if type(owner) is CellType else [*owner, *reach.members(owner)]

    def watch(self, value: Any) -> None:
        if _has_position(value) and not loaders.can_rewind(type(value), value):
            self._watched.append((value, _lasting_position(value)))

    @property
    def can_be_put_back(self) -> bool:
        return not (self._shared or self.has_unwalked or any(before for _, before in self._watched))

    def moved(self) -> list[str]:
        """A sentence for each kind of object that is not where it was."""
        kinds = [type(each).__name__ for each, before in self._watched if not _is_same(before, _lasting_position(each))]
        if not all(_is_same(before, self._contents(owner)) for owner, before in self._shared.values()):
            kinds.append("one that another thread may change too")
        return [f"{USED_UP}: {kind}" for kind in dict.fromkeys(kinds)] + [_UNWALKED] * self.has_unwalked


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
