"""Picks a side, or a number, where a trace needs values, and keeps the account of what it picked."""

from __future__ import annotations

import contextlib
import itertools
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from traceback import walk_stack
from types import CodeType, FrameType
from typing import Any, TypeVar

import torch

from meta_kernels.compat import sites
from meta_kernels.core.errors import Origin, refusal
from meta_kernels.core.reals import term_of
from meta_kernels.core.spec import TensorSpec
from meta_kernels.device.estimates import Estimates
from meta_kernels.device.state.frames import is_entry, is_users
from meta_kernels.program.interpreter import for_real
from meta_kernels.program.run import Run
from meta_kernels.program.steps import Step, Tensor
from meta_kernels.tensors.arithmetic import to_python_float
from meta_kernels.tensors.trees import flat
from meta_kernels.tracing.source.branches import asking_frame, loop_exit_branch
from meta_kernels.tracing.source.messages import is_formatted, is_only_shown
from meta_kernels.tracing.source.syntax import is_returned, node_at
from meta_kernels.tracing.values.forks import Forks
from meta_kernels.tracing.values.plans import OVERRIDES, PLAN, Answer, Choice, Key, Kind, Override
from meta_kernels.tracing.values.replay import Replay
from symbolic import Cond, Expr, Undecided, eq
from symbolic.conditions import TRUE
from symbolic.evaluation import truth_at, value_at
from symbolic.expr import Unknown
from symbolic.floats import OpaqueFloat

_T = TypeVar("_T")
_TURNS, _MOST_TURNS = 3, 24  # that a `while` loop on values typically takes, and that `verify` follows
_PREDICATES = 6  # calls through which a function may ask whether it is being compiled
_ENDLESS = 10_000  # choices of one line
_FEW_VALUES, _TRIED_VALUES = 16, 3  # `verify` takes all values of a number that has few, and tries some of another


def _takes_masks() -> bool:
    """Whether a kernel of attention that takes a mask is switched on."""
    return bool(torch.backends.cuda.math_sdp_enabled() or torch.backends.cuda.mem_efficient_sdp_enabled())


def _seed_for_integers(run: Run, step: Step) -> int | None:
    return None if any(x.spec.dtype.is_floating_point for x in step.results) else len(run.steps)


