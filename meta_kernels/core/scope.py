"""The state of one run of shape inference: its dimensions, what it has learnt, and the conditions it needs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

from meta_kernels.core.errors import Origin, ShapeError, refusal
from meta_kernels.core.spec import Number, Shape, TensorSpec, map_sizes
from symbolic import Cond, Contradiction, Dim, Expr, Facts, Size, Undecided, eq, oracle
from symbolic.bounds import bounds
from symbolic.conditions import FALSE, TRUE, And, Comparison
from symbolic.evaluation import substitute, truth_at, value_at
from symbolic.expr import Unknown, cofactor
from symbolic.witness import find_sizes, generic_size

_T = TypeVar("_T")
_RETRIES = 3
MEMO_SIZE = 1 << 14
PINNED = "was used as a Python int"  # ends the reason of a guard that holds a size to one value
# Set by a caller that picks hints itself, so that the program does not start a loop over a huge one.
LARGEST_PINNED: ContextVar[int | None] = ContextVar("largest_pinned", default=None)


@dataclass(frozen=True)
class Condition:
    """A requirement or a guard, with where it arose. `evaluate` accepts it."""

    condition: Cond
    reason: str
    origin: Origin
    order: int = field(default=0, compare=False, repr=False)  # it is stated given those before it, of both kinds

    def __str__(self) -> str:
        return str(self.condition)


class PinRefused(Exception):
    """A size would have been pinned while `Scope.is_rehearsing` was set."""


class Scope:
    """Rules reach the current scope through `meta_kernels.core.checks`. Enter it with `with`."""

    def __init__(self, expected: Sequence[Cond] = ()) -> None:
        self.facts = Facts()
        self.dims: dict[str, Dim] = {}
        self.unknowns: list[Unknown] = []
        self.requirements: list[Condition] = []
        self.guards: list[Condition] = []
        # Answers by call. Facts only grow, so an answer stays true and its conditions stay recorded.
        self.memo: dict[Any, Any] = {}
        self.value_reads = 0  # a call that raises this made a symbol of its own, and is not memoised
        self.locate: Callable[[], Origin] = Origin
        self.deferred: list[Condition] | None = None  # where guards on layouts go, if not into `guards`
        self.viewed: set[tuple[Size, Shape]] = set()  # the batch and strides of views that look channels-last
        self.is_rehearsing = False  # running code whose answer a rule has given, so that its guards are moot
        self._expected = expected  # conditions that will be needed, which the hints should meet from the start
        self._unmet: Cond | None = None  # the last requirement that earlier conditions ruled out
        self._given: dict[Dim, int] = {}
        self._hints: dict[Dim, int] = {}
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
        for name, size in (hints or {}).items():
            dim = self.dims.get(name.name if isinstance(name, Dim) else name)
            if dim is None:
                raise ValueError(
                    f"there is a hint for {name!r}, but the dimensions are: {', '.join(self.dims) or 'none'}"
                )
            if type(size) is not int:
                raise TypeError(f"the hint for {name} must be an int, but got {size!r}")
            if not is_within(dim, size):
                raise ValueError(f"the hint {name}={size} is outside its bounds: {describe(dim)}")
            self._given[dim] = size
        for recorded in self.requirements:
            self._check_at_hints(recorded.condition, recorded.reason, RuntimeError)

    def require(
        self, condition: Cond, reason: str, values: tuple[Any, ...], like: type[Exception] = RuntimeError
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
            raise error
        self._check_at_hints(needed, text, like, values)
        try:
            self._record(self.requirements, needed, text)
        except Contradiction:
            self._unmet = condition
            raise refusal(f"{text}; `{needed}` contradicts the earlier conditions", like) from None
        for implied in _implied_by_limits(needed):
            self.require(implied, "{}", (text,), like)

    def _check_at_hints(self, needed: Cond, text: str, like: type[Exception], values: tuple[Any, ...] = ()) -> None:
        if self._given and substitute(needed, self._given) is FALSE:
            at = ", ".join(sorted(f"{dim}={self._given[dim]}" for dim in needed.symbols if dim in self._given))
            error = refusal(f"{text}; `{needed}` is false at the hint {at}", like, values)
            # The program may catch the error, and then goes on along a path that only such sizes take.
            error.guard = Condition(~needed, text, self.locate(), len(self.requirements) + len(self.guards))
            self.guards.append(error.guard)
            raise error

    def branch(self, condition: Cond) -> bool:
        open_question = self.facts.reduce(condition)
        if open_question is TRUE or open_question is FALSE:
            return open_question is TRUE
        at_hints = substitute(open_question, self.hints(open_question))
        if at_hints is TRUE or at_hints is FALSE:
            self._guard(open_question if at_hints is TRUE else ~open_question, "a branch")
            return at_hints is TRUE
        raise self._undecided(f"cannot decide `{open_question}`", at_hints, f"torch._check({open_question})")

    def presume(self, condition: Cond) -> bool:
        """A branch between layouts. One that values would decide goes the usual way, which is a guard too."""
        open_question = self.facts.reduce(condition)
        if open_question is TRUE or not self.is_hinted(open_question):
            return self.branch(open_question)
        if self.deferred is None:
            self._guard(open_question, "a layout")
        else:
            self.deferred.append(Condition(open_question, "a layout", self.locate()))
        return True

    def note_view(self, batch: Size, stride: Shape) -> None:
        """At batch 1 a view's first stride is not this formula, and later ops do not take it for channels-last."""
        if (batch, stride) not in self.viewed:
            self.viewed.add((batch, stride))
            self.memo.clear()  # it may hold answers for an equal spec that was no view

    def is_viewed(self, x: TensorSpec) -> bool:
        return any(self.simplify(view) == (x.shape[0], x.stride) for view in self.viewed)

    def is_possible(self, condition: Cond) -> bool:
        """Whether it could be required, given the facts and the user's hints."""
        needed = self.facts.reduce(condition)
        if needed is FALSE or (self._given and substitute(needed, self._given) is FALSE):
            return False
        try:
            self.facts.copy().learn(needed)
        except Contradiction:
            return False
        return True

    def is_up_to_values(self, condition: Cond) -> bool:
        return depends_on_values(self.facts.reduce(condition))

    def confirm(self, deferred: Condition) -> None:
        """Records a guard that `presume` put off."""
        if (needed := self.facts.reduce(deferred.condition)) is not TRUE:
            self._guard(needed, deferred.reason, deferred.origin)

    def is_hinted(self, condition: Cond) -> bool:
        """True at the hints, or up to values."""
        return depends_on_values(condition) or truth_at(condition, self.hints(condition))

    def guard_on_values(self, condition: Cond, reason: str) -> None:
        """Follows the usual side of a branch that values decide, where the other has no useful answer."""
        if (needed := self.facts.reduce(condition)) is not FALSE and needed is not TRUE:
            self._guard(needed, reason)

    def pin(self, size: Expr) -> int:
        simple = self.facts.simplify(size)
        if isinstance(simple, int):
            return simple
        if any(isinstance(symbol, Unknown) for symbol in simple.symbols):
            raise self._undecided(f"`{simple}` is needed as a Python int", simple, f"torch._check({simple} == ...)")
        hints, largest = self.hints(simple), LARGEST_PINNED.get()
        if largest is not None and any(hints[dim] > largest for dim in simple.symbols):
            raise Undecided(f"{simple} {PINNED}, and is too large to loop over, at {self.describe_place()}")
        value = value_at(simple, hints)
        self._guard(eq(simple, value), f"{simple} {PINNED}")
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

    def describe_place(self) -> str:
        origin = self.locate()
        return f"{origin.op} at {origin}" if origin.op and str(origin) != origin.op else str(origin)

    def hints(self, formula: Expr | Cond | None = None) -> dict[Dim, int]:
        """A size for every dimension: the user's, or generic ones that meet the conditions so far."""
        if formula is not None and not formula.symbols <= self._hints.keys():
            self._declare(sorted(formula.symbols, key=str))
        unchecked, self._hinted = _on_dims(self.requirements[self._hinted :]), len(self.requirements)
        for condition in unchecked:
            self._declare(condition.symbols)
        if len(self._hints) < len(self.dims) or not all(truth_at(c, self._hints) for c in unchecked):
            free = [dim for dim in self.dims.values() if dim not in self._given]
            conditions = _on_dims(self.requirements + self.guards)
            found = find_sizes(free, [*conditions, *self._expected], self._given) if free and self._expected else None
            found = found or (find_sizes(free, conditions, self._given) if free else None)
            # A hint only picks a path, so one that misses a requirement is still sound.
            self._hints = found or {**{d: generic_size(d, i, self.facts) for i, d in enumerate(free)}, **self._given}
        return self._hints

    def better_expectations(self) -> list[Cond]:
        """After a failure: conditions for hints that avoid it, if it came of a branch that an op took at ours."""
        unmet = self._unmet
        if unmet is None or depends_on_values(unmet):
            return []
        if not any(guard.origin.op and guard.condition.symbols & unmet.symbols for guard in self.guards):
            return []
        path = [guard for guard in self.guards if not guard.origin.op]  # the program's own branches
        expected = [*self._expected, *_on_dims(self.requirements + path), unmet]
        free = [dim for dim in self.dims.values() if dim not in self._given]
        return expected if free and find_sizes(free, expected, self._given) else []

    def simplify(self, value: Any) -> Any:
        """An argument or result, with what has been learnt applied to its sizes."""
        if type(value) is TensorSpec:
            return map_sizes(value, self.facts.simplify)
        if isinstance(value, Expr):
            return self.facts.simplify(value)
        if isinstance(value, Cond):
            settled = self.facts.reduce(value)
            return settled is TRUE if settled is TRUE or settled is FALSE else settled
        if type(value) is tuple or type(value) is list:
            return type(value)(map(self.simplify, value))
        return Number(self.simplify(value.value)) if type(value) is Number else value

    def _guard(self, condition: Cond, reason: str, origin: Origin | None = None) -> None:
        if condition is TRUE:  # `2*n // n` is 2 wherever it is defined
            return
        if self.is_rehearsing:
            parts = condition.parts if type(condition) is And else (condition,)
            if any(type(part) is Comparison and part.relation == "==" for part in parts):
                raise PinRefused
            return
        try:
            self._record(self.guards, condition, reason, origin)
        except Contradiction:
            raise Undecided(
                f"found no sizes that meet the conditions so far, to decide `{condition}`; give hints"
            ) from None

    def _record(self, records: list[Condition], condition: Cond, reason: str, origin: Origin | None = None) -> None:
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
        records += [Condition(part, reason, origin, order + at) for at, part in enumerate(parts)]

    def _undecided(self, problem: str, formula: Expr | Cond, remedy: str) -> Undecided:
        lines = [f"{problem}: it depends on a tensor's values", f"  at {self.describe_place()}"]
        lines += sorted(f"  {s} came from {s.origin}" for s in formula.symbols if isinstance(s, Unknown))
        return Undecided("\n".join([*lines, f"  {remedy} before this point would settle it"]))


