"""Refuses the calls that would get past the view, as through a reference to `open` that was taken before the run.

The view makes its own calls off the device, so any that Python audits on it has met no patch.
"""

from __future__ import annotations

import io
import os
import sys
from functools import cache, partial
from types import BuiltinFunctionType
from typing import Any

from meta_kernels.core.errors import UnsupportedOp
from meta_kernels.device.files.calls import WRITES, current_overlay
from meta_kernels.device.files.overlay import Overlay, is_bytecode
from meta_kernels.device.threads import off_device

# By audit event: the places of the paths that it may change.
_EVENTS = {
    **dict.fromkeys(("open", "sqlite3.connect", "os.mkdir", "os.remove", "os.rmdir", "os.truncate"), (0,)),
    **dict.fromkeys(("os.chmod", "os.chown", "os.utime", "os.setxattr", "os.removexattr"), (0,)),
    **{"os.rename": (0, 1), "os.link": (0, 1), "os.symlink": (1,)},
}

_HOMES = (os.name, "io", "_io", "_sqlite3")
_RAW_FILE = io.FileIO


def may_get_past(value: Any) -> bool:
    """Whether it may be one of the functions that the view replaces."""
    return value is _RAW_FILE or (type(value) is BuiltinFunctionType and value.__module__ in _HOMES)


@cache
def watch() -> None:
    """Python cannot remove an audit hook, and it slows `id` and frames for good. So a trace asks only with a reason."""
    sys.addaudithook(_on_event)


def _on_event(event: str, args: Any) -> None:
    if event in _EVENTS and (overlay := current_overlay()):
        _check(overlay, event, args)


def _check(overlay: Overlay, event: str, args: Any) -> None:
    writes = event != "open" or args[2] & WRITES
    for path in [args[place] for place in _EVENTS[event]] if writes or not overlay.is_empty else ():
        if path and not isinstance(path, int) and not off_device(partial(_is_as_in_view, overlay, path, writes)):
            raise UnsupportedOp(
                f"{event} would reach the real {os.fsdecode(path)}, past the view of the disk; "
                "was the function stored before the run?"
            )


def _is_as_in_view(overlay: Overlay, path: Any, writes: bool) -> bool:
    found = overlay.locate(place := overlay.resolve(path))
    if not writes and (found == path or found == os.path.realpath(os.fsdecode(path))):
        return True
    ends = place, overlay.resolve(path, follows=False)
    # Python caches bytecode for real, where it can.
    return path == ":memory:" or all(overlay.is_real(each) or is_bytecode(each) for each in ends)
