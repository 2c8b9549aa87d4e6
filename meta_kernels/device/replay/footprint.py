"""All the Python state that some lines can get at from a call's arguments, as reads that are quick to make again.

Where two calls' footprints are alike, those lines do the same. Where one is the same after a call, they wrote nothing.
"""

from __future__ import annotations

from collections.abc import Sequence
from operator import is_
from typing import Any

from meta_kernels.device.replay.inert import Refused
from meta_kernels.device.replay.walk import Walk, read_level
from meta_kernels.device.replay.watch import Lines
from meta_kernels.device.session import Session
from meta_kernels.tensors.tensor import FIELDS
from meta_kernels.tensors.trees import flat

Roots = tuple[Any, tuple[Any, ...], dict[str, Any]]  # a call's module or function, its arguments and its keywords
_LEAST_ADDRESS = 1 << 16


class OtherLines(Refused):
    """The next call's footprint can be taken by them."""


class Footprint:
    """Each read fills a slot. Raises `Refused` if the lines can get at something whose state does not show.

    It holds no tensor and no module.
    """

    def __init__(self, roots: Sequence[Any], lines: Lines) -> None:
        walk, values = Walk(lines), list(roots)
        try:
            walk.run(values)
            self._expected = [values[slot] for slot in walk.atoms], [values[slot] for slot in walk.pinned]
            self._objects = list(walk.slots.values())
            self._addresses = {x for x in flat(self._expected[0]) if type(x) is int and x > _LEAST_ADDRESS}
            self._addressed = self._ids_held(values)
        finally:
            values.clear()  # the walk is in a cycle, and must not keep a tensor from being freed
        self.lines, self.names, self.tensors = lines, walk.names, walk.tensors
        self._levels, self._atoms, self._twice, self._pinned = walk.levels, walk.atoms, walk.twice, walk.pinned
        self._unreached, self._hooks = walk.unreached, walk.hooks

    def _ids_held(self, values: list[Any]) -> list[tuple[int, int]]:
        """A table may have an object's `id` for a key."""
        slots = self._objects if self._addresses else ()
        return [(slot, id(values[slot])) for slot in slots if id(values[slot]) in self._addresses]

    def match(self, roots: Sequence[Any]) -> list[Any] | None:
        """The values of the slots, if all are alike but for which tensors they are."""
        values, done = list(roots), 0
        at = values.__getitem__
        try:
            for kinds, groups in self._levels:
                if list(map(type, values[done:])) != kinds:
                    return None
                done = len(values)
                read_level(values, groups)
        except (LookupError, ValueError, AttributeError, TypeError):
            return None
        atoms, pinned = self._expected
        is_alike = (
            list(map(at, self._atoms)) == atoms
            and all(map(is_, map(at, self._pinned), pinned))
            and all(map(is_, map(at, self._twice), map(at, self._twice.values())))
            and len(set(map(id, map(at, self._objects)))) == len(self._objects)
            and not any(map(any, map(at, self._hooks)))
            and self._ids_held(values) == self._addressed
        )
        return values if is_alike else None

    def check(self, lines: Lines) -> None:
        """Raises `Refused` unless it has all that those lines can get at."""
        if not self.lines.covers(lines):
            raise OtherLines("it has run other lines")
        for code in self._unreached & lines.codes.keys():
            raise Refused(f"nothing that it holds leads to {lines.codes[code].co_qualname}")

    def slots_by_id(self, values: list[Any]) -> dict[int, int]:
        return {id(values[slot]): slot for slot in self._objects}


def describe(session: Session, footprint: Footprint, values: list[Any]) -> tuple[list[Any], list[Any]] | None:
    """The storages of a footprint's tensors, and all else that a call can tell of them.

    None unless all are plain, on storages that neither another nor NumPy shares, and with no attribute that is named.
    """
    storages, described, names, peek = [], [], footprint.names - FIELDS, session.stand_ins.peek
    for slot in footprint.tensors:
        if not names.isdisjoint(vars(values[slot])) or (found := peek(values[slot])) is None:
            return None
        storages.append(found[0])
        described.append(found[1:])
    is_shared = len(set(storages)) < len(storages) or not session.arrays.keys().isdisjoint(storages)
    return None if is_shared else (storages, described)
