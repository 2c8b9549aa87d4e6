"""Integer expressions over named dimensions, conditions on them, and a store of facts."""

from symbolic.expr import Dim, Expr, Size, dims  # isort: skip  (first: it loads the modules behind its operators)
from symbolic.comparisons import eq, ne
from symbolic.conditions import Cond
from symbolic.errors import Contradiction, TooComplex, Undecided
from symbolic.evaluation import evaluate
from symbolic.extrema import maximum, minimum
from symbolic.facts import Facts
from symbolic.interop import from_symint, from_sympy, to_sympy

__all__ = [
    "Cond",
    "Contradiction",
    "Dim",
    "Expr",
    "Facts",
    "Size",
    "TooComplex",
    "Undecided",
    "dims",
    "eq",
    "evaluate",
    "from_symint",
    "from_sympy",
    "maximum",
    "minimum",
    "ne",
    "to_sympy",
]
