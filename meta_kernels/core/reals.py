"""What can be said of a float that is made from sizes: its bounds, the ratio that it stands for, and its course."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from types import SimpleNamespace
from typing import Any

from meta_kernels.core.scope import Scope
from symbolic import Cond, Expr, Size, TooComplex, oracle
from symbolic.bounds import bounds
from symbolic.conditions import FALSE, TRUE
from symbolic.evaluation import value_at
from symbolic.expr import Unknown
from symbolic.floats import OpaqueFloat

Interval = tuple[float, float]

MATH = SimpleNamespace(**vars(math))  # as it is before a trace patches it
_LARGEST_SIZE = 2**63
_ANY: Interval = (-math.inf, math.inf)
_DEEPEST = 24  # operations that are looked into
_RISING = (MATH.sqrt, MATH.log, MATH.log2, MATH.log10, MATH.log1p, MATH.exp, MATH.tanh, MATH.sinh, MATH.asin, MATH.atan)
POWERS = (operator.pow, MATH.pow)


class Term:
    """How a float was computed. As its `compute`, it pins the sizes."""

    __slots__ = ("function", "operands", "weight")

    def __init__(self, function: Callable[..., Any], operands: Sequence[Any]) -> None:
        self.function, self.operands = function, tuple(operands)
        self.weight: int = 1 + sum(term.weight for term in map(term_of, operands) if term)

    def __call__(self) -> Any:
        return self.function(
            *[int(x) if isinstance(x, Expr) else float(x) if _is_open(x) else x for x in self.operands]
        )


def term_of(number: Any) -> Term | None:
    return number.compute if type(number) is OpaqueFloat and type(number.compute) is Term else None


def _is_open(number: Any) -> bool:
    return isinstance(number, (Expr, OpaqueFloat))


def _opened(number: Any) -> Term | None:
    term = term_of(number)
    return term if term and term.weight <= _DEEPEST else None


def _size_interval(size: Size) -> tuple[int, int]:
    scope = oracle.current.get()
    low, high = scope.facts.interval(size) if isinstance(scope, Scope) else bounds(size)
    return max(low, -_LARGEST_SIZE), min(high, _LARGEST_SIZE)


def _safely(function: Callable[..., Any], *numbers: Any) -> float:
    """NaN outside the domain."""
    try:
        return float(function(*numbers))
    except OverflowError:
        return math.copysign(math.inf, numbers[0]) if function is MATH.sinh else math.inf
    except (ValueError, ZeroDivisionError, TypeError):
        return math.nan


def _is_monotonic(function: Callable[..., Any], spans: Sequence[Interval]) -> bool:
    """In each operand, while the others stay as they are. The extremes are then at corners."""
    if function in (operator.add, operator.sub, operator.mul, operator.neg, min, max, round, float, MATH.acos):
        return True
    if function in _RISING:
        return len(spans) == 1 or spans[1][0] == spans[1][1]
    if function is operator.truediv:
        return spans[1][0] > 0 or spans[1][1] < 0
    return (function in POWERS or function in (abs, MATH.fabs, MATH.cosh)) and spans[0][0] >= 0


def interval(number: Any, usual: int | None = None) -> Interval:
    """With `usual`, an estimate for when each dimension is between its least size and that one."""
    if isinstance(number, Expr):
        low, high = _size_interval(number)
        if usual is None or any(isinstance(symbol, Unknown) for symbol in number.symbols):
            return low, high
        sizes = [{dim: max(dim.min, size) for dim in number.symbols} for size in (1, usual)]
        ends = [_safely(value_at, number, point) for point in sizes]
        return (low, high) if any(map(math.isnan, ends)) else (max(low, min(ends)), min(high, max(ends)))
    if not _is_open(number):
        return number, number
    if (term := _opened(number)) is None:
        return _ANY
    spans = [interval(operand, usual) for operand in term.operands]
    if _is_monotonic(term.function, spans):
        corners = [_safely(term.function, *corner) for corner in itertools.product(*spans)]
        if not any(map(math.isnan, corners)):
            return min(corners), max(corners)
    if term.function in (MATH.sin, MATH.cos):
        return -1.0, 1.0
    if term.function in POWERS and spans[1][0] == spans[1][1] and spans[1][0] > 0 and spans[1][0] % 2 == 0:
        return 0.0, max(_safely(term.function, end, spans[1][0]) for end in spans[0])
    return (0.0, math.inf) if term.function in (abs, MATH.fabs, MATH.sqrt) else _ANY


@dataclass(frozen=True)
class Course:
    """A float that only rises, or only falls, with one size. Rounding keeps that, so thresholds are exact."""

    size: Expr
    at: Callable[[int], float]

    @property
    def ends(self) -> tuple[int, int]:
        return _size_interval(self.size)

    @property
    def direction(self) -> int:
        first, last = map(self.at, self.ends)
        return (last > first) - (last < first)

    def where(self, test: Callable[[float], bool]) -> Cond:
        """For a test that is true on one side of a threshold."""
        low, high = self.ends
        first = test(self.at(low))
        if first == test(self.at(high)):
            return TRUE if first else FALSE
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if test(self.at(middle)) == first else (low, middle)
        return self.size <= low if first else self.size >= high


def course(number: Any) -> Course | None:
    if isinstance(number, Expr):
        return Course(number, lambda size: size)
    if (term := _opened(number)) is None:
        return None
    spans = [interval(operand) for operand in term.operands]
    parts = [course(operand) if _is_open(operand) else None for operand in term.operands]
    moving = [part for part in parts if part]
    if len(moving) != sum(map(_is_open, term.operands)) or not _is_monotonic(term.function, spans):
        return None
    if len(moving) == 2:
        is_alike = moving[0].size is moving[1].size and moving[0].direction == moving[1].direction
        is_positive = term.function is operator.mul and min(spans[0][0], spans[1][0]) >= 0
        if not is_alike or not (is_positive or term.function in (operator.add, min, max)):
            return None

    def at(size: int) -> float:
        numbers = [part.at(size) if part else operand for part, operand in zip(parts, term.operands, strict=True)]
        return _safely(term.function, *numbers)

    found = Course(moving[0].size, at)
    return None if any(math.isnan(at(end)) for end in found.ends) else found


@dataclass(frozen=True)
class Ratio:
    """The real number that a float stands for. The denominator is positive."""

    top: Size
    bottom: Size
    roundings: int  # with at most one, the float is the nearest to the ratio


def fraction(number: float) -> Fraction:
    """The ratio that a constant was written for, such as 1/10 or 1/3."""
    simple = Fraction(number).limit_denominator(10**6)
    return simple if float(simple) == number else Fraction(repr(float(number)))


def ratio(number: Any) -> Ratio | None:
    if isinstance(number, (int, Expr)):
        return Ratio(number, 1, 0)
    if isinstance(number, float):
        if not math.isfinite(number) or abs(math.frexp(number)[1]) > 130:
            return None
        meant = fraction(number)
        return Ratio(meant.numerator, meant.denominator, int(meant != Fraction(number)))
    if number.ratio:
        return Ratio(number.ratio[0], number.ratio[1], int(number.is_rounded))
    if (term := _opened(number)) is None or len(term.operands) != 2:
        return None
    if (a := ratio(term.operands[0])) is None or (b := ratio(term.operands[1])) is None:
        return None
    roundings = 1 if a.roundings == b.roundings == 0 else 2
    try:
        if term.function in (operator.add, operator.sub):
            return Ratio(term.function(a.top * b.bottom, b.top * a.bottom), a.bottom * b.bottom, roundings)
        if term.function is operator.mul:
            return Ratio(a.top * b.top, a.bottom * b.bottom, roundings)
        if term.function is operator.truediv:
            sign = 1 if b.top > 0 else -1  # a branch, if the divisor may have either sign
            return Ratio(sign * a.top * b.bottom, sign * a.bottom * b.top, roundings)
    except TooComplex:
        pass
    return None
