"""Solves equations in products of sizes, such as a `Linear` after `flatten` sets, as a few cases of plain ranges."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Sequence

from symbolic import Cond, Contradiction, Expr, Facts, Size, eq
from symbolic.atoms import FloorDiv
from symbolic.conditions import FALSE, Comparison, all_of, any_of
from symbolic.expr import atoms_of
from symbolic.products import as_product

_MAX_CASES = 9  # more are harder to read than the equation
_MAX_TRIED = 200
_MAX_PRODUCT = 10**8


def solved(clause: Cond, others: Sequence[Cond], is_empty: Callable[..., bool]) -> Cond:
    """A clause with the same truth wherever the others hold."""
    if type(clause) is not Comparison or clause.relation != "==" or len(clause.symbols) < 2:
        return clause
    exact = _without_exact_quotient(clause, others)
    if type(exact) is not Comparison or exact.relation != "==":
        return exact
    cases = _cases(exact.expr)
    if cases is None or len(cases) < 2:
        return cases[0] if cases else exact
    cases = [case for case in cases if not is_empty(case, *others)]
    return any_of(cases) if len(cases) <= _MAX_CASES else exact


def _without_exact_quotient(equation: Comparison, others: Sequence[Cond]) -> Cond:
    """Where d divides x, `x // d == k` is `x == d*k`, whose common factors cancel."""
    for atom in atoms_of(equation.expr):
        if type(atom) is FloorDiv and type(d := atom.args[1]) is int and len(atom.symbols) > 1:
            with contextlib.suppress(Contradiction):
                if Facts(others).decide(eq(atom.args[0] % d, 0)) and (scale := equation.expr.terms.get((atom,))):
                    return eq(scale * atom.args[0] + d * (equation.expr - scale * atom), 0)
    return equation


def _cases(size: Size) -> list[Cond] | None:
    """Conditions of which one holds exactly where the size is 0: in a*b == n, a is a divisor of n. None if many."""
    product = as_product(size) if isinstance(size, Expr) else None
    if product is None or not product[2]:
        return [] if (whole := eq(size, 0)) is FALSE else [whole]
    a, b, n = product[0], product[1], -product[2]
    if abs(n) > _MAX_PRODUCT:
        return None
    small = [k for k in range(1, math.isqrt(abs(n)) + 1) if n % k == 0]
    found: list[Cond] = []
    for divisor in sorted({sign * k for low in small for k in (low, abs(n) // low) for sign in (1, -1)}):
        left, right = _cases(a - divisor), _cases(b - n // divisor)
        if left is None or right is None or len(found) + len(left) * len(right) > _MAX_TRIED:
            return None
        found += [both for first in left for second in right if (both := all_of([first, second])) is not FALSE]
    return found
