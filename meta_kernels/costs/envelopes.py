"""Polynomials in the dimensions alone, with rational coefficients, that lie above or below a formula."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any

from symbolic import Dim, Facts, Size
from symbolic.atoms import FloorDiv, Group, Max, Min
from symbolic.expr import add_terms, multiply_terms, terms_of

Polynomial = dict[Any, Any]  # coefficients by monomial
_DEPTH = 8  # of nested atoms that are looked into


def envelope(size: Size, facts: Facts, cap: float, *, is_upper: bool, depth: int = _DEPTH) -> Polynomial | None:
    """None if none is found. An atom that is at most `cap` is replaced by its bound, which suits large sizes."""
    total: Polynomial = {}
    for monomial, coefficient in terms_of(size).items():
        term: Polynomial = {(): coefficient}
        for atom in monomial:
            factor = _of_atom(atom, facts, cap, is_upper == (coefficient > 0), depth)
            if factor is None or facts.interval(atom)[0] < 0:
                return None
            term = multiply_terms(term, factor)
        add_terms(total, term, 1)
    return total


def _of_atom(atom: Any, facts: Facts, cap: float, is_upper: bool, depth: int) -> Polynomial | None:
    """It is never negative, so that it can be a factor."""
    if isinstance(atom, Dim):
        return {(atom,): 1}
    end = facts.interval(atom)[is_upper]
    constant = None if math.isinf(end) else {(): end} if end else {}
    if (is_upper and constant is not None and end <= cap) or not depth:
        return constant
    parts = [envelope(arg, facts, cap, is_upper=is_upper, depth=depth - 1) for arg in atom.args]
    found = None
    if type(atom) is Group or (type(atom) is Min and is_upper):
        found = max((part for part in parts if part is not None), key=any, default=None)  # one that is not constant
    elif type(atom) is FloorDiv and type(divisor := atom.args[1]) is int and divisor > 0 and parts[0] is not None:
        found = dict(parts[0])
        add_terms(found, {} if is_upper or divisor == 1 else {(): divisor - 1}, -1)
        found = {monomial: Fraction(coefficient, divisor) for monomial, coefficient in found.items()}
    elif type(atom) is Max and is_upper and all(part is not None and _is_positive(part, facts) for part in parts):
        found = {}
        for part in parts:
            add_terms(found, part or {}, 1)
    return found if found is not None and (is_upper or _is_positive(found, facts)) else constant


def _is_positive(terms: Polynomial, facts: Facts) -> bool:
    """It grows with each dimension, and is not negative at their least."""
    least = sum(c * math.prod(facts.interval(dim)[0] for dim in monomial) for monomial, c in terms.items())
    return least >= 0 and all(c >= 0 for monomial, c in terms.items() if monomial)
