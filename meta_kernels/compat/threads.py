"""Runs code in threads that exist already, through their hook for profilers."""

from __future__ import annotations

import ctypes
import sys
import threading
from collections.abc import Callable
from typing import Any

from meta_kernels.compat.patching import Rollback

_HOOK = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)
_hooks: list[Any] = []  # a thread that never woke still points at its hook


def in_other_threads(work: Callable[[], None], rollback: Rollback) -> None:
    """Each calls `work` as soon as it runs Python code, unless `rollback` has run by then."""
    pending = [work]
    rollback.add(pending.clear)
    own, inherited = sys.getprofile(), threading.getprofile()
    if threading.active_count() == 1 or own or inherited:  # a profiler's hook is not ours to take
        return

    def once(*event: Any) -> int:
        sys.setprofile(None)
        if threading.get_ident() != caller:
            for each in pending:
                each()
        return 0

    caller = threading.get_ident()
    if sys.version_info >= (3, 12):
        threading.setprofile_all_threads(once)
        threading.setprofile(None)
    else:
        _hooks.append(_HOOK(once))
        state = _api("PyInterpreterState_ThreadHead", _api("PyInterpreterState_Get"))
        while state:
            _api("_PyEval_SetProfile", state, ctypes.cast(_hooks[-1], ctypes.c_void_p).value, None)
            state = _api("PyThreadState_Next", state)


def is_forked(process: Any) -> bool:
    """For one of `multiprocessing` that has started."""
    return bool(getattr(process._popen, "method", None) == "fork")


def _api(name: str, *pointers: int | None) -> Any:
    return ctypes.PYFUNCTYPE(ctypes.c_void_p, *[ctypes.c_void_p] * len(pointers))((name, ctypes.pythonapi))(*pointers)
