"""Python's and torch's functions on sizes, conditions and floats, as graphs call them."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from meta_kernels.core.checks import fail, require
from meta_kernels.tensors.sizes import equal, extreme
from symbolic import Cond, Expr, floats, maximum, minimum, ne
from symbolic.conditions import negate
from symbolic.floats import OpaqueFloat

SCALARS = (int, float, Expr, Cond, OpaqueFloat)


def compute(function: Callable[..., Any], args: Sequence[Any]) -> Any:
    """`function` is one of the values of `FUNCTIONS`."""
    if function in _DIVISIONS and not isinstance(args[1], OpaqueFloat):
        require(ne(args[1], 0), "{} is divided by {}, which must not be 0", *args)
    try:
        return function(*args)
    except (ZeroDivisionError, OverflowError) as error:
        fail("{}", error)


def _bitwise(function: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    return function(*(int(x) if isinstance(x, Expr) else x for x in (a, b)))


_DIVISIONS = (operator.floordiv, operator.mod, operator.truediv)
_AS_THEY_ARE = (
    *_DIVISIONS, operator.add, operator.sub, operator.mul, operator.pow, operator.neg, operator.pos, operator.abs, abs,
    operator.lt, operator.le, operator.gt, operator.ge, math.floor, math.ceil, math.trunc, round,
)  # fmt: skip
_FLOAT_FUNCTIONS = ("sqrt", "cos", "cosh", "sin", "sinh", "tan", "tanh", "asin", "acos", "atan", "log2", "log", "exp")

FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{function: function for function in _AS_THEY_ARE},
    **{f: partial(_bitwise, f) for f in (operator.and_, operator.or_, operator.xor)},
    **dict.fromkeys((min, torch.sym_min), partial(extreme, minimum, min)),
    **dict.fromkeys((max, torch.sym_max), partial(extreme, maximum, max)),
    **dict.fromkeys((float, torch.sym_float), floats.to_float),
    **dict.fromkeys((int, torch.sym_int), math.trunc),
    **dict.fromkeys((operator.not_, torch.sym_not), negate),
    **{
        function: partial(floats.apply, getattr(math, name))
        for name in _FLOAT_FUNCTIONS
        for function in (getattr(math, name), getattr(torch, f"_sym_{name}", None))
        if function
    },
    operator.eq: equal,
    operator.ne: lambda a, b: ~equal(a, b),
    operator.lshift: lambda a, b: a * 2**b,
    operator.rshift: lambda a, b: a // 2**b,
    torch.sym_ite: lambda condition, a, b: a if condition else b,
}
