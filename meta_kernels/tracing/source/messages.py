"""Whether text, or a number, is only shown to people: printed, logged, warned of or raised."""

from __future__ import annotations

import ast
import inspect
import logging
import sys
import warnings
from contextvars import ContextVar
from types import FrameType, FunctionType, MethodType
from typing import Any

import torch

from meta_kernels.device.state.frames import is_torchs, is_users
from meta_kernels.tracing.source.branches import always_raises
from meta_kernels.tracing.source.handlers import may_be_caught
from meta_kernels.tracing.source.syntax import (
    Function,
    Names,
    current_node,
    definition,
    enclosing_function,
    frame_names,
    function_names,
    parent,
    resolve,
)

# Packages whose functions show their arguments.
_DISPLAYS = ("logging", "warnings", "traceback", "pprint", "rich", "tqdm", "loguru", "_pytest", "pdb", "bdb")
_FORMATTERS = ("traceback", "pprint", "reprlib")  # these may hand the text back
# What goes into one of these is used for nothing but the result.
_CARRIERS = (ast.JoinedStr, ast.FormattedValue, ast.BinOp, ast.Tuple, ast.List, ast.Dict, ast.Starred, ast.keyword)
_SCOPES: dict[Any, str] = {ast.Lambda: "<lambda>", ast.GeneratorExp: "<genexpr>", ast.ListComp: "<listcomp>"}
_CONVERTERS = (str, repr, format, round, float, list, tuple, str.format, str.join)
_CHECKS = ("_assert", "_check", "_check_index", "_check_value", "_check_type", "_check_with")
_CONSOLE: ContextVar[tuple[Any, ...]] = ContextVar("console", default=())


def note_console() -> None:
    """Call it as a trace starts. Code that redirects its own output later may read it back."""
    _CONSOLE.set((sys.stdout, sys.stderr))


def is_only_shown(frame: FrameType) -> bool:
    """Whether what the frame is computing ends in a message, and nowhere else."""
    package, caller = _package(frame.f_globals.get("__name__")), frame.f_back
    if package in _FORMATTERS and caller is not None and is_users(caller.f_code.co_filename):
        return is_only_shown(caller)
    if package in (*_DISPLAYS, *_FORMATTERS, "einops"):
        return True
    if always_raises(frame.f_code, frame.f_lasti) and not may_be_caught():
        return True
    if (node := current_node(frame)) is None:
        return False
    uses = _Uses(frame_names(frame), frame)
    return (isinstance(node, ast.Call) and uses.displays(node)) or uses.are_shown(node)


def is_formatted(frame: FrameType) -> bool:
    """Whether the result of the frame's call goes straight into an f-string."""
    node = current_node(frame)
    return node is not None and isinstance(parent(node), ast.FormattedValue)


def is_display(call: ast.Call, names: Names) -> bool:
    return _Uses(names, None).displays(call)


def _package(module: Any) -> str:
    return str(module).partition(".")[0]


class _Uses:
    """Follows a value through one function. `frame` runs it, if any does."""

    def __init__(self, names: Names, frame: FrameType | None, seen: set[Any] | None = None) -> None:
        self._names, self._frame, self._seen = names, frame, set() if seen is None else seen

    def are_shown(self, node: ast.AST) -> bool:
        match user := parent(node):
            case ast.Raise():
                return True
            case ast.Assert(msg=message):
                return node is message
            case ast.Assign(targets=[ast.Name(name)]) | ast.AugAssign(ast.Name(name)) | ast.AnnAssign(ast.Name(name)):
                return self.variable_is_shown(name, enclosing_function(user))
            case ast.Lambda(body=result) | ast.GeneratorExp(result) | ast.ListComp(result) if node is result:
                return self._is_shown_by_caller() if self._is_running(user) else self.are_shown(user)
            case ast.Return():
                return self._is_running(enclosing_function(user)) and self._is_shown_by_caller()
            case ast.IfExp(test):
                return node is not test and self.are_shown(user)
            case ast.Attribute():
                return self.are_shown(user)
            case ast.Call():
                return self._argument_is_shown(node, user)
        return isinstance(user, _CARRIERS) and self.are_shown(user)

    def displays(self, call: ast.Call) -> bool:
        """Whether the callee is known to show its arguments."""
        callee = resolve(call.func, self._names)
        owner = resolve(call.func.value, self._names) if isinstance(call.func, ast.Attribute) else None
        if callee is print:
            files = [resolve(each.value, self._names) for each in call.keywords if each.arg in ("file", None)]
            return all(map(_is_console, files or [sys.stdout]))
        if callee is warnings.warn or _is_console(owner) or isinstance(owner, (logging.Logger, logging.LoggerAdapter)):
            return True
        if type(callee) not in (FunctionType, MethodType) or not isinstance(parent(call), (ast.Expr, ast.Lambda)):
            return False  # a result that is used may be the text, as that of `pprint.pformat` is
        return _package(callee.__module__) in _DISPLAYS or any(callee is getattr(torch, name) for name in _CHECKS)

    def _argument_is_shown(self, node: ast.AST, call: ast.Call) -> bool:
        callee = resolve(call.func, self._names)
        if node is call.func or _is_converter(callee):
            return self.are_shown(call)
        return self.displays(call) or self._parameter_is_shown(callee, node, call)

    def _parameter_is_shown(self, callee: Any, node: ast.AST, call: ast.Call) -> bool:
        """For the user's own helper, such as `def log(text): print(text)`."""
        function = callee.__func__ if type(callee) is MethodType else callee
        if type(function) is not FunctionType or is_torchs(function.__code__.co_filename):
            return False
        if any(isinstance(each, ast.Starred) for each in call.args) or (body := definition(function)) is None:
            return False
        try:
            signature = inspect.signature(callee, follow_wrapped=False)
            bound = signature.bind(*call.args, **{str(each.arg): each for each in call.keywords}).arguments
        except TypeError:
            return False
        name = next(name for name, given in bound.items() if node in _members(given))
        return _Uses(function_names(callee), None, self._seen).variable_is_shown(name, body)

    def variable_is_shown(self, name: str, function: ast.AST) -> bool:
        if (name, function) in self._seen:
            return True
        self._seen.add((name, function))
        nodes = list(ast.walk(function))
        if not isinstance(function, Function) or any(name in getattr(node, "names", ()) for node in nodes):
            return False  # it is global or nonlocal
        loads = [node for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)]
        if any(self._names.get(node.id) is reader for node in loads for reader in (locals, vars, eval)):
            return False
        return all(self.are_shown(node) for node in loads if node.id == name)

    def _is_running(self, scope: ast.AST) -> bool:
        """Whether the frame is that of a function or comprehension, and not of the code around it."""
        name = _SCOPES.get(type(scope)) or getattr(scope, "name", None)
        return self._frame is not None and self._frame.f_code.co_name == name

    def _is_shown_by_caller(self) -> bool:
        caller = self._frame and self._frame.f_back
        return caller is not None and is_only_shown(caller)


def _members(given: Any) -> Any:
    """The arguments that a parameter takes, which may be `*args` or `**kwargs`."""
    return given.values() if type(given) is dict else given if type(given) is tuple else (given,)


def _is_console(file: Any) -> bool:
    return any(file is stream for stream in _CONSOLE.get())


def _is_converter(callee: Any) -> bool:
    if isinstance(callee, type) and issubclass(callee, BaseException):
        return True
    return any(callee is each for each in _CONVERTERS)
