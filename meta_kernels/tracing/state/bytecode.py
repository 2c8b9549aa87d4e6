"""What the traced code is about to do, read from its bytecode: raise, catch, leave a loop, or print."""

from __future__ import annotations

import builtins
import dis
import re
import sys
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any

from meta_kernels.tracing.state.frames import is_entry, is_ours, is_users

_GO_BETWEENS = ("__bool__", "__torch_function__", "__contains__", "__int__", "__index__", "__float__", "bool_")
_RAISE_TO_SIGNAL = ("__next__", "__getitem__", "__getattr__")
_LEAVES = ("JUMP", "RETURN", "YIELD", "FOR_ITER", "SEND", "RERAISE")
_SHOWS = re.compile(r"p?print|debug|info|error|exception|critical|log|write|echo|.*(warn|assert|check).*")
# Functions whose text is their caller's to use.
PASS_TEXT_ON = ("__repr__", "__str__", "__format__", "<genexpr>", "<listcomp>", "<lambda>")

Names = tuple[tuple[str, ...], ...]  # dotted names, such as those of an `except` clause


def asking_frame() -> FrameType:
    """The innermost frame that is neither ours nor one of torch's ways to a number."""
    frame = sys._getframe(1)
    while frame.f_back and (is_ours(frame.f_code.co_filename) or frame.f_code.co_name in _GO_BETWEENS):
        frame = frame.f_back
    return frame


