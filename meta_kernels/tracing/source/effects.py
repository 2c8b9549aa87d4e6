"""What the statement around a test can change, whichever way its tests go. In doubt, that is anything."""

from __future__ import annotations

import ast
import builtins
import enum
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from types import CodeType, FrameType, FunctionType, MethodType
from typing import Any

import torch
from torch import nn

from meta_kernels.compat import sites
from meta_kernels.core.operators import operator_for
from meta_kernels.tensors.sizes import SYMBOLIC_TYPES
from meta_kernels.tensors.tensor import SpecTensor
from meta_kernels.tracing.source import syntax
from meta_kernels.tracing.source.branches import is_testing
from meta_kernels.tracing.source.messages import is_display
from meta_kernels.tracing.source.syntax import UNKNOWN, Function, Names, ancestors, parent, resolve

CONSTANTS = (type(None), type(...), bool, int, float, str, torch.dtype, torch.finfo, torch.iinfo, torch.memory_format)
_VALUES = (*CONSTANTS, *SYMBOLIC_TYPES, type(torch.empty(0).device), SpecTensor, torch.Tensor, nn.Parameter)
# Given values, these run none of the user's code.
_OPERATIONS = (
    *(ast.If, ast.Assign, ast.AugAssign, ast.Expr, ast.Return, ast.Pass, ast.IfExp, ast.Constant, ast.keyword),
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.operator, ast.unaryop, ast.boolop, ast.cmpop),
    *(ast.Tuple, ast.List, ast.Starred, ast.Slice, ast.Subscript, ast.JoinedStr, ast.FormattedValue, ast.expr_context),
)
_FIELDS = frozenset("shape dtype device ndim is_cuda T mT values indices max min eps tiny".split())  # noqa: SIM905
_WITHOUT_OPS = frozenset("finfo iinfo tensor float double half bfloat16 long int bool".split())  # noqa: SIM905
_BUILT_INS = ("abs", "min", "max", "len", "round", "float", "int", "bool", "str", "format")
_MESSAGES = ("print", "warn", "debug", "info", "warning", "warning_once", "error", "critical", "log")
_DEEPEST = 6  # calls
# Through these, code may tell apart two tensors that have one spec.
_INSPECTIONS = frozenset(
    {"id", "data_ptr", "storage", "untyped_storage", "is_set_to", "is_shared", "is_pinned", "grad_fn"}
    | {"_base", "_version", "_is_view", "weakref", "ref", "getrefcount", "is_", "is_not"}
)


@dataclass(frozen=True)
class Effects:
    """A statement computes with tensors and numbers, and may print. If it may return, it runs to the function's end."""

    lines: range
    given: list[SpecTensor]  # those in the variables that it names, unless those are its temporaries
    assigned: list[str]  # the variables that it may assign, and that may be read afterwards
    written: list[SpecTensor]  # the tensors that it may change in place
    calls: set[CodeType]


def effects_of_test(frame: FrameType) -> Effects | None:
    """For the statement whose test the frame is making."""
    code, node, is_jump = frame.f_code, syntax.current_node(frame), is_testing(frame)
    if node is None or not (is_jump or syntax.callee(frame) is bool):
        return None
    if not isinstance(function := syntax.enclosing_function(node), Function) or function.name != code.co_name:
        return None
    body = [statement := next(each for each in (*dict(ancestors(node)), function) if isinstance(each, ast.stmt))]
    if any(isinstance(each, ast.Return) for each in ast.walk(statement)):
        if statement not in function.body:
            return None
        body = function.body[function.body.index(statement) :]
    nodes, lines = list(syntax.own_nodes(body)), range(statement.lineno, (body[-1].end_lineno or 0) + 1)
    if not syntax.statements(code, lines[0]) | syntax.statements(code, lines[-1]) <= set(nodes):
        return None  # only a new line shows that the statement has ended
    names = syntax.frame_names(frame)
    stored = sorted({each.id for each in nodes if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)})
    check = _Check(names, stored, set(), done=_first_test(statement) if is_jump else None)
    if not all(map(check.is_pure, body)):
        return None
    tensors = [each for each in nodes if isinstance(each, ast.Name) and type(names.get(each.id)) is SpecTensor]
    written = {each.id: names[each.id] for each in tensors if _is_changed(each)}
    rebound = {each.id for each in nodes if _is_assigned(each)}  # type: ignore[attr-defined]
    live = [name for name in stored if (name in rebound or name not in written) and _may_be_read(name, body, code)]
    given = [names[each.id] for each in tensors if each.id in live or each.id not in stored]
    return Effects(lines, given, live, list(written.values()), check.calls)


