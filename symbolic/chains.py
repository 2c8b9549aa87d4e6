"""Solves an inequality on the last size of a chain for the first, in ints and with no formula built on the way."""

from __future__ import annotations

from functools import lru_cache

from symbolic.atoms import FloorDiv, Group
from symbolic.expr import CACHE_SIZE, Atom, Expr, Size, atoms_of, cofactor, terms_of
from symbolic.groups import grouped, opened


def unwound(size: Expr) -> Size | None:
    """An expression in an earlier size that is at least 0 exactly where this one is, or None."""
    affine = _affine(size)
    if affine is None:
        return None
    scale, atom, constant = affine
    last = atom
    while (link := _link(atom)) is not None:
        a, atom, b, d = link
        if scale > 0:  # for d > 0: x // d >= k is x >= d*k
            scale, constant = a, b + d * (constant // scale)
        else:  # and x // d <= k is x < d*(k + 1)
            scale, constant = -a, d * (constant // -scale + 1) - 1 - b
    return None if atom is last else scale * opened(atom) + constant


def _affine(size: Size) -> tuple[int, Atom, int] | None:
    """(a, atom, b) with size == a*atom + b."""
    terms = grouped(size) if isinstance(size, Expr) else terms_of(size)
    variable = [monomial for monomial in terms if monomial]
    if len(variable) != 1 or len(variable[0]) != 1:
        return None
    return terms[variable[0]], variable[0][0], terms.get((), 0)


@lru_cache(CACHE_SIZE)
def _link(atom: Atom) -> tuple[int, Atom, int, int] | None:
    """(a, inner, b, d) with atom == (a*inner + b) // d, where a is not 0 and d > 0."""
    inside = opened(atom)
    if not isinstance(inside, Expr) or not isinstance(quotient := atoms_of(inside)[0], FloorDiv):
        return None
    x, d = quotient.args
    if not isinstance(d, int):
        return None
    if isinstance(atom, Group):
        sign, rest = cofactor(inside, quotient)
        if sign != 1 and sign != -1:
            return None
        x = x + d * rest if sign == 1 else d * rest - x + d - 1  # -(x // d) == (d - 1 - x) // d
    affine = _affine(x)
    if affine is None or affine[1].depth >= atom.depth:
        return None
    return affine[0], affine[1], affine[2], d
