"""The atoms other than symbols. Build them with //, %, `minimum` and `maximum`, which rewrite first."""

from __future__ import annotations

from typing import Any

import symbolic
from symbolic.expr import Atom, Size


class FloorDiv(Atom):
    __slots__ = ()

    @staticmethod
    def apply(*args: Any) -> Size:
        return args[0] // args[1]  # type: ignore[no-any-return]


class Mod(Atom):
    __slots__ = ()

    @staticmethod
    def apply(*args: Any) -> Size:
        return args[0] % args[1]  # type: ignore[no-any-return]


class Min(Atom):
    __slots__ = ()

    @staticmethod
    def apply(*args: Any) -> Size:
        return symbolic.minimum(*args)


class Max(Atom):
    __slots__ = ()

    @staticmethod
    def apply(*args: Any) -> Size:
        return symbolic.maximum(*args)
