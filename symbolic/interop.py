"""Conversion to and from sympy, and from `torch.SymInt`. Imports sympy on first use, and never torch."""

from __future__ import annotations

import functools
import math
import operator
import sys
from collections.abc import Callable, Mapping
from typing import Any

from symbolic import floats
from symbolic.atoms import FloorDiv, Group, Min, Mod
from symbolic.comparisons import eq, ne
from symbolic.conditions import FALSE, TRUE, And, Comparison, Cond, Junction, all_of, any_of, negate
from symbolic.evaluation import map_atoms
from symbolic.expr import Atom, Dim, Expr, Size, Unknown
from symbolic.printing import sides
from symbolic.walk import nested_atoms

_UNBOUNDED = 2**62  # torch writes "no upper bound" as the largest int64, or nearly


def to_sympy(formula: Size | Cond, symbols: Mapping[Dim, Any] | None = None, *, torch_functions: bool = False) -> Any:
    """The formula in sympy. `torch_functions` picks torch's FloorDiv, Mod, Min and Max; torch must be imported."""
    import sympy

    library = sys.modules["torch.utils._sympy.functions"] if torch_functions else sympy
    converted: dict[Atom, Any] = {}

    def atom(a: Atom) -> Any:
        if isinstance(a, Dim):
            if symbols is not None and a in symbols:
                return symbols[a]
            sign = {"positive": True} if a.min > 0 else {"nonnegative": True} if a.min == 0 else {}
            return sympy.Symbol(a.name, integer=True, **sign)
        if a not in converted:
            converted[a] = operation(
                a, [map_atoms(arg, atom) if isinstance(arg, Expr) else convert(arg) for arg in a.args]
            )
        return converted[a]

    def operation(a: Atom, args: list[Any]) -> Any:
        if type(a) is Group:
            return args[0]
        if type(a) is FloorDiv:
            return library.FloorDiv(*args) if torch_functions else sympy.floor(args[0] / args[1])
        if type(a) is Mod:
            is_natural = all(arg.is_nonnegative for arg in args)
            return (library.PythonMod if torch_functions and not is_natural else library.Mod)(*args)
        return (library.Min if type(a) is Min else library.Max)(*args)

    def convert(part: Any) -> Any:
        if isinstance(part, Expr):
            for inner in nested_atoms(part, converted):
                atom(inner)
            return map_atoms(part, atom)
        if isinstance(part, Junction):
            return (sympy.And if type(part) is And else sympy.Or)(*map(convert, part.parts))
        if isinstance(part, Comparison):
            left, relation, right = sides(part)
            return sympy.Rel(convert(left), convert(right), relation)
        return sympy.sympify(part is TRUE if isinstance(part, Cond) else part)

    return convert(formula)


def from_sympy(formula: Any, symbols: Mapping[str, Size] | Callable[[Any], Any] | None = None) -> Any:
    """A size, condition or opaque float for a sympy formula, which may use torch's own functions.

    `symbols` gives each symbol's meaning, by name or as a function of the sympy symbol.
    Without one, a symbol becomes a dimension of that name, from 1 if it is positive and else from 0.
    """

    def symbol(s: Any) -> Any:
        if callable(symbols):
            return symbols(s)
        return symbols[s.name] if symbols and s.name in symbols else Dim(s.name, min=1 if s.is_positive else 0)

    def fraction(part: Any) -> tuple[Any, Any]:
        top, bottom = part.as_numer_denom()
        return convert(top), convert(bottom)

    def convert(part: Any) -> Any:
        if isinstance(part, (int, float)):
            return part
        name = type(part).__name__
        if part.is_Symbol:
            return symbol(part)
        if getattr(part, "is_Integer", False):
            return int(part)
        if name == "Float":
            return float(part)
        if name in ("floor", "ceiling"):
            top, bottom = fraction(part.args[0])
            if isinstance(top, (int, Expr)) and isinstance(bottom, (int, Expr)):
                return top // bottom if name == "floor" else -(-top // bottom)
        if name.startswith("OpaqueUnaryFn_") and hasattr(math, function := name.removeprefix("OpaqueUnaryFn_")):
            return floats.apply(getattr(math, function), convert(part.args[0]))
        if name not in _FUNCTIONS or (name == "Pow" and part.args[1].is_negative):
            raise ValueError(f"`{part}` is not an integer formula that can be converted: it uses {name}")
        return _FUNCTIONS[name](*map(convert, part.args))

    return convert(formula)


