"""Compares and divides products whose factors are known to be multiples.

If 8 divides H and W, then H * (W // 8) and (H // 2) * (W // 4) are equal, but their forms are not. With every factor
written as a number times its coarsest quotient, both are 8 * (H // 8) * (W // 8).
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from symbolic.expr import Atom, Expr, Size, Terms, add_terms, from_terms, multiply_terms, terms_of
from symbolic.factors import divided_terms

Split: TypeAlias = Callable[[Atom], tuple[int, Size]]  # a number and a formula whose product is the atom


def vanishes(size: Expr, split: Split) -> bool:
    return not _coarsened(size, split)


def exact_quotient(a: Size, b: Expr, split: Split) -> Size | None:
    """q with a == q*b, if one is found."""
    if not (divisor := _coarsened(b, split)):
        return None
    whole, rest = divided_terms(_coarsened(a, split), divisor)
    return None if rest else from_terms(whole)


def exchanged(size: Size, old: Terms, new: Terms) -> Size:
    """The size with one term, `old`, replaced by `new` wherever it is a factor."""
    whole, rest = divided_terms(terms_of(size), old)
    add_terms(rest, multiply_terms(whole, new), 1)
    return from_terms(rest)


def _coarsened(size: Size, split: Split) -> Terms:
    terms: Terms = {}
    for monomial, coefficient in terms_of(size).items():
        product: Terms = {(): 1}
        for atom in monomial:
            number, coarse = split(atom)
            product, coefficient = multiply_terms(product, terms_of(coarse)), coefficient * number
        add_terms(terms, product, coefficient)
    return terms
