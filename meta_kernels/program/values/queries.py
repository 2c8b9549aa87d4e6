"""What a tensor holds, for code that reads it into Python."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import torch

from meta_kernels.core.checks import known, numel
from meta_kernels.program import contents
from meta_kernels.program.interpreter import for_real
from meta_kernels.program.run import Run
from meta_kernels.program.steps import Step, Tensor
from meta_kernels.program.values.elimination import certain, implies, possible
from meta_kernels.program.values.numbers import Number
from meta_kernels.program.values.reader import Reader
from meta_kernels.program.values.variables import ENDLESS, Variables
from symbolic import Cond, Expr, Size, TooComplex, eq, maximum, minimum
from symbolic.bounds import bounds
from symbolic.conditions import FALSE, TRUE, And, Comparison, Junction, all_of
from symbolic.evaluation import substitute
from symbolic.expr import Unknown, cofactor


class Reading(NamedTuple):
    value: Any  # a size, a condition or a Python number
    is_exact: bool  # it is so at all sizes; else only at the hints


def scalar_value(run: Run, x: Tensor | None) -> Reading | None:
    """The value of a tensor of one element, unless data decides it. Records nothing."""
    if x is None or run.is_concrete or not known(eq(numel(x.spec), 1)):
        return None
    if (value := only_value(run, x)) is not None:
        return Reading(value, True)
    recipe = Reader(run).recipe(x.now())
    return None if recipe is None or (real := recipe.run(run.scope.hints())) is None else Reading(_item(real), False)


def only_value(run: Run, x: Tensor | None) -> Any:
    """The size, condition or number that a tensor of one element holds at all sizes, or None."""
    if x is None or run.is_concrete or not known(eq(numel(x.spec), 1)) or x.spec.dtype.is_complex:
        return None
    reader, x = Reader(run, is_test=True), x.now()
    question = x, len(run.scope.requirements) + len(run.scope.guards)
    if question == reader.notes.undecided:
        return None
    try:
        found = None if x.spec.dtype.is_floating_point else _formula(reader, reader.each(x), x.spec.dtype)
    except TooComplex:
        found = None
    if found is not None:
        return found
    reader.note_flags()
    if (recipe := reader.recipe(x)) is None or recipe.symbols or (real := recipe.run({})) is None:
        reader.notes.undecided = question
        return None
    return _item(real)


def pinned(run: Run, x: Tensor | None) -> torch.Tensor | None:
    """The real values of a tensor that needs no data. The sizes that they follow from are pinned."""
    if x is not None and (real := contents.values_of(x.now())) is not None:
        return real
    if x is None or run.is_concrete or (recipe := Reader(run).recipe(x.now())) is None:
        return None
    if (real := recipe.run(run.scope.hints())) is None:
        return None
    for dim in sorted(recipe.symbols, key=str):
        if not isinstance(dim, Unknown):
            run.scope.pin(dim)
    return real


def bounds_of(run: Run, x: Tensor) -> tuple[Size | None, Size | None]:
    """No element of an integer tensor is below the first or above the second. None leaves an end open."""
    reader = Reader(run)
    try:
        value = reader.each(x.now())
        low, high = (_highest(reader.variables, sign * value.top) if value.is_whole else None for sign in (-1, 1))
    except TooComplex:
        return None, None
    return None if low is None else -low, high


def bounded_item(run: Run, step: Step) -> Any:
    """For an op that reads values: its result, with the bounds of the tensor if it is the integer that one holds."""
    scope, result = run.scope, step.result
    if step.op != "aten._local_scalar_dense" or not scope.unknowns or result is not scope.unknowns[-1]:
        return result
    low, high = bounds_of(run, step.operands[0])
    if low is None and high is None:
        return result
    least = -math.inf if low is None else scope.facts.interval(low)[0]
    scope.unknowns.pop()
    return scope.unknown(int(least) if math.isfinite(least) else result.low, result.limit if high is None else high)


def _formula(reader: Reader, value: Number, dtype: torch.dtype) -> Any:
    variables, top = reader.variables, value.top
    if dtype is torch.bool:
        holds = reader.truth(value)
        found = possible(variables, holds)
        if not implies(found, certain(variables, holds)):
            return None
        return found is TRUE if found is TRUE or found is FALSE else found
    if isinstance(top, Expr) and variables.latest(top):
        guesses = [_highest(variables, top), *_values_in(variables, top)]
        top = next((g for g in guesses if g is not None and possible(variables, ~eq(top, g)) is FALSE), None)  # type: ignore[assignment]
    return None if top is None else reader.run.scope.facts.simplify(top)


def _values_in(variables: Variables, size: Size) -> list[Size]:
    """What a choice between formulas in sizes may come to."""
    if not isinstance(size, Expr) or (last := variables.latest(size)) is None:
        return [size]
    cases = (last.cases or ())[:2] if len(variables.behind(size)) <= 4 else ()
    return [each for _, value in cases for each in _values_in(variables, substitute(size, {last.symbol: value}))]


def _highest(variables: Variables, size: Size) -> Size | None:
    level = Unknown("level", None)
    found = _limit(possible(variables, all_of([size >= level])), level)
    return None if found is None or not bounds(found)[0] < ENDLESS >> 32 else found


def _limit(condition: Cond, level: Unknown) -> Size | None:
    """A size that `level` does not exceed where the condition holds."""
    if isinstance(condition, Junction):
        limits = [_limit(part, level) for part in condition.parts]
        given = [limit for limit in limits if limit is not None]
        if type(condition) is And:
            return minimum(*given, given[0]) if given else None
        return maximum(*given, given[0]) if len(given) == len(limits) else None
    if type(condition) is not Comparison or condition.relation == "!=":
        return None
    factor, rest = cofactor(condition.expr, level)
    if type(factor) is not int or not factor or level in getattr(rest, "symbols", ()):
        return None
    return rest // -factor if factor < 0 else -rest // factor if condition.relation == "==" else None


def _item(real: torch.Tensor) -> Any:
    with for_real():
        return real.item()
