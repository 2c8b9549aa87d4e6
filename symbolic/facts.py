"""A store of conditions that are known to hold, which settles and simplifies others."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

from symbolic.atoms import FloorDiv, Max, Min, Mod
from symbolic.bounds import EVERYTHING, Prover, bounds, without_constant
from symbolic.comparisons import against_zero, eq
from symbolic.conditions import FALSE, TRUE, And, Comparison, Cond, Junction, Truth, all_of, any_of, as_condition
from symbolic.division import declared_multiple, fold_exact, residue
from symbolic.errors import Contradiction
from symbolic.evaluation import map_atoms
from symbolic.expr import CACHE_SIZE, Atom, Dim, Expr, Interval, Size, Unknown, atoms_of, cofactor, symbols_of
from symbolic.extrema import contenders

_MAX_ENVELOPES = 8  # formulas kept above and below one atom


class Facts(Prover):
    """Learns from equalities, ranges and divisibility. Answers True, False, or None for undecided."""

    def __init__(self, conditions: Iterable[Cond] = ()) -> None:
        self.version = 0  # grows with each thing learnt
        self._about: dict[Dim, dict[Cond, None]] = {}  # what has been learnt of each symbol
        self._known: dict[Cond, None] = {}
        self._rewrites: dict[Atom, Size] = {}
        self._ranges: dict[Size, Interval] = {}  # by an expression less its constant
        self._multiples: dict[Size, int] = {}
        self._envelopes: dict[tuple[Atom, bool], list[Size]] = {}
        self._intervals: dict[Size, Interval] = {}
        self._sizes: dict[Size, Size] = {}
        self._conditions: dict[Cond, Cond] = {}
        for condition in conditions:
            self.assume(condition)

    def copy(self) -> Facts:
        twin = Facts()
        twin.version, twin._known = self.version, dict(self._known)
        twin._about = {symbol: dict(found) for symbol, found in self._about.items()}
        twin._rewrites, twin._ranges, twin._multiples = dict(self._rewrites), dict(self._ranges), dict(self._multiples)
        twin._envelopes = {key: list(found) for key, found in self._envelopes.items()}
        return twin

    def assume(self, condition: Cond) -> None:
        """Adds a fact. Raises `Contradiction`, and learns nothing, if it is seen to clash with the others."""
        trial = self.copy()
        try:
            trial.learn(as_condition(condition))
        except Contradiction:
            known = ", ".join(map(str, self._known)) or "the dimensions' bounds"
            what = "a condition that is never true" if condition is FALSE else f"`{condition}`"
            raise Contradiction(f"{what} contradicts {known}") from None
        self.__dict__ = trial.__dict__

    def decide(self, condition: Truth) -> bool | None:
        settled = self.reduce(as_condition(condition))
        return True if settled is TRUE else False if settled is FALSE else None

    def simplify(self, size: Size) -> Size:
        """An expression with the same value wherever the facts hold."""
        if not isinstance(size, Expr) or not self.version:
            return size
        simple = self._sizes.get(size)
        if simple is None:
            if len(self._sizes) >= CACHE_SIZE:
                self._forget_answers()
            simple = self._sizes[size] = size if self._about.keys().isdisjoint(size.symbols) else self._simplified(size)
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

    def multiple(self, size: Size) -> int:
        """A number that is known to divide the expression."""
        return math.lcm(self._multiples.get(size, 1), declared_multiple(size) if isinstance(size, Atom) else 1)

    def interval(self, size: Size) -> Interval:
        if not isinstance(size, Expr) or self._about.keys().isdisjoint(size.symbols):
            return bounds(size)
        found = self._intervals.get(size)
        if found is None:
            low, high = self._interval(size)
            form, constant = without_constant(size)
            least, most = self._ranges.get(form, EVERYTHING)
            low, high = max(low, least + constant), min(high, most + constant)
            if (step := self.multiple(size)) > 1:
                low += -low % step if low > -math.inf else 0
                high -= high % step if high < math.inf else 0
            found = self._intervals[size] = (low, high)
        return found

    def envelope(self, atom: Atom, *, upper: bool) -> Iterator[Size]:
        yield from super().envelope(atom, upper=upper)
        yield from self._envelopes.get((atom, upper), ())

    def learn(self, condition: Cond) -> None:
        """`assume` without its checks and its copy. After a `Contradiction` the store is of no use."""
        pending = [condition]
        while pending:
            fact = self.reduce(pending.pop())
            if fact is FALSE:
                raise Contradiction(f"`{condition}` contradicts what is known")
            if isinstance(fact, And):
                pending += fact.parts
            elif fact is not TRUE:
                for symbol in fact.symbols:
                    self._about.setdefault(symbol, {})[fact] = None
                self._known[fact] = None
                self.version += 1
                self._forget_answers()
                if isinstance(fact, Comparison):
                    pending += self._absorb(fact)
                    self._forget_answers()
                    pending += self._reopened(fact)

    def _forget_answers(self) -> None:
        self._intervals, self._sizes, self._conditions = {}, {}, {}

    def _absorb(self, fact: Comparison) -> list[Cond]:
        """Files a comparison where the prover finds it. Returns the facts that follow from it."""
        size = fact.expr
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
            return []
        self._forget_answers()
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
                self._forget_answers()
                if self.reduce(old) is old:
                    self._known[old] = None
                else:
                    stale.append(old)
            elif not self._is_current(old):
                del self._known[old]
                stale.append(old)
        self._forget_answers()
        return stale

    def _is_current(self, old: Comparison) -> bool:
        form = old.expr
        if old.relation == "==" and (solved := self._solved(form)) and solved[0] in self._rewrites:
            atom = solved[0]  # its own rewrite would make it look true
            return isinstance(atom, Dim) or all(self.simplify(arg) == arg for arg in atom.args)
        low, high = self.interval(form)
        return low <= high and (old.relation != "!=" or 0 not in (low, high)) and self.simplify(form) is form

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

    def _is_exact(self, quotient: Atom) -> bool:
        return self.simplify(quotient.args[0] % quotient.args[1]) == 0

    def _simplified_atom(self, atom: Atom) -> Size:
        args = [self.simplify(arg) for arg in atom.args]
        if isinstance(atom, (Min, Max)):
            args = contenders(type(atom), args, self)
        elif args and args[1] == 0:
            return atom
        if tuple(args) != atom.args:
            return self.simplify(atom.apply(*args))
        if atom in self._rewrites:
            return self.simplify(self._rewrites[atom])
        if isinstance(atom, (FloorDiv, Mod)):
            x, d = args
            if self.interval(x)[0] >= 0 and self.is_nonnegative(d - x - 1):
                return x if type(atom) is Mod else 0
            if type(atom) is Mod and type(d) is int:
                if self.multiple(x) % d == 0:
                    return 0
                if (rest := residue(x, d, self.multiple)) != x:
                    return self.simplify(rest % d)
            elif type(d) is int and isinstance(x, Expr):
                form, constant = without_constant(x)  # (d*q + c) // d == q + c // d
                if constant and self.simplify(form % d) == 0:
                    return self.simplify(form // d) + constant // d
        low, high = self.interval(atom)
        return int(low) if low == high else atom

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
        if condition.relation == ">=":
            return TRUE if self.is_nonnegative(size) else FALSE if self.is_nonnegative(-size - 1) else condition
        if self.is_nonnegative(size - 1) or self.is_nonnegative(-size - 1) or self._misses_zero(size):
            return FALSE if condition.relation == "==" else TRUE
        if self.is_nonnegative(size) and self.is_nonnegative(-size):
            return TRUE if condition.relation == "==" else FALSE
        return condition

    def _misses_zero(self, size: Expr) -> bool:
        step = math.gcd(*[math.prod(map(self.multiple, m), start=c) for m, c in size.terms.items() if m])
        return size.terms.get((), 0) % step != 0
