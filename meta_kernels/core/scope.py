"""The conditions of one run: its dimensions, what it has learnt of them, and what it needs of them."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, Protocol, TypeVar

from meta_kernels.compat import releases
from meta_kernels.core.errors import Origin, ShapeError, UnsupportedOp, refusal
from meta_kernels.core.hints import COUNTS, LARGEST_PINNED, Hints, describe
from meta_kernels.core.spec import Number, Shape, SubclassSpec, TensorSpec, map_sizes, plain_truth
from meta_kernels.core.target import ambient_target
from symbolic import Cond, Contradiction, Dim, Expr, Facts, Size, Undecided, eq, oracle
from symbolic.bounds import bounds
from symbolic.conditions import FALSE, TRUE, And, Comparison, Truth, all_of
from symbolic.evaluation import substitute, truth_at, value_at
from symbolic.expr import Unknown, cofactor
from symbolic.floats import FLOAT_TEST, OpaqueFloat

_T = TypeVar("_T")
_RETRIES = 3
# Set by a caller that picks hints itself, and weighs each limit against the bounds that the user gave.
DEFERS_LIMITS: ContextVar[bool] = ContextVar("defers_limits", default=False)


class Cause(Enum):
    """What asked for a condition."""

    RULE = auto()  # an op's rule, or an assertion in the program
    BRANCH = auto()
    LAYOUT = auto()
    PIN = auto()  # a size was used as a Python int, so the guard holds it to one value
    CHECK = auto()  # the program states it with `torch._check`
    CAUGHT = auto()  # the program catches the failure, so a report lists it as a guard
    VALUES = auto()  # a choice that a `Chooser` made, so a report lists it as an assumption
    LIMIT = auto()  # a GPU's kernel


@dataclass(frozen=True)
class Condition:
    """A requirement or a guard, with where it arose. `evaluate` accepts it."""

    condition: Cond
    reason: str
    origin: Origin
    order: int = field(default=0, compare=False, repr=False)  # it is stated given those before it, of both kinds
    cause: Cause = field(default=Cause.RULE, compare=False, repr=False)

    def __str__(self) -> str:
        return str(self.condition)


@dataclass(frozen=True)
class Assumption:
    """Something about a tensor's values that was taken on trust, with where it was needed."""

    reason: str
    origin: Origin
    is_doubt: bool = False  # it is about values that the program computes, so the caller cannot answer for it

    def __str__(self) -> str:
        return f"{self.reason}, at {self.origin}" if self.origin != Origin() else self.reason


def release_assumptions() -> list[Assumption]:
    """Every answer on a release of torch that the tests have not run on says so."""
    doubt = releases.untested()
    return [Assumption(doubt, Origin())] if doubt else []


class Chooser(Protocol):
    """Answers where values decide. None leaves the question undecided."""

    @property
    def covers_both_sides(self) -> bool: ...
    def side(self, condition: Cond) -> bool | None: ...
    def value(self, symbol: Unknown) -> int | None: ...
    def number(self, number: OpaqueFloat) -> float | None: ...
    def check_values(self, step: Any) -> None: ...
    def derive(self, result: Any, function: Callable[..., Any], operands: Sequence[Any]) -> None: ...


class NeedsExactCopies(BaseException):
    """A copy that eager spares at the hints was written, so the run starts again with `Scope.has_exact_copies`."""


class PinRefused(Exception):
    """A size would have been pinned while `Scope.is_trying_decomposition` was set."""


