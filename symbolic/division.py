"""Floor division and remainder, as Python defines them. Each rewrite states when it holds.

A rewrite may give a value where the original divides by zero, and never another value.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache

from symbolic.atoms import FloorDiv, Mod
from symbolic.bounds import STATIC, bounds
from symbolic.expr import (
    CACHE_SIZE,
    Atom,
    Dim,
    Expr,
    Monomial,
    Size,
    Terms,
    atoms_of,
    cofactor,
    from_terms,
    leading,
    terms_of,
)

_MAX_DIVISION_STEPS = 64


@lru_cache(CACHE_SIZE)
def floor_divide(a: Size, b: Size) -> Size:
    if isinstance(b, Expr):
        return _divide_by_expr(a, b)
    if not isinstance(a, Expr):
        return a // b
    if b == 0:
        raise ZeroDivisionError(f"({a}) // 0")
    if b < 0:  # a / b is the same rational as -a / -b
        return floor_divide(-a, -b)
    whole, rest = _split(a, b)  # (b*q + r) // b == q + r // b
    return whole + _divide_rest(rest, b) if isinstance(rest, Expr) else whole


def _divide_rest(a: Expr, b: int) -> Size:
    """a // b for b > 1, where b divides no coefficient of `a` and its constant is in [0, b)."""
    low, high = bounds(a)
    if -math.inf < low and high < math.inf and low // b == high // b:
        return int(low // b)
    variable = [c for monomial, c in a.terms.items() if monomial]
    if max(variable) < 0:  # floor(x) == -ceil(-x)
        return -((b - 1 - a) // b)
    if (g := math.gcd(b, *variable)) > 1:  # (g*x + c) // (g*d) == (x + c // g) // d, for g, d > 0
        return _scaled_down(a, g) // (b // g)
    for monomial, c in a.terms.items():
        if c == 1 and len(monomial) == 1 and type(inner := monomial[0]) is FloorDiv:
            x, d = inner.args
            if type(d) is int:  # (x // d + y) // b == (x + d*y) // (d*b), for d, b > 0
                return (x + d * (a - inner)) // (d * b)
    quotient = FloorDiv.of(a, b)
    quotient.exact = divides(b, a, declared_multiple)
    return quotient


def _divide_by_expr(a: Size, b: Expr) -> Size:
    whole, rest = _long_division(a, b)
    if rest == 0 or _is_remainder(rest, b):
        return whole
    factor, x, y = _cancel(rest, b)  # (g*x) // (g*y) == x // y, for any g other than 0
    return whole + (FloorDiv.of(rest, b) if factor == 1 else x // y)


@lru_cache(CACHE_SIZE)
def modulo(a: Size, b: Size) -> Size:
    if isinstance(b, Expr):
        _, rest = _long_division(a, b)
        if rest == 0 or _is_remainder(rest, b):
            return rest
        factor, x, y = _cancel(rest, b)  # (g*x) % (g*y) == g * (x % y), for any g other than 0
        return Mod.of(rest, b) if factor == 1 else factor * (x % y)
    if not isinstance(a, Expr):
        return a % b
    if b == 0:
        raise ZeroDivisionError(f"({a}) % 0")
    if b < 0:  # the case g == -1 of the rewrite above
        return -modulo(-a, -b)
    rest = residue(a, b, declared_multiple)
    if not isinstance(rest, Expr):
        return rest
    low, high = bounds(rest)
    if -math.inf < low and high < math.inf and low // b == high // b:
        return rest - b * int(low // b)
    if (g := math.gcd(b, *[c for monomial, c in rest.terms.items() if monomial])) > 1:
        # (g*x + c) % (g*d) == g * ((x + c // g) % d) + c % g, for g, d > 0
        return g * (_scaled_down(rest, g) % (b // g)) + rest.terms.get((), 0) % g
    for inner in atoms_of(rest) if rest.depth else ():
        if type(inner) is Mod and type(d := inner.args[1]) is int and d % b == 0:
            factor, others = cofactor(rest, inner)  # x % d and x differ by a multiple of d, and so of b
            return (factor * inner.args[0] + others) % b
    return Mod.of(rest, b)


def declared_multiple(atom: Atom) -> int:
    return atom.multiple_of if isinstance(atom, Dim) else 1


def residue(a: Size, b: int, multiple: Callable[[Atom], int]) -> Size:
    """`a` less the multiples of b > 0 that show in its terms; `multiple` gives a divisor of each atom."""
    terms = terms_of(a).items()
    kept = {m: c % b for m, c in terms if math.prod(map(multiple, m), start=c) % b}
    return from_terms({m: c - b if m and 2 * c > b else c for m, c in kept.items()})  # -S % 8, not 7*S % 8


def divides(b: int, a: Size, multiple: Callable[[Atom], int]) -> bool:
    return all(math.prod(map(multiple, m), start=c) % b == 0 for m, c in terms_of(a).items())


def fold_exact(terms: Terms, is_exact: Callable[[Atom], bool]) -> Size | None:
    """Rewrites one d * (x // d) as x, where d is known to divide x. None if there is none."""
    for atom in {atom for monomial in terms for atom in monomial if type(atom) is FloorDiv and is_exact(atom)}:
        x, d = atom.args
        factor = {_without(m, (atom,)): c for m, c in terms.items() if atom in m}
        whole, rest = quotient_and_rest(from_terms(factor), d)  # type: ignore[arg-type]
        if whole != 0:
            return whole * x + rest * atom + from_terms({m: c for m, c in terms.items() if atom not in m})
    return None


def quotient_and_rest(a: Size, b: Size) -> tuple[Size, Size]:
    """(q, r) with a == q*b + r, where q takes the terms that b visibly divides."""
    if isinstance(b, Expr):
        return _long_division(a, b)
    whole = from_terms({m: c // b for m, c in terms_of(a).items() if c % b == 0})
    return whole, from_terms({m: c for m, c in terms_of(a).items() if c % b})


def common_atoms(monomials: list[Monomial]) -> Monomial:
    shared = monomials[0]
    for monomial in monomials[1:]:
        if not shared:
            break
        left = list(monomial)
        shared = tuple([left.pop(left.index(atom)) for atom in shared if atom in left])
    return shared


def divided(terms: Terms, number: int, atoms: Monomial) -> Size:
    """The terms over a factor that each of them has."""
    return from_terms({_without(m, atoms): c // number for m, c in terms.items()})  # type: ignore[misc]


def _split(a: Expr, b: int) -> tuple[Size, Size]:
    whole: Terms = {}
    rest: Terms = {}
    for monomial, c in a.terms.items():
        q, r = (0, c) if monomial and c % b else divmod(c, b)
        if q:
            whole[monomial] = q
        if r:
            rest[monomial] = r
    return from_terms(whole), from_terms(rest)


def _scaled_down(a: Expr, g: int) -> Size:
    return from_terms({m: c // g for m, c in a.terms.items() if c // g})


def _without(monomial: Monomial, factors: Monomial) -> Monomial | None:
    left = list(monomial)
    for atom in factors:
        if atom not in left:
            return None
        left.remove(atom)
    return tuple(left)


def _long_division(a: Size, b: Expr) -> tuple[Size, Size]:
    """(q, r) with a == q*b + r. A divisor of several terms is taken out only if a constant or less remains."""
    if len(b.terms) == 1:
        ((factors, scale),) = b.terms.items()
        whole: Terms = {}
        rest: Terms = {}
        for monomial, c in terms_of(a).items():
            if c % scale == 0 and (left := _without(monomial, factors)) is not None:
                whole[left] = c // scale
            else:
                rest[monomial] = c
        return from_terms(whole), from_terms(rest)
    factors = leading(b.terms)
    quotient: Size = 0
    remainder = a
    for _ in range(_MAX_DIVISION_STEPS):
        if not isinstance(remainder, Expr):
            return quotient, remainder
        top = leading(remainder.terms)
        if (left := _without(top, factors)) is None or remainder.terms[top] % b.terms[factors]:
            break
        step = from_terms({left: remainder.terms[top] // b.terms[factors]})
        quotient, remainder = quotient + step, remainder - step * b
    return 0, a


def _is_remainder(a: Size, b: Size) -> bool:
    return STATIC.is_nonnegative(a) and STATIC.is_nonnegative(b - a - 1)


def _cancel(a: Size, b: Expr) -> tuple[Size, Size, Size]:
    """(g, a / g, b / g) for the greatest single term g that divides every term of both."""
    top = terms_of(a)
    number = math.gcd(*top.values(), *b.terms.values())
    atoms = common_atoms([*top, *b.terms])
    return from_terms({atoms: number}), divided(top, number, atoms), divided(b.terms, number, atoms)
