"""From floats that are made from sizes back to conditions and sizes, pinning only where nothing else is exact."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from meta_kernels.core import reals
from meta_kernels.core.checks import is_hinted
from meta_kernels.core.reals import MATH
from meta_kernels.core.scope import Scope
from symbolic import Expr, Size, TooComplex, eq, floats, ne, oracle
from symbolic.conditions import FALSE, TRUE, Truth, all_of
from symbolic.evaluation import value_at
from symbolic.expr import Unknown
from symbolic.floats import OpaqueFloat

_MIRRORED = {operator.lt: operator.gt, operator.le: operator.ge, operator.gt: operator.lt, operator.ge: operator.le}
_FEW_STEPS = 128  # a float that rounds to no more values than this is followed range by range


def is_read(*numbers: Any) -> bool:
    """Whether any is a float that depends on a tensor's values."""
    return any(type(number) is OpaqueFloat and number.compute is None for number in numbers)


def derived(result: Any, function: Callable[..., Any], *operands: Any) -> Any:
    """Tells the chooser how a result that depends on values was computed."""
    if isinstance(scope := oracle.current.get(), Scope) and scope.chooser:
        scope.chooser.derive(result, function, operands)
    return result


def compare(relation: Callable[[Any, Any], Any], a: Any, b: Any) -> Truth:
    """For `<`, `<=`, `>`, `>=` and `==`, of which one operand is a float."""
    if is_read(a, b):
        return derived(floats.compare(relation, a, b), relation, a, b)  # type: ignore[no-any-return]
    if not isinstance(a, (Expr, OpaqueFloat)):
        if not isinstance(b, (Expr, OpaqueFloat)):
            return bool(relation(a, b))
        relation, a, b = _MIRRORED.get(relation, relation), b, a
    if isinstance(b, float) and math.isnan(b):
        return False
    (low, high), (least, most) = reals.interval(a), reals.interval(b)
    if relation is not operator.eq and relation(low, most) == relation(high, least):
        return bool(relation(low, most))
    if high < least or most < low:
        return False
    left, right = reals.ratio(a), reals.ratio(b)
    try:
        excess = left and right and [left.top * right.bottom - right.top * left.bottom]
    except TooComplex:
        excess = None
    if left and right and excess and max(left.roundings, right.roundings) <= 1:
        return (eq if relation is operator.eq else relation)(excess[0], 0)
    if not isinstance(b, (Expr, OpaqueFloat)) and (course := reals.course(a)):
        tests = (operator.ge, operator.le) if relation is operator.eq else (relation,)
        return all_of([course.where(lambda value, test=test: test(value, b)) for test in tests])  # type: ignore[misc]
    if excess:
        for sign in (1, -1) if is_hinted(excess[0] > 0) else (-1, 1):
            if sign * excess[0] > 0:
                return bool(relation(sign, 0))
        if (either := _either_way()) is not None:
            return derived(eq(either, 1), relation, a, b)  # type: ignore[no-any-return]
    elif (inner := _compare_inside(relation, a, b)) is not None:
        return inner
    return TRUE if relation(_pinned(a), _pinned(b)) else FALSE


def _compare_inside(relation: Callable[[Any, Any], Any], a: Any, b: Any) -> Truth | None:
    """Where a function takes a value exactly, and only there, the comparison passes to its operand."""
    term = reals.term_of(a)
    if term is None or isinstance(b, (Expr, OpaqueFloat)):
        return None
    first, *rest = term.operands
    if b == 0 and term.function in (MATH.log, MATH.log2, MATH.log10) and not rest:
        return compare(relation, first, 1)
    if b == 0 and term.function in (MATH.sqrt, MATH.log1p, MATH.tanh):
        return compare(relation, first, 0)
    if b == 0 and term.function is operator.sub:
        return compare(relation, first, rest[0])
    if b == 0 and term.function in (operator.mul, operator.truediv):
        if reals.interval(rest[0])[0] > 0:
            return compare(relation, first, 0)
        if term.function is operator.mul and reals.interval(first)[0] > 0:
            return compare(relation, rest[0], 0)
    return None


