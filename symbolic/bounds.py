"""What follows from the symbols' declared bounds alone."""

from __future__ import annotations

from typing import Final

from symbolic.expr import Expr, Interval, Size
from symbolic.prover import Prover

STATIC: Final = Prover()


def bounds(size: Size) -> Interval:
    """(low, high) that hold wherever the symbols are within their bounds. An open end is an infinity."""
    if not isinstance(size, Expr):
        return size, size
    return size.interval or STATIC.interval(size)
