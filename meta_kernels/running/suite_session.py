"""`SuiteSession`: a virtual GPU for tests, which stops a test where it would learn something that is made up."""

from __future__ import annotations

import ast
import itertools
import mmap
import os
import sys
import traceback
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.process import BaseProcess
from types import FrameType
from typing import Any

import executing
import pytest

from meta_kernels.compat import generators
from meta_kernels.compat.patching import Patch, Rollback
from meta_kernels.compat.threads import is_forked
from meta_kernels.core.errors import Origin, ShapeError, UnsupportedOp, eager_class
from meta_kernels.core.scope import Scope
from meta_kernels.core.spec import CPU
from meta_kernels.device.gpu import ConcreteSession
from meta_kernels.device.patches import printing
from meta_kernels.device.state.frames import Place, is_ours
from meta_kernels.device.threads import active, on_device
from meta_kernels.program import contents
from meta_kernels.program.interpreter import REFUSALS, Interpreter, for_real
from meta_kernels.program.steps import Step, Tensor
from meta_kernels.program.values.domains import claim_of, has_domain
from meta_kernels.tensors.sparse import Sparse
from symbolic import TooComplex, Undecided

GAPS = (UnsupportedOp, Undecided, TooComplex)  # eager raises none of these
RUNNERS = frozenset({"_pytest", "pluggy", "unittest"})
_SERVED = ("torch._higher_order_ops", "torch.nn.attention")  # they compile in eager too, and the device answers them
_REPORTERS = ("traceback", "logging")  # they only show an error
UNKNOWN_WARNINGS = "the warnings of the GPU's kernels are not known"
NO_WARNING = "the GPU's kernels add no warning"


@dataclass(frozen=True)
class Stop:
    """Why a test cannot be judged, and its stack then, from the outermost frame."""

    reason: str
    places: list[Place]

    @classmethod
    def here(cls, reason: str) -> Stop:
        return cls(reason, [(frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(None)][::-1])

    @classmethod
    def at(cls, gap: BaseException) -> Stop:
        places = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(gap.__traceback__)]
        return cls(str(gap).partition("\n")[0], places)


