"""Each formula's values at a few fixed points. One negative value spares the search for a proof that it is not.

A sample only ever stops a proof or steers a choice, so a bad one cannot make an answer wrong.
"""

from __future__ import annotations

import math
import zlib
from typing import Final

from symbolic.expr import Atom, Expr, Interval, Size

COUNT: Final = 4  # the least sizes, modest ones, large and round ones, and huge and odd ones
_ROUND: Final = 2**10 * 3**2 * 5 * 7
_ODD: Final = 2**89 - 1  # far enough above the 2**63 that torch compares sizes with
_HUGE: Final = 2**1024


def samples_of(size: Size) -> tuple[int, ...]:
    """The first ones are left out where a symbol has no value, as an index has none in an empty tensor."""
    if not isinstance(size, Expr):
        return (size,) * COUNT
    found = size.samples
    if found is None:
        found = size.samples = _of_sum(size)
    return found


def typical_value(size: Size) -> int:
    """The value at huge sizes of no special kind, for a guess at which of two formulas is the larger."""
    found = samples_of(size)
    return found[-1] if found else 0


def of_symbol(name: str, interval: Interval, step: int, limit: Size | None) -> tuple[int, ...]:
    low, high = interval
    least: int = min(-9, high) if low == -math.inf else low
    spread = zlib.crc32(name.encode())
    modest = least + step * (40 + spread % 47)
    wanted = [least, modest, math.lcm(_ROUND, step) * (1 + spread % 7), step * _ODD * (50_001 + 2 * (spread % 25_000))]
    values = [min(max(value, least), high) for value in wanted]
    if limit is None:
        return tuple(values)
    capped: list[int] = []
    for value, most in zip(values[::-1], samples_of(limit)[::-1], strict=False):
        if most < low:
            break
        capped.append(min(value, most))
    return tuple(capped[::-1])


def of_atom(atom: Atom) -> tuple[int, ...]:
    values: list[int] = []
    for operands in zip(*[samples_of(arg)[::-1] for arg in atom.args], strict=False):
        try:
            value = atom.apply(operands)
        except ZeroDivisionError:
            value = 0
        if not isinstance(value, int) or abs(value) > _HUGE:
            return ()
        values.append(value)
    return tuple(values[::-1])


def _of_sum(size: Expr) -> tuple[int, ...]:
    a = b = c = d = missing = 0
    for monomial, coefficient in size.terms.items():
        p = q = r = s = coefficient
        for atom in monomial:
            values = atom.samples or ()
            if len(values) < COUNT:
                missing = max(missing, COUNT - len(values))
                values = (0,) * (COUNT - len(values)) + values
            p, q, r, s = p * values[0], q * values[1], r * values[2], s * values[3]
        a, b, c, d = a + p, b + q, c + r, d + s
    values = (a, b, c, d)
    return values[missing:]
