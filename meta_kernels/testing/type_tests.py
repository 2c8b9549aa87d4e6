"""Watches functions that could tell a stand-in from the real thing: by `isinstance`, `type`, `is` or `match`."""

from __future__ import annotations

import ast
import sys
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any

import torch

from meta_kernels.compat.patching import Rollback
from meta_kernels.device.patches.classes import shadow
from meta_kernels.device.state.frames import is_own_code, is_users
from meta_kernels.tracing.source.effects import inspects_tensors
from meta_kernels.tracing.source.syntax import is_own_frame, statements
from meta_kernels.tracing.state.type_checks import TypeChecks
from meta_kernels.tracing.tracer import active_tracer

_ASKS = frozenset({"type", "__class__", "hasattr"})  # a shadow of `isinstance` answers just as eager does
_HASH = torch.Tensor.__hash__.__code__

Footprint = set[tuple[CodeType, int]]  # the instructions that ran


class TypeTests(TypeChecks):
    """What has been seen of such functions, over all the runs of one program."""

    def __init__(self) -> None:
        super().__init__()
        self.constants: set[int] = set()  # the ints that they name
        self.tells_tensors_apart = False  # the code may know one tensor from another with the same spec
        self._seen: set[CodeType] = set()
        self._askers: dict[Any, tuple[dict[str, Any], Any]] = {}  # the globals of code that asks for classes, and how

    def apply(self, rollback: Rollback) -> None:
        super().apply(rollback)
        for asker in self._askers.values():
            shadow(*asker, rollback)

    def watch(self, footprint: Footprint | None, rollback: Rollback) -> None:
        """Sees each function that is called. A `footprint` gets their instructions too, which is much slower."""

        def on_step(frame: FrameType, event: str, arg: Any) -> Any:
            if event == "opcode" and footprint is not None:
                footprint.add((frame.f_code, frame.f_lasti))
            return on_step

        def on_call(frame: FrameType, event: str, arg: Any) -> Any:
            if event != "call":
                return None
            code = frame.f_code
            if code is _HASH and frame.f_back and is_own_frame(frame.f_back):
                self.tells_tensors_apart = True
            if not is_users(code.co_filename) or active_tracer() is None:
                return None
            if "type" in code.co_names and (is_own_code(code.co_filename) or _names_tensor(frame)):
                self._shadow(frame.f_globals, type, rollback)
            if not is_own_frame(frame):
                return None
            if "isinstance" in code.co_names:
                self._shadow(frame.f_globals, isinstance, rollback)
            if code not in self._seen:
                self._seen.add(code)
                self.tells_tensors_apart |= inspects_tensors(frame, _syntax(code))
            if not _can_tell(code):
                return None
            self._note(frame)
            if footprint is None:
                return None
            frame.f_trace = on_step  # Python 3.13 ignores the next line without it
            frame.f_trace_opcodes = True
            return on_step

        if footprint is None and sys.getprofile() is None:  # under `settrace`, no call of a module is replayed
            rollback.add(sys.setprofile, None)
            return sys.setprofile(on_call)
        sys._getframe().f_trace_opcodes = True  # Python 3.12 reports steps only if some frame has asked before
        rollback.add(sys.settrace, sys.gettrace())
        sys.settrace(on_call)

    def _shadow(self, namespace: dict[str, Any], builtin: Any, rollback: Rollback) -> None:
        self._askers[id(namespace), builtin] = namespace, builtin
        shadow(namespace, builtin, rollback)

    def _note(self, frame: FrameType) -> None:
        self.namespaces[id(frame.f_globals)] = frame.f_globals
        named = [frame.f_globals.get(name) for name in frame.f_code.co_names]
        written = [node.value for node in _syntax(frame.f_code) if isinstance(node, ast.Constant)]
        values: list[Any] = [*frame.f_code.co_consts, *written, *named]  # the compiler folds `2**9` into a constant
        self.constants.update(x for x in _members(values) if type(x) is int)


@lru_cache(1 << 12)
def _can_tell(code: CodeType) -> bool:
    if not _ASKS.isdisjoint(code.co_names):
        return True
    nodes = _syntax(code)
    return not nodes or any(isinstance(node, ast.MatchClass) or _tests_identity(node) for node in nodes)


@lru_cache(1 << 12)
def _syntax(code: CodeType) -> list[ast.AST]:
    """The nodes on the lines of the code. There are none without source."""
    found = statements(code, code.co_firstlineno) if code.co_name != "<module>" else ()
    lines = {line for *_, line in code.co_lines()}
    return [node for statement in found for node in ast.walk(statement) if getattr(node, "lineno", 0) in lines]


def _names_tensor(frame: FrameType) -> bool:
    """Whether the function mentions the class of a tensor or of a parameter, alone or in a tuple."""
    named = [
        frame.f_globals.get(name, vars(torch).get(name, vars(torch.nn).get(name))) for name in frame.f_code.co_names
    ]
    return any(x is torch.Tensor or x is torch.nn.Parameter for x in _members(named))


def _members(values: list[Any]) -> list[Any]:
    return [x for value in values for x in (value if type(value) in (tuple, frozenset) else (value,))]


def _tests_identity(node: ast.AST) -> bool:
    """`is None` tells nothing about a number."""
    if not isinstance(node, ast.Compare):
        return False
    tests = zip(node.ops, node.comparators, strict=True)
    return any(isinstance(op, (ast.Is, ast.IsNot)) and getattr(other, "value", ...) is not None for op, other in tests)
