"""Rewrites sizes and conditions by what is known."""

from __future__ import annotations

import math

from symbolic.atoms import FloorDiv, Max, Min, Mod
from symbolic.comparisons import against_zero
from symbolic.conditions import FALSE, TRUE, And, Comparison, Cond, Junction, all_of, any_of
from symbolic.division import fold_exact, residue
from symbolic.evaluation import map_atoms
from symbolic.expr import (
    CACHE_SIZE,
    Atom,
    Expr,
    Size,
    terms_of,
)
from symbolic.extrema import contenders
from symbolic.intervals import without_constant
from symbolic.knowledge import Knowledge
from symbolic.multiples import exact_quotient, exchanged, vanishes
from symbolic.remainders import outcomes, pattern
from symbolic.walk import SHALLOW, nested_atoms


class Simplifier(Knowledge):
    def simplify(self, size: Size) -> Size:
        """An expression with the same value wherever the facts hold."""
        if not isinstance(size, Expr) or not self.version:
            return size
        simple = self._sizes.get(size)
        if simple is None:
            if len(self._sizes) >= CACHE_SIZE:
                self._forget_answers()
            simple = size
            if not self._about.keys().isdisjoint(size.symbols):
                for atom in nested_atoms(size, self._sizes) if size.depth > SHALLOW else []:
                    if atom is not size:
                        self.simplify(atom)
                simple = self._simplified(size)
            self._sizes[size] = simple
        return simple

    def reduce(self, condition: Cond) -> Cond:
        """A condition with the same truth wherever the facts hold: TRUE or FALSE if they settle it."""
        if not self.version:
            return condition
        simple = self._conditions.get(condition)
        if simple is None:
            if len(self._conditions) >= CACHE_SIZE:
                self._forget_answers()
            is_new = self._about.keys().isdisjoint(condition.symbols)
            simple = self._conditions[condition] = condition if is_new else self._reduced(condition)
        return simple

    def _simplified(self, size: Expr) -> Size:
        if isinstance(size, Atom):
            return self._simplified_atom(size)
        simple: Size = size
        if any(self.simplify(atom) is not atom for monomial in size.terms for atom in monomial):
            simple = map_atoms(size, self.simplify)
        while isinstance(simple, Expr) and simple.depth:
            if (folded := fold_exact(simple.terms, self._is_exact)) is None:
                break
            simple = folded
        return simple

    def _simplified_atom(self, atom: Atom) -> Size:
        args = [self.simplify(arg) for arg in atom.args]
        if isinstance(atom, (Min, Max)):
            args = contenders(type(atom), args, self)
        elif isinstance(atom, (FloorDiv, Mod)) and args[1] == 0:
            return atom
        if tuple(args) != atom.args:
            return self.simplify(atom.apply(args))
        if atom in self._rewrites:
            return self.simplify(self._rewrites[atom])
        if isinstance(atom, (FloorDiv, Mod)):
            x, d = args
            least, most = self.interval(x)
            if least >= 0 and (most < d if isinstance(d, int) else self.is_nonnegative(d - x - 1)):
                return x if type(atom) is Mod else 0
            if isinstance(d, Expr) and (whole := self._exact_quotient(x, d)) is not None:
                return 0 if type(atom) is Mod else self.simplify(whole)
            if type(atom) is Mod and type(d) is int:
                if self.multiple(x) % d == 0:
                    return 0
                if len(terms_of(rest := residue(x, d, self.multiple))) < len(terms_of(x)):
                    return self.simplify(rest % d)
            elif type(d) is int and isinstance(x, Expr):
                form, constant = without_constant(x)  # (y + c) // d == y // d + (y % d + c) // d
                if constant and self._has_remainders:
                    least, most = self.interval(self.simplify(form % d))
                    if 0 <= least <= most < d and (least + constant) // d == (most + constant) // d:
                        return self.simplify(form // d) + int((least + constant) // d)
        low, high = self.interval(atom)
        return int(low) if low == high else atom

    def _exact_quotient(self, x: Size, d: Expr) -> Size | None:
        """If h*w is known to be 196, then 196*B over h*w is B."""
        whole = exact_quotient(x, d, self._split)
        for old, new in self._exchanges if whole is None else []:
            top, bottom = exchanged(x, old, new), exchanged(d, old, new)
            if isinstance(bottom, Expr):
                whole = exact_quotient(top, bottom, self._split)
            elif bottom and top % bottom == 0:
                whole = top // bottom
            if whole is not None:
                break
        return whole

    def _split(self, atom: Atom) -> tuple[int, Size]:
        number = self.multiple(atom)
        return number, self.simplify(atom // number) if number > 1 else atom

    def _is_exact(self, quotient: Atom) -> bool:
        return self.simplify(quotient.args[0] % quotient.args[1]) == 0

    def _reduced(self, condition: Cond) -> Cond:
        if condition in self._known:
            return TRUE
        if isinstance(condition, Junction):
            joined = (all_of if type(condition) is And else any_of)([self.reduce(part) for part in condition.parts])
            return TRUE if joined in self._known else FALSE if ~joined in self._known else joined
        assert isinstance(condition, Comparison)
        size = condition.expr
        if (simple := self.simplify(size)) is not size:
            return self.reduce(against_zero(simple, condition.relation))
        if ~condition in self._known:
            return FALSE
        known = self._patterns.get(size.symbols)
        asked = known and pattern(size, condition.relation)
        if known and asked and len(truths := outcomes(known, asked)) == 1:
            return TRUE if True in truths else FALSE
        if condition.relation == ">=":
            return TRUE if self.is_nonnegative(size) else FALSE if self.is_nonnegative(-size - 1) else condition
        if size.depth and vanishes(size, self._split):
            return TRUE if condition.relation == "==" else FALSE
        if self.is_nonnegative(size - 1) or self.is_nonnegative(-size - 1) or self._misses_zero(size):
            return FALSE if condition.relation == "==" else TRUE
        if self.is_nonnegative(size) and self.is_nonnegative(-size):
            return TRUE if condition.relation == "==" else FALSE
        return condition

    def _misses_zero(self, size: Expr) -> bool:
        step = math.gcd(*[math.prod(map(self.multiple, m), start=c) for m, c in size.terms.items() if m])
        return size.terms.get((), 0) % step != 0
