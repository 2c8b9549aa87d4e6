"""Visits each part of a formula once and without recursion, since parts are shared and chains are deep."""

from __future__ import annotations

from collections.abc import Container
from typing import Final

from symbolic.expr import Atom, Expr

SHALLOW: Final = 12  # recursion is safe to this depth


def nested_atoms(size: Expr, done: Container[object] = ()) -> list[Atom]:
    """The atoms with operands, inner ones first. Those in `done` are left out, with all that is inside them."""
    found: set[Atom] = set()
    pending = [size]
    while pending:
        for monomial in pending.pop().terms:
            for atom in monomial:
                if atom.args and atom not in found and atom not in done:
                    found.add(atom)
                    pending += [arg for arg in atom.args if isinstance(arg, Expr)]
    return sorted(found, key=_serial)


def _serial(atom: Atom) -> int:
    return atom.serial