def in_new_scope(run: Callable[[Scope], _T]) -> _T:
    """`run(scope)`. An op may branch at hints that a later op's requirement rules out, so it may be run again."""
    expected: list[Cond] = []
    retries = _RETRIES
    while True:
        with Scope(expected) as scope:
            try:
                return run(scope)
            except ShapeError:
                if not retries or not (expected := scope.better_expectations()):
                    raise
        retries -= 1


def current_scope() -> Scope:
    scope = oracle.current.get()
    if not isinstance(scope, Scope):
        raise RuntimeError("a rule can only reason about symbols when infer, propagate or trace calls it")
    return scope


def is_within(dim: Dim, size: int) -> bool:
    return dim.min <= size and (dim.max is None or size <= dim.max) and size % dim.multiple_of == 0


def describe(dim: Dim) -> str:
    """A symbol with its bounds: `1 <= S <= 512, a multiple of 8`."""
    low, high = (dim.low, dim.limit) if isinstance(dim, Unknown) else (dim.min, dim.max)
    if high is None:
        text = f"{dim} is any integer" if low is None else f"{dim} >= {low}"
    else:
        text = f"{dim} <= {high}" if low is None else f"{low} <= {dim} <= {high}"
    return text + (f", a multiple of {dim.multiple_of}" if dim.multiple_of > 1 else "")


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
                        yield factor * symbol.limit + rest >= 0  # type: ignore[misc]
