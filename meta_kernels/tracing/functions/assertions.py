"""Tells an assertion from a branch.

`assert n <= 512` and `if (ids < 0).any(): raise ...` have only one way to go on, so their condition is a
requirement. It needs no hint, and no values.
"""

from __future__ import annotations

import dis
import sys
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any

from meta_kernels.core.scope import Scope
from meta_kernels.tracing.state.frames import is_entry, is_ours, is_users
from symbolic import Cond

_GO_BETWEENS = ("__bool__", "__torch_function__")
_RAISE_TO_SIGNAL = ("__next__", "__getitem__", "__getattr__")
_LEAVES = ("JUMP", "RETURN", "YIELD", "FOR_ITER", "SEND", "RERAISE")


def truth(scope: Scope, condition: Any, *, is_equality: bool = False) -> bool:
    """`bool(condition)`, for the innermost line that is not ours. `is_equality` if it is two sizes' `==`."""
    if not isinstance(condition, Cond):
        return bool(condition)
    condition = scope.simplify(condition)
    if isinstance(condition, Cond):
        frame: Any = sys._getframe(1)
        while frame.f_back and (is_ours(frame.f_code.co_filename) or frame.f_code.co_name in _GO_BETWEENS):
            frame = frame.f_back
        needed = _way_on(frame.f_code, frame.f_lasti, is_equality)
        if needed is not None and not _may_be_caught(frame):
            wanted = condition if needed else ~condition
            if scope.is_possible(wanted):  # if not, the user's own exception is the best report
                scope.require(wanted, "the code raises unless `{}`", (wanted,))
                return needed
    return bool(condition)


@lru_cache(512)
def _instructions(code: CodeType) -> tuple[list[dis.Instruction], dict[int, int]]:
    """They come with the position of each offset."""
    steps = [step for step in dis.get_instructions(code) if step.opname not in ("EXTENDED_ARG", "NOT_TAKEN", "NOP")]
    positions, at = {}, 0
    for offset in range(0, steps[-1].offset + 2, 2):
        at += steps[at].offset < offset
        positions[offset] = at
    return steps, positions


@lru_cache(4096)
def _way_on(code: CodeType, offset: int, is_equality: bool) -> bool | None:
    """The answer that does not raise, if the instruction tests something and the other answer raises at once."""
    if code.co_name in _RAISE_TO_SIGNAL:
        return None
    steps, positions = _instructions(code)
    at = positions[offset]
    test = steps[at]
    # A comparison asks for a truth as it goes through tuples, and from Python 3.13 also for that of its result.
    is_of_members = test.opname == "COMPARE_OP" and (is_equality or not test.argrepr.startswith("bool("))
    at += test.opname in ("COMPARE_OP", "TO_BOOL")
    jump = steps[at]
    if not jump.opname.startswith("POP_JUMP") or not jump.opname.endswith(("IF_TRUE", "IF_FALSE")):
        return None
    taken, skipped = _raises(code, positions[jump.argval]), _raises(code, at + 1)
    if taken == skipped:
        return None
    way_on = jump.opname.endswith("IF_TRUE") is skipped
    if not is_of_members:
        return way_on
    return True if test.argval == ("==" if way_on else "!=") else None


def _raises(code: CodeType, at: int) -> bool:
    steps, positions = _instructions(code)
    while steps[at].opname != "RAISE_VARARGS":
        if steps[at].opname == "JUMP_FORWARD":
            at = positions[steps[at].argval]
        elif any(word in steps[at].opname for word in _LEAVES):
            return False
        else:
            at += 1
    return True


def _may_be_caught(frame: FrameType | None) -> bool:
    while frame is not None and not is_entry(frame.f_code.co_filename):
        if is_users(frame.f_code.co_filename) and _is_in_try(frame.f_code, frame.f_lasti):
            return True
        frame = frame.f_back
    return False


@lru_cache(4096)
def _is_in_try(code: CodeType, offset: int) -> bool:
    """Whether an `except` clause covers the instruction. `with` and `finally` hand the exception on."""
    steps, positions = _instructions(code)
    table = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    seen = {-1}
    while (offset := next((row.target for row in table if row.start <= offset < row.end), -1)) not in seen:
        seen.add(offset)
        names = [step.opname for step in steps[positions[offset] :]]
        if names[0] == "PUSH_EXC_INFO" and names[1] != "WITH_EXCEPT_START":
            clause = names[: names.index("RERAISE")]
            if names[1] == "POP_TOP" or "CHECK_EXC_MATCH" in clause:
                return True
    return False
