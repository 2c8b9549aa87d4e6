"""The variables in a formula for a tensor's element: its position, the cases of a choice, and what data decides."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from meta_kernels.core.checks import known
from symbolic import Cond, Dim, Expr, Size, eq, ne
from symbolic.bounds import bounds
from symbolic.conditions import FALSE, TRUE, Truth, all_of, negate
from symbolic.expr import Unknown

ENDLESS = 2**63  # the bound of a variable that has none
Index = tuple[Size, ...]


class Data(Enum):
    """Kinds of ordinary data, each of which a correct program must work on."""

    UNPADDED = auto()  # masks are true, and no token is a special one
    NEGATIVE = auto()  # floats are below 0, and a sort or a draw picks the first place
    POSITIVE = auto()  # floats are above 0, and a sort or a draw picks the last place


@dataclass(slots=True)
class Variable:
    """A position takes every value between its ends. Any other variable takes one, and we do not know which."""

    symbol: Unknown
    order: int  # its ends and cases mention only earlier variables
    low: Size
    high: Size
    is_position: bool = False
    cases: tuple[tuple[Cond, Size], ...] | None = None  # it has the value of one whose condition holds
    usual: Mapping[Data, Size] | None = None  # its value on ordinary data
    role: Role | None = None
    source: Any = None  # the tensor that it is an element of


class Role(Enum):
    """Where data enters a formula."""

    TOKEN = auto()  # an integer of the caller's
    PICK = auto()  # a place that a sort, a search or a draw gives
    COUNT = auto()  # a sum
    TOKEN_SUM = auto()  # a sum of the caller's integers, which takes them for a mask
    FILTER = auto()  # an element that a mask lets through, which shows that there is one
    CAST = auto()  # a float that was made an integer


class Variables:
    def __init__(self) -> None:
        self._by_symbol: dict[Dim, Variable] = {}
        self._truths: dict[Size, Cond] = {}

    def __len__(self) -> int:
        return len(self._by_symbol)

    def __getitem__(self, symbol: Any) -> Variable:
        return self._by_symbol[symbol]

    def get(self, symbol: Any) -> Variable | None:
        return self._by_symbol.get(symbol)

    def latest(self, formula: Expr | Cond, since: int = 0) -> Variable | None:
        own = [self._by_symbol[symbol] for symbol in formula.symbols if symbol in self._by_symbol]
        last = max(own, key=lambda variable: variable.order, default=None)
        return last if last and last.order >= since else None

    def behind(self, formula: Size | Cond, *, stops_at_usual: bool = False) -> list[Variable]:
        """Those in the formula, and those in their ends and cases, unless those have `usual` values and it stops."""
        found: dict[Dim, Variable] = {}
        pending: list[Any] = [formula]
        while pending:
            for symbol in getattr(pending.pop(), "symbols", ()):
                if symbol not in found and (variable := self._by_symbol.get(symbol)):
                    found[symbol] = variable
                    if stops_at_usual and variable.usual:
                        continue
                    pending += [variable.low, variable.high, *[part for case in variable.cases or () for part in case]]
        return list(found.values())

    def position(self, size: Size) -> Size:
        """Stands for each place along a dimension."""
        return 0 if size == 1 else self._add(0, size - 1, is_position=True)

    def positions(self, shape: Iterable[Size]) -> Index:
        return tuple(map(self.position, shape))

    def between(self, low: Size = -ENDLESS, high: Size = ENDLESS, **details: Any) -> Size:
        """One value that is not known."""
        return low if low == high else self._add(low, high, **details)

    def marked(self, value: Size, role: Role, source: Any = None) -> Size:
        """The same value, by way of a variable that says how it arose."""
        low, high = map(_whole, bounds(value))
        return self._add(low, high, cases=((TRUE, value),), role=role, source=source)

    def somewhere(self, shape: Iterable[Size]) -> Index:
        """One place that is not known."""
        return tuple([self.between(0, size - 1) for size in shape])

    def choice(self, *cases: tuple[Truth, Size]) -> Size:
        """At most one condition holds. Where none does, the element does not exist."""
        left = [(all_of([condition]), value) for condition, value in cases]
        left = [(condition, value) for condition, value in left if condition is not FALSE]
        for condition, value in left:
            if condition is TRUE or (self.latest(condition) is None and known(condition)):
                return value
        ends = [end for _, value in left for end in bounds(value)] or [0]
        return self._add(_whole(min(ends)), _whole(max(ends)), cases=tuple(left))

    def where(self, condition: Truth, a: Size, b: Size) -> Size:
        return a if a == b else self.choice((condition, a), (negate(condition), b))

    def indicator(self, condition: Truth, usual: Mapping[Data, Size] | None = None) -> Size:
        """1 where the condition holds, and else 0."""
        value = self.where(condition, 1, 0)
        if isinstance(value, Expr) and usual:
            self[value].usual = usual
        elif isinstance(value, Expr):
            self._truths[value] = all_of([condition])
        return value

    def compared(self, relation: Callable[[Size, Size], Truth], value: Size, number: int) -> Size:
        """An indicator. An ordinary token is none of the special ones, which are low if they are told by size."""
        variable = self.get(value)
        if variable and variable.role is Role.TOKEN:
            is_told = relation in (eq, ne) or number <= 1
            usual = int(bool(relation(max(number, 1) + 1, number))) if is_told else self.between(0, 1)
            return self.indicator(relation(value, number), {Data.UNPADDED: usual})
        if variable and variable.cases and not variable.usual and any(v.role is Role.TOKEN for v in self.behind(value)):
            return self.choice(*[(case, self.compared(relation, each, number)) for case, each in variable.cases])
        return self.indicator(relation(value, number))

    def truth(self, value: Size) -> Cond:
        found = self._truths.get(value)
        return ne(value, 0) if found is None else found

    def _add(self, low: Size, high: Size, **details: Any) -> Unknown:
        least, most = bounds(low)[0], bounds(high)[1]
        start, limit = None if least <= -ENDLESS else int(least), None if most >= ENDLESS else int(max(least, most))
        symbol = Unknown(f"_{len(self)}", start, limit)
        self._by_symbol[symbol] = Variable(symbol, len(self), low, high, **details)
        return symbol


def _whole(end: float) -> int:
    return int(end) if math.isfinite(end) else int(math.copysign(ENDLESS, end))