def inspects_tensors(frame: FrameType, nodes: Sequence[ast.AST]) -> bool:
    """Whether the function with those nodes may ask which object a tensor is, or which memory it is on."""
    if not nodes or not _INSPECTIONS.isdisjoint(frame.f_code.co_names):
        return True
    names = dict.fromkeys(frame.f_code.co_varnames, UNKNOWN)
    tests = [each for each in nodes if isinstance(each, ast.Compare) and {ast.Is, ast.IsNot} & set(map(type, each.ops))]

    def is_constant(side: ast.expr) -> bool:
        kinds = torch.dtype, type, enum.Enum
        return isinstance(side, ast.Constant) or isinstance(resolve(side, frame.f_globals | names), kinds)

    return not all(len(test.ops) == 1 and any(map(is_constant, (test.left, *test.comparators))) for test in tests)


class _Check:
    """Code is pure if it starts from values, and gives only values. `own` are the variables that it fills itself."""

    def __init__(
        self, names: Names, own: Sequence[str], calls: set[CodeType], depth: int = 0, done: ast.AST | None = None
    ) -> None:
        self._names, self._own, self.calls, self._depth, self._done = names, own, calls, depth, done

    def is_pure(self, node: ast.AST) -> bool:
        match node:
            case _ if node is self._done:
                return True
            case ast.Name(name):
                return _is_value(held := self._names.get(name, UNKNOWN)) or (held is UNKNOWN and name in self._own)
            case ast.Attribute(ctx=ast.Load()) | ast.Subscript(ctx=ast.Load()) if _is_value(self._object(node)):
                return True
            case ast.Attribute(owner, name, ast.Load()):
                return name in _FIELDS and self.is_pure(owner)
            case ast.Call(callee, given, named):
                operands = [*given, *[x for x in named if x.arg != "file" or self._object(callee) is not print]]
                return all(map(self.is_pure, operands)) and self._has_pure_callee(node)
        return isinstance(node, _OPERATIONS) and all(map(self.is_pure, ast.iter_child_nodes(node)))

    def _object(self, node: ast.AST) -> Any:
        """As `resolve`, and also a member of a module or of a container. It does not look into a value."""
        if not isinstance(node, (ast.Attribute, ast.Subscript)):
            return UNKNOWN if getattr(node, "id", None) in self._own else resolve(node, self._names)
        if (owner := self._object(node.value)) is UNKNOWN or _is_value(owner):
            return UNKNOWN
        if isinstance(node, ast.Attribute):
            members = sites.members_of(owner) if isinstance(owner, nn.Module) else ()
            return next((each[node.attr] for each in members if node.attr in each), syntax.attribute(owner, node.attr))
        if type(key := self._object(node.slice)) in (int, str) and type(owner) in (list, tuple, dict, nn.ModuleList):
            return owner[key] if key in (owner if type(owner) is dict else range(-len(owner), len(owner))) else UNKNOWN
        return UNKNOWN

    def _has_pure_callee(self, call: ast.Call) -> bool:
        callee, name = self._object(call.func), getattr(call.func, "attr", getattr(call.func, "id", ""))
        if isinstance(call.func, ast.Attribute) and self.is_pure(receiver := call.func.value):
            is_watched = isinstance(receiver, ast.Name) and type(self._object(receiver)) is SpecTensor
            return _computes(name.removesuffix("_") if is_watched and not self._depth else name)
        if name in _MESSAGES and is_display(call, self._names):
            return True
        homes = [math, nn.functional] if not name.endswith("_") else []
        homes += [builtins] if name in _BUILT_INS else []
        homes += [torch, torch.linalg, torch.special, torch.fft] if _computes(name) else []
        return any(callee is vars(home).get(name, self) for home in homes) or self._is_pure_call(callee)

    def _is_pure_call(self, callee: Any) -> bool:
        if isinstance(callee, nn.Module):
            has_hooks = any(held for name, held in vars(callee).items() if name.endswith("_hooks"))
            if has_hooks or type(callee).__call__ is not nn.Module.__call__:
                return False
            is_chain = getattr(forward := syntax.attribute(callee, "forward"), "__func__", 0) is nn.Sequential.forward
            return all(map(self._is_pure_call, callee.children() if is_chain else [forward]))
        function = callee.__func__ if type(callee) is MethodType else callee
        if type(function) is not FunctionType or self._depth == _DEEPEST:
            return False
        defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        if type(node := syntax.definition(function)) is not ast.FunctionDef or not all(map(_is_value, defaults)):
            return False
        self.calls.add(code := function.__code__)
        own = code.co_varnames[callee is not function :]
        return all(map(_Check(syntax.function_names(callee), own, self.calls, self._depth + 1).is_pure, node.body))


