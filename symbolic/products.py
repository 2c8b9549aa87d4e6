"""Finds the factors of a product that was multiplied out, for people to read and for equations to be solved."""

from __future__ import annotations

import math
from typing import Final

from symbolic.expr import Expr, Size, atoms_of, from_terms
from symbolic.factors import common_atoms, divided, divided_terms, without

_MAX_TERMS: Final = 64


def as_product(size: Expr) -> tuple[Size, Size, int] | None:
    """(a, b, c) with size == a*b + c, where neither a nor b is constant."""
    if len(size.terms) > _MAX_TERMS:
        return None
    variable = {monomial: c for monomial, c in size.terms.items() if monomial}
    if all(len(monomial) < 2 for monomial in variable):
        return None
    if shared := common_atoms(list(variable))[:1]:
        return from_terms({shared: 1}), divided(variable, 1, shared), size.terms.get((), 0)
    for atom in atoms_of(size):
        beside = {left: c for monomial, c in variable.items() if (left := without(monomial, (atom,))) is not None}
        if any(beside):
            scale = math.gcd(*beside.values()) * (1 if beside[max(beside, key=len)] > 0 else -1)
            divisor = {monomial: c // scale for monomial, c in beside.items()}
            whole, rest = divided_terms(size.terms, divisor)
            if not any(rest):
                return from_terms(divisor), from_terms(whole), rest.get((), 0)
    return None