def size_from_sympy(formula: Any, other: Callable[[Any], Size], done: dict[Any, Size]) -> Size:
    """Converts the integer arithmetic only. `other` gives a size for each symbol, and for any other part.

    `done` keeps what has been converted, for later calls.
    """
    found = done.get(formula)
    if found is None:
        if isinstance(formula, int) or formula.is_Integer:
            return int(formula)
        build = _INTEGER.get(type(formula).__name__)
        is_odd_power = build is operator.pow and not (formula.args[1].is_Integer and formula.args[1] >= 0)
        if build and not is_odd_power and all(part.is_integer for part in formula.args):
            found = build(*[size_from_sympy(part, other, done) for part in formula.args])
        else:
            found = other(formula)
        done[formula] = found
    return found


def from_symint(size: Any, symbols: Mapping[str, Size] | None = None) -> Any:
    """A `torch.SymInt` (or SymBool) as a formula. Its symbols keep the ranges of their ShapeEnv."""
    if isinstance(size, (int, Expr)):
        return size
    node = size.node
    if not hasattr(node, "shape_env"):  # a size from our own tracing
        return node.value
    ranges = node.shape_env.var_to_range

    def symbol(s: Any) -> Size:
        if symbols and s.name in symbols:
            return symbols[s.name]
        return symbol_in_range(s.name, ranges[s]) if s in ranges else Dim(s.name, min=0)

    return from_sympy(node.expr, symbol)


def symbol_in_range(name: str, value_range: Any) -> Dim:
    """A dimension with the bounds of one of torch's `ValueRanges`."""
    ends = (value_range.lower, value_range.upper)
    low, high = [int(end) if end.is_Integer and abs(end) < _UNBOUNDED else None for end in ends]
    return _signed(name, low, high) if low is None or low < 0 else Dim(name, low, high)


@functools.lru_cache(1024)
def _signed(name: str, low: int | None, high: int | None) -> Dim:
    return Unknown(name, low, high, "a symbol of torch's")


def _add(*terms: Any) -> Any:
    return functools.reduce(operator.add, terms)


def _multiply(*factors: Any) -> Any:
    return functools.reduce(operator.mul, factors)


_INTEGER: dict[str, Callable[..., Any]] = {
    "Add": _add,
    "Mul": _multiply,
    **dict.fromkeys(("Pow", "PowByNatural"), operator.pow),
    **dict.fromkeys(("FloorDiv", "CleanDiv"), operator.floordiv),
    **dict.fromkeys(("Mod", "PythonMod"), operator.mod),
    "Min": floats.least,
    "Max": floats.greatest,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **_INTEGER,
    "FloatPow": operator.pow,
    **dict.fromkeys(("IntTrueDiv", "FloatTrueDiv"), operator.truediv),
    **dict.fromkeys(("floor", "FloorToInt"), math.floor),
    **dict.fromkeys(("ceiling", "CeilToInt"), math.ceil),
    "CeilDiv": lambda a, b: -(-a // b),
    "ModularIndexing": lambda a, b, c: a // b % c,
    "TruncToInt": math.trunc,
    "TruncToFloat": lambda a: floats.to_float(math.trunc(a)),
    "RoundToInt": round,
    "ToFloat": floats.to_float,
    "Identity": lambda a: a,
    "Abs": abs,
    "Equality": eq,
    "Unequality": ne,
    "GreaterThan": operator.ge,
    "StrictGreaterThan": operator.gt,
    "LessThan": operator.le,
    "StrictLessThan": operator.lt,
    "And": lambda *args: all_of(args),
    "Or": lambda *args: any_of(args),
    "Not": negate,
    "BooleanTrue": lambda: TRUE,
    "BooleanFalse": lambda: FALSE,
}
