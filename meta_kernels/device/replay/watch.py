"""Watches which lines of the program a call runs. Their names say what it can have read or written."""

from __future__ import annotations

import builtins
import dis
import inspect
import sys
import threading
import warnings
from collections.abc import Callable
from functools import lru_cache, partial
from types import CodeType, FrameType
from typing import Any, NamedTuple, cast

from meta_kernels.compat import replay as compat
from meta_kernels.compat.patching import Rollback, with_rollback
from meta_kernels.device.state.frames import is_ours, is_the_commands

_MONITORING: Any = getattr(sys, "monitoring", None)  # before Python 3.12, `settrace` must do
_TOOL = 4  # one of the two ids that Python gives no meaning
# Our stand-ins for builtins and for `math` call the program's special methods, as the originals do.
_SHADOWS, _CONVERSIONS = ("ask", "_isinstance"), ("__float__", "__int__", "__index__", "__ceil__", "__floor__")
NOTED = ("getattr", "hasattr")  # the builtins whose arguments a watch notes
_MOST_LINES = 20_000  # that a call may run; more are an import or a solver, which a watch would slow down
_WATCHING: dict[str, Watch] = {}  # one at a time, since the events are the whole process's


class Names(NamedTuple):
    attributes: frozenset[str]
    globals: frozenset[str]
    cells: frozenset[str]
    imports: frozenset[str]


class Lines:
    """Those that ran, by the id of their code, and the attributes that were asked for by a string."""

    def __init__(self) -> None:
        self.codes: dict[int, CodeType] = {}
        self.numbers: set[tuple[int, int]] = set()
        self.asked: set[str] = set()
        self._names: dict[int, Names] = {}

    def covers(self, other: Lines) -> bool:
        return self.numbers >= other.numbers and self.asked >= other.asked and self.codes.keys() >= other.codes.keys()

    def names(self, code: CodeType) -> Names:
        """On its lines that ran, and on those of the functions inside it."""
        if id(code) not in self._names:
            found = [names for line, names in _names_by_line(code).items() if (id(code), line) in self.numbers]
            found += [self.names(each) for each in code.co_consts if id(each) in self.codes]
            self._names[id(code)] = Names(*[frozenset().union(*[each[at] for each in found]) for at in range(4)])
        return self._names[id(code)]


@lru_cache(1 << 12)
def _names_by_line(code: CodeType) -> dict[int, Names]:
    found: dict[int, list[set[str]]] = {}
    for step in dis.get_instructions(code):
        if step.positions is None or step.positions.lineno is None:
            continue
        attributes, variables, cells, imports = found.setdefault(step.positions.lineno, [set() for _ in range(4)])
        if step.opname == "IMPORT_NAME":
            imports.add(step.argval)
        elif step.opcode in dis.hasname:
            (variables if step.opname.endswith(("GLOBAL", "NAME")) else attributes).add(step.argval)
        elif type(step.argval) is str and step.argval in code.co_freevars:
            cells.add(step.argval)
        elif step.opname == "MATCH_CLASS":  # a pattern reads attributes without naming them so
            attributes.add("__match_args__")
    return {line: Names(*map(frozenset, names)) for line, names in found.items()}


@lru_cache(1 << 12)
def _is_machinery(file: str) -> bool:
    """`inert` says which of its functions the program may call."""
    if is_ours(file):
        return not is_the_commands(file)
    return file.startswith((*compat.PURE_FILES, *compat.SYMBOL_FILES, inspect.__file__))


def is_watched(code: CodeType) -> bool:
    return not _is_machinery(code.co_filename) and id(code) not in compat.CALL_PATH


def can_watch() -> bool:
    """A debugger, or anything else that follows the lines, is to see them all."""
    if sys.gettrace() is not None:
        return False
    if _MONITORING is None:
        return True
    return not _MONITORING.get_tool(_MONITORING.DEBUGGER_ID) and _MONITORING.get_tool(_TOOL) in (None, __name__)


