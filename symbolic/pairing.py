"""Splits an equation between two products into equations between their factors.

Viewing an image as windows needs h * w == 49 * (h // 7) * (w // 7). Neither factor on the right can exceed its partner
on the left, so neither may fall short of it: the equation is h % 7 == 0 and w % 7 == 0.
"""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Final

from symbolic.atoms import FloorDiv, Group, Mod
from symbolic.bounds import STATIC
from symbolic.expr import Dim, Expr, Size, terms_of
from symbolic.factors import divided
from symbolic.products import as_product

_MAX_WEIGHT: Final = 200


def ordered_pairs(a: Expr, b: Expr) -> list[tuple[Size, Size]] | None:
    """Pairs (x, y) with x >= y >= 0, such that a == b exactly where the x and the y have equal products."""
    if len(a.symbols) < 2 or a.symbols != b.symbols or a.weight + b.weight > _MAX_WEIGHT:
        return None
    (left_scale, left), (right_scale, right) = _by_symbols(a), _by_symbols(b)
    if len(left) < 2 or left.keys() != right.keys():
        return None
    pairs: list[tuple[Size, Size]] = []
    for symbols, x in left.items():
        y = right[symbols]
        up, down = (Fraction(1), Fraction(1)) if x is y else (_slope(y), _slope(x))
        if up is None or down is None or up <= 0 or down <= 0:
            return None
        ratio = up / down
        pairs.append((ratio.numerator * x, ratio.denominator * y))
        left_scale, right_scale = left_scale * ratio.denominator, right_scale * ratio.numerator
    if left_scale == right_scale:
        for found in (pairs, [(y, x) for x, y in pairs]):
            if all(STATIC.is_nonnegative(y) and STATIC.is_nonnegative(x - y) for x, y in found):
                return found
    return None


def _by_symbols(size: Expr) -> tuple[int, dict[frozenset[Dim], Size]]:
    """A number, and for each set of symbols the product of the factors in just those."""
    scale = 1
    factors: dict[frozenset[Dim], Size] = {}
    pending: list[Size] = [size]
    while pending:
        part = pending.pop()
        if not isinstance(part, Expr):
            scale *= part
        elif (product := as_product(part)) is not None and not product[2]:
            pending += [product[0], product[1]]
        else:
            number = math.gcd(*part.terms.values())
            scale *= number
            factors[part.symbols] = factors.get(part.symbols, 1) * divided(part.terms, number, ())
    return scale, factors


def _slope(size: Size) -> Fraction | None:
    """How fast it grows with its symbols, if that is steady. It only suggests a pairing, which is then proved."""
    total = Fraction(0)
    for monomial, c in terms_of(size).items():
        if len(monomial) > 1:
            return None
        for atom in monomial:
            if isinstance(atom, Dim):
                total += c
            elif isinstance(atom, (FloorDiv, Group)):
                d, inner = atom.args[1] if isinstance(atom, FloorDiv) else 1, _slope(atom.args[0])
                if inner is None or not isinstance(d, int):
                    return None
                total += c * inner / d
            elif not isinstance(atom, Mod):
                return None
    return total
