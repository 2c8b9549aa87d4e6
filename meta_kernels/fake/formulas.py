"""A ShapeEnv's sizes and conditions as our formulas, and back."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import sympy

from meta_kernels.compat import fake as compat
from meta_kernels.core.errors import UnsupportedOp
from meta_kernels.core.spec import TensorSpec, as_device, make
from meta_kernels.program.memo import Memo
from symbolic import (
    Cond,
    Contradiction,
    Dim,
    Expr,
    Facts,
    Size,
    TooComplex,
    from_sympy,
    to_sympy,
)
from symbolic.atoms import Max
from symbolic.bounds import bounds
from symbolic.conditions import FALSE, TRUE, all_of, any_of, negate
from symbolic.evaluation import map_atoms, value_at
from symbolic.expr import Atom, Unknown, symbols_of
from symbolic.interop import size_from_sympy

_UNBOUNDED = 2**62
_SIDES = sympy.symbols("left right")


class Formulas:
    """The dictionary for one ShapeEnv. It holds no reference to the env, so that it can die with it.

    A symbol becomes a dimension with the range that it has now. So does any part that our algebra lacks, such as
    `trunc(1.7 * s0)`. Ranges only narrow and conditions only grow, so what was worked out earlier stays true.
    """

    def __init__(self) -> None:
        self.meanings: dict[Dim, Any] = {}  # the sympy expression behind each dimension
        self.hints: dict[Dim, int] = {}  # of those that do not depend on values
        self.declared: dict[Any, Dim] = {}  # the user's dimensions, by the symbols that were made for them
        self.plans = Memo()
        self._ranges: dict[Any, Any] = {}
        self._ours: dict[Any, Size] = {}
        self._theirs: dict[Size | Cond, Any] = {}
        self._conditions: dict[Any, None] = {}
        self._facts: dict[frozenset[Any], tuple[Facts, int]] = {}
        self._replacements: Any = None
        self._guards = self._assertions = 0

    def follow(self, env: Any) -> None:
        """Starts afresh once the env has replaced a symbol, or taken a guard back."""
        stamp = compat.replacements_stamp(env)
        if stamp != self._replacements or len(env.guards) < self._guards:
            self._replacements, self._guards, self._assertions = stamp, 0, 0
            for table in (self.plans, self._conditions, self._facts, self._theirs):
                table.clear()

    def follow_ranges(self, env: Any, symbols: Iterable[Any]) -> None:
        if any(self._ranges.get(s, now := env.var_to_range.get(s)) is not now for s in symbols):
            for table in (self._ranges, self._ours, self._facts):
                table.clear()

    def size(self, env: Any, size: Any) -> Size:
        if type(size) is int:
            return size
        formula = self._size(env, theirs := size.node.expr)
        is_new = isinstance(formula, Expr) and not isinstance(formula, Dim) and formula not in self._theirs
        if is_new and len(symbols_of([formula])) == len(theirs.free_symbols):
            self._theirs[formula] = theirs  # results then use the env's own forms
        return formula

    def spec(self, env: Any, tensor: Any) -> TensorSpec:
        shape, stride, offset = tuple(tensor.shape), tensor.stride(), tensor.storage_offset()
        if compat.has_symbolic_sizes(tensor):
            shape, offset = tuple([self.size(env, n) for n in shape]), self.size(env, offset)
            stride = tuple([_as_if_not_empty(self.size(env, n)) for n in stride])
        flags = tensor.is_conj(), tensor.is_neg(), tensor.requires_grad
        return make(shape, stride, tensor.dtype, as_device(compat.state_of(tensor).fake_device), offset, *flags)

    def condition(self, env: Any, theirs: Any) -> Cond:
        name = type(theirs).__name__
        if name in ("And", "Or", "Not"):
            parts = [self.condition(env, part) for part in theirs.args]
            return _as_condition(all_of(parts) if name == "And" else any_of(parts) if name == "Or" else negate(*parts))
        if name in ("BooleanTrue", "BooleanFalse"):
            return TRUE if theirs else FALSE
        if not theirs.is_Relational or not all(getattr(side, "is_integer", False) for side in theirs.args):
            raise UnsupportedOp(f"`{theirs}` is not a condition on integers")
        sides = dict(zip(_SIDES, [self._size(env, side) for side in theirs.args], strict=True))
        return _as_condition(from_sympy(theirs.func(*_SIDES, evaluate=False), sides.__getitem__))

    def are_one_size(self, env: Any, a: Any, b: Any) -> bool:
        """Whether two of the env's expressions are forms of one formula."""
        backed = env.backed_var_to_val.keys()
        if not all(side.is_integer and side.free_symbols and side.free_symbols <= backed for side in (a, b)):
            return False
        try:
            return self._size(env, a) == self._size(env, b)
        except (UnsupportedOp, TooComplex):
            return False

    def sympy(self, formula: Expr | Cond) -> Any:
        found = self._theirs.get(formula)
        if found is None:
            found = self._theirs[formula] = to_sympy(formula, self.meanings, torch_functions=True)
        return found

    def hint(self, size: Expr) -> int | None:
        return value_at(size, self.hints) if size.symbols <= self.hints.keys() else None

    def facts(self, env: Any, symbols: frozenset[Any]) -> Facts:
        """What the env's guards and run-time assertions say of these symbols alone. Callers must not add to it."""
        if len(env.guards) != self._guards or env.num_deferred_runtime_asserts != self._assertions:
            added = env.guards[self._guards :]
            if env.num_deferred_runtime_asserts != self._assertions:
                added += [assertion for group in env.deferred_runtime_asserts.values() for assertion in group]
            self._conditions.update(dict.fromkeys(env.replace(item.expr) for item in added))
            self._guards, self._assertions = len(env.guards), env.num_deferred_runtime_asserts
        facts, seen = self._facts.get(symbols) or (Facts(), 0)
        if seen < len(self._conditions):
            for theirs in list(self._conditions)[seen:]:
                if theirs.free_symbols <= symbols:
                    try:
                        facts.assume(self.condition(env, theirs))
                    except (UnsupportedOp, Contradiction, TooComplex):
                        continue  # knowing less costs only a question to the env
        self._facts[symbols] = facts, len(self._conditions)
        return facts

    def _size(self, env: Any, theirs: Any) -> Size:
        return size_from_sympy(theirs, partial(self._dimension, env), self._ours)

    def _dimension(self, env: Any, theirs: Any) -> Dim:
        self._ranges.update({symbol: env.var_to_range.get(symbol) for symbol in theirs.free_symbols})
        span = self._ranges.get(theirs) or env.bound_sympy(theirs)
        low, high = (int(n) if n.is_Integer and abs(n) < _UNBOUNDED else None for n in (span.lower, span.upper))
        name = theirs.name if theirs.is_Symbol else f"f{len(self.meanings)}"
        hint = theirs.xreplace(env.backed_var_to_val)
        if hint.free_symbols:
            dim: Dim = Unknown(name, low, high, "a value that torch read from a tensor")
        elif hint.is_Integer:
            dim = Unknown(name, low, high, "an integer input") if low is None or low < 0 else Dim(name, low, high)
            self.hints[dim] = int(hint)
        else:
            raise UnsupportedOp(f"the size `{theirs}` is not an integer")
        self.meanings[dim] = theirs
        return dim


def _as_condition(truth: Cond | bool) -> Cond:
    """A relation folds to a bool once the env's ranges have fixed both sides."""
    return TRUE if truth is True else FALSE if truth is False else truth


def _as_if_not_empty(stride: Size) -> Size:
    """torch writes `max(1, n)` in a stride where we write `n`. They differ only if the tensor is empty."""
    return map_atoms(stride, _without_floor) if isinstance(stride, Expr) and stride.depth else stride


def _without_floor(atom: Atom) -> Size:
    if type(atom) is Max and len(atom.args) == 2 and 1 in atom.args:
        size = atom.args[atom.args[0] == 1]
        if bounds(size)[0] > -math.inf:
            return size
    return atom


_tables: WeakKeyDictionary[Any, Formulas] = WeakKeyDictionary()
_NO_ENV = Formulas()


def formulas_of(env: Any) -> Formulas:
    if env is None:
        return _NO_ENV
    found = _tables.get(env)
    if found is None:
        found = _tables[env] = Formulas()
    found.follow(env)
    return found


def forget_plans() -> None:
    for formulas in _tables.values():
        formulas.plans.clear()
