"""Which session each thread is on. torch's modes belong to a thread, so this does too."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from meta_kernels.compat.patching import Change, Patch, Replacement

if TYPE_CHECKING:
    from meta_kernels.device.session import Session

_T = TypeVar("_T")


class Lane:
    """One thread's part in a session. The thread may outlive the session, which then clears `session`."""

    __slots__ = ("session",)

    def __init__(self, session: Session | None) -> None:
        self.session = session


class _Thread(threading.local):
    lane = Lane(None)


THREAD = _Thread()


def active() -> Session | None:
    """The session of this thread, for hooks that torch calls from anywhere."""
    return THREAD.lane.session


def running() -> Session:
    """For code that only a session can reach."""
    session = THREAD.lane.session
    assert session is not None
    return session


def off_device(work: Callable[[], _T]) -> _T:
    """Calls `work` with every patch acting as its original."""
    lane = THREAD.lane
    try:
        THREAD.lane = Lane(None)
        return work()
    finally:
        THREAD.lane = lane


def on_device(replacement: Callable[..., Any], find: Callable[[], Any] = active) -> Replacement:
    """`replacement` gets the session and the original before the call's own arguments."""

    def replace(original: Callable[..., Any]) -> Callable[..., Any]:
        def patched(*args: Any, **kwargs: Any) -> Any:
            session = find()
            return original(*args, **kwargs) if session is None else replacement(session, original, *args, **kwargs)

        patched.__name__ = getattr(original, "__name__", "patched")  # code may replace it in turn, by this name
        return patched

    return replace


def refusing(owner: Any, *names: str) -> Callable[[Callable[..., Any]], list[Change]]:
    """The `refusals` of a feature whose public entries are these."""
    return lambda refuse: [Patch(owner, name, on_device(refuse)) for name in names]
