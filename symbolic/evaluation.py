"""Putting values, or other expressions, in place of symbols."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, overload

from symbolic.comparisons import against_zero
from symbolic.conditions import TRUE, And, Comparison, Cond, Junction, all_of, any_of
from symbolic.expr import Atom, Dim, Expr, Size, terms_of
from symbolic.groups import opened
from symbolic.walk import SHALLOW, nested_atoms


@overload
def evaluate(formula: Cond, sizes: Mapping[str, int]) -> bool: ...
@overload
def evaluate(formula: Size, sizes: Mapping[str, int]) -> int: ...
def evaluate(formula: Any, sizes: Mapping[str, Any]) -> Any:
    """An expression's value, or a condition's truth, at sizes given by name. KeyError if one is missing.

    Formulas are simplified within their dimensions' bounds, and mean nothing outside them.
    """
    if isinstance(formula, bool):
        return formula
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
    if isinstance(formula, Expr):
        return value_at(formula, values)
    return truth_at(formula, values)


def value_at(size: Size, values: Mapping[Dim, int], inner: dict[Atom, int] | None = None) -> int:
    """`inner` keeps the values of nested atoms, for other calls at the same point."""
    if not isinstance(size, Expr):
        return size
    inner = {} if inner is None else inner
    if size.depth > SHALLOW:
        for atom in nested_atoms(size, inner):
            _value(atom, values, inner)
    return _value(size, values, inner)


def _value(size: Size, values: Mapping[Dim, int], inner: dict[Atom, int]) -> int:
    if not isinstance(size, Expr):
        return size
    total = 0
    for monomial, term in size.terms.items():
        for atom in monomial:
            if isinstance(atom, Dim):
                term *= values[atom]
            else:
                if atom not in inner:
                    inner[atom] = int(atom.apply([_value(arg, values, inner) for arg in atom.args]))
                term *= inner[atom]
        total += term
    return total


def truth_at(condition: Cond, values: Mapping[Dim, int], inner: dict[Atom, int] | None = None) -> bool:
    """A comparison that divides by zero is false."""
    if isinstance(condition, Junction):
        if isinstance(condition, And):
            return all(truth_at(part, values, inner) for part in condition.parts)
        return any(truth_at(part, values, inner) for part in condition.parts)
    if not isinstance(condition, Comparison):
        return condition is TRUE
    try:
        value = value_at(condition.expr, values, inner)
    except ZeroDivisionError:
        return False
    return value >= 0 if condition.relation == ">=" else (value == 0) == (condition.relation == "==")


@overload
def substitute(formula: Cond, values: Mapping[Dim, Size]) -> Cond: ...
@overload
def substitute(formula: Size, values: Mapping[Dim, Size]) -> Size: ...
def substitute(formula: Any, values: Mapping[Dim, Size]) -> Any:
    """The formula with some of its symbols replaced."""
    if isinstance(formula, int) or formula.symbols.isdisjoint(values):
        return formula
    if isinstance(formula, Expr):
        return _substituted(formula, values)
    if isinstance(formula, Junction):
        return (all_of if type(formula) is And else any_of)([substitute(part, values) for part in formula.parts])
    try:
        return against_zero(_substituted(formula.expr, values), formula.relation)
    except ZeroDivisionError:
        return ~TRUE


def _substituted(size: Expr, values: Mapping[Dim, Size]) -> Size:
    numbers = {symbol: value for symbol in size.symbols if isinstance(value := values.get(symbol), int)}
    if len(numbers) == len(size.symbols):
        return value_at(size, numbers)
    done: dict[Atom, Size] = {symbol: values.get(symbol, symbol) for symbol in size.symbols}
    for atom in nested_atoms(size):
        if atom.symbols.isdisjoint(values):
            done[atom] = opened(atom)
        else:
            done[atom] = atom.apply([map_atoms(arg, done.__getitem__) for arg in atom.args])
    replaced: Size = map_atoms(size, done.__getitem__)
    return replaced


def map_atoms(size: Size, convert: Callable[[Atom], Any]) -> Any:
    """The same sum of products over other factors."""
    total: Any = 0
    for monomial, coefficient in terms_of(size).items():
        term: Any = coefficient
        for atom in monomial:
            term = term * convert(atom)
        total = total + term
    return total
