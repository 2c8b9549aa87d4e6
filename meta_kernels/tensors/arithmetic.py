"""Python's and torch's functions on sizes, conditions and floats, as a graph's nodes and `torch.SymInt`s call them."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from meta_kernels.core.checks import require
from meta_kernels.core.scope import current_scope
from symbolic import Cond, Expr, eq, floats, maximum, minimum, ne
from symbolic.conditions import negate
from symbolic.floats import OpaqueFloat

SCALARS = (int, float, Expr, Cond, OpaqueFloat)


def to_python_float(number: Any) -> float:
    if type(number) is OpaqueFloat and number.compute is None:
        chooser = current_scope().chooser
        if chooser and (chosen := chooser.number(number)) is not None:
            return chosen
    return float(number)


def _extreme(exact: Callable[..., Any], pick: Callable[..., Any], *numbers: Any) -> Any:
    """`torch.sym_min` or `sym_max`."""
    return exact(*numbers) if all(isinstance(n, (int, Expr)) for n in numbers) else floats.apply(pick, *numbers)


def _equal(a: Any, b: Any) -> Any:
    if isinstance(a, Cond) or isinstance(b, Cond):
        return (a & b) | (negate(a) & negate(b))
    return eq(a, b)


def _divide(function: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    if not isinstance(b, OpaqueFloat):
        require(ne(b, 0), "{} is divided by {}, which must not be 0", a, b)
    return function(a, b)


def _bitwise(function: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    return function(*(int(x) if isinstance(x, Expr) else x for x in (a, b)))


_AS_THEY_ARE = (
    operator.add, operator.sub, operator.mul, operator.pow, operator.neg, operator.pos, operator.abs, abs,
    operator.lt, operator.le, operator.gt, operator.ge, math.floor, math.ceil, math.trunc, round,
)  # fmt: skip
FLOAT_FUNCTIONS = ("sqrt", "cos", "cosh", "sin", "sinh", "tan", "tanh", "asin", "acos", "atan", "log2", "log", "exp")

FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{function: function for function in _AS_THEY_ARE},
    **{f: partial(_divide, f) for f in (operator.floordiv, operator.mod, operator.truediv)},
    **{f: partial(_bitwise, f) for f in (operator.and_, operator.or_, operator.xor)},
    **dict.fromkeys((min, torch.sym_min), partial(_extreme, minimum, min)),
    **dict.fromkeys((max, torch.sym_max), partial(_extreme, maximum, max)),
    **dict.fromkeys((float, torch.sym_float), floats.to_float),
    **dict.fromkeys((int, torch.sym_int), math.trunc),
    **dict.fromkeys((operator.not_, torch.sym_not), negate),
    **{
        function: partial(floats.apply, getattr(math, name))
        for name in FLOAT_FUNCTIONS
        for function in (getattr(math, name), getattr(torch, f"_sym_{name}", None))
        if function
    },
    operator.eq: _equal,
    operator.ne: lambda a, b: ~_equal(a, b),
    operator.lshift: lambda a, b: a * 2**b,
    operator.rshift: lambda a, b: a // 2**b,
    torch.sym_ite: lambda condition, a, b: a if condition else b,
}
