"""`infer`: one op's answer, from the rules or else from torch's own composites."""

from __future__ import annotations

from typing import Any

import meta_kernels.rules  # noqa: F401
from meta_kernels.core.errors import Origin
from meta_kernels.core.operators import FALLBACKS, Operator, operator_for
from meta_kernels.core.registry import rule
from meta_kernels.core.scope import Scope, in_new_scope
from meta_kernels.tensors import fallbacks
from symbolic import oracle

__all__ = ["Operator", "has_rule", "infer", "operator_for", "rule"]

FALLBACKS.append(fallbacks.answer_for)


def infer(op: Any, /, *args: Any, **kwargs: Any) -> Any:
    """What `op(*args, **kwargs)` returns in eager, with specs for tensors. Raises `ShapeError` if it would fail.

    For symbolic sizes this is the answer at large, generic sizes that meet the op's requirements.
    `propagate` and `trace` also report those conditions.
    """
    operator = operator_for(op)
    outer = oracle.current.get()
    if isinstance(outer, Scope):  # a rule that builds on another op
        return operator(outer, args, kwargs)

    def run(scope: Scope) -> Any:
        scope.locate = lambda: Origin(op=operator.name)
        for value in (*args, *kwargs.values()):
            for member in value if isinstance(value, (list, tuple)) else (value,):
                scope.declare(member)
        result = operator(scope, args, kwargs)
        return scope.simplify(result) if scope.facts.version else result

    return in_new_scope(run)


def has_rule(op: Any) -> bool:
    """Whether `infer` answers for the overload."""
    return operator_for(op).answer is not None