class SuiteSession(ConcreteSession):
    """The CPU is real, weights included. It outlasts each test, so that fixtures can hold its tensors."""

    def __init__(self, scope: Scope, count: int, capacity: int) -> None:
        super().__init__(scope, count, capacity)
        self.host.has_real_weights, self.blocks = True, None  # a test may look at anything, and repeats little
        self.log.run.flow.are_draws_typical = True  # a card's generator gives other numbers
        self.estimates.on_read = lambda what: self.stop(f"the test needs {what}")
        self.modules.on_tensor = lambda name, tensor: None  # that would keep every test's model alive
        self.is_watching = False  # a test or a fixture is running, and not pytest's report of it
        self.stopped: Stop | None = None  # whatever the test does after it, it is skipped
        self.doubt: Stop | None = None  # if the test fails after it, it is skipped
        self.has_spawned = False  # a process that is not a fork, and so has no GPU
        self.console: Any = None  # the standard output, unless the test has redirected it to read it
        self._gaps: list[BaseException] = []
        self._is_checked: dict[str, bool] = {}  # for a kernel's precondition: whether each call had known values
        self._listeners: dict[int, tuple[Stop, list[Any]]] = {}  # each of the test's own, with what it has heard
        self._usual_listeners: list[Any] = []  # the filters and the log of warnings that the test started with
        self._in_a_fork = mmap.mmap(-1, 1)  # forked processes share it, and set it when they stop
        self._pid = os.getpid()

    def watch(self, rollback: Rollback) -> None:
        """Hears of our own errors, which a test may catch, until `rollback` runs."""
        for kind in GAPS:
            Patch(kind, "__init__", _noting)(rollback)
        Patch(ShapeError, "__str__", _doubting)(rollback)
        Patch(printing, "_spec_text", _reading_text(2))(rollback)
        Patch(Sparse, "__repr__", _reading_text(1))(rollback)
        Patch(generators._Placed, "get_offset", on_device(_read_offset))(rollback)  # noqa: SLF001
        Patch(BaseProcess, "start", on_device(_start_process))(rollback)

    def start_test(self, *, has_own_filters: bool) -> None:
        self.scope.assumptions.clear()
        self.console, self._is_checked, self._listeners = sys.stdout, {}, {}
        self._usual_listeners = [_warning_log(), *([] if has_own_filters else warnings.filters)]

    def trusted(self) -> list[str]:
        """What the test has taken on trust so far."""
        return [str(each) for each in self.scope.assumptions if not self._is_checked.get(each.reason)]

    def doubt_of_pass(self) -> Stop | None:
        """Why the test may have passed for want of a warning."""
        return next((stop for stop, heard in self._listeners.values() if not heard), None)

    def stop(self, reason: str) -> None:
        """pytest's exception is no `Exception`. It may be caught all the same, or end another thread."""
        if self.is_watching:
            self.stopped = self.stopped or Stop.here(reason)
            self._in_a_fork[0] |= os.getpid() != self._pid
            pytest.skip(f"virtual GPU: {reason}", allow_module_level=True)

    def note_doubt(self, reason: str) -> None:
        """The test could pass or fail for it. It goes on, as an exception here would leave Dynamo half entered."""
        frame = asker = sys._getframe(2)
        if not asker.f_locals.get("callback", True):  # Dynamo also asks around what it never compiles, as optimizers
            return
        while frame.f_back and frame.f_globals is asker.f_globals:
            frame = frame.f_back
        if str(frame.f_globals.get("__name__")).startswith(_SERVED):
            self.excuse_failure(reason)
        elif self.is_watching:
            self.stopped = self.stopped or Stop.here(reason)

    def excuse_failure(self, reason: str) -> None:
        if self.is_watching:
            self.doubt = self.doubt or Stop.here(reason)

    def note_gap(self, gap: BaseException) -> None:
        if self.is_watching:
            self._gaps.append(gap)

    def first_stop(self) -> Stop | None:
        """A traceback starts at the frame that caught the exception, so it tells which errors have left our code."""
        for gap in self._gaps:
            if (entry := gap.__traceback__) and not is_ours(entry.tb_frame.f_code.co_filename):
                return Stop.at(gap)
        return self.stopped or (Stop("a forked process needs made-up values", []) if self._in_a_fork[0] else None)

    def forget_stops(self) -> None:
        self.stopped = self.doubt = None
        self._gaps.clear()
        self._in_a_fork[0], self._pid, self.has_spawned = 0, os.getpid(), False

    def after_call(self) -> None:
        start = self._followed
        super().after_call()
        for at in range(start, self._followed):
            self._check_values(self.log.run.steps[at])
        if start < self._followed:
            self._note_listeners()

    def _check_values(self, step: Step) -> None:
        if any(x.storage.is_callers and x.spec.device is CPU and x.storage.spec.numel() for x in step.written):
            self.stop("a write to this tensor on the CPU would not reach its real memory")
        if not (step.operator and has_domain(step.operator) and (claim := claim_of(step))):
            return
        is_known = all(contents.values_of(x) is not None for x in step.operands)
        self._is_checked[claim] = is_known and self._is_checked.get(claim, True)
        if not is_known and "assert" in step.op:
            self.stop("an assertion is on values that are not known")
        if is_known and (refusal := _refusal_of(step)):
            self.stop(f"the CPU's kernel refuses these values, and the card's may: {refusal}")

    def _note_listeners(self) -> None:
        """A kernel may have warned. A whole suite's filter is taken on trust, and a test's own is an assertion."""
        log, strict = _warning_log(), _strict_filter()
        for listener, heard in ((log, log), (strict, [])):
            is_own = listener is not None and all(listener is not each for each in self._usual_listeners)
            if is_own and id(listener) not in self._listeners:
                self._listeners[id(listener)] = Stop.here(UNKNOWN_WARNINGS), heard
        if strict or self._listeners:
            self.scope.assume(NO_WARNING, Origin())

    def note_saved(self, *, is_known: bool) -> None:
        self.excuse_failure("a tensor on the GPU is saved as a record of ours, and not in torch's format")
        if not is_known:
            self.scope.assume("the saved bytes of values that are not known do not matter")

    def as_in_eager(self, error: ShapeError) -> Exception:
        return error.in_eager or (RuntimeError if error.is_device_assert else eager_class(error))(_Words(error))

    def will_change(self, value: Any, *, is_deep: bool = True) -> None:
        """A module that a test moves stays on the GPU."""

    def close(self) -> None:
        """The next test goes on with it."""


