"""Functions of torch's that only hand their arguments to one op, and so do the same at any sizes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from types import CodeType, FunctionType
from typing import Any

import torch

from meta_kernels.compat.ops import is_composite
from meta_kernels.core import registry
from meta_kernels.core.info import Aliasing
from meta_kernels.core.operators import operator_for
from meta_kernels.core.target import Target
from meta_kernels.device.composites.interception import is_answered_whole
from meta_kernels.device.functions.outcomes import Kind, Outcome, RecordedStep
from meta_kernels.device.ops.mode import RecordingMode
from meta_kernels.program.steps import with_operands
from meta_kernels.tensors.sizes import SYMBOLIC_TYPES

_SYMBOLIC = frozenset(SYMBOLIC_TYPES)
_MOST = 1 << 12
_UNSEEN = frozenset({"shape", "warn", "is_compiling"})


# By the function, its other arguments, torch's switches, and all but the sizes and strides of its tensors.
BINDINGS: dict[Any, Outcome] = {}
registry.on_change.append(BINDINGS.clear)


def key_for(parts: Sequence[Any], tensors: Sequence[Any], target: Target) -> Any:
    """None if a tensor has guards to hand on, or an argument is a symbol: torch may pin it, as facts allow."""
    if not _SYMBOLIC.isdisjoint(parts):
        return None
    key = [*parts, target.switches]
    for x in tensors:
        if x.deferred_guards:
            return None
        spec = x.spec
        key += (len(spec.shape), spec.dtype, id(spec.device), spec.is_conj, spec.is_neg)
    return tuple(key)


def outcome_for(seen: Outcome, mode: RecordingMode, tensors: Sequence[Any]) -> Outcome:
    """What a call that was seen at other sizes does for these tensors."""
    operator, args, kwargs, _, places = seen.calls[0]
    operands = [tensors[at] for at in places]
    given, kwargs = with_operands(args, kwargs, [x.spec for x in operands])
    args = list(given)
    result, guards = mode.answer_specs(operator, args, kwargs, operands)
    call = RecordedStep(operator, args, kwargs, result, places)
    return Outcome(seen.kind, seen.returned, [x.spec for x in tensors], (call,), seen.marks, (), None, guards)


def learn(key: Any, func: Any, outcome: Outcome, inner: Sequence[Any]) -> None:
    """`inner` has the key of each call that the function made in turn, or None for one that has no key."""
    if len(outcome.calls) != 1 or outcome.frees or outcome.copy_guards is not None:
        return
    if type(func) is FunctionType:  # it asked nothing of its tensors, and made one call that is the same at any sizes
        is_bound = len(inner) == 1 and inner[0] in BINDINGS and not _may_do_more(func)
    else:
        operator, name = outcome.calls[0].operator, func.__name__.strip("_")
        is_plain = operator.aliasing is (Aliasing.FRESH if outcome.kind is Kind.NEW else Aliasing.VIEW)
        is_cuda = any(x.is_cuda for x in outcome.given)
        is_bound = is_plain and operator.name.split(".")[1] == name and _is_never_opened(name, is_cuda)
    if is_bound:
        if len(BINDINGS) >= _MOST:
            BINDINGS.clear()
        BINDINGS[key] = outcome


@cache
def _may_do_more(func: FunctionType) -> bool:
    """Whether it or a helper of its module may do something that the function mode does not see."""
    pending, seen = [func], set()
    while pending:
        if (each := pending.pop()) not in seen:
            seen.add(each)
            code = each.__code__
            if not _UNSEEN.isdisjoint(code.co_names) or CodeType in map(type, code.co_consts):
                return True
            named = [*map(each.__globals__.get, code.co_names), *[x.cell_contents for x in each.__closure__ or ()]]
            pending += [x for x in named if type(x) is FunctionType and x.__module__ == func.__module__]
    return False


@cache
def _is_never_opened(name: str, is_cuda: bool) -> bool:
    """Otherwise the op that was seen may be another overload, with arguments that were worked out from sizes."""
    packet = getattr(torch.ops.aten, name)
    composites = [op for op in (getattr(packet, each) for each in packet.overloads()) if is_composite(op)]
    operators = [each for each in map(operator_for, composites) if not each.signature.outs]
    return all(is_answered_whole(each, is_cuda=is_cuda) for each in operators)
