"""Where each answer to a truth test leads.

This alone is read from the code's jumps. Syntax cannot tell it: Python 3.11 gives `a` and `b` in `if a and b` one
position, and an assertion must stay one in code without source. A test that is not recognised is an ordinary branch.
"""

from __future__ import annotations

import ast
import bisect
import dis
import sys
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FrameType

from meta_kernels.device.state.frames import is_ours
from meta_kernels.tracing.source.syntax import ancestors, callee, current_node, node_at, parent

_BLOCKS = (ast.Try, ast.TryStar, ast.With, ast.AsyncWith)
_CONVERSIONS = ("__bool__", "__torch_function__", "__contains__", "__int__", "__index__", "__float__", "bool_")


def asking_frame() -> FrameType:
    """The innermost frame that is neither ours nor one of torch's ways to a number."""
    frame = sys._getframe(1)
    while frame.f_back and (is_ours(frame.f_code.co_filename) or frame.f_code.co_name in _CONVERSIONS):
        frame = frame.f_back
    return frame


class _Flow:
    """The control flow of a code object, without its exception handlers. A step is an index into `steps`."""

    def __init__(self, code: CodeType) -> None:
        self._code = code
        self.steps = [step for step in dis.get_instructions(code) if step.opcode != dis.EXTENDED_ARG]
        self._offsets = [step.offset for step in self.steps]

    def running(self, offset: int) -> int:
        return bisect.bisect_right(self._offsets, offset) - 1

    def target(self, jump: int) -> int:
        return bisect.bisect_left(self._offsets, self.steps[jump].argval)

    def sides(self, at: int) -> dict[bool, int] | None:
        """The step that each answer leads to, if this one tests something."""
        at += self.steps[at].opname in ("COMPARE_OP", "TO_BOOL")
        name = self.steps[at].opname
        if not name.startswith("POP_JUMP") or not name.endswith(("IF_TRUE", "IF_FALSE")):
            return None
        jumps_if = name.endswith("IF_TRUE")
        return {jumps_if: self.target(at), not jumps_if: at + 1}

    def reachable(self, start: int, within: range) -> Iterator[int]:
        pending, seen = [start], set()
        while pending:
            if (at := pending.pop()) not in seen and at in within:
                seen.add(at)
                yield at
                step = self.steps[at]
                if step.opcode in dis.hasjrel:
                    pending.append(self.target(at))
                if "_IF_" in step.opname or not step.opname.startswith(("JUMP", "RAISE", "RERAISE", "RETURN_")):
                    pending.append(at + 1)

    def always_raises(self, start: int, origin: int) -> bool:
        """Whether every path from `start` ends in a `raise`, which is in no `try` or `with` that `origin` is not in."""
        raises = []
        for at in self.reachable(start, range(len(self.steps))):
            if (name := self.steps[at].opname).startswith(("RETURN", "YIELD")):
                return False
            raises += [at] if name == "RAISE_VARARGS" else []
        return bool(raises) and all(self._blocks(at) <= self._blocks(origin) for at in raises)

    def _blocks(self, at: int) -> set[ast.AST]:
        node = node_at(self._code, self.steps[at].offset) if self._code.co_exceptiontable else None
        return {block for _, block in ancestors(node) if isinstance(block, _BLOCKS)} if node else set()


_flow = lru_cache(512)(_Flow)


@lru_cache(4096)
def always_raises(code: CodeType, offset: int) -> bool:
    """Whether every path from the instruction ends in a `raise`."""
    flow = _flow(code)
    return flow.always_raises(at := flow.running(offset), at)


def is_testing(frame: FrameType) -> bool:
    """Whether the frame is about to jump on a truth value."""
    flow = _flow(frame.f_code)
    return flow.sides(flow.running(frame.f_lasti)) is not None


def non_raising_branch(frame: FrameType, is_equality: bool) -> bool | None:
    """The answer that goes on, if the frame tests something and the other answer always raises."""
    is_call = "bool" in frame.f_code.co_names and callee(frame) is bool
    if is_call and isinstance(parent(current_node(frame)), ast.Return):  # a predicate, whose caller makes the test
        if frame.f_back is None or getattr(callee(frame.f_back), "__code__", None) is not frame.f_code:
            return None
        frame = frame.f_back
    return _non_raising_branch(frame.f_code, frame.f_lasti, is_call, is_equality)


@lru_cache(4096)
def _non_raising_branch(code: CodeType, offset: int, is_call: bool, is_equality: bool) -> bool | None:
    flow = _flow(code)
    at = flow.running(offset)
    if is_call and "CALL" in (name := flow.steps[at].opname):  # the test is of its result
        at += 2 if name == "PRECALL" else 1
        if flow.steps[at].opname == "COMPARE_OP":
            return None
    if (sides := flow.sides(at)) is None:
        return None
    if (answer := flow.always_raises(sides[False], at)) == flow.always_raises(sides[True], at):
        return None
    test = flow.steps[at]
    # A comparison asks for a truth as it goes through tuples, and from Python 3.13 also for that of its result.
    if test.opname != "COMPARE_OP" or (not is_equality and test.argrepr.startswith("bool(")):
        return answer
    return True if test.argval == ("==" if answer else "!=") else None


@lru_cache(4096)
def loop_exit_branch(code: CodeType, offset: int) -> bool | None:
    """The answer that ends a `while` loop, if the instruction is a test that can."""
    flow = _flow(code)
    if (sides := flow.sides(test := flow.running(offset))) is None:
        return None
    jumps = [(flow.target(at), at) for at, step in enumerate(flow.steps) if step.opcode in dis.hasjrel]
    start = max([first for first, last in jumps if first <= test <= last], default=None)
    if start is None or flow.steps[start].opname == "FOR_ITER":
        return None
    loop = range(start, max(last for first, last in jumps if first == start) + 1)
    stays = {answer: start in flow.reachable(side, loop) for answer, side in sides.items()}
    return None if stays[True] == stays[False] else stays[False]
