"""The most that a size can be, whatever the values that it depends on."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from symbolic import Dim, Expr, Size, Undecided, maximum
from symbolic.atoms import FloorDiv, Mod
from symbolic.evaluation import substitute
from symbolic.expr import Unknown


def largest_value(size: Size, given: Mapping[Dim, int] | None = None) -> Size:
    """A formula with no symbol that values decide. Those that are `given` take that value."""
    largest: Size = _bound(size, given or {}, True)
    return largest


def _bound(size: Size, given: Mapping[Dim, int], is_upper: bool) -> Any:
    if not isinstance(size, Expr) or not any(type(symbol) is Unknown for symbol in size.symbols):
        return size
    size = substitute(size, {symbol: n for symbol, n in given.items() if type(symbol) is Unknown})
    if not isinstance(size, Expr):
        return size
    return sum(  # sizes are built from atoms that are not negative
        math.prod([_of_atom(atom, given, is_upper == (scale > 0)) for atom in monomial], start=scale)
        for monomial, scale in size.terms.items()
    )


def _of_atom(atom: Any, given: Mapping[Dim, int], is_upper: bool) -> Any:
    if type(atom) is Unknown:
        if not is_upper:
            return max(atom.low or 0, 0)
        if atom.limit is None:
            raise Undecided(
                f"a size depends on values and has no upper bound: {atom}, from {atom.origin}; "
                f"give {atom} among the sizes, or bound it with torch._check({atom} <= ...)"
            )
        return _bound(atom.limit, given, True)
    if not any(type(symbol) is Unknown for symbol in atom.symbols):
        return atom.apply(atom.args) if atom.args else atom
    if type(atom) is Mod:
        return _bound(atom.args[1], given, True) - 1 if is_upper else 0
    if type(atom) is FloorDiv:
        return _bound(atom.args[0], given, is_upper) // maximum(_bound(atom.args[1], given, not is_upper), 1)
    return atom.apply([_bound(arg, given, is_upper) for arg in atom.args])
