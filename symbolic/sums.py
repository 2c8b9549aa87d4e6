"""Rewrites of sums that hold quotients and remainders. Each is valid for operands of either sign."""

from __future__ import annotations

from symbolic.atoms import FloorDiv, Group, Mod
from symbolic.division import fold_exact
from symbolic.expr import Atom, Expr, Size, Terms, add_terms, from_terms, interned, terms_of
from symbolic.groups import regrouped
from symbolic.interning import find


def canonical_sum(terms: Terms) -> Size:
    """The size for terms of which some are nested."""
    has_exact = has_groups = False
    for monomial in terms:
        for atom in monomial:
            has_exact |= atom.exact
            has_groups |= bool(atom.anchored) or isinstance(atom, Group)
        if len(monomial) == 1 and len(terms) > 1:
            atom = monomial[0]
            if isinstance(atom, Mod) and (folded := _padded(terms, atom)) is not None:
                return folded
            if isinstance(atom, FloorDiv) and (folded := _joined_halves(terms, atom)) is not None:
                return folded
    if has_exact and (folded := fold_exact(terms, _is_exact)) is not None:
        return folded
    return interned(regrouped(terms) if has_groups else terms)


def _is_exact(atom: Atom) -> bool:
    return atom.exact


def _padded(terms: Terms, remainder: Atom) -> Size | None:
    """y + (k - y) % d == k - d * ((k - y) // d), for any d other than 0. So H + -H % 7 is 7 * ((H + 6) // 7).

    The remainder's operand need only equal k - y up to multiples of d.
    """
    x, d = remainder.args
    if not isinstance(x, Expr):
        return None
    scale = terms[(remainder,)]
    y: Terms = {}
    for monomial, c in x.terms.items():
        if monomial:
            own, left = divmod(terms.get(monomial, 0), scale)
            if left or not own or ((own + c) % d if isinstance(d, int) else own + c):
                return None
            y[monomial] = own
    others = terms.copy()
    del others[(remainder,)]
    add_terms(others, y, -scale)
    k = x.terms.get((), 0)
    return from_terms(others) + scale * (k - d * ((k - from_terms(y)) // d))


def _joined_halves(terms: Terms, half: Atom) -> Size | None:
    """x // 2 + (x + 1) // 2 == x."""
    above, d = half.args
    if d != 2 or terms_of(above).get(()) != 1:
        return None
    other: Atom | None = find((FloorDiv, (above - 1, 2)))
    scale = terms[(half,)]
    if other is None or terms.get((other,)) != scale:
        return None
    others = terms.copy()
    del others[(half,)], others[(other,)]
    add_terms(others, terms_of(above - 1), scale)
    return from_terms(others)