class Watch:
    def __init__(self) -> None:
        self.lines, self.has_warned, self._left = Lines(), False, _MOST_LINES
        self._thread, self._rollback, self._is_importing = threading.get_ident(), Rollback(), False
        self._stop: Callable[[], None] = partial(sys.settrace, None)

    def run(self, work: Callable[[], Any]) -> Any:
        """`lines` ends empty if another thread is watching, or if too many have run."""

        def watched(rollback: Rollback) -> Any:
            self._rollback = rollback
            rollback.add(self._leave)
            if _WATCHING.setdefault("watch", self) is self:
                filters, noting = cast(list[Any], warnings.filters), ("ignore", self, Warning, None, 0)
                rollback.add(lambda: filters.remove(noting) if noting in filters else None)
                filters.insert(0, noting)
                self._monitor(rollback) if _MONITORING else self._trace(rollback)
            return enter(work)

        return with_rollback(watched)

    def match(self, message: str) -> None:
        """As the pattern of a filter that takes no warning, it hears of torch's too."""
        self.has_warned = True

    def _leave(self) -> None:
        if _WATCHING.get("watch") is self:
            del _WATCHING["watch"]

    def _shadow(self, frame: FrameType) -> None:
        """Globals are looked up before builtins. A module that is being imported might keep what it finds there."""
        self._is_importing |= frame.f_code.co_name == "<module>"
        for name in () if self._is_importing else NOTED:
            if name in frame.f_code.co_names and name not in frame.f_globals:
                self._rollback.add(frame.f_globals.pop, name, None)
                frame.f_globals[name] = self._noting(getattr(builtins, name))

    def _noting(self, original: Callable[..., Any]) -> Callable[..., Any]:
        def ask(owner: Any, name: str, /, *default: Any) -> Any:
            self.lines.asked.add(name)
            return original(owner, name, *default)

        return ask

    def _takes(self, frame: FrameType) -> bool:
        """Whether a frame that starts is the program's, and not one that our machinery has called."""
        code, caller = frame.f_code, frame.f_back
        while caller and id(caller.f_code) not in self.lines.codes and caller.f_code is not enter.__code__:
            is_passed_on = code.co_name in _CONVERSIONS or caller.f_code.co_name in _SHADOWS
            if _is_machinery(caller.f_code.co_filename) and not is_passed_on:
                return False
            caller = caller.f_back
        if threading.get_ident() != self._thread:
            return False
        self.lines.codes[id(code)] = code
        self._shadow(frame)
        return True

    def _note_line(self, frame: FrameType, *_: Any) -> Any:
        self._left -= 1
        if not self._left:
            self._stop()
            self.lines = Lines()
        self.lines.numbers.add((id(frame.f_code), frame.f_lineno))
        if "__getattribute__" in frame.f_code.co_names:  # the name that it hands on is in a variable
            self.lines.asked.update(x for x in frame.f_locals.values() if type(x) is str)

    def _monitor(self, rollback: Rollback) -> None:
        events, codes = _MONITORING.events, self.lines.codes

        def on_start(code: CodeType, offset: int) -> Any:
            if not is_watched(code):
                return _MONITORING.DISABLE
            if id(code) not in codes and self._takes(sys._getframe(1)):
                _MONITORING.set_local_events(_TOOL, code, events.LINE)
            return None

        def stop() -> None:
            if _MONITORING.get_tool(_TOOL) != __name__:
                return
            _MONITORING.set_events(_TOOL, 0)
            for event in (events.PY_START, events.LINE):
                _MONITORING.register_callback(_TOOL, event, None)
            for code in codes.values():
                _MONITORING.set_local_events(_TOOL, code, 0)
            _MONITORING.free_tool_id(_TOOL)

        self._stop = stop
        rollback.add(stop)
        _MONITORING.use_tool_id(_TOOL, __name__)
        _MONITORING.register_callback(_TOOL, events.PY_START, on_start)
        _MONITORING.register_callback(_TOOL, events.LINE, lambda *_: self._note_line(sys._getframe(1)))
        _MONITORING.set_events(_TOOL, events.PY_START)

    def _trace(self, rollback: Rollback) -> None:
        rollback.add(self._stop)
        sys.settrace(lambda frame, *_: self._note_line if is_watched(frame.f_code) and self._takes(frame) else None)


def enter(work: Callable[[], Any]) -> Any:
    """What it calls is the program's."""
    return work()


def unwatched(work: Callable[..., Any], *args: Any) -> Any:
    """For our own machinery, which `settrace` would slow down."""
    if (follow := sys.gettrace()) is None:
        return work(*args)
    try:
        sys.settrace(None)
        return work(*args)
    finally:
        sys.settrace(follow)
