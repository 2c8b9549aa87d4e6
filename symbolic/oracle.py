"""Who answers when Python asks for the truth of a condition or the value of an expression."""

from __future__ import annotations

from contextvars import ContextVar
from typing import TYPE_CHECKING, Protocol

from symbolic.errors import Undecided

if TYPE_CHECKING:
    from symbolic.conditions import Cond
    from symbolic.expr import Expr


class Oracle(Protocol):
    def branch(self, condition: Cond) -> bool:
        """Picks a side of the condition, and remembers that it did."""

    def pin(self, size: Expr) -> int:
        """Picks a value of the expression, and remembers that it did."""


class _Nobody:
    def branch(self, condition: Cond) -> bool:
        raise Undecided(
            f"`{condition}` is true for some sizes and false for others; "
            "use evaluate(), or join conditions with &, | and ~"
        )

    def pin(self, size: Expr) -> int:
        raise Undecided(f"`{size}` has no single value; use evaluate()")


_NOBODY = _Nobody()
current: ContextVar[Oracle] = ContextVar("oracle", default=_NOBODY)
