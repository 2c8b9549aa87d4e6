"""DTensor's estimate of the time that a redistribution takes, for symbolic sizes.

It picks the cheapest way to shard a call, so that choice can change with the sizes. An estimate is linear in the bytes
that move, which makes each comparison a guard on integers.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from meta_kernels.core.scope import Scope
from symbolic import Expr, Size
from symbolic.evaluation import substitute
from symbolic.expr import Unknown

_PRECISION = 1e-9  # a coefficient that is this much smaller than another is a rounding error
_SCALE = 10**6  # of the smallest coefficient, as an integer
_TYPICAL = 1 << 20  # bytes, where values decide them


class Cost:
    """A sum of sizes with float factors. The size 1 holds the constant."""

    __slots__ = ("at_hints", "factors")

    def __init__(self, factors: dict[Size, float], at_hints: float) -> None:
        self.factors = factors
        self.at_hints = at_hints  # by eager's own arithmetic, which settles a tie

    @staticmethod
    def of(size: Size, scope: Scope) -> Any:
        size = scope.simplify(size)
        if not isinstance(size, Expr):
            return size
        common = math.gcd(*size.terms.values())
        is_unknown = any(isinstance(symbol, Unknown) for symbol in size.symbols)
        at_hints = _TYPICAL if is_unknown else int(substitute(size, scope.hints(size)))
        return Cost({size // common: float(common)}, at_hints)

    def __add__(self, other: Any) -> Any:
        if type(other) is float and math.isinf(other):
            return other
        other = _as_cost(other)
        sizes = self.factors | other.factors
        factors = {size: self.factors.get(size, 0.0) + other.factors.get(size, 0.0) for size in sizes}
        return Cost(factors, self.at_hints + other.at_hints)

    def __mul__(self, number: float) -> Cost:
        return Cost({size: factor * number for size, factor in self.factors.items()}, self.at_hints * number)

    def __truediv__(self, number: float) -> Cost:
        return Cost({size: factor / number for size, factor in self.factors.items()}, self.at_hints / number)

    __radd__, __rmul__ = __add__, __mul__

    def _compare(self, other: Any, relation: Callable[[Any, Any], Any]) -> bool:
        other = _as_cost(other)
        differences = {}
        for size in self.factors | other.factors:
            a, b = self.factors.get(size, 0.0), other.factors.get(size, 0.0)
            if not math.isclose(a, b, rel_tol=_PRECISION):
                differences[size] = a - b
        is_settled = len({factor > 0 for factor in differences.values()}) < 2  # bytes are taken to be above 0
        if is_settled or math.isinf(other.at_hints):
            return bool(relation(self.at_hints, other.at_hints))
        unit = min(map(abs, differences.values())) / _SCALE
        return bool(relation(sum(size * round(factor / unit) for size, factor in differences.items()), 0))

    def __lt__(self, other: Any) -> bool:
        return self._compare(other, operator.lt)

    def __le__(self, other: Any) -> bool:
        return self._compare(other, operator.le)

    def __gt__(self, other: Any) -> bool:
        return self._compare(other, operator.gt)

    def __ge__(self, other: Any) -> bool:
        return self._compare(other, operator.ge)

    def __eq__(self, other: object) -> bool:
        return self <= other and self >= other

    __hash__ = None  # type: ignore[assignment]


def cheapest(costs: Sequence[Any]) -> int:
    """The place of the first of the least. Only its comparisons with the others are guarded."""
    estimates = list(map(_as_cost, costs))
    best = min(range(len(costs)), key=lambda at: estimates[at].at_hints)
    for at, other in enumerate(estimates):
        if at != best and not (estimates[best] < other if at < best else estimates[best] <= other):
            return costs.index(min(costs))  # at the hints the two differ by a rounding error
    return best


def _as_cost(value: Any) -> Cost:
    return value if type(value) is Cost else Cost({1: float(value)}, value)