def to_integer(convert: Callable[[Any], Any], number: Any) -> Size:
    """`convert` is `math.floor`, `math.ceil`, `math.trunc` or `round`."""
    if type(number) is not OpaqueFloat:
        return convert(number)  # type: ignore[no-any-return]
    if is_read(number):
        return derived(convert(number), convert, number)  # type: ignore[no-any-return]
    if (ratio := reals.ratio(number)) is None:
        return _by_steps(convert, number)
    top, bottom = ratio.top, ratio.bottom
    way = (math.floor if top >= 0 else math.ceil) if convert is math.trunc else convert
    nearest = _ROUNDED[way](top, bottom)
    if ratio.roundings <= 1 or _is_safe(way, number):
        return nearest
    # Rounding errors decide only where the ratio is just on a step.
    if ne((2 * top + bottom) % (2 * bottom), 0) if way is round else ne(top % bottom, 0):
        return nearest
    if (either := _either_way()) is None:
        return convert(float(number))  # type: ignore[no-any-return]
    least = top // bottom - (way is math.floor)
    derived(either, lambda value, base: convert(value) - base, number, least)
    return least + either


def half_to_even(top: Size, bottom: Size) -> Size:
    """`round(top / bottom)`, for bottom > 0."""
    has_ties = not isinstance(bottom, int) or bottom % 2 == 0
    return (2 * top + bottom - 1 + (top // bottom % 2 if has_ties else 0)) // (2 * bottom)


_ROUNDED: dict[Any, Callable[[Size, Size], Size]] = {
    math.floor: operator.floordiv,
    math.ceil: lambda top, bottom: -(-top // bottom),
    round: half_to_even,
}


def _is_safe(way: Callable[[Any], Any], number: OpaqueFloat) -> bool:
    """Whether it is an exact float scaled by a constant whose own error cannot carry it over a step."""
    term = reals.term_of(number)
    if term is None or term.function not in (operator.mul, operator.truediv):
        return False
    x, constant = (
        term.operands[::-1] if term.function is operator.mul and _is_float(term.operands[0]) else term.operands
    )
    if not _is_float(constant) or not constant or (exact := reals.ratio(x)) is None or exact.roundings:
        return False
    error = term.function(1, Fraction(constant) / reals.fraction(constant)) - 1
    if abs(error) <= Fraction(1, 2**54):  # less than half a unit in the last place of any float
        return True
    return reals.interval(number)[0] >= 0 and way is (math.floor if error > 0 else math.ceil)


def _is_float(number: Any) -> bool:
    return isinstance(number, float)


def _by_steps(convert: Callable[[Any], Any], number: OpaqueFloat) -> Size:
    """As for `ceil(log2(n))`: guards the range of sizes that give the same integer."""
    course, scope = reals.course(number), oracle.current.get()
    if course is not None and isinstance(scope, Scope) and not any(isinstance(s, Unknown) for s in course.size.symbols):
        first, last = map(course.at, course.ends)
        if abs(last - first) <= _FEW_STEPS:
            value = convert(course.at(value_at(course.size, scope.hints(course.size))))
            if course.where(lambda x: convert(x) >= value) and course.where(lambda x: convert(x) <= value):
                return value  # type: ignore[no-any-return]
    return convert(float(number))  # type: ignore[no-any-return]


def _either_way() -> Unknown | None:
    """A symbol for which way a rounding error goes, if the run is one of several that cover both."""
    scope = oracle.current.get()
    if isinstance(scope, Scope) and scope.chooser and scope.chooser.covers_both_sides:
        return Unknown("rounding", 0, 1, scope.describe_place())
    return None


def _pinned(number: Any) -> Any:
    return int(number) if isinstance(number, Expr) else float(number) if type(number) is OpaqueFloat else number