class Scope:
    """Rules reach the current scope through `meta_kernels.core.checks`. Enter it with `with`."""

    def __init__(self, expected: Sequence[Cond] = (), count: int | None = COUNTS[0]) -> None:
        self.facts = Facts()
        self.dims: dict[str, Dim] = {}
        self.unknowns: list[Unknown] = []
        self.requirements: list[Condition] = []
        self.guards: list[Condition] = []
        self.limits: dict[Cond, Condition] = {}  # see `core.kernel_limits`
        self.assumptions: dict[Assumption, None] = {}  # an ordered set
        self.times_assumed = 0
        self.target = ambient_target()
        self.value_reads = 0  # counts the symbols that were made for values
        self.locate: Callable[[], Origin] = Origin
        self.chooser: Chooser | None = None
        self.is_caught: Callable[[type[Exception]], bool] = lambda kind: False  # by the program, if raised now
        self.as_in_eager: Callable[[ShapeError], Exception] = lambda error: error  # for the program's handlers
        self.deferred: list[Condition] | None = None  # where guards on layouts go, if not into `guards`
        self.views: set[tuple[Size, Shape]] = set()  # the batch and strides of views that look channels-last
        self.has_exact_copies = False  # `contiguous` branches on whether it copies
        self.decomposition_needs: list[Cond] | None = None  # where requirements go that follow only from moot guards
        self.is_trying_decomposition = False  # running code whose answer a rule has given, so that its guards are moot
        self.refusal: Exception | None = None  # if set, it is raised in place of recording a condition on a dimension
        self._hints = Hints(self.dims, expected, count)
        self._unmet: Cond | None = None  # the last requirement that earlier conditions ruled out
        self._hinted = 0  # how many of the requirements the hints have been checked against
        self._tokens: list[Any] = []

    def __enter__(self) -> Scope:
        self._tokens.append(oracle.current.set(self))
        return self

    def __exit__(self, *exception: object) -> None:
        oracle.current.reset(self._tokens.pop())

    def declare(self, value: object) -> None:
        """Takes note of the dimensions in an input, whose sizes must not be negative."""
        sizes = (*value.shape, *value.stride, value.storage_offset) if isinstance(value, TensorSpec) else (value,)
        for size in sizes:
            if isinstance(size, (Expr, Cond)):
                self._declare(sorted(size.symbols, key=str) if len(size.symbols) > 1 else size.symbols)
                if size is not value and isinstance(size, Expr) and bounds(size)[0] < 0:
                    self.require(size >= 0, "an input's size {} cannot be negative", (size,))

    def _declare(self, symbols: Iterable[Dim]) -> None:
        for dim in symbols:
            if not isinstance(dim, Unknown) and (other := self.dims.setdefault(dim.name, dim)) is not dim:
                raise ValueError(
                    f"two different dimensions are named {dim.name}: {describe(other)} and {describe(dim)}"
                )

    def set_hints(self, hints: Mapping[str, int] | None) -> None:
        self._hints.give(hints or {})
        for recorded in self.requirements:
            self._check_at_hints(recorded.condition, recorded.reason, RuntimeError)

    def require(
        self,
        condition: Cond,
        reason: str,
        values: tuple[Any, ...],
        like: type[Exception] = RuntimeError,
        cause: Cause = Cause.RULE,
    ) -> None:
        needed = self.facts.reduce(condition)
        if needed is TRUE:
            return
        text = reason.format(*values) if values else reason
        if needed is FALSE:
            error = refusal(text, like, values)
            if condition is not FALSE:
                self._unmet = condition
                earlier = [c for c in self.requirements + self.guards if c.condition.symbols & condition.symbols]
                error.notes += [f"`{condition}` cannot hold, as `{c}` was needed at {c.origin}" for c in earlier[:5]]
            try:
                raise error
            finally:
                del error  # or its traceback is a cycle, which keeps the program's tensors
        self._require_open(needed, text, values, like, cause)

    def _require_open(
        self, needed: Cond, text: str, values: tuple[Any, ...], like: type[Exception], cause: Cause
    ) -> None:
        """For a condition that the facts leave open."""
        self._check_at_hints(needed, text, like, values)
        if self.decomposition_needs is not None and not depends_on_values(needed):
            return self.decomposition_needs.append(needed)
        try:
            self._record(self.requirements, needed, text, Cause.CAUGHT if self.is_caught(like) else cause)
        except Contradiction:
            self._unmet = needed
            raise refusal(f"{text}; `{needed}` contradicts the earlier conditions", like) from None
        for implied in _implied_by_limits(needed):
            self.require(implied, "{}", (text,), like)

    def assume(self, reason: str, origin: Origin | None = None, *, is_doubt: bool = False) -> None:
        """Records what is taken on trust about values. Nothing is learnt from it, so remembered answers stay true."""
        self.assumptions[Assumption(reason, origin or self.locate(), is_doubt)] = None
        self.times_assumed += 1

    def all_assumptions(self) -> tuple[Assumption, ...]:
        return (*release_assumptions(), *self.assumptions)

    def limit(self, condition: Truth, reason: str, values: tuple[Any, ...]) -> None:
        needed = self.facts.reduce(condition) if isinstance(condition, Cond) else TRUE if condition else FALSE
        if needed is TRUE or needed in self.limits:
            return
        text = reason.format(*values) if values else reason
        if isinstance(condition, Cond) and condition.symbols and DEFERS_LIMITS.get():
            needed = condition if needed is FALSE else needed
        elif needed is FALSE:
            raise refusal(text, RuntimeError, values)
        else:
            self._check_at_hints(needed, text, RuntimeError, values)
        origin, order = self.locate(), len(self.requirements) + len(self.guards)
        for part in needed.parts if type(needed) is And else (needed,):
            self.limits.setdefault(part, Condition(part, text, origin, order, Cause.LIMIT))

    def _check_at_hints(self, needed: Cond, text: str, like: type[Exception], values: tuple[Any, ...] = ()) -> None:
        if self._hints.rule_out(needed):
            given = self._hints.given
            at = ", ".join(sorted(f"{dim}={given[dim]}" for dim in needed.symbols if dim in given))
            error = refusal(f"{text}; `{needed}` is false at the hint {at}", like, values)
            # The program may catch the error, and then goes on along a path that only such sizes take.
            error.guard = Condition(~needed, text, self.locate(), len(self.requirements) + len(self.guards))
            self.guards.append(error.guard)
            try:
                raise error
            finally:
                del error  # or its traceback is a cycle, which keeps the program's tensors

    def branch(self, condition: Cond) -> bool:
        open_question = self.facts.reduce(condition)
        if open_question is TRUE or open_question is FALSE:
            return open_question is TRUE
        self.hints(open_question)
        may_loop = not (
            depends_on_values(open_question) or self.is_trying_decomposition
        )  # there, each layer asks again
        if may_loop and self._hints.is_looping(open_question):
            self._hints.end_loop(open_question, _on_dims(self.requirements + self.guards))
        at_hints = substitute(open_question, self.hints(open_question))
        if at_hints is TRUE or at_hints is FALSE:
            self._guard(open_question if at_hints is TRUE else ~open_question, "a branch", Cause.BRANCH)
            return at_hints is TRUE
        if self.chooser and not self.is_trying_decomposition and (side := self.chooser.side(open_question)) is not None:
            return side
        if floats := [s for s in at_hints.symbols if isinstance(s, Unknown) and s.name == FLOAT_TEST]:
            raise Undecided(
                f"cannot decide a test of a float: it depends on a tensor's values\n  at {self.describe_place()}\n"
                f"  the float came from {min([s.origin for s in floats])}"
            )
        raise self._undecided(f"cannot decide `{open_question}`", at_hints, f"torch._check({open_question})")

    def choose(self, condition: Cond) -> None:
        """Records the side that the chooser took."""
        self._guard(self.facts.reduce(condition), "a branch on values", Cause.VALUES)

    @contextlib.contextmanager
    def without_choices(self) -> Iterator[None]:
        chooser, self.chooser = self.chooser, None
        try:
            yield
        finally:
            self.chooser = chooser

    def guard_layout(self, condition: Cond) -> bool:
        """A branch between layouts. One that values would decide goes the usual way, which is a guard too."""
        open_question = self.facts.reduce(condition)
        if open_question is TRUE or not self.is_hinted(open_question):
            return self.branch(open_question)
        if self.deferred is None:
            self._guard(open_question, "a layout", Cause.LAYOUT)
        else:
            self.deferred.append(Condition(open_question, "a layout", self.locate()))
            if not depends_on_values(open_question):
                self._hints.relied_on[open_question] = None
        return True

    def is_possible(self, condition: Cond) -> bool:
        """Whether it could be required, given the facts and the user's hints."""
        needed = self.facts.reduce(condition)
        if needed is FALSE or self._hints.rule_out(needed):
            return False
        try:
            self.facts.copy().learn(needed)
        except Contradiction:
            return False
        return True

    def prefer(self, condition: Cond, reason: str) -> bool:
        """Guards on the condition if the user's hints allow it, and moves our own hints there."""
        if depends_on_values(condition) or not self.is_possible(condition):
            return False
        self._guard(self.facts.reduce(condition), reason, Cause.BRANCH)
        if not self._hints.meet([condition]):
            self._hints.choose(_on_dims(self.requirements + self.guards), self.facts)
        return True

    def is_up_to_values(self, condition: Cond) -> bool:
        return depends_on_values(self.facts.reduce(condition))

    def confirm(self, deferred: Condition) -> None:
        """Records a guard that `guard_layout` put off."""
        if (needed := self.facts.reduce(deferred.condition)) is not TRUE:
            self._guard(needed, deferred.reason, Cause.LAYOUT, deferred.origin)

    def is_hinted(self, condition: Cond) -> bool:
        """True at the hints, or up to values."""
        return depends_on_values(condition) or truth_at(condition, self.hints(condition))

    def guard_on_values(self, condition: Cond, reason: str) -> None:
        """Follows the usual side of a branch that values decide, where the other has no useful answer."""
        if (needed := self.facts.reduce(condition)) is not FALSE and needed is not TRUE:
            self._guard(needed, reason, Cause.BRANCH)

    def pin(self, size: Expr) -> int:
        simple = self.facts.simplify(size)
        if isinstance(simple, int):
            return simple
        if unknowns := sorted([symbol for symbol in simple.symbols if isinstance(symbol, Unknown)], key=str):
            if (
                self.chooser
                and not self.is_trying_decomposition
                and (chosen := self.chooser.value(unknowns[0])) is not None
            ):
                return int(substitute(simple, {unknowns[0]: chosen}))
            raise self._undecided(f"`{simple}` is needed as a Python int", simple, f"torch._check({simple} == ...)")
        self.hints(simple)
        if not self.is_trying_decomposition:
            self._hints.shrink(simple, _on_dims(self.requirements + self.guards))
        hints, largest = self.hints(simple), LARGEST_PINNED.get()
        if largest is not None and any(hints[dim] > largest for dim in simple.symbols):
            raise Undecided(
                f"{simple} was used as a Python int, and is too large to loop over, at {self.describe_place()}"
            )
        value = value_at(simple, hints)
        self._guard(eq(simple, value), f"{simple} was used as a Python int", Cause.PIN)
        return value

    def unknown(self, low: int | None, limit: Size | None) -> Size:
        limit = None if limit is None else self.facts.simplify(limit)
        if low is not None and limit is not None and bounds(limit)[1] <= low:
            return low
        names = (f"u{number}" for number in range(len(self.unknowns), len(self.unknowns) + len(self.dims) + 1))
        taken = {*self.dims, *(symbol.name for symbol in self.unknowns[-len(self.dims) - 1 :])}
        name = next((name for name in names if name not in taken), f"u{len(self.unknowns)}_")
        self.unknowns.append(Unknown(name, low, limit, self.describe_place()))
        self.value_reads += 1
        return self.unknowns[-1]

    def forget_values(self) -> None:
        """For a run without dimensions, once numbers have taken the place of its symbols."""
        self.facts, self.unknowns, self.requirements, self.guards, self.limits = Facts(), [], [], [], {}
        self._hints, self._hinted = Hints(self.dims, (), None), 0

    def describe_place(self) -> str:
        origin = self.locate()
        return f"{origin.op} at {origin}" if origin.op and str(origin) != origin.op else str(origin)

    def hints(self, formula: Expr | Cond | None = None) -> dict[Dim, int]:
        """A size for every dimension: the user's, or generic ones that meet the conditions so far."""
        hints = self._hints
        if formula is not None and not formula.symbols <= hints.sizes.keys():
            self._declare(sorted(formula.symbols, key=str))
        unchecked, self._hinted = _on_dims(self.requirements[self._hinted :]), len(self.requirements)
        for condition in unchecked:
            self._declare(condition.symbols)
        if not hints.meet(unchecked):
            hints.choose(_on_dims(self.requirements + self.guards), self.facts)
        return hints.sizes

    @property
    def has_small_hints(self) -> bool:
        return self._hints.is_shrunk

    def better_expectations(self) -> list[Cond]:
        """After a failure: conditions for hints that avoid it, if it came of a branch that an op took at ours."""
        unmet = self._unmet
        if unmet is None or depends_on_values(unmet):
            return []
        if not any(guard.origin.op and guard.condition.symbols & unmet.symbols for guard in self.guards):
            return []
        path = [guard for guard in self.guards if not guard.origin.op]  # the program's own branches
        return self._hints.expecting([*_on_dims(self.requirements + path), unmet])

    def simplify(self, value: Any) -> Any:
        """An argument or result, with what has been learnt applied to its sizes."""
        if type(value) is TensorSpec:
            return map_sizes(value, self.facts.simplify)
        if type(value) is int or value is None:
            return value
        if isinstance(value, Expr):
            return self.facts.simplify(value)
        if isinstance(value, Cond):
            return plain_truth(self.facts.reduce(value))
        if type(value) is tuple or type(value) is list:
            return type(value)(map(self.simplify, value))
        if type(value) is SubclassSpec:
            return value.map(self.simplify)
        return Number(self.simplify(value.value)) if type(value) is Number else value

    def _guard(self, condition: Cond, reason: str, cause: Cause, origin: Origin | None = None) -> None:
        if condition is TRUE:  # `2*n // n` is 2 wherever it is defined
            return
        if self.is_trying_decomposition:
            parts = condition.parts if type(condition) is And else (condition,)
            pins = [part.expr for part in parts if type(part) is Comparison and part.relation == "=="]
            if not pins:
                return
            # A trace whose hint is 1 takes that path, as its real backward is worth the guard.
            if self.decomposition_needs is None or not all(type(pin + 1) is Dim for pin in pins):
                raise PinRefused
        try:
            self._record(self.guards, condition, reason, cause, origin)
        except Contradiction:
            raise Undecided(
                f"found no sizes that meet the conditions so far, to decide `{condition}`; give hints"
            ) from None

    def _record(
        self, records: list[Condition], condition: Cond, reason: str, cause: Cause, origin: Origin | None = None
    ) -> None:
        if self.refusal and not depends_on_values(condition):
            raise self.refusal
        origin = origin or self.locate()
        parts = condition.parts if type(condition) is And else (condition,)
        try:
            self.facts.learn(condition)
        except Contradiction:
            self.facts = Facts()  # the traced code may catch the error and go on
            for earlier in self.requirements + self.guards:
                self.facts.learn(earlier.condition)
            raise
        order = len(self.requirements) + len(self.guards)
        records += [Condition(part, reason, origin, order + at, cause) for at, part in enumerate(parts)]

    def _undecided(self, problem: str, formula: Expr | Cond, remedy: str) -> Undecided:
        lines = [f"{problem}: it depends on a tensor's values", f"  at {self.describe_place()}"]
        lines += sorted(f"  {s} came from {s.origin}" for s in formula.symbols if isinstance(s, Unknown))
        return Undecided("\n".join([*lines, f"  {remedy} before this point would settle it"]))


