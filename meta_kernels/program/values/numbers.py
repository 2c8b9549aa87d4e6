"""An element of a float tensor, as a ratio of two formulas."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any, NamedTuple

from meta_kernels.core.checks import known
from meta_kernels.program.values.variables import ENDLESS, Variables
from symbolic import Cond, Expr, Size, eq
from symbolic.conditions import FALSE, TRUE, Truth
from symbolic.floats import OpaqueFloat

GRAIN = 1 << 20  # a float that is not known is a multiple of its inverse


class Number(NamedTuple):
    top: Size
    bottom: Size = 1  # positive
    is_rounded: bool = False  # the float is only near the ratio

    @property
    def is_whole(self) -> bool:
        return self.bottom == 1 and not self.is_rounded


ZERO, ONE = Number(0), Number(1)


def number(variables: Variables, value: Any) -> Number | None:
    """A Python number, a size or a condition."""
    if isinstance(value, (int, Expr)):
        return Number(int(value) if type(value) is bool else value)
    if isinstance(value, Cond):
        return Number(variables.indicator(value))
    if isinstance(value, OpaqueFloat):
        return value.ratio and _ratio(*value.ratio, value.is_rounded)
    if not isinstance(value, float) or math.isnan(value):
        return None
    if abs(value) >= ENDLESS:
        return Number(ENDLESS if value > 0 else -ENDLESS)
    near = Fraction(value).limit_denominator(GRAIN) or Fraction(value).limit_denominator(ENDLESS)
    return _ratio(near.numerator, near.denominator, near != value) if near or not value else None


def unknown(variables: Variables, low: float = -math.inf, high: float = math.inf, **details: Any) -> Number:
    ends = [int(max(-ENDLESS, min(end * GRAIN, ENDLESS))) for end in (low, high)]
    return Number(variables.between(*ends, **details), GRAIN)


def _ratio(top: Size, bottom: Size, is_rounded: bool) -> Number:
    if bottom != 1 and type(bottom) is int:
        common = math.gcd(bottom, *top.terms.values()) if isinstance(top, Expr) else math.gcd(bottom, top)
        top, bottom = top // common, bottom // common
    return Number(top, bottom, is_rounded or type(bottom) is not int or bottom.bit_count() != 1)


def aligned(a: Number, b: Number) -> tuple[Size, Size, Size]:
    """Both tops over one bottom."""
    if a.bottom == b.bottom:
        return a.top, b.top, a.bottom
    if type(a.bottom) is int and type(b.bottom) is int:
        bottom = math.lcm(a.bottom, b.bottom)
        return a.top * (bottom // a.bottom), b.top * (bottom // b.bottom), bottom
    return a.top * b.bottom, b.top * a.bottom, a.bottom * b.bottom


def combined(function: Any, a: Number, b: Number) -> Number:
    """For a function that commutes with scaling: a sum, a maximum or a choice."""
    left, right, bottom = aligned(a, b)
    return Number(function(left, right), bottom, a.is_rounded or b.is_rounded)


def negative(a: Number) -> Number:
    return Number(-a.top, a.bottom, a.is_rounded)


def product(a: Number, b: Number) -> Number:
    return _ratio(a.top * b.top, a.bottom * b.bottom, a.is_rounded or b.is_rounded)


def quotient(a: Number, b: Number) -> Number | None:
    sign = 1 if known(b.top > 0) else -1 if known(b.top < 0) else 0
    return _ratio(sign * a.top * b.bottom, sign * a.bottom * b.top, a.is_rounded or b.is_rounded) if sign else None


def where(variables: Variables, condition: Truth, a: Number, b: Number) -> Number:
    if condition is TRUE or condition is FALSE:
        return a if condition is TRUE else b
    return combined(lambda left, right: variables.where(condition, left, right), a, b)


def with_error(variables: Variables, a: Number) -> Number:
    """Rounding may have left a float a little to either side of its ratio, which matters at a whole number."""
    if not a.is_rounded:
        return a
    return Number(2 * a.top + variables.where(eq(a.top, 0), 0, variables.between(-1, 1)), 2 * a.bottom)


def floor(variables: Variables, a: Number) -> Size:
    top, bottom, _ = with_error(variables, a)
    return top // bottom


def trunc(variables: Variables, a: Number) -> Size:
    top, bottom, _ = with_error(variables, a)
    return variables.where(a.top >= 0, top // bottom, -(-top // bottom))


def compared(variables: Variables, relation: Any, a: Number, b: Number) -> Truth:
    return relation(*aligned(with_error(variables, a), with_error(variables, b))[:2])  # type: ignore[no-any-return]
