"""Turns regions of sizes into one short condition: `S <= 512 and H % 32 == 0`."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from meta_kernels.testing import solver
from meta_kernels.testing.equations import solved
from meta_kernels.testing.paths import Region
from symbolic import Cond, Dim, eq
from symbolic.conditions import FALSE, TRUE, And, Junction, all_of, any_of
from symbolic.evaluation import truth_at

_SAMPLED = 600  # sizes of one dimension from which a plainer form is guessed
_MAX_CHECKS = 400
_MAX_ATOMS = 6


def condition_for(working: Sequence[Region], others: Sequence[Region], assumed: Sequence[Cond]) -> Cond:
    """True in the working regions and false in the others, which together are all that is assumed."""
    if not working or not others:
        return TRUE if working else FALSE
    checks = itertools.count()

    def is_empty(*conditions: Cond) -> bool:
        return next(checks) < _MAX_CHECKS and solver.is_ruled_out((*assumed, *conditions))

    works = any_of(all_of(region) for region in working)
    clauses: list[Cond] = []
    for region in sorted(others, key=len):
        if clauses and is_empty(*clauses, *region):
            continue
        needed = [part for condition in region for part in _conjuncts(condition)]
        for part in sorted(needed, key=lambda c: -len(str(c))):
            rest = [other for other in needed if other is not part]
            if is_empty(works, *rest):
                needed = rest
        clauses += _conjuncts(~all_of(needed))
    clauses = _needed(clauses, is_empty)
    for clause in tuple(clauses):
        rest = [other for other in clauses if other is not clause]
        if (plainer := solved(clause, [*assumed, *rest], is_empty)) is not clause:
            clauses = [*rest, *_conjuncts(plainer)]
    clauses = _needed(clauses, is_empty)
    by_symbols: dict[frozenset[Dim], list[Cond]] = {}
    for clause in clauses:
        by_symbols.setdefault(clause.symbols, []).append(clause)
    return _factored(all_of(_plainer(all_of(group), assumed) for group in by_symbols.values()))


def needs_an_example(condition: Cond) -> bool:
    """Whether it is hard to read off sizes that meet it."""
    return any(len(part.symbols) > 1 and (" and " in str(part) or "//" in str(part)) for part in _conjuncts(condition))


def _needed(clauses: list[Cond], is_empty: Callable[..., bool]) -> list[Cond]:
    """Drops each clause that the others imply, the longest first."""
    for clause in sorted(clauses, key=lambda c: -len(str(c))):
        rest = [other for other in clauses if other is not clause]
        if is_empty(*rest, ~clause):
            clauses = rest
    return clauses


def _conjuncts(condition: Cond) -> Sequence[Cond]:
    return condition.parts if type(condition) is And else (condition,)


def _plainer(condition: Cond, assumed: Sequence[Cond]) -> Cond:
    """A condition on one dimension as a range and a remainder, if the solver shows that to be the same."""
    if len(condition.symbols) != 1:
        return condition
    (dim,) = condition.symbols
    limits = [part for part in _conjuncts(condition) if "%" not in str(part) and "//" not in str(part)]
    own = [c for c in assumed if c.symbols == condition.symbols]
    start = solver.least(dim)
    sizes = range(start, min(start + _SAMPLED * dim.multiple_of, dim.max or math.inf) + 1, dim.multiple_of)  # type: ignore[arg-type]
    good = [size for size in sizes if truth_at(condition, {dim: size}) and solver.meets({dim: size}, own)]
    if not good:
        return condition
    step = math.gcd(*[size - good[0] for size in good])
    pattern = [eq(dim % step, good[0] % step) if step else eq(dim, good[0])]
    ends = [dim >= good[0], dim <= good[-1]]
    guesses = [all_of([*pattern, *extra]) for extra in ([], ends[:1], ends[1:], ends, limits, [ends[0], *limits])]
    for guess in sorted(dict.fromkeys(guesses), key=lambda c: len(str(c))):
        if (
            guess is not condition
            and len(str(guess)) <= len(str(condition))
            and all(solver.is_ruled_out((*assumed, a, ~b)) for a, b in ((guess, condition), (condition, guess)))
        ):
            return guess
    return condition


def _factored(condition: Cond) -> Cond:
    """The shortest of the condition and sympy's two normal forms of its logic."""
    if not any(isinstance(part, Junction) for part in getattr(condition, "parts", ())):
        return condition
    import sympy

    atoms: dict[Cond, Any] = {}

    def skeleton(part: Cond) -> Any:
        if isinstance(part, Junction):
            return (sympy.And if type(part) is And else sympy.Or)(*map(skeleton, part.parts))
        return ~atoms[~part] if ~part in atoms else atoms.setdefault(part, sympy.Symbol(f"c{len(atoms)}"))

    def rebuilt(formula: Any) -> Cond:
        if isinstance(formula, (sympy.And, sympy.Or)):
            return (all_of if isinstance(formula, sympy.And) else any_of)(map(rebuilt, formula.args))
        if isinstance(formula, sympy.Not):
            return ~rebuilt(formula.args[0])
        return next(
            (part for part, symbol in atoms.items() if symbol == formula), TRUE if formula == sympy.true else FALSE
        )

    logic = skeleton(condition)
    forms = [rebuilt(sympy.simplify_logic(logic, form)) for form in ("cnf", "dnf") if len(atoms) <= _MAX_ATOMS]
    return min([condition, *forms], key=lambda form: len(str(form)))
