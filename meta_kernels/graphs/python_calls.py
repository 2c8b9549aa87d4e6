"""Nodes that call Python: arithmetic on sizes, assertions, and torch's Python API."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch.fx import Node

from meta_kernels.core.checks import fail, require
from meta_kernels.core.errors import UnsupportedOp
from symbolic import Cond, Expr, eq, floats, maximum, minimum, ne
from symbolic.conditions import negate
from symbolic.floats import OpaqueFloat

if TYPE_CHECKING:
    from meta_kernels.graphs.walk import Walk

_SCALARS = (int, float, Expr, Cond, OpaqueFloat)


def call(walk: Walk, node: Node, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if target in _ASSERTIONS:
        return require(args[0], "the graph asserts `{}`", args[0])
    function = ON_SCALARS.get(target)
    if function is None or kwargs or not all(isinstance(arg, _SCALARS) for arg in args):
        if target is torch.sym_sum:
            return sum(args[0] if len(args) == 1 else args)
        raise UnsupportedOp(f"cannot run {target} on specs")
    if function in _DIVISIONS and not isinstance(args[1], OpaqueFloat):
        require(ne(args[1], 0), "{} is divided by {}, which must not be 0", *args)
    try:
        result = function(*args)
    except (ZeroDivisionError, OverflowError) as error:
        fail("{}", error)
    return walk.scope.simplify(result)


def _extreme(exact: Callable[..., Any], pick: Callable[..., Any], *args: Any) -> Any:
    return exact(*args) if all(isinstance(arg, (int, Expr)) for arg in args) else floats.apply(pick, *args)


def _bitwise(function: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    return function(*(int(x) if isinstance(x, Expr) else x for x in (a, b)))


def _equal(a: Any, b: Any) -> Any:
    return (a & b) | (negate(a) & negate(b)) if isinstance(a, Cond) or isinstance(b, Cond) else eq(a, b)


_ASSERTIONS = (torch._check, torch._assert)
_DIVISIONS = (operator.floordiv, operator.mod, operator.truediv)
_AS_THEY_ARE = (
    *_DIVISIONS, operator.add, operator.sub, operator.mul, operator.pow, operator.neg, operator.pos, operator.abs, abs,
    operator.lt, operator.le, operator.gt, operator.ge, math.floor, math.ceil, math.trunc, round,
)  # fmt: skip
_FLOAT_FUNCTIONS = ("sqrt", "cos", "cosh", "sin", "sinh", "tan", "tanh", "asin", "acos", "atan", "log2", "log", "exp")

ON_SCALARS: dict[Any, Callable[..., Any]] = {
    **{function: function for function in _AS_THEY_ARE},
    **{f: partial(_bitwise, f) for f in (operator.and_, operator.or_, operator.xor)},
    **dict.fromkeys((min, torch.sym_min), partial(_extreme, minimum, min)),
    **dict.fromkeys((max, torch.sym_max), partial(_extreme, maximum, max)),
    **dict.fromkeys((float, torch.sym_float), floats.to_float),
    **dict.fromkeys((int, torch.sym_int), math.trunc),
    **dict.fromkeys((operator.not_, torch.sym_not), negate),
    **{
        function: partial(floats.apply, getattr(math, name))
        for name in _FLOAT_FUNCTIONS
        for function in (getattr(math, name), getattr(torch, f"_sym_{name}", None))
        if function
    },
    operator.eq: _equal,
    operator.ne: lambda a, b: ~_equal(a, b),
    operator.lshift: lambda a, b: a * 2**b,
    operator.rshift: lambda a, b: a // 2**b,
    torch.sym_ite: lambda condition, a, b: a if condition else b,
}
