"""Finds the syntax that a frame is running, and the objects that its names stand for."""

from __future__ import annotations

import ast
import dis
import inspect
import itertools
from collections import ChainMap
from collections.abc import Iterator, Mapping
from functools import lru_cache
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

from meta_kernels.device.state.frames import is_own_code, locals_of

UNKNOWN: Any = object()  # the value of an expression that would have to be run
Function = ast.FunctionDef | ast.AsyncFunctionDef
Names = Mapping[str, Any]


def current_node(frame: FrameType) -> ast.AST | None:
    """The expression that the frame is running, or else the statement. None without source."""
    return node_at(frame.f_code, frame.f_lasti)


def node_at(code: CodeType, offset: int) -> ast.AST | None:
    return _node_at(code, code.co_filename, offset)  # code objects of two files can be equal


@lru_cache(4096)
def _node_at(code: CodeType, file: str, offset: int) -> ast.AST | None:
    """`executing` names no node for an f-string, a truth test or a warm call, so the instruction's span picks it."""
    line, end_line, column, end_column = next(itertools.islice(code.co_positions(), offset // 2, None))
    if line is None or column is None:
        return None
    nodes: list[Any] = [node for statement in statements(code, line) for node in ast.walk(statement)]
    # The span of a method's call starts at the method's name, if that is on a later line.
    ending = [n for n in nodes if getattr(n, "end_lineno", 0) == end_line and n.end_col_offset == end_column]
    around = [node for node in ending if (node.lineno, node.col_offset) <= (line, column)]
    return max(around, key=lambda node: (node.lineno, node.col_offset, isinstance(node, ast.expr)), default=None)


def statements(code: CodeType, line: int) -> set[Any]:
    """Those at a line of the code. There are none if the file no longer defines the function where the code says."""
    import executing

    source = executing.Source.for_filename(code.co_filename)
    if code.co_name.isidentifier():
        if not any(
            getattr(each, "name", None) == code.co_name for each in source.statements_at_line(code.co_firstlineno)
        ):
            return set()
    elif code.co_filename == "<string>":  # `exec` gives its code the name that `python -c` files its source under
        return set()
    return source.statements_at_line(line)


def definition(function: Any) -> Function | None:
    """The `def` of a Python function."""
    if type(function) is not FunctionType:
        return None
    code = function.__code__
    found = statements(code, code.co_firstlineno)
    return next((node for node in found if isinstance(node, Function) and node.name == code.co_name), None)


def parent(node: ast.AST | None) -> Any:
    return getattr(node, "parent", None)


def ancestors(node: ast.AST) -> Iterator[tuple[ast.AST, Any]]:
    """Each child with its parent, from the node up to the function that holds it."""
    while (above := parent(node)) is not None:
        yield node, above
        if isinstance(above, (Function, ast.Lambda)):
            return
        node = above


def enclosing_function(node: ast.AST) -> Any:
    """The function that holds the node, or else the module."""
    *_, (_, outermost) = ancestors(node)
    return outermost


def own_nodes(body: list[Any]) -> Iterator[ast.AST]:
    """The nodes of a block, without those inside the functions that it defines."""
    for node in body:
        yield node
        if not isinstance(node, (Function, ast.Lambda)):
            yield from own_nodes(list(ast.iter_child_nodes(node)))


def is_own_frame(frame: FrameType) -> bool:
    """Whether the user wrote its code. The methods of a library's dataclass have no file, as a notebook has."""
    if not is_own_code(frame.f_code.co_filename) or str(frame.f_globals.get("__name__")).startswith("namedtuple_"):
        return False
    return is_own_code(str(frame.f_globals.get("__file__")))


def frame_names(frame: FrameType, *, is_traced: bool = False) -> Names:
    variables = frame.f_code.co_varnames + frame.f_code.co_cellvars
    scope = dict.fromkeys(variables, UNKNOWN) | locals_of(frame, is_traced=is_traced)
    return ChainMap(scope, frame.f_globals, frame.f_builtins)


def function_names(function: Any) -> Names:
    """What names stand for in a function or a bound method that is not running."""
    code = function.__code__
    scope = dict.fromkeys(code.co_varnames + code.co_cellvars + code.co_freevars, UNKNOWN)
    if type(function) is MethodType and code.co_argcount:
        scope[code.co_varnames[0]] = function.__self__
    return ChainMap(scope, function.__globals__, function.__builtins__)


def resolve(node: ast.AST, names: Names) -> Any:
    """The value of a constant, a dotted name or a tuple of those. It runs none of the user's code."""
    match node:
        case ast.Constant(value):
            return value
        case ast.Name(name):
            return names.get(name, UNKNOWN)
        case ast.Tuple(items):
            return tuple(resolve(item, names) for item in items)
        case ast.Attribute(owner, name):
            return attribute(resolve(owner, names), name)
    return UNKNOWN


def attribute(owner: Any, name: str) -> Any:
    """It runs none of the user's code."""
    if owner is UNKNOWN:
        return UNKNOWN
    value = inspect.getattr_static(owner, name, UNKNOWN)
    if isinstance(value, property):
        return UNKNOWN
    if isinstance(owner, (ModuleType, type)) or value is not inspect.getattr_static(type(owner), name, None):
        return value
    return MethodType(value, owner) if type(value) is FunctionType else value


def callee(frame: FrameType) -> Any:
    """The object that the frame is calling."""
    call = current_node(frame)
    return resolve(call.func, frame_names(frame)) if isinstance(call, ast.Call) else UNKNOWN


def is_returned(node: ast.AST | None) -> bool:
    """Whether its function returns this truth value, perhaps joined with others."""
    while isinstance(parent(node), (ast.BoolOp, ast.UnaryOp, ast.BinOp)):
        node = parent(node)
    match user := parent(node):
        case ast.Assign(targets=[ast.Name(name)]) | ast.AugAssign(ast.Name(name)):
            results = [each.value for each in ast.walk(enclosing_function(user)) if isinstance(each, ast.Return)]
            return any(isinstance(result, ast.Name) and result.id == name for result in results)
    return isinstance(user, (ast.Return, ast.Lambda))


def tested_against(frame: FrameType) -> tuple[type[ast.cmpop], int] | None:
    """The relation and the constant, if the frame is calling `len` or `int` and only tests the result."""
    call = current_node(frame)
    if not isinstance(call, ast.Call):
        return None
    test: tuple[type[ast.cmpop], int]
    match parent(call):
        case ast.Compare(left, [relation], [ast.Constant(constant)]) if left is call and type(constant) is int:
            test = type(relation), constant
        case _ if _is_truth_test(call):
            test = ast.NotEq, 0
        case _:
            return None
    function = callee(frame)
    return test if function is len or function is int else None


def is_keeping_comparison(frame: FrameType) -> bool:
    """Whether the frame is comparing, and neither tests the result nor hands it straight to a function of torch's."""
    if frame.f_code.co_code[frame.f_lasti] != dis.opmap["COMPARE_OP"]:
        return False
    node = current_node(frame)
    while isinstance(parent(node), ast.BinOp):  # `&` and `|`
        node = parent(node)
    if isinstance(call := parent(node), ast.Call):
        return getattr(resolve(call.func, frame_names(frame)), "__module__", None) != "torch"
    return node is None or not _is_truth_test(node)


def _is_truth_test(node: ast.AST) -> bool:
    match above := parent(node):
        case ast.If(test) | ast.IfExp(test) | ast.While(test) | ast.Assert(test):
            return test is node
        case ast.comprehension(ifs=tests):
            return node in tests
        case ast.BoolOp():
            return _is_truth_test(above)
    return isinstance(above, ast.UnaryOp) and isinstance(above.op, ast.Not)
