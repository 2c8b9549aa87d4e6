"""Stops work that outlasts its time, even inside a loop of the user's."""

from __future__ import annotations

import contextlib
import ctypes
import inspect
import sys
import threading
import traceback
from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

_T = TypeVar("_T")
_GRACE = 1.0  # seconds that work always gets, and that it gets to unwind before it is stopped again
_SOON = 0.05  # seconds until the next try, where the work could not be stopped
_START = inspect.unwrap(threading.Thread.start).__code__


class TimeUp(BaseException):
    """No `except Exception` catches it, so it unwinds as Ctrl-C does."""


class _Cancelled(BaseException):
    pass


class _Alarm(threading.Thread):
    def __init__(self, seconds: float) -> None:
        super().__init__(name="meta_kernels time-out", daemon=True)
        self._seconds, self._worker = min(max(seconds, _GRACE), threading.TIMEOUT_MAX), threading.get_ident()
        # `TimeUp` can arrive between any two steps of `end`, which must then be safe to call again.
        self._lock, self._gate = threading.RLock(), threading.Lock()
        self._gate.acquire()
        self.has_rung = self._has_ended = False

    def run(self) -> None:
        wait = self._seconds
        while not self._gate.acquire(timeout=wait) and not self._has_ended:
            wait = _SOON
            with self._lock:
                if self._may_stop() and not self._has_ended:
                    self.has_rung, wait = True, _GRACE
                    self._send(ctypes.py_object(TimeUp))

    def end(self) -> None:
        self._has_ended = True
        with self._lock:
            if self.has_rung:
                self._cancel()
        if self._gate.locked():
            self._gate.release()

    def _cancel(self) -> None:
        """`TimeUp` may not have arrived yet, so another exception takes its place.

        Just clearing it leaves a flag set in Python 3.11, on which the next call under `sys.settrace` spins.
        """
        with contextlib.suppress(_Cancelled):
            self._send(ctypes.py_object(_Cancelled))
            while True:  # it arrives at a jump
                pass

    def _may_stop(self) -> bool:
        """An import that is cut short can leave a package unusable, and a finaliser would only print `TimeUp`.

        A thread that is being started has its starter's id, so it would get `TimeUp`, and be waited for without end.
        """
        frame = sys._current_frames().get(self._worker)  # noqa: SLF001
        for each, _ in traceback.walk_stack(frame) if frame else ():
            if each.f_code is within.__code__:
                break
            code = each.f_code
            if code.co_filename.startswith("<frozen importlib") or code.co_name == "__del__" or code is _START:
                return False
        return True

    def _send(self, exception: object) -> None:
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(self._worker), exception)


_ALARM: ContextVar[_Alarm | None] = ContextVar("alarm", default=None)


def within(seconds: float, work: Callable[[], _T]) -> _T:
    """`work()`, or `TimeUp`. A call into C that blocks is not cut short."""
    alarm = _Alarm(seconds)
    token = _ALARM.set(alarm)
    try:
        try:
            alarm.start()
            return work()
        finally:
            alarm.end()
    finally:
        alarm.end()
        _ALARM.reset(token)


def check() -> None:
    """For after code that may have caught `TimeUp`, and then gone a way that it otherwise would not."""
    if (alarm := _ALARM.get()) is not None and alarm.has_rung:
        raise TimeUp