def in_new_scope(run: Callable[[Scope], _T]) -> _T:
    """`run(scope)`, and again if it fails at hints of our own that other hints might avoid.

    An op may branch at hints that a later op's requirement rules out, and a small count may be too small.
    """
    expected: list[Cond] = []
    retries, counts = _RETRIES, list(COUNTS)
    has_exact_copies = False
    while True:
        scope, context = Scope(expected, counts[0]), copy_context()  # however the run ends, its context is left behind
        scope.has_exact_copies = has_exact_copies
        context.run(oracle.current.set, scope)
        try:
            return context.run(run, scope)
        except NeedsExactCopies:
            has_exact_copies = True
        except (UnsupportedOp, Undecided):
            raise
        except Exception as error:
            if scope.has_small_hints:
                del counts[0]
            elif isinstance(error, ShapeError) and retries and (expected := scope.better_expectations()):
                retries -= 1
            else:
                raise


def current_scope() -> Scope:
    scope = oracle.current.get()
    if not isinstance(scope, Scope):
        raise RuntimeError("a rule can only reason about symbols when infer, propagate or trace calls it")
    return scope


def depends_on_values(condition: Cond) -> bool:
    return any(isinstance(symbol, Unknown) for symbol in condition.symbols)


def _on_dims(records: list[Condition]) -> list[Cond]:
    return [record.condition for record in records if not depends_on_values(record.condition)]


def _implied_by_limits(condition: Cond) -> Iterable[Cond]:
    """What a condition on a value-dependent size asks of the shapes: u >= 2 needs n >= 2, if u <= n."""
    if type(condition) is And:
        for part in condition.parts:
            yield from _implied_by_limits(part)
    elif type(condition) is Comparison and condition.relation != "!=":
        for size in (condition.expr, -condition.expr)[: 1 + (condition.relation == "==")]:
            for symbol in condition.symbols:
                if isinstance(symbol, Unknown) and isinstance(symbol.limit, Expr) and isinstance(size, Expr):
                    factor, rest = cofactor(size, symbol)
                    if isinstance(factor, int) and factor > 0 and symbol not in getattr(rest, "symbols", ()):
                        yield all_of([factor * symbol.limit + rest >= 0])
