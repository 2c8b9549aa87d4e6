"""`SuiteSession`: a virtual GPU for tests, which stops a test where it would learn something that is made up."""

from __future__ import annotations

import mmap
import os
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.process import BaseProcess
from typing import Any

import pytest

from meta_kernels.compat.patching import Patch, Rollback
from meta_kernels.compat.threads import is_forked
from meta_kernels.core.errors import ShapeError, UnsupportedOp, eager_class
from meta_kernels.core.scope import Scope
from meta_kernels.device.gpu import ConcreteSession
from meta_kernels.device.state.frames import Place, is_ours
from meta_kernels.device.threads import active, on_device
from symbolic import TooComplex, Undecided

GAPS = (UnsupportedOp, Undecided, TooComplex)  # eager raises none of these
_REPORTERS = ("traceback", "logging")  # they only show an error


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
        self.host.has_real_weights = True
        self.log.run.flow.are_draws_typical = True  # a card's generator gives other numbers
        self.estimates.on_read = lambda what: self.stop(f"the test needs {what}")
        self.modules.on_tensor = lambda name, tensor: None  # that would keep every test's model alive
        self.is_watching = False  # a test or a fixture is running, and not pytest's report of it
        self.stopped: Stop | None = None  # whatever the test does after it, it is skipped
        self.doubt: Stop | None = None  # if the test fails after it, it is skipped
        self.has_spawned = False  # a process that is not a fork, and so has no GPU
        self._gaps: list[BaseException] = []
        self._in_a_fork = mmap.mmap(-1, 1)  # forked processes share it, and set it when they stop
        self._pid = os.getpid()

    def watch(self, rollback: Rollback) -> None:
        """Hears of our own errors, which a test may catch, until `rollback` runs."""
        for kind in GAPS:
            Patch(kind, "__init__", _noting)(rollback)
        Patch(ShapeError, "__str__", _doubting)(rollback)
        Patch(BaseProcess, "start", on_device(_start_process))(rollback)

    def stop(self, reason: str) -> None:
        """pytest's exception is no `Exception`. It may be caught all the same, or end another thread."""
        if self.is_watching:
            self.stopped = self.stopped or Stop.here(reason)
            self._in_a_fork[0] |= os.getpid() != self._pid
            pytest.skip(f"virtual GPU: {reason}", allow_module_level=True)

    def note_doubt(self, reason: str) -> None:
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
        session.note_doubt(reason) if self._known else session.stop(reason)
        return self._known or ours


def _reading_session(depth: int) -> SuiteSession | None:
    """The session, if it is a test that reads an error's text, `depth` frames up."""
    session, frame = active(), sys._getframe(depth)
    is_shown = is_ours(frame.f_code.co_filename) or str(frame.f_globals.get("__name__")).startswith(_REPORTERS)
    return session if isinstance(session, SuiteSession) and session.is_watching and not is_shown else None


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
            session.note_doubt(f"eager's words are not known for: {error.reason}")
        return original(error)

    return read
