"""The private names of Python and torch that running a whole script needs."""

from __future__ import annotations

import atexit
import contextlib
import importlib
import threading
from collections.abc import Iterator
from functools import cache
from typing import Any

_SPAWN = importlib.import_module("torch.multiprocessing.spawn")
START_PROCESSES = [(_SPAWN, "start_processes"), (_SPAWN, "spawn")]


def forget_exit_handlers() -> None:
    """A fork has those of its parent."""
    atexit._clear()


def finish_as_python_does() -> None:
    """Waits for the threads that are no daemons, and runs the exit handlers."""
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()


def saved_by(node: Any) -> Iterator[Any]:
    """What an autograd node keeps for its backward pass. No hook unpacks it."""
    kind: Any = type(node)
    for name in _saved_names(kind):
        with contextlib.suppress(RuntimeError, AttributeError):  # it has been freed
            saved = getattr(node, name)
            yield from [each.data for each in (saved if isinstance(saved, tuple) else (saved,))]


@cache
def _saved_names(kind: type) -> list[str]:
    return [name for name in dir(kind) if name.startswith("_raw_saved_")]
