"""Turns "some element meets this condition" into conditions on sizes, by eliminating variables from the latest back.

There are two answers. `possible` is true wherever some data makes an element meet it, and `certain` only where all
data does, or one kind of ordinary data. Positions are eliminated as Fourier and Motzkin do, so for formulas that are
linear piece by piece, and hold no data, the two are the same.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from meta_kernels.core.checks import known
from meta_kernels.core.scope import current_scope
from meta_kernels.program.values.variables import Data, Variable, Variables
from symbolic import Cond, Contradiction, Expr, Size, maximum, minimum
from symbolic.atoms import FloorDiv, Max, Min, Mod
from symbolic.conditions import FALSE, TRUE, And, Comparison, Junction, Or, Truth, all_of, any_of
from symbolic.evaluation import map_atoms, substitute
from symbolic.expr import Atom, Dim, atoms_of, cofactor
from symbolic.groups import opened

_BUDGET = 600  # steps of one elimination
_MAX_COMPARED = 6


def possible(variables: Variables, condition: Cond, since: int = 0) -> Cond:
    """Variables before `since` stay in the answer."""
    return _Elimination(variables, since, is_certain=False).solve(condition)


def certain(variables: Variables, condition: Cond, since: int = 0, data: Data | None = None) -> Cond:
    return _Elimination(variables, since, is_certain=True, data=data).solve(condition)


def implies(premise: Cond, conclusion: Cond) -> bool:
    """Whether that is proved, given the facts."""
    if premise is conclusion or premise is FALSE or conclusion is TRUE:
        return True
    if type(premise) is Or:
        return all(implies(part, conclusion) for part in premise.parts)
    scope = current_scope()
    facts = scope.facts.copy()
    try:
        facts.learn(premise)
        if facts.reduce(conclusion) is TRUE:
            return True
        facts.learn(~conclusion)
    except Contradiction:
        return True
    return False


def shortened(condition: Cond) -> Cond:
    """The same condition, without the parts that others make needless."""
    if not isinstance(condition, Junction) or len(condition.parts) > _MAX_COMPARED:
        return condition
    parts, join = list(map(shortened, condition.parts)), all_of if type(condition) is And else any_of
    for part in parts[::-1]:
        others = [other for other in parts if other is not part]
        if others and (implies(join(others), part) if join is all_of else implies(part, join(others))):
            parts = others
    return join(parts)


class _Elimination:
    def __init__(self, variables: Variables, since: int, *, is_certain: bool, data: Data | None = None) -> None:
        self._variables, self._since, self._is_certain, self._data = variables, since, is_certain, data
        self._no_answer = FALSE if is_certain else TRUE
        self._reduce = current_scope().facts.reduce
        self._solved: dict[Cond, Cond] = {}

    def solve(self, condition: Cond) -> Cond:
        if condition is TRUE or condition is FALSE:
            return condition
        if (found := self._solved.get(condition)) is None:
            if len(self._solved) > _BUDGET:
                return self._no_answer
            self._solved[condition] = self._no_answer
            found = self._solved[condition] = self._solve(condition)
        return found

    def _any(self, conditions: Iterator[Cond] | Sequence[Cond]) -> Cond:
        found = []
        for condition in conditions:
            found.append(self.solve(condition))
            if found[-1] is TRUE:
                return TRUE
        return any_of(found)

    def _solve(self, condition: Cond) -> Cond:
        if (variable := self._variables.latest(condition, self._since)) is None:
            return self._reduce(condition)
        if type(condition) is Or:
            return self._any(condition.parts)
        parts = condition.parts if type(condition) is And else (condition,)
        if settled := [part for part in parts if not self._variables.latest(part, self._since)]:
            if (outer := self._reduce(all_of(settled))) is FALSE:
                return FALSE
            return outer & self.solve(all_of([part for part in parts if part not in settled]))
        symbol = variable.symbol
        if variable.usual and self._data and self._data in variable.usual:
            return self.solve(substitute(condition, {symbol: variable.usual[self._data]}))
        if variable.cases is not None:
            return self._any(case & substitute(condition, {symbol: value}) for case, value in variable.cases)
        own = [part for part in parts if symbol in part.symbols]
        for part in own:
            if sides := _alternatives(part):
                others = all_of([other for other in parts if other is not part])
                return self._any(others & side for side in sides)
        rest = all_of([part for part in parts if part not in own])
        sizes = [size for part in own for size in _sides(part)]
        for size in sizes:
            if slope(size, symbol) is None and (atom := _kink(size, symbol)) is not None:
                return self._split(atom, variable, sizes, rest)
        return self._eliminate(variable, sizes, rest)

    def _split(self, atom: Atom, variable: Variable, sizes: list[Size], rest: Cond) -> Cond:
        """By the side of a min or max that counts, or by whether a remainder is its whole dividend."""

        def given(value: Size) -> Cond:
            return all_of([rest, *[_replaced(size, atom, value) >= 0 for size in sizes]])

        if type(atom) is not Mod:
            sign = 1 if type(atom) is Max else -1
            return self._any(given(a) & all_of([sign * (a - b) >= 0 for b in atom.args]) for a in atom.args)
        x, d = atom.args
        is_within = all_of([x >= 0, x < d])
        if not self._is_certain:
            return self._any([is_within & given(x), ~is_within & given(self._variables.between(0, d - 1))])
        if not variable.is_position:
            return self.solve(given(self._variables.between(0, d - 1)))
        symbol = variable.symbol
        turns = [root for turn in (-1, 0, d - 1, d) if (root := _root(x - turn, symbol)) is not None]
        return self.solve(is_within & given(x)) | self._try(
            variable, [variable.low, variable.high, *turns], sizes, rest
        )

    def _eliminate(self, variable: Variable, sizes: list[Size], rest: Cond) -> Cond:
        """Each of the sizes must be at least 0."""
        symbol, ends = variable.symbol, (variable.low, variable.high)
        slopes = {size: slope(size, symbol) for size in sizes}
        roots = {size: root for size in sizes if (root := _root(size, symbol)) is not None}
        highs = [variable.high, *[root for size, root in roots.items() if slopes[size] == -1]]
        lows = [variable.low, *[root for size, root in roots.items() if slopes[size] == 1]]
        if self._is_certain and variable.is_position:
            kinds = set(slopes.values())
            return self._try(
                variable, highs if kinds == {1} else lows[:1] if kinds == {-1} else highs + lows, sizes, rest
            )
        needs: list[Truth] = [rest, variable.low <= variable.high] if variable.is_position else [rest]
        for size, rise in slopes.items():
            if rise is None:
                at_ends = [substitute(size, {symbol: end}) >= 0 for end in ends] if _is_linear(size, symbol) else None
                needs.append((all_of if self._is_certain else any_of)(at_ends) if at_ends else self._no_answer)
            elif self._is_certain:
                needs.append(substitute(size, {symbol: ends[rise < 0]}) >= 0)
            else:
                limits = highs if rise > 0 else lows[:1] if size in roots else lows
                # A formula is simplified within its variable's ends, and means nothing outside them.
                limits = limits if _is_linear(size, symbol) else [_clamped(limit, *ends) for limit in limits]
                needs += [substitute(size, {symbol: limit}) >= 0 for limit in limits]
        return self.solve(all_of(needs))

    def _try(self, variable: Variable, places: list[Size], sizes: list[Size], rest: Cond) -> Cond:
        def at(place: Size) -> Cond:
            if (is_within := all_of([variable.low <= place, place <= variable.high])) is FALSE:
                return FALSE
            return all_of([rest, is_within, *[substitute(size, {variable.symbol: place}) >= 0 for size in sizes]])

        return self._any(map(at, dict.fromkeys(places)))


def _clamped(size: Size, low: Size, high: Size) -> Size:
    return size if size is low or size is high else maximum(low, minimum(size, high))


def _alternatives(part: Cond) -> Sequence[Cond]:
    if type(part) is Or:
        return part.parts
    if type(part) is Comparison and part.relation == "!=" and part not in (sides := (part.expr > 0, part.expr < 0)):
        return sides
    return ()


def _sides(part: Cond) -> tuple[Size, ...]:
    """Sizes that are all at least 0 just where the comparison holds."""
    assert type(part) is Comparison
    if part.relation == "!=":  # it has only one sign
        return (part.expr - 1,) if part is (part.expr > 0) else (-part.expr - 1,)
    return (part.expr,) if part.relation == ">=" else (part.expr, -part.expr)


def _has(size: Size, symbol: Dim) -> bool:
    return isinstance(size, Expr) and symbol in size.symbols


def _is_linear(size: Size, symbol: Dim) -> bool:
    return isinstance(size, Expr) and not any(_has(part, symbol) for part in cofactor(size, symbol))


def _root(size: Size, symbol: Dim) -> Size | None:
    """The value nearest to a change of sign at which a linear size is still at least 0."""
    if not _has(size, symbol) or not _is_linear(size, symbol):
        return None
    factor, rest = cofactor(size, symbol)  # type: ignore[arg-type]
    return -(rest // factor) if known(factor > 0) else rest // -factor if known(factor < 0) else None


def _sign(size: Size) -> int | None:
    return 1 if known(size >= 0) else -1 if known(size <= 0) else None


def slope(size: Size, symbol: Dim) -> int | None:
    """1 if the size never falls as the symbol grows, -1 if it never rises, and None if neither is known."""
    if size is symbol or not _has(size, symbol):
        return 1
    assert isinstance(size, Expr)
    if type(size) is FloorDiv:
        x, d = size.args
        slopes = {None if _has(d, symbol) else _times(_sign(d), slope(x, symbol))}
    elif isinstance(size, Atom):
        slopes = {None} if type(size) is Mod else {slope(arg, symbol) for arg in size.args if _has(arg, symbol)}
    else:
        slopes = set()
        for atom in atoms_of(size):
            if symbol in atom.symbols:
                slopes.add(_times(_sign_of_derivative(size, atom), slope(atom, symbol)))
    return slopes.pop() if len(slopes) == 1 else None


def _sign_of_derivative(size: Expr, atom: Atom) -> int | None:
    derivative: Size = 0
    factor: Size = size
    power: Size = 1
    while isinstance(factor, Expr) and (factor := cofactor(factor, atom)[0]) != 0:
        derivative, power = derivative + power * factor, power * opened(atom)
    return _sign(derivative)


def _times(a: int | None, b: int | None) -> int | None:
    return a and b and a * b


def _kink(size: Size, symbol: Dim) -> Atom | None:
    """An innermost min, max or remainder of the symbol."""
    for atom in atoms_of(size) if isinstance(size, Expr) else ():
        if symbol in atom.symbols:
            for arg in atom.args:
                if (inner := _kink(arg, symbol)) is not None:
                    return inner
            if isinstance(atom, (Min, Max)) or (type(atom) is Mod and known(atom.args[1] > 0)):
                return atom
    return None


def _replaced(size: Size, atom: Atom, value: Size) -> Size:
    def convert(each: Atom) -> Size:
        if each is atom:
            return value
        return each.apply([_replaced(arg, atom, value) for arg in each.args]) if each.args else each

    return map_atoms(size, convert) if isinstance(size, Expr) else size
