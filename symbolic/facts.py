"""A store of conditions that are known to hold, which settles and simplifies others."""

from __future__ import annotations

import math
from collections.abc import Iterable

from symbolic.atoms import FloorDiv, Group, Max, Min, Mod
from symbolic.bounds import STATIC, bounds
from symbolic.comparisons import against_zero, eq
from symbolic.conditions import FALSE, TRUE, And, Comparison, Cond, Junction, Truth, all_of, any_of, as_condition
from symbolic.division import declared_multiple, fold_exact, residue
from symbolic.errors import Contradiction
from symbolic.evaluation import map_atoms, truth_at, value_at
from symbolic.expr import (
    CACHE_SIZE,
    Atom,
    Dim,
    Expr,
    Interval,
    Size,
    Terms,
    Unknown,
    atoms_of,
    cofactor,
    symbols_of,
    terms_of,
)
from symbolic.extrema import contenders
from symbolic.intervals import EVERYTHING, without_constant
from symbolic.multiples import exact_quotient, exchanged, vanishes
from symbolic.prover import Prover
from symbolic.remainders import Pattern, both, outcomes, pattern, range_and_divisor
from symbolic.samples import COUNT, samples_of, typical_value
from symbolic.walk import SHALLOW, nested_atoms

_MAX_ENVELOPES = 8  # formulas kept above and below one atom
# At the huge sample, a remainder can make up a gap below the first of these, and not one above the second.
_NEAR, _FAR = 1 << 12, 1 << 32
_REACH = 3  # levels of nesting below a fact that it may sharpen
_MAX_EXCHANGES = 16
_MAX_REOPENINGS = 200  # facts that one new fact may send round to be learnt again


