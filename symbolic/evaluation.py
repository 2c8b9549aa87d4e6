"""Putting values, or other expressions, in place of symbols."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, overload

from symbolic.comparisons import against_zero
from symbolic.conditions import TRUE, And, Comparison, Cond, Junction, all_of, any_of
from symbolic.expr import Atom, Dim, Expr, Size


@overload
def evaluate(formula: Cond, sizes: Mapping[str, int]) -> bool: ...
@overload
def evaluate(formula: Size, sizes: Mapping[str, int]) -> int: ...
def evaluate(formula: Any, sizes: Mapping[str, int]) -> Any:
    """An expression's value, or a condition's truth, at sizes given by name. KeyError if one is missing.

    Formulas are simplified within their dimensions' bounds, and mean nothing outside them.
    """
    if isinstance(formula, int):
        return formula
    if not isinstance(formula, (Expr, Cond)):
        # A recorded requirement or guard wraps its condition.
        if isinstance(inner := getattr(formula, "condition", None), Cond):
            return evaluate(inner, sizes)
        raise TypeError(f"evaluate takes a size or a condition, but got {formula!r}")
    values = {symbol: sizes[symbol.name] for symbol in formula.symbols}
    for symbol, value in values.items():
        if type(value) is not int:
            raise TypeError(f"the size of {symbol.name} must be an int, but got {value!r}")
    return value_at(formula, values) if isinstance(formula, Expr) else truth_at(formula, values)


def value_at(size: Size, values: Mapping[Dim, int]) -> int:
    if not isinstance(size, Expr):
        return size
    total = 0
    for monomial, term in size.terms.items():
        for atom in monomial:
            if isinstance(atom, Dim):
                term *= values[atom]
            else:
                term *= atom.apply(*[value_at(arg, values) for arg in atom.args])  # type: ignore[assignment]
        total += term
    return total


def truth_at(condition: Cond, values: Mapping[Dim, int]) -> bool:
    """A comparison that divides by zero is false."""
    if isinstance(condition, Junction):
        return (all if type(condition) is And else any)(truth_at(part, values) for part in condition.parts)
    if not isinstance(condition, Comparison):
        return condition is TRUE
    try:
        value = value_at(condition.expr, values)
    except ZeroDivisionError:
        return False
    return value >= 0 if condition.relation == ">=" else (value == 0) == (condition.relation == "==")


@overload
def substitute(formula: Cond, values: Mapping[Dim, Size]) -> Cond: ...
@overload
def substitute(formula: Size, values: Mapping[Dim, Size]) -> Size: ...
def substitute(formula: Any, values: Mapping[Dim, Size]) -> Any:
    """The formula with some of its symbols replaced."""

    def replaced(atom: Atom) -> Size:
        if isinstance(atom, Dim):
            return values.get(atom, atom)
        return atom.apply(*[substitute(arg, values) for arg in atom.args])

    if isinstance(formula, int) or formula.symbols.isdisjoint(values):
        return formula
    if isinstance(formula, Expr):
        return map_atoms(formula, replaced)
    if isinstance(formula, Junction):
        return (all_of if type(formula) is And else any_of)([substitute(part, values) for part in formula.parts])
    try:
        return against_zero(map_atoms(formula.expr, replaced), formula.relation)
    except ZeroDivisionError:
        return ~TRUE


def map_atoms(size: Expr, convert: Callable[[Atom], Any]) -> Any:
    """The same sum of products over other factors."""
    total: Any = 0
    for monomial, coefficient in size.terms.items():
        term: Any = coefficient
        for atom in monomial:
            term = term * convert(atom)
        total = total + term
    return total
