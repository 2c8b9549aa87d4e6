"""Finds functions of `math` that code took before they were patched, as with `from math import sqrt`.

Such a function pins its argument. The pin shows where it is held, and from then on traces replace it there too.
"""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from types import CellType, FrameType, FunctionType
from typing import Any

from meta_kernels.compat.patching import Rollback
from meta_kernels.tracing.source.syntax import frame_names

_MAX_HOLDERS = 256


class EarlyImports:
    """`replacements` has what takes the place of each original, by the original's id."""

    def __init__(self, replacements: Mapping[int, Callable[..., Any]]) -> None:
        self._replacements = replacements
        self._holders: dict[int, Any] = {}  # modules' globals, and functions

    def find(self, frame: FrameType) -> bool:
        """Whether the frame reads an original from a place that was not known."""
        code, names = frame.f_code, frame_names(frame)
        holders: list[Any] = []
        if any(id(names.get(name)) in self._replacements for name in code.co_varnames + code.co_freevars):
            users = gc.get_referrers(code)
            holders = [each for each in users if type(each) is FunctionType and any(self._places(each))]
        if any(id(frame.f_globals.get(name)) in self._replacements for name in code.co_names):
            holders.append(frame.f_globals)
        new = {id(holder): holder for holder in holders if id(holder) not in self._holders}
        self._holders = dict(list((self._holders | new).items())[-_MAX_HOLDERS:])
        return 0 < len(new) <= _MAX_HOLDERS

    def __call__(self, rollback: Rollback) -> None:
        for holder in list(self._holders.values()):
            for put, old, new in list(self._places(holder)):
                rollback.add(put, old)
                put(new)

    def _places(self, holder: Any) -> Iterator[tuple[Callable[[Any], None], Any, Any]]:
        """How to set each place that holds an original, with what it holds and what it should."""
        swap = self._replacements
        if type(holder) is dict:
            for name, value in list(holder.items()):
                if id(value) in swap:
                    yield partial(holder.__setitem__, name), value, swap[id(value)]
            return
        if any(id(value) in swap for value in holder.__defaults__ or ()):
            defaults = tuple(swap.get(id(value), value) for value in holder.__defaults__)
            yield partial(setattr, holder, "__defaults__"), holder.__defaults__, defaults
        yield from self._places(holder.__kwdefaults__ or {})
        for cell in holder.__closure__ or ():
            if cell != CellType() and id(value := cell.cell_contents) in swap:
                yield partial(setattr, cell, "cell_contents"), value, swap[id(value)]