class Chooser:
    """A scope's `chooser` during a trace. `original` gives the user's tensor for an id, if there is one."""

    def __init__(self, run: Run, original: Callable[[int], Any]) -> None:
        self._run, self._scope = run, run.scope
        self._overrides, self.plan = OVERRIDES.get(), PLAN.get()
        PLAN.set(None)  # it is not for a trace inside this one
        self._values: Estimates | Replay = Estimates(run, self.evaluate)
        self._forks = None if self.plan is None or self.plan.apart is None else Forks(run, self.plan)
        if self.plan is not None:
            self.plan.made, self.plan.forks, self.plan.run = [], [], run
            if self.plan.data is not None:
                self._values = Replay(run, self.plan.data, self.evaluate, original)
        elif self._overrides is not None:  # shuffled indices differ from each other
            run.flow.seed, run.flow.are_draws_typical = partial(_seed_for_integers, run), True
        self._derived: dict[int, tuple[Any, Callable[..., Any], Sequence[Any]]] = {}
        self._numbers: dict[int, tuple[Any, Any]] = {}  # by id; the object is held, so that the id stays its own
        self._visits: Counter[Any] = Counter()
        self._askers: set[CodeType] = set()  # functions that asked whether they are being compiled
        self._asks: set[tuple[tuple[CodeType, int], ...]] = set()  # their stacks, until it is worth parsing the source

    def note_asker(self, frame: FrameType) -> None:
        """The function that acts on the answer of `is_compiling` may have asked through predicates of its own."""
        self._asks.add(tuple([(each.f_code, each.f_lasti) for each, _ in islice(walk_stack(frame), _PREDICATES)]))

    def derive(self, result: Any, function: Callable[..., Any], operands: Sequence[Any]) -> None:
        """Notes how a float, or the new symbol in a size or a condition, was computed from floats."""
        for made in [result] if type(result) is OpaqueFloat else getattr(result, "symbols", ()):
            self._derived[id(made)] = result, function, operands

    @property
    def covers_both_sides(self) -> bool:
        return self.plan is not None

    @property
    def is_following(self) -> bool:
        return self.plan is not None or self._overrides is not None or self._is_skipped_by_compilers()

    def side(self, condition: Cond) -> bool | None:
        if not self.is_following:
            return None
        frame = asking_frame()
        site = frame.f_code, frame.f_lasti
        usual = loop_exit_branch(*site)
        if usual is not None and not self._has_data:
            self._visits[site] += 1
            if self.plan is not None and self._visits[site] > _MOST_TURNS:
                raise Undecided(f"a tensor's values decide how long a loop goes on, at {self._scope.locate()}")
            if self._visits[site] % _TURNS == 0:
                return self._choose(condition, Kind.BRANCH, lambda: usual)
        if self.plan is None and self._overrides is None and _takes_masks() and self._reads_integer_input(condition):
            # A library looks for a short cut, such as a mask that hides nothing. Without it, any input is served.
            return self._choose(condition, Kind.BRANCH, lambda: False)
        return self._choose(condition, Kind.BRANCH, lambda: self.evaluate(condition), frame)

    def assert_that(self, condition: Cond, needed: bool) -> bool:
        """The answer to a test whose other side raises at once."""
        is_own = is_users(asking_frame().f_code.co_filename) and not self._is_skipped_by_compilers()
        kind = Kind.ASSERTION if is_own else Kind.VALIDATION
        return self._choose(condition, kind, lambda: self.evaluate(condition) if self._has_data else needed)

    def check_values(self, step: Step) -> None:
        """Before a kernel that refuses some values. With data it runs, and without, `verify` is told to try some."""
        if isinstance(self._values, Replay):
            with contextlib.suppress(Undecided):
                if (raised := self._plainly(self._values.failure, step)) is not None:
                    error = refusal(str(raised), ValueError if isinstance(raised, ValueError) else RuntimeError)
                    error.in_eager = raised
                    raise error
        elif self.plan is not None:
            origin = self._scope.locate()
            self.plan.made.append(Choice(self._key(origin), origin, Kind.KERNEL, 0, TRUE, self._order))

    def value(self, symbol: Unknown) -> int | None:
        if not self.is_following:
            return None
        scope, origin = self._scope, self._scope.locate()
        if (given := self._override(origin)) is not None:
            if not scope.is_possible(eq(symbol, int(given))):
                raise ValueError(f"the override {given!r} is not a value that can be read at {origin}")
            return self._take(symbol, int(given), origin)
        low, high = scope.facts.interval(symbol)
        usual = int(min(max(self.evaluate(symbol), low), high))
        near = (usual + (step + 1) // 2 * (1 if step % 2 else -1) for step in range(8 * _FEW_VALUES))
        candidates = (value for value in near if scope.is_possible(eq(symbol, value)))
        if self.plan is None or (self._overrides is not None and not self._has_data):
            return next((self._take(symbol, value, origin) for value in candidates), None)
        for value in itertools.islice(candidates, _FEW_VALUES if high - low < _FEW_VALUES else _TRIED_VALUES):
            test = scope.facts.reduce(eq(symbol, value))
            if test is TRUE or self._choose(test, Kind.BRANCH, lambda: True):
                return value
        raise Undecided(f"a tensor's value is used as a Python int, so each value is a path of its own, at {origin}")

    def number(self, number: OpaqueFloat) -> float | None:
        """A float that was read from a tensor, as a Python float."""
        if not self.is_following:
            return None
        frame = asking_frame()
        is_shown = is_formatted(frame) or is_only_shown(frame)
        origin = self._scope.locate()
        given = self._override(origin)
        value = float(self.evaluate(number) if given is None else given)
        self._reveal(f"a float that is read is taken to be {value:.3g}", origin, given is not None or is_shown)
        return value

    def array(self, x: Tensor) -> torch.Tensor | None:
        """A real tensor to make a NumPy array of."""
        if not self.is_following:
            return None
        values = self._plainly(self._values.array, x)
        self._reveal("a NumPy array is taken to hold typical values", self._scope.locate(), False)
        return values

    def read(self, number: Any) -> Any:
        """What `item` gives for a size, a condition or a float: itself, unless the plan asks for plain numbers.

        Typical values are plain too, where no override needs the symbol and no integer could follow from a dimension.
        """
        if self.plan is None:
            if self._overrides is None or self._overrides or (self._scope.dims and type(number) is not OpaqueFloat):
                return number
            if isinstance(number, Expr):
                return int(number)
            return bool(number) if isinstance(number, Cond) else to_python_float(number)
        self.plan.has_read_numbers = True
        return self.evaluate(number) if self.plan.reads_numbers else number

    def evaluate(self, value: Any) -> Any:
        """A size, a condition or a float as a number, at the hints and on typical values. Others stay as they are."""
        if isinstance(value, (Expr, Cond)):
            hints = self._scope.hints(value)
            point = {s: self._read(s) if isinstance(s, Unknown) else hints[s] for s in value.symbols}
            return value_at(value, point) if isinstance(value, Expr) else truth_at(value, point)
        if (term := term_of(value)) is not None:
            return term.function(*map(self.evaluate, term.operands))
        return self._read(value) if type(value) is OpaqueFloat else value

    @property
    def _has_data(self) -> bool:
        return type(self._values) is Replay

    def _choose(self, condition: Cond, kind: Kind, usual: Callable[[], Any], frame: FrameType | None = None) -> bool:
        """`frame` makes the test, if that may belong to a fork."""
        scope, origin = self._scope, self._scope.locate()
        given: Answer | None = self._override(origin)
        is_assumed, key = given is not None or self.plan is None, self._key(origin)
        is_forked = not is_assumed and self._forks and frame and origin.op is None and self._forks.takes(frame)
        if given is None and self.plan is not None:
            given = self._forks.routed() if self._forks and self.plan.route else self.plan.script.get(key)
        answer = bool(usual() if given is None else given)
        if not scope.is_possible(condition if answer else ~condition):
            answer = not answer
        taken, order = TRUE if is_forked else condition if answer else ~condition, self._order
        scope.choose(taken)
        if is_assumed or self.plan is None:
            is_test = all(isinstance(s, Unknown) and (s.low, s.limit) == (0, 1) for s in condition.symbols)
            scope.assume(
                f"a test of values is taken to be {answer}" if is_test else f"`{taken}` is taken to hold", origin
            )
        else:
            self.plan.made.append(Choice(key, origin, kind, answer, taken, order))
        return answer

    def _take(self, symbol: Unknown, value: int, origin: Origin) -> int:
        self._key(origin)
        self._scope.choose(eq(symbol, value))
        self._scope.assume(f"an integer that depends on values is taken to be {value}", origin)
        return value

    def _reveal(self, reason: str, origin: Origin, is_settled: bool) -> None:
        key = self._key(origin)
        if self.plan is None or (self._overrides is not None and not self._has_data):
            self._scope.assume(reason, origin)
        elif not is_settled:
            self.plan.made.append(Choice(key, origin, Kind.NUMBER, 0, TRUE, self._order))

    @property
    def _order(self) -> int:
        return len(self._scope.requirements) + len(self._scope.guards)

    def _key(self, origin: Origin) -> Key:
        place = origin.file, origin.line
        self._visits[place] += 1
        if self._visits[place] > _ENDLESS:
            raise Undecided(f"typical values do not end the loop at {origin}; give typical_values an override for it")
        return *place, self._visits[place] - 1

    def _override(self, origin: Origin) -> Answer | None:
        found: Override | None = next((each for each in self._overrides or () if each.is_for(origin)), None)
        if found is None:
            return None
        found.is_used = True
        self._visits[found] += 1
        answers: Sequence[Answer] = found.answers
        return answers[min(self._visits[found], len(answers)) - 1]

    def _is_skipped_by_compilers(self) -> bool:
        """Whether a running function, inside the innermost module's call, has asked if it is being compiled."""
        while self._asks:
            for code, offset in self._asks.pop():
                self._askers.add(code)
                if not is_returned(node_at(code, offset)):
                    break
        frame: FrameType | None = sys._getframe(1) if self._askers else None
        while frame is not None and not is_entry(frame.f_code.co_filename) and not sites.is_module_call(frame.f_code):
            if frame.f_code in self._askers:
                return True
            frame = frame.f_back
        return False

    def _reads_integer_input(self, condition: Cond) -> bool:
        """Whether it is computed from an input through integers and bools alone."""
        pending = [step for s in condition.symbols if isinstance(s, Unknown) and (step := self._maker(s))]
        seen: set[int] = set()
        while pending:
            if (step := pending.pop()).op == "input":
                return True
            sources = {x.step for x in step.operands if not x.spec.dtype.is_floating_point} - seen
            pending += [self._run.steps[at] for at in sources]
            seen |= sources
        return False

    def _read(self, source: Any) -> Any:
        if id(source) not in self._numbers:
            self._numbers[id(source)] = source, self._computed(source)
        known = self._scope.facts.simplify(source) if isinstance(source, Unknown) else None
        return known if type(known) is int else self._numbers[id(source)][1]

    def _computed(self, source: Any) -> Any:
        if id(source) in self._derived:
            result, function, operands = self._derived[id(source)]
            try:
                number = function(*map(self.evaluate, operands))
            except (ArithmeticError, ValueError):
                if self._has_data:
                    raise Undecided("the data is outside the domain of the program's arithmetic") from None
                number = 1
        elif (step := self._maker(source)) is None:
            if self._has_data:
                raise Undecided(f"nothing shows where {source} came from")
            return max(source.min, 1) if isinstance(source, Unknown) else 1.0
        elif isinstance(result := step.result, (Cond, Expr, OpaqueFloat)):
            number = self._plainly(self._values.scalar, step)
        else:
            return self._plainly(self._values.size, step, source)
        if isinstance(result, Cond):
            if result.symbols != {source}:  # the other parts are on sizes
                return int(bool(number))
            return int(truth_at(result, {source: 1}) == bool(number))
        return round(number) if isinstance(source, Unknown) else number

    def _maker(self, source: Any) -> Step | None:
        """The step whose result has it, and whose arguments do not."""

        def has(values: Any) -> bool:
            sizes = [n for x in flat(values) for n in (x.shape if type(x) is TensorSpec else (x,))]
            return any(n is source or (isinstance(n, (Expr, Cond)) and source in n.symbols) for n in sizes)

        for step in reversed(self._run.steps):
            if step.operator is not None and has(step.result) and not has([step.args, *step.kwargs.values()]):
                return step
        return None

    def _plainly(self, work: Callable[..., _T], *args: Any) -> _T:
        with for_real():
            return work(*args)