def users_frames() -> Iterator[FrameType]:
    """Those of the traced code that are outside torch, innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not is_entry(frame.f_code.co_filename):
        if is_users(frame.f_code.co_filename):
            yield frame
        frame = frame.f_back


@lru_cache(512)
def instructions(code: CodeType) -> tuple[list[dis.Instruction], dict[int, int]]:
    """They come with the position of each offset."""
    steps = [step for step in dis.get_instructions(code) if step.opname not in ("EXTENDED_ARG", "NOT_TAKEN", "NOP")]
    positions, at = {}, 0
    for offset in range(0, steps[-1].offset + 2, 2):
        at += steps[at].offset < offset
        positions[offset] = at
    return steps, positions


def _sides(code: CodeType, offset: int) -> dict[bool, int] | None:
    """The position that each answer leads to, if the instruction tests something."""
    steps, positions = instructions(code)
    at = positions[offset]
    at += steps[at].opname in ("COMPARE_OP", "TO_BOOL")
    jump = steps[at]
    if not jump.opname.startswith("POP_JUMP") or not jump.opname.endswith(("IF_TRUE", "IF_FALSE")):
        return None
    jumps_if = jump.opname.endswith("IF_TRUE")
    return {jumps_if: positions[jump.argval], not jumps_if: at + 1}


@lru_cache(4096)
def way_on(code: CodeType, offset: int, is_equality: bool) -> bool | None:
    """The answer that does not raise, if the instruction tests something and the other answer raises at once."""
    if code.co_name in _RAISE_TO_SIGNAL or (sides := _sides(code, offset)) is None:
        return None
    if _raises(code, sides[True]) == _raises(code, sides[False]):
        return None
    steps, positions = instructions(code)
    test, answer = steps[positions[offset]], _raises(code, sides[False])
    # A comparison asks for a truth as it goes through tuples, and from Python 3.13 also for that of its result.
    if test.opname != "COMPARE_OP" or not (is_equality or not test.argrepr.startswith("bool(")):
        return answer
    return True if test.argval == ("==" if answer else "!=") else None


def _straight(code: CodeType, at: int) -> Iterator[dis.Instruction]:
    """The instructions that surely run from a position on. The last one branches, returns or raises."""
    steps, positions = instructions(code)
    while True:
        yield (step := steps[at])
        if step.opname == "JUMP_FORWARD":
            at = positions[step.argval]
        elif step.opname == "RAISE_VARARGS" or any(word in step.opname for word in _LEAVES):
            return
        else:
            at += 1


def _raises(code: CodeType, at: int) -> bool:
    *_, last = _straight(code, at)
    return last.opname == "RAISE_VARARGS"


@lru_cache(4096)
def way_out(code: CodeType, offset: int) -> bool | None:
    """The answer that ends a `while` loop, if the instruction is a test that can."""
    if (sides := _sides(code, offset)) is None:
        return None
    steps, positions = instructions(code)
    loops = [(s.argval, s.offset) for s in steps if "BACKWARD" in s.opname and s.argval <= offset <= s.offset]
    start = max([start for start, _ in loops], default=None)
    if start is None or steps[positions[start]].opname == "FOR_ITER":
        return None
    end = max(end for first, end in loops if first == start)

    def leaves(at: int) -> bool:
        ahead = list(_straight(code, at))
        return "RETURN" in ahead[-1].opname or any(not start <= step.offset <= end for step in ahead)

    return None if leaves(sides[True]) == leaves(sides[False]) else leaves(sides[True])


def may_be_caught(kind: type[BaseException] | None = None) -> bool:
    """Whether the traced code would go on after such an exception here. None stands for any class."""
    for frame in users_frames():
        for names in _handlers(frame.f_code, frame.f_lasti):
            caught = [_looked_up(frame, name) for name in names]
            if kind is None or not caught or any(not _is_classes(each) or issubclass(kind, each) for each in caught):
                return True
    return False


def _is_classes(value: Any) -> bool:
    return isinstance(value, type) or (type(value) is tuple and all(map(_is_classes, value)))


def _looked_up(frame: FrameType, name: tuple[str, ...]) -> Any:
    value = frame.f_globals.get(name[0], getattr(builtins, name[0], None))
    for attribute in name[1:]:
        value = getattr(value, attribute, None)
    return value


@lru_cache(4096)
def _handlers(code: CodeType, offset: int) -> tuple[Names, ...]:
    """The classes of each `except` clause around the instruction that does not raise again. Empty stands for all."""
    if not code.co_exceptiontable:
        return ()
    steps, positions = instructions(code)
    table = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    found: list[Names] = []
    seen = {-1}
    while (offset := next((row.target for row in table if row.start <= offset < row.end), -1)) not in seen:
        seen.add(offset)
        at = positions[offset]
        if steps[at].opname != "PUSH_EXC_INFO":
            continue
        if steps[at + 1].opname != "WITH_EXCEPT_START":
            found += _clauses(code, at + 1)
        elif "suppress" in code.co_names:
            found.append(())
    return tuple(found)


def _clauses(code: CodeType, at: int) -> Iterator[Names]:
    steps, positions = instructions(code)
    while steps[at].opname != "POP_TOP":  # which starts a bare `except`
        head = list(_straight(code, at))
        if len(head) < 2 or head[-2].opname not in ("CHECK_EXC_MATCH", "CHECK_EG_MATCH"):
            return  # a `finally`, or the end of the clauses
        names: list[tuple[str, ...]] = []
        for step in head[:-2]:
            if step.opname == "LOAD_ATTR" and names:
                names[-1] += (step.argval,)
            elif step.opname != "BUILD_TUPLE":
                names.append((step.argval if step.opname in ("LOAD_GLOBAL", "LOAD_NAME") else "",))
        if not _raises(code, at + len(head)):
            yield tuple(names)
        at = positions[head[-1].argval]
    if not _raises(code, at):
        yield ()


@lru_cache(4096)
def is_formatting(code: CodeType, offset: int) -> bool:
    """Whether the result of the call at the offset goes straight into an f-string."""
    steps, positions = instructions(code)
    ahead = [step.opname for step in steps[positions.get(offset, len(steps) - 1) :][:4]]
    names = [name for name in ahead if name not in ("PRECALL", "CALL", "LOAD_CONST")]
    return bool(names) and names[0].startswith("FORMAT_")


@lru_cache(4096)
def is_in_message(code: CodeType, offset: int) -> bool:
    """Whether the instruction is part of a `raise`, or of a statement that prints, logs, warns or asserts."""
    steps, positions = instructions(code)
    at = positions.get(offset, len(steps) - 1)
    here = steps[at].positions
    if here is None or here.col_offset is None:
        return False
    for index in range(at, len(steps) - 1):
        step, is_statement = steps[index], steps[index + 1].opname in ("POP_TOP", "RETURN_VALUE")
        if step.opname == "RAISE_VARARGS" and _spans(step, here):
            return True
        if step.opname.startswith("CALL") and is_statement and _spans(step, here):
            return _SHOWS.fullmatch(_callee(steps, index)) is not None
    return _raises(code, at) or _is_kept_for_messages(code, at)


def _is_kept_for_messages(code: CodeType, at: int) -> bool:
    """Whether the text goes into a local variable, which only messages use."""
    steps = instructions(code)[0]
    name = _variable_for(steps, at)
    uses = [
        index for index, step in enumerate(steps) if name and step.opname.startswith("LOAD_") and _names(step, name)
    ]
    others = [steps[index] for index in uses if _variable_for(steps, index) != name]
    return bool(others) and all(
        _variable_for(steps, steps.index(s)) is None and is_in_message(code, s.offset) for s in others
    )


def _names(step: dis.Instruction, name: str) -> bool:
    is_local = "FAST" in step.opname or step.opname in ("LOAD_DEREF", "LOAD_CLOSURE")
    return is_local and name in (step.argval if type(step.argval) is tuple else (step.argval,))


def _variable_for(steps: list[dis.Instruction], at: int) -> str | None:
    """The one that takes the text, if nothing is done with it on the way but to join more on."""
    for step in steps[at + 1 :]:
        if step.opname == "STORE_FAST":
            return str(step.argval)
        is_join = step.opname == "BINARY_OP" and step.argrepr in ("+", "+=")
        if not (is_join or step.opname.startswith(("LOAD_", "FORMAT_", "BUILD_STRING", "CONVERT_VALUE"))):
            return None
    return None


@lru_cache(4096)
def called_name(code: CodeType, offset: int) -> str:
    """The name that the instruction calls, if it does."""
    steps, positions = instructions(code)
    at = positions.get(offset, len(steps) - 1)
    calls = [index for index in (at, at - 1) if "CALL" in steps[index].opname]
    return _callee(steps, calls[0]) if calls else ""


@lru_cache(4096)
def compared_with(code: CodeType, offset: int) -> tuple[str, int] | None:
    """The relation and the constant, if the result of a call of `len` or `int` is only tested."""
    if called_name(code, offset) not in ("len", "int"):
        return None
    steps, positions = instructions(code)
    at = positions[offset]
    first, second = (steps[at + 1 + (steps[at].opname == "PRECALL") :] + steps[-1:] * 2)[:2]
    if first.opname in ("TO_BOOL", "UNARY_NOT") or first.opname.endswith(("IF_TRUE", "IF_FALSE")):
        return "!=", 0
    is_constant = first.opname in ("LOAD_CONST", "LOAD_SMALL_INT") and type(first.argval) is int
    return (second.argval, first.argval) if is_constant and second.opname == "COMPARE_OP" else None


def _spans(step: dis.Instruction, inner: Any) -> bool:
    outer: Any = step.positions
    if outer is None or outer.col_offset is None:
        return False
    starts_first = (outer.lineno, outer.col_offset) <= (inner.lineno, inner.col_offset)
    return starts_first and (inner.end_lineno, inner.end_col_offset) <= (outer.end_lineno, outer.end_col_offset)


def _callee(steps: list[dis.Instruction], call: int) -> str:
    """The last part of the name that is called. Its instructions start where the call's source does."""

    def start(step: Any) -> Any:
        return step.positions.lineno, step.positions.col_offset

    names = [s.argval for s in steps[:call] if s.opname.startswith("LOAD_") and start(s) == start(steps[call])]
    return str(names[-1]) if names else ""
