"""Whether the traced code would go on after an exception."""

from __future__ import annotations

import ast
import contextlib
import inspect
import sys
from collections.abc import Iterator
from functools import lru_cache
from types import FrameType, FunctionType, MethodType
from typing import Any

from meta_kernels.device.state.frames import is_entry, is_torchs, is_users
from meta_kernels.tracing.source.syntax import (
    UNKNOWN,
    Names,
    ancestors,
    current_node,
    definition,
    frame_names,
    function_names,
    own_nodes,
    resolve,
)

Kind = type[BaseException] | None  # None stands for any class

# Python itself catches these: in `getattr` and `hasattr`, and at the end of an iteration.
_SIGNALS = (AttributeError, StopIteration, StopAsyncIteration)
_PROTOCOLS = {"__getitem__": IndexError, "__next__": StopIteration, "__getattr__": AttributeError}
_SAMPLE: Any = contextlib.contextmanager(lambda: iter(()))
_MAKES_MANAGER, _GeneratorManager = _SAMPLE.__code__, type(_SAMPLE())
_DECORATED = contextlib.ContextDecorator()(iter).__code__
_MAX_DEPTH = 4  # of functions that return a context manager


def may_be_caught(kind: Kind = None) -> bool:
    """Whether the traced code may go on, if such an exception is raised here."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not is_entry((code := frame.f_code).co_filename):
        if code is _DECORATED:
            if _instance_suppresses(frame_names(frame)["self"], kind):
                return True
        elif is_users(code.co_filename):
            if code.co_name in _PROTOCOLS and (kind is None or issubclass(kind, _PROTOCOLS[code.co_name])):
                return True
            if code.co_exceptiontable and code.co_name not in ("<genexpr>", "<lambda>"):
                if (node := current_node(frame)) is None:
                    return True
                if _blocks(node):
                    is_caught, kind = _unwind(node, frame_names(frame), kind)
                    if is_caught:
                        return True
        frame = frame.f_back
    return False


def may_signal(frame: FrameType) -> bool:
    """Whether the frame's function names an exception that Python itself may catch."""
    named = (frame.f_globals.get(name, frame.f_builtins.get(name)) for name in frame.f_code.co_names)
    return any(isinstance(value, type) and issubclass(value, _SIGNALS) for value in named)


@lru_cache(4096)
def _blocks(node: ast.AST) -> list[ast.AST]:
    """What an exception meets on its way out of the function: clauses, context managers, and a `finally` that jumps."""
    blocks: list[ast.AST] = []
    for child, block in ancestors(node):
        if isinstance(block, (ast.With, ast.AsyncWith)):
            blocks += reversed(block.items if child in block.body else block.items[: block.items.index(child)])  # type: ignore[arg-type]
        elif isinstance(block, (ast.Try, ast.TryStar)):
            blocks += block.handlers if child in block.body else []
            blocks += [block] if child not in block.finalbody and _jumps(block.finalbody) else []
    return blocks


def _jumps(body: list[ast.stmt]) -> bool:
    return any(isinstance(node, (ast.Return, ast.Break, ast.Continue)) for node in own_nodes(body))


def _unwind(node: ast.AST, names: Names, kind: Kind) -> tuple[bool, Kind]:
    """Whether the function may catch an exception from the node, and if not, the class that leaves it."""
    for block in _blocks(node):
        if isinstance(block, ast.withitem):
            if _suppresses(block.context_expr, names, kind):
                return True, kind
        elif not isinstance(block, ast.ExceptHandler):
            return True, kind
        elif block.type is None or _matches(kind, resolve(block.type, names)):
            if not isinstance(block.body[-1], ast.Raise) or _jumps(block.body):
                return True, kind
            for thrown in _raised(block):
                other = resolve(thrown.func if isinstance(thrown, ast.Call) else thrown, names)
                if isinstance(other, type) and issubclass(other, _SIGNALS):
                    return True, kind
                kind = None
    return False, kind


def _raised(clause: ast.ExceptHandler) -> Iterator[ast.expr]:
    """What the clause raises, other than the exception that it caught."""
    for node in own_nodes(clause.body):
        if isinstance(node, ast.Raise) and node.exc and getattr(node.exc, "id", "") != clause.name:
            yield node.exc


def _matches(kind: Kind, classes: Any) -> bool:
    if type(classes) is tuple:
        return any(_matches(kind, each) for each in classes)
    if not isinstance(classes, type):
        return True
    return issubclass(kind, classes) if kind else issubclass(classes, Exception) or classes is BaseException


def _suppresses(manager: ast.AST, names: Names, kind: Kind, depth: int = 0) -> bool:
    """Whether the context manager that an expression gives may swallow the exception."""
    if isinstance(manager, ast.IfExp):
        return any(_suppresses(side, names, kind, depth) for side in (manager.body, manager.orelse))
    if not isinstance(manager, ast.Call):
        return _instance_suppresses(resolve(manager, names), kind)
    callee = resolve(manager.func, names)
    if callee is contextlib.suppress:
        return _matches(kind, tuple(resolve(argument, names) for argument in manager.args))
    if isinstance(callee, type):
        return _class_suppresses(callee)
    if callee is open:
        return False
    function = callee.__func__ if type(callee) is MethodType else callee
    if type(function) is not FunctionType or depth > _MAX_DEPTH:
        return True
    if function.__code__ is _MAKES_MANAGER:
        generator = inspect.unwrap(function)
        return _generator_suppresses(generator if function is callee else MethodType(generator, callee.__self__), kind)
    if is_torchs(function.__code__.co_filename):
        return False
    results = _found(function, ast.Return)
    return not results or any(_suppresses(each.value, function_names(callee), kind, depth + 1) for each in results)


def _instance_suppresses(manager: Any, kind: Kind) -> bool:
    if type(manager) is _GeneratorManager:
        return _generator_suppresses(vars(manager).get("func"), kind)
    return manager is UNKNOWN or _class_suppresses(type(manager))


def _class_suppresses(manager: type) -> bool:
    """Whether its `__exit__` may return true."""
    leave = inspect.getattr_static(manager, "__exit__", None)
    if type(leave) is not FunctionType:
        return not inspect.ismethoddescriptor(leave)  # files and locks swallow nothing
    if is_torchs(leave.__code__.co_filename) or manager is contextlib.nullcontext:
        return False
    results = _found(leave, ast.Return)
    return results is None or any(each.value and resolve(each.value, {}) for each in results)


def _generator_suppresses(generator: Any, kind: Kind) -> bool:
    """For a function under `contextmanager`, which gets the exception at its `yield`."""
    function = generator.__func__ if type(generator) is MethodType else generator
    if type(function) is FunctionType and is_torchs(function.__code__.co_filename):
        return False
    pauses = _found(function, ast.Yield)
    return not pauses or any(_unwind(each, function_names(generator), kind) != (False, kind) for each in pauses)


@lru_cache(256)
def _found(function: Any, syntax: type[ast.AST]) -> list[Any] | None:
    """The function's own nodes of that class. None without source."""
    node = definition(function)
    return None if node is None else [each for each in own_nodes(node.body) if isinstance(each, syntax)]
