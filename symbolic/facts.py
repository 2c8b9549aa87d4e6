"""A store of conditions that are known to hold, which settles and simplifies others."""

from __future__ import annotations

import math
from collections.abc import Iterable

from symbolic.atoms import Mod
from symbolic.bounds import bounds
from symbolic.comparisons import eq
from symbolic.conditions import FALSE, TRUE, And, Comparison, Cond, Truth, all_of, as_condition
from symbolic.errors import Contradiction
from symbolic.expr import (
    Atom,
    Dim,
    Expr,
    Size,
    Unknown,
    atoms_of,
    cofactor,
    symbols_of,
)
from symbolic.intervals import EVERYTHING, without_constant
from symbolic.remainders import both, pattern
from symbolic.simplifier import Simplifier

_MAX_ENVELOPES = 8  # formulas kept above and below one atom
_MAX_EXCHANGES = 16
_MAX_REOPENINGS = 200  # facts that one new fact may send round to be learnt again


class Facts(Simplifier):
    """Learns from equalities, ranges and divisibility. Answers True, False, or None for undecided."""

    def __init__(self, conditions: Iterable[object] = ()) -> None:
        super().__init__()
        for condition in conditions:
            self.assume(condition)

    def copy(self) -> Facts:
        twin = Facts()
        twin._take_over(self)
        return twin

    def assume(self, condition: object) -> None:
        """Adds a fact. Raises `Contradiction`, and learns nothing, if it is seen to clash with the others."""
        trial = self.copy()
        try:
            trial.learn(as_condition(condition))
        except Contradiction:
            known = ", ".join(map(str, self._known)) or "the dimensions' bounds"
            what = "a condition that is never true" if condition is FALSE else f"`{condition}`"
            raise Contradiction(f"{what} contradicts {known}") from None
        self._take_over(trial)

    def decide(self, condition: object) -> bool | None:
        settled = self.reduce(as_condition(condition))
        return True if settled is TRUE else False if settled is FALSE else None

    def learn(self, condition: Cond) -> None:
        """`assume` without its checks and its copy. After a `Contradiction` the store is of no use."""
        pending, reopenings = [condition], 0
        while pending:
            fact = self.reduce(pending.pop())
            if fact is FALSE:
                raise Contradiction(f"`{condition}` contradicts what is known")
            if isinstance(fact, And):
                pending += fact.parts
            elif fact is not TRUE:
                self._note(fact)
                if isinstance(fact, Comparison):
                    pending += self._absorb(fact)
                    self._forget_answers(fact)
                    if reopenings < _MAX_REOPENINGS:
                        stale = self._reopened(fact)
                        pending += stale
                        reopenings += len(stale)

    def _absorb(self, fact: Comparison) -> list[Cond]:
        """Files a comparison where the prover finds it. Returns the facts that follow from it."""
        size = fact.expr
        self._has_remainders |= size.depth > 0
        if (truths := pattern(size, fact.relation)) is not None:
            self._patterns[size.symbols] = both(self._patterns.get(size.symbols, (True,)), truths)
        low, high = self.interval(size)
        if fact.relation == "!=":
            if low == 0 or high == 0:
                self._narrow(size if low == 0 else -size, 1)  # type: ignore[arg-type]
        elif fact.relation == ">=":
            self._narrow(size, 0)
        elif (solved := self._solved(size)) is not None:
            return self._rewrite(*solved)
        else:
            self._narrow(size, 0)
            self._narrow(-size, 0)  # type: ignore[arg-type]
            if len(size.terms) == 2 and len(self._exchanges) < _MAX_EXCHANGES:
                (a, c), (b, d) = size.terms.items()
                self._exchanges = [*self._exchanges, ({a: c}, {b: -d}), ({b: d}, {a: -c})]
            return []
        self._forget_answers(fact)
        low, high = self.interval(size)
        if low > high:
            return [FALSE]
        if low == high and isinstance(form := without_constant(size)[0], Expr):
            solved = self._solved(size - int(low)) if len(form.terms) > 1 or form.weight <= 2 else None  # type: ignore[arg-type]
            return self._rewrite(*solved) if solved else []
        return []

    def _narrow(self, size: Expr, least: int) -> None:
        """Notes that size >= least."""
        form, constant = without_constant(size)
        low, high = self._ranges.get(form, EVERYTHING)
        low = max(low, least - constant)
        self._ranges[form], self._ranges[-form] = (low, high), (-high, -low)
        for atom in atoms_of(size):
            sign, rest = cofactor(size, atom)
            if isinstance(sign, int) and abs(sign) == 1 and isinstance(rest, Expr):
                found = self._envelopes.setdefault((atom, sign < 0), [])
                found[:] = [sign * (least - rest), *found[: _MAX_ENVELOPES - 1]]

    def _solved(self, size: Expr) -> tuple[Atom, Size] | None:
        """`size == 0` as atom = formula. A value-dependent symbol goes first, then the newest dimension."""
        has_unknown = any(isinstance(symbol, Unknown) for symbol in size.symbols)
        for atom in sorted(atoms_of(size), key=lambda a: (not isinstance(a, Unknown), not isinstance(a, Dim))):
            sign, rest = cofactor(size, atom)
            if isinstance(sign, int) and abs(sign) == 1:
                if not isinstance(atom, Dim):
                    if isinstance(rest, int):
                        return atom, -sign * rest
                elif has_unknown == isinstance(atom, Unknown) and atom not in symbols_of([rest]):
                    return atom, -sign * rest
        return None

    def _rewrite(self, atom: Atom, value: Size) -> list[Cond]:
        follows: list[Truth] = []
        if isinstance(atom, Dim):  # what was declared of the symbol now holds of its value
            low, high = bounds(atom)
            follows += [low == -math.inf or value >= low, high == math.inf or value <= high]
            follows.append(eq(value % atom.multiple_of, 0))
            if isinstance(atom, Unknown) and isinstance(atom.limit, Expr):
                follows.append(value <= atom.limit)
        elif type(atom) is Mod and value == 0:
            x, d = atom.args
            if isinstance(d, int):
                self._multiples[x] = math.lcm(self.multiple(x), d)
            elif min(self.interval(x)[0], self.interval(d)[0]) >= 1 and isinstance(quotient := x // d, Expr):
                self._narrow(quotient, 1)
                follows.append(x >= d)
        self._rewrites[atom] = value
        return [all_of(follows)]

    def _reopened(self, fact: Comparison) -> list[Cond]:
        """Takes back the facts that a new one may sharpen or contradict, to be learnt again."""
        stale = []
        related = {old: None for symbol in sorted(fact.symbols, key=str) for old in self._about[symbol]}
        for old in [old for old in related if old is not fact and old in self._known]:
            if not isinstance(old, Comparison):
                del self._known[old]
                self._conditions = {}
                if self.reduce(old) is old:
                    self._known[old] = None
                else:
                    stale.append(old)
            elif not self._is_current(old):
                del self._known[old]
                stale.append(old)
        self._conditions = {}
        return stale

    def _is_current(self, old: Comparison) -> bool:
        form = old.expr
        if old.relation == "==" and (solved := self._solved(form)) and solved[0] in self._rewrites:
            atom = solved[0]  # its own rewrite would make it look true
            return isinstance(atom, Dim) or all(self.simplify(arg) == arg for arg in atom.args)
        low, high = self.interval(form)
        return low <= high and (old.relation != "!=" or 0 not in (low, high)) and self.simplify(form) is form
