"""The atoms other than symbols. Build them with //, %, `minimum` and `maximum`, which rewrite first."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import symbolic
from symbolic.expr import Atom, Size
from symbolic.interning import find, keep


class FloorDiv(Atom):
    __slots__ = ()

    def apply(self, args: Sequence[Size]) -> Size:
        return args[0] // args[1]


class Mod(Atom):
    __slots__ = ()

    def apply(self, args: Sequence[Size]) -> Size:
        return args[0] % args[1]


class Min(Atom):
    __slots__ = ()

    def apply(self, args: Sequence[Size]) -> Size:
        return symbolic.extrema.minimum(*args)


class Max(Atom):
    __slots__ = ()

    def apply(self, args: Sequence[Size]) -> Size:
        return symbolic.extrema.maximum(*args)


class Group(Atom):
    """A sum in brackets, which is a factor or a term of a larger formula and never a size by itself."""

    __slots__ = ()

    def apply(self, args: Sequence[Size]) -> Size:
        return args[0]


def atom_of(kind: type[Atom], *args: Size) -> Atom:
    """The atom as written, with no rewriting."""
    key: Any = (kind, frozenset(args) if kind is Min or kind is Max else args)
    found: Atom | None = find(key)
    return keep(key, kind(args)) if found is None else found
