"""Arithmetic on symbolic sizes, done once. A trace asks each of a few hundred questions a hundred times."""

from __future__ import annotations

import functools
from typing import Any

import sympy
import torch
from torch._logging import _internal as logging_internal
from torch.fx.experimental import proxy_tensor, sym_node
from torch.fx.experimental.sym_node import SymNode

from meta_kernels.compat.patching import Change, Patch
from meta_kernels.compat.shortcuts import size_nodes
from meta_kernels.compat.shortcuts.trial import changes_nothing

_LARGEST_TABLE = 2**16
_OPERATIONS = ("add", "sub", "mul", "mod", "int_floordiv", "sym_min", "sym_max", "eq", "ne", "lt", "le", "gt", "ge")
_new = object.__new__
_get_mode = torch._C._get_dispatch_mode
_PROXY = torch._C._TorchDispatchModeKey.PROXY
_pre_dispatch: Any = torch._ops.mode_stack_state_for_pre_dispatch
_latest: tuple[Any, Any, dict[Any, Any] | None] = None, 0, None  # one env is traced in at a time


def answers_of(env: Any) -> dict[Any, Any] | None:
    """What has been worked out since the env's replacements changed. None if torch is auditing its own steps."""
    global _latest
    owner, stamp, table = _latest
    # A replacement is simplified by the symbols' ranges.
    now = (version := env._replacements_version_counter) and (version, vars(env).get("_var_to_range_version_counter"))
    if owner is not env or stamp != now or (table and len(table) > _LARGEST_TABLE):
        is_audited = env._translation_validation_enabled or env.should_record_events
        table = None if is_audited or logging_internal.GET_DTRACE_STRUCTURED else {}
        _latest = env, now, table
    return table


def forget_answers() -> None:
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


def self_test() -> bool:
    def work(tracer: Any, n: Any) -> Any:
        sizes = [(n * 1 * n + 2) // 2 for _ in range(3)]
        result = sizes[2] - sizes[1] + n, bool(sizes[1] > 3)
        tracer.create_node("output", "output", (proxy_tensor.get_proxy_slot(result[0], tracer).force().node,), {})
        return result, sorted(vars(result[0].node)), len({size.node for size in sizes})

    return changes_nothing(CHANGES, work)


_text = functools.lru_cache(4096, typed=True)(format)

CHANGES: list[Change] = [
    lambda rollback: rollback.add(forget_answers),
    *[Patch(SymNode, name, functools.partial(_binary, name)) for name in _OPERATIONS],
    Patch(SymNode, "maybe_as_int", lambda _: _maybe_as_int),
    Patch(SymNode, "wrap_int", _wrap_int),
    Patch(SymNode, "str", lambda _: lambda node: _text(node.expr)),
]
