"""Arithmetic on symbolic sizes, done once. A trace asks each of a few hundred questions a hundred times."""

from __future__ import annotations

import functools
from typing import Any

import sympy
import torch
from torch._logging import _internal as logging_internal
from torch.fx.experimental import sym_node
from torch.fx.experimental.sym_node import SymNode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from meta_kernels.compat.patching import Change, Patch
from meta_kernels.compat.shortcuts import size_nodes

_LARGEST_TABLE = 2**16
_OPERATIONS = ("add", "sub", "mul", "mod", "int_floordiv", "sym_min", "sym_max", "eq", "ne", "lt", "le", "gt", "ge")
_new = object.__new__
_get_mode = torch._C._get_dispatch_mode
_PROXY = torch._C._TorchDispatchModeKey.PROXY
_pre_dispatch: Any = torch._ops.mode_stack_state_for_pre_dispatch
_latest: tuple[Any, int, dict[Any, Any] | None] = None, 0, None  # one env is traced in at a time


def answers_of(env: Any) -> dict[Any, Any] | None:
    """What has been worked out since the env last replaced a symbol. None if torch is auditing its own steps."""
    global _latest
    owner, stamp, table = _latest
    if owner is not env or stamp != env._replacements_version_counter or (table and len(table) > _LARGEST_TABLE):
        is_audited = env._translation_validation_enabled or env.should_record_events
        table = None if is_audited or logging_internal.GET_DTRACE_STRUCTURED else {}
        _latest = env, env._replacements_version_counter, table
    return table


def _forget() -> None:
    global _latest
    _latest = None, 0, None


def _binary(name: str, theirs: Any) -> Any:
    """torch's own result is kept as a pattern. Each use gets a new node, as make_fx tells sizes apart by identity."""
    operator = sym_node.method_to_operator(name)

    def method(a: Any, b: Any) -> Any:
        if a.pytype is not int or type(b) is not SymNode or b.pytype is not int or a.shape_env is None:
            return theirs(a, b)
        table = answers_of(a.shape_env)
        if table is None:
            return theirs(a, b)
        mode = _get_mode(_PROXY) or _pre_dispatch().get(0)
        # An expression hashes in Python, so the key has its id, and the entry keeps it alive.
        key = (
            name, mode is None,
            id(a._expr), a._hint, a.constant, a._optimized_summation,
            id(b._expr), b._hint, b.constant, b._optimized_summation,
        )  # fmt: skip
        entry = table.get(key)
        if entry is None or (mode is not None and not size_nodes.is_plain(mode)):
            result = theirs(a, b)
            # Which remainder torch picks depends on ranges, and those may narrow.
            is_stable = name != "mod" or (a.expr.is_nonnegative and b.expr.is_nonnegative)
            if is_stable and type(result) is SymNode and (mode is None or size_nodes.is_plain(mode)):
                pattern = 0 if result is a else 1 if result is b else dict(vars(result))
                table[key] = pattern, isinstance(result.expr, sympy.Symbol), a._expr, b._expr
            return result
        pattern = entry[0]
        if type(pattern) is int:
            return b if pattern else a
        result = _new(SymNode)
        result.__dict__ = pattern.copy()
        if mode is not None and result.constant is None:
            size_nodes.register(mode.tracer, operator, a, b, result, entry[1])
        return result

    return method


def _expression(theirs: Any) -> Any:
    """torch first asks whether the expression is a number, which walks all of it."""

    def expr(node: Any) -> Any:
        env = node.shape_env
        if env is not None:
            if not (version := env._replacements_version_counter):
                return node._expr
            if version == node._expr_ver:
                return node._expr_cache
            if _is_number(node._expr):
                return node._expr
        return theirs.fget(node)

    return property(expr)


@functools.lru_cache(4096, typed=True)
def _is_number(expression: Any) -> bool:
    return isinstance(expression, int) or bool(expression.is_number)


def _maybe_as_int(node: Any) -> int | None:
    return int(expression) if _is_number(expression := node.expr) else None


def _wrap_int(theirs: Any) -> Any:
    def wrap_int(node: Any, number: int) -> Any:
        table = answers_of(node.shape_env) if type(number) is int and node.shape_env is not None else None
        if table is None:
            return theirs(node, number)
        if (pattern := table.get(number)) is None:
            pattern = table[number] = vars(theirs(node, number))
        result = _new(SymNode)
        result.__dict__ = pattern.copy()
        return result

    return wrap_int


def _evaluate(theirs: Any) -> Any:
    """Once a question has its guard, the answer stands."""

    def evaluate_sym_node(env: Any, node: Any, size_oblivious: bool = False, fallback_value: Any = None) -> Any:
        table = None if size_oblivious or node._hint is None else answers_of(env)
        if table is None:
            return theirs(env, node, size_oblivious, fallback_value)
        key = id(node._expr), node._hint, fallback_value, env._suppress_guards_tls()
        if (entry := table.get(key)) is None:
            entry = table[key] = theirs(env, node, size_oblivious, fallback_value), node._expr
        return entry[0]

    return evaluate_sym_node


_text = functools.lru_cache(4096, typed=True)(format)

CHANGES: list[Change] = [
    lambda rollback: rollback.add(_forget),
    *[Patch(SymNode, name, functools.partial(_binary, name)) for name in _OPERATIONS],
    Patch(SymNode, "expr", _expression),
    Patch(SymNode, "maybe_as_int", lambda _: _maybe_as_int),
    Patch(SymNode, "wrap_int", _wrap_int),
    Patch(SymNode, "str", lambda _: lambda node: _text(node.expr)),
    Patch(ShapeEnv, "evaluate_sym_node", _evaluate),
]