class Facts(Prover):
    """Learns from equalities, ranges and divisibility. Answers True, False, or None for undecided."""

    def __init__(self, conditions: Iterable[object] = ()) -> None:
        super().__init__()
        self.version = 0  # grows with each thing learnt
        self._about: dict[Dim, dict[Cond, None]] = {}  # what has been learnt of each symbol
        self._known: dict[Cond, None] = {}
        self._rewrites: dict[Atom, Size] = {}
        self._ranges: dict[Size, Interval] = {}  # by an expression less its constant
        self._multiples: dict[Size, int] = {}
        self._patterns: dict[frozenset[Dim], Pattern] = {}  # the remainders that a symbol may have
        self._exchanges: list[tuple[Terms, Terms]] = []  # products that are known to be equal
        self._has_remainders = False  # whether a fact has a quotient or a remainder
        self._envelopes: dict[tuple[Atom, bool], list[Size]] = {}
        self._is_roughly_huge = True  # the huge sample meets every fact, or nearly
        self._least: dict[Dim, int] | None = None  # the least sizes, if they meet every fact; else empty
        self._at_least: dict[Atom, int] = {}
        self._intervals: dict[Size, Interval] = {}
        self._sizes: dict[Size, Size] = {}
        self._conditions: dict[Cond, Cond] = {}
        for condition in conditions:
            self.assume(condition)

    def copy(self) -> Facts:
        twin = Facts()
        twin._take_over(self)
        return twin

    def _take_over(self, other: Facts) -> None:
        self.version, self._known, self._points = other.version, dict(other._known), other._points
        self._is_roughly_huge, self._has_remainders = other._is_roughly_huge, other._has_remainders
        self._about = {symbol: dict(found) for symbol, found in other._about.items()}
        self._rewrites, self._ranges = dict(other._rewrites), dict(other._ranges)
        self._multiples, self._patterns = dict(other._multiples), dict(other._patterns)
        self._exchanges = other._exchanges
        self._envelopes = {key: list(found) for key, found in other._envelopes.items()}
        self._forget_answers()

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

    def multiple(self, size: Size) -> int:
        """A number that is known to divide the expression."""
        if isinstance(size, Group):
            size = size.args[0]
        found = math.lcm(self._multiples.get(size, 1), declared_multiple(size) if isinstance(size, Atom) else 1)
        if isinstance(size, Atom) and (known := self._patterns.get(size.symbols)) is not None:
            return math.lcm(found, range_and_divisor(size, known)[1])
        return found

    def remainders(self, symbol: Dim) -> Pattern:
        """False at the remainders, by its length, that the symbol is known not to have."""
        return self._patterns.get(symbol.symbols, (True,))

    def interval(self, size: Size) -> Interval:
        if not isinstance(size, Expr) or self._about.keys().isdisjoint(size.symbols):
            return bounds(size)
        found = self._intervals.get(size)
        if found is None:
            for atom in nested_atoms(size, self._intervals) if size.depth > SHALLOW else []:
                if atom is not size:
                    self.interval(atom)
            low, high = self.of_atom(size) if isinstance(size, Atom) else self.of_sum(size)
            form, constant = without_constant(size)
            least, most = self._ranges.get(form, EVERYTHING)
            low, high = max(low, least + constant), min(high, most + constant)
            if isinstance(size, Mod) and (known := self._patterns.get(size.symbols)) is not None:
                least, most = range_and_divisor(size, known)[0]
                low, high = max(low, least), min(high, most)
            if (step := self.multiple(size)) > 1:
                low += -low % step if low > -math.inf else 0
                high -= high % step if high < math.inf else 0
            found = self._intervals[size] = (low, high)
        return found

    def envelope(self, atom: Atom, upper: bool) -> list[Size]:
        return super().envelope(atom, upper) + self._envelopes.get((atom, upper), [])

    def is_nonnegative(self, size: Size) -> bool:
        if isinstance(size, Expr) and self._about.keys().isdisjoint(size.symbols):
            return STATIC.is_nonnegative(size)
        return super().is_nonnegative(size)

    def looks_negative(self, goal: Expr) -> bool:
        if self._is_roughly_huge and typical_value(goal) < -_FAR:
            return True
        if self._least is None:
            self._least, self._at_least = {}, {}
            point = self._least_sizes(self._about)
            if point and all(truth_at(fact, point, self._at_least) for fact in self._known):
                self._least = point
        if not self._least or (others := self._least_sizes(goal.symbols.difference(self._least))) is None:
            return False
        self._least.update(others)
        try:
            return value_at(goal, self._least, self._at_least) < 0
        except ZeroDivisionError:
            return False

    def _least_sizes(self, symbols: Iterable[Dim]) -> dict[Dim, int] | None:
        point: dict[Dim, int] = {}
        for symbol in symbols:
            if isinstance(symbol, Unknown):
                return None
            low, allowed = self.interval(symbol)[0], self.remainders(symbol)
            point[symbol] = next((n for n in range(low, low + len(allowed)) if allowed[n % len(allowed)]), low)
        return point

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
                for symbol in fact.symbols:
                    self._about.setdefault(symbol, {})[fact] = None
                self._known[fact] = None
                self.version += 1
                self._points = [at for at in self._points if _holds_at_sample(fact, at, 0)]
                self._is_roughly_huge &= _holds_at_sample(fact, COUNT - 1, _NEAR)
                self._forget_answers(fact)
                if isinstance(fact, Comparison):
                    pending += self._absorb(fact)
                    self._forget_answers(fact)
                    if reopenings < _MAX_REOPENINGS:
                        stale = self._reopened(fact)
                        pending += stale
                        reopenings += len(stale)

    def _forget_answers(self, fact: Cond | None = None) -> None:
        """Old answers stay true, but a new fact may sharpen them. One on the end of a chain leaves its start alone."""
        size = fact.expr if isinstance(fact, Comparison) else None
        if size is None or size.depth <= SHALLOW or any(isinstance(atom, Dim) for atom in atoms_of(size)):
            self._intervals, self._sizes = {}, {}
        else:
            depth = size.depth - _REACH
            self._intervals = {k: v for k, v in self._intervals.items() if isinstance(k, Atom) and k.depth < depth}
            self._sizes = {k: v for k, v in self._sizes.items() if isinstance(k, Atom) and k.depth < depth}
        self._conditions, self._verdicts, self._least = {}, {}, None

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


def _holds_at_sample(condition: Cond, at: int, slack: int) -> bool:
    """Whether it holds there, or would if its sides moved by `slack`."""
    if isinstance(condition, Junction):
        truths = [_holds_at_sample(part, at, slack) for part in condition.parts]
        return all(truths) if isinstance(condition, And) else any(truths)
    if not isinstance(condition, Comparison) or not (values := samples_of(condition.expr)):
        return False
    if condition.relation == "!=":
        return bool(values[at] or slack)
    return values[at] >= -slack and (condition.relation == ">=" or values[at] <= slack)
