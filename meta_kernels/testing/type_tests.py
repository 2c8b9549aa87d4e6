"""Watches the user's functions that could tell a symbol from an int: by `isinstance`, `type`, `is` or `match`."""

from __future__ import annotations

import dis
import itertools
import sys
import sysconfig
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any

from meta_kernels.compat.patching import Rollback
from meta_kernels.tracing.state.frames import is_users
from meta_kernels.tracing.state.type_checks import TypeChecks
from meta_kernels.tracing.tracer import ACTIVE

_INSTALLED = (*{sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")}, "<frozen")
_ASKS = frozenset({"isinstance", "type", "__class__", "hasattr"})

Footprint = set[tuple[CodeType, int]]  # the instructions that ran


class TypeTests(TypeChecks):
    """What has been seen of such functions, over all the runs of one program."""

    def __init__(self) -> None:
        super().__init__()
        self.constants: set[int] = set()  # the ints that they name

    @property
    def are_present(self) -> bool:
        return bool(self.namespaces)

    def watch(self, footprint: Footprint, rollback: Rollback) -> None:
        def on_step(frame: FrameType, event: str, arg: Any) -> Any:
            if event == "opcode":
                footprint.add((frame.f_code, frame.f_lasti))
            return on_step

        def on_call(frame: FrameType, event: str, arg: Any) -> Any:
            if not _is_own(frame.f_code.co_filename) or not _can_tell(frame.f_code) or ACTIVE.get() is None:
                return None
            if not _is_own(str(frame.f_globals.get("__file__"))):  # generated, as a dataclass's methods are
                return None
            self._note(frame)
            frame.f_trace_opcodes = True
            return on_step

        rollback.add(sys.settrace, sys.gettrace())
        sys.settrace(on_call)

    def _note(self, frame: FrameType) -> None:
        self.namespaces[id(frame.f_globals)] = frame.f_globals
        named = [frame.f_globals.get(name) for name in frame.f_code.co_names]
        values: list[Any] = [*frame.f_code.co_consts, *named]
        members = [x for value in values for x in (value if type(value) in (tuple, frozenset) else (value,))]
        self.constants.update(x for x in members if type(x) is int)


@lru_cache(1 << 12)
def _is_own(file: str) -> bool:
    return is_users(file) and not file.startswith(_INSTALLED)


@lru_cache(1 << 12)
def _can_tell(code: CodeType) -> bool:
    if not _ASKS.isdisjoint(code.co_names):
        return True
    pairs = itertools.pairwise(dis.get_instructions(code))
    return any(b.opname == "MATCH_CLASS" or (b.opname == "IS_OP" and a.argval is not None) for a, b in pairs)
