"""Factors that the terms of a sum share."""

from __future__ import annotations

import math

from symbolic.expr import Expr, Monomial, Size, Terms, add_terms, from_terms, leading, multiply_terms

_MAX_DIVISION_STEPS = 64


def common_atoms(monomials: list[Monomial]) -> Monomial:
    shared = monomials[0]
    for monomial in monomials[1:]:
        if not shared:
            break
        left = list(monomial)
        shared = tuple([left.pop(left.index(atom)) for atom in shared if atom in left])
    return shared


def without(monomial: Monomial, factors: Monomial) -> Monomial | None:
    """None if one of the factors is not there."""
    left = list(monomial)
    for atom in factors:
        if atom not in left:
            return None
        left.remove(atom)
    return tuple(left)


def divided(terms: Terms, number: int, atoms: Monomial) -> Size:
    """The terms over a factor that each of them has."""
    return from_terms({without(m, atoms) or (): c // number for m, c in terms.items()})


def divided_terms(a: Terms, b: Terms) -> tuple[Terms, Terms]:
    """(q, r) with a == q*b + r. A divisor of several terms is taken out only if a constant or less remains."""
    factors = leading(b)
    whole: Terms = {}
    rest = a.copy()
    if len(b) == 1:
        for monomial, c in a.items():
            if c % b[factors] == 0 and (left := without(monomial, factors)) is not None:
                whole[left] = rest.pop(monomial) // b[factors]
        return whole, rest
    for _ in range(_MAX_DIVISION_STEPS):
        if not any(rest):
            return whole, rest
        top = leading(rest)
        if (left := without(top, factors)) is None or rest[top] % b[factors]:
            break
        whole[left] = step = rest[top] // b[factors]
        add_terms(rest, multiply_terms({left: step}, b), -1)
    return {}, a


def lowest_terms(size: Expr) -> Size:
    """Divides by the greatest number that divides every term but the constant. Rounding that down keeps the sign."""
    number = math.gcd(*[c for monomial, c in size.terms.items() if monomial])
    return from_terms({m: c // number for m, c in size.terms.items() if c // number}) if number > 1 else size