class _Words(str):
    """The message of an error that eager would word in another way. A test must not be judged by it."""

    _known: str | None

    def __new__(cls, error: ShapeError) -> _Words:
        words = super().__new__(cls, str(error))
        words._known = error.eager_start
        return words

    def __str__(self) -> str:
        return self._read()

    def __contains__(self, part: Any) -> bool:
        return part in self._read()

    def __eq__(self, other: object) -> bool:
        return self._read() == other

    __hash__ = str.__hash__

    def _read(self) -> str:
        ours, session = super().__str__(), _reading_session(3)
        if session is None:
            return f"{self._known}\n{ours}" if self._known else ours
        reason = f"eager's words are not known for: {ours.splitlines()[0]}"
        session.excuse_failure(reason) if self._known else session.stop(reason)
        return self._known or ours


def _reading_session(depth: int) -> SuiteSession | None:
    """The session, if it is a test that reads an error's text, `depth` frames up."""
    session, frame = active(), sys._getframe(depth)
    is_shown = is_ours(frame.f_code.co_filename) or str(frame.f_globals.get("__name__")).startswith(_REPORTERS)
    return session if isinstance(session, SuiteSession) and session.is_watching and not is_shown else None


def _refusal_of(step: Step) -> str | None:
    """Runs an op that refuses some values, such as `cholesky`."""
    try:
        with for_real():
            Interpreter(lambda x: contents.values_of(x).clone() if type(x) is Tensor else x).call(step, seed=0)  # type: ignore[union-attr]
    except REFUSALS as error:
        return str(error).partition("\n")[0]
    return None


def _warning_log() -> Any:
    """The list that the innermost `catch_warnings(record=True)` fills, if there is one."""
    return getattr(warnings._showwarnmsg_impl, "__self__", None)  # type: ignore[attr-defined]  # noqa: SLF001


def _strict_filter() -> Any:
    """The filter that would make an error of some warning of a kernel's."""
    for each in warnings.filters:
        action, message, category, module, _ = each
        if issubclass(UserWarning, category) and (action == "error" or not (message or module)):
            return each if action == "error" else None
    return None


def _reading_text(depth: int) -> Callable[[Any], Any]:
    """For a function that gives a spec in place of a tensor's values, to the frame `depth` up."""

    def text(session: Any, original: Any, x: Any) -> Any:
        if isinstance(session, SuiteSession) and not _only_shows(sys._getframe(depth + 1), session.console):
            session.stop("the test needs the text of a tensor whose values are not known")
        return original(x)

    return on_device(text)


def _only_shows(frame: FrameType, console: Any) -> bool:
    """Whether the frame's text is for people. A test can read back what is logged, warned of or raised."""
    if is_ours(frame.f_code.co_filename) or str(frame.f_globals.get("__name__")).partition(".")[0] in RUNNERS:
        return True
    line, _, column, _ = next(itertools.islice(frame.f_code.co_positions(), frame.f_lasti // 2, None))
    match list(executing.Source.for_frame(frame).statements_at_line(frame.f_lineno)):
        case [ast.Assert(msg=ast.expr() as message)]:
            return (line or 0, column or 0) >= (message.lineno, message.col_offset)
        case [ast.Expr(ast.Call(ast.Name("print"), keywords=keywords))]:
            return sys.stdout is console and all(each.arg in ("sep", "end", "flush") for each in keywords)
    return False


def _read_offset(session: Any, original: Any, generator: Any) -> Any:
    offset = original(generator)
    if offset and isinstance(session, SuiteSession) and not is_ours(sys._getframe(2).f_code.co_filename):
        session.stop("how far a draw moves a generator's offset is not known")
    return offset


def _start_process(session: Any, original: Any, process: BaseProcess) -> None:
    original(process)
    if isinstance(session, SuiteSession) and not is_forked(process):
        session.has_spawned = True


def _noting(original: Callable[..., None]) -> Callable[..., None]:
    def init(gap: Exception, *args: Any) -> None:
        original(gap, *args)
        if isinstance(session := active(), SuiteSession) and is_ours(sys._getframe(1).f_code.co_filename):
            session.note_gap(gap)

    return init


def _doubting(original: Callable[[ShapeError], str]) -> Callable[[ShapeError], str]:
    """The errors of `torch.cuda` reach the test as they are, and only start with the driver's words."""

    def read(error: ShapeError) -> str:
        if error.report is None and (session := _reading_session(2)):
            session.excuse_failure(f"eager's words are not known for: {error.reason}")
        return original(error)

    return read