def _is_value(held: Any) -> bool:
    """Whether only ops can change it."""
    if type(held) in (tuple, torch.Size):
        return all(map(_is_value, held))
    return type(held) in _VALUES or (type(held) is type and issubclass(held, Warning))


@cache
def _computes(name: str) -> bool:
    """Whether torch's function or method of that name does nothing but give a result."""
    if (
        name.startswith("_")
        or name.endswith("_")
        or not hasattr(packet := getattr(torch.ops.aten, name, 0), "overloads")
    ):
        return name in _WITHOUT_OPS
    signatures = [operator_for(getattr(packet, overload)).signature for overload in packet.overloads()]
    return name in _WITHOUT_OPS or any(each.returns and (each.tensors or "dtype" in each.names) for each in signatures)


def _first_test(statement: ast.stmt) -> ast.AST | None:
    """The part of the statement that has run by the time of any of its tests."""
    first: Any = statement.value if isinstance(statement, (ast.Assign, ast.Return)) else statement
    if not isinstance(first, (ast.If, ast.IfExp)):
        return None
    while isinstance(first, (ast.If, ast.IfExp, ast.BoolOp, ast.UnaryOp)):
        first = next(each for each in ast.iter_child_nodes(first) if isinstance(each, ast.expr))
    inner = ast.IfExp, ast.BoolOp, ast.comprehension
    has_tests = any(isinstance(each, inner) or len(getattr(each, "ops", ())) > 1 for each in ast.walk(first))
    return None if has_tests else first


def _is_assigned(node: ast.AST) -> bool:
    is_stored = isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    return is_stored and not isinstance(parent(node), ast.AugAssign)


def _is_changed(node: ast.Name) -> bool:
    match parent(node):
        case ast.AugAssign(target) | ast.Subscript(target, ctx=ast.Store()):
            return target is node
        case ast.Attribute(attr=name):
            return name.endswith("_")
    return False


def _may_be_read(name: str, body: list[Any], code: CodeType) -> bool:
    """Whether what the statements leave in the variable may be used."""
    if name not in code.co_varnames or name in code.co_cellvars or {"locals", "vars", "eval"} & set(code.co_names):
        return True
    function = syntax.enclosing_function(body[0])
    if body[-1] is function.body[-1]:
        return False
    uses = [each for each in ast.walk(function) if getattr(each, "id", None) == name and not _is_assigned(each)]
    before = {body[0], *_assignments_before(name, body[0])}
    return any(next(_assignments_before(name, use), None) in (None, *before) for use in uses)


def _assignments_before(name: str, node: ast.AST) -> Iterator[ast.AST]:
    """Those that every way to the node passes, nearest first."""
    for child, above in ancestors(node):
        for block in (getattr(above, "body", None), getattr(above, "orelse", None)):
            for each in block[: block.index(child)][::-1] if type(block) is list and child in block else ():
                if isinstance(each, ast.Assign) and any(getattr(x, "id", None) == name for x in each.targets):
                    yield each
