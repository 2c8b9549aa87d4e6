"""Reads of a tensor's values that give Python symbols."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from meta_kernels.core.checks import numel
from meta_kernels.core.scope import Cause
from meta_kernels.program.steps import Tensor
from meta_kernels.tensors.sizes import SYMBOLIC_TYPES, to_torch
from meta_kernels.tensors.tensor import SpecTensor
from meta_kernels.tracing.functions.mode import FunctionMode, handles
from meta_kernels.tracing.tracer import Tracer
from symbolic import Expr, Size, eq
from symbolic.conditions import all_of

_COPIES = ("aten._to_copy", "aten.to.dtype", "aten.to.device", "aten.to.dtype_layout", "aten.clone", "aten.detach")


def once(tracer: Tracer, x: Any, kind: str, read: Callable[[], Any]) -> Any:
    """A tensor that is read again, and has not changed, gives the same symbol."""
    if type(x) is not SpecTensor:
        return read()
    key = kind, x.record.now()
    if key not in tracer.reads:
        tracer.reads[key] = read()
    return tracer.reads[key]


@handles(torch.Tensor.item)
def item(mode: FunctionMode, func: Any, x: Any) -> Any:
    number, chooser = once(mode.tracer, x, "item", x.item), mode.tracer.chooser
    if chooser is None or not isinstance(number, SYMBOLIC_TYPES):
        return number
    return to_torch(chooser.read(number.node.value))


def learn_counts(tracer: Tracer, x: Any, numbers: list[Any]) -> None:
    """If the elements of `x`, which were read as `numbers`, count the members of groups, they add up to the whole."""
    counts = [number.node.value if isinstance(number, torch.SymInt) else number for number in numbers]
    is_open = type(x) is SpecTensor and any(isinstance(count, Expr) for count in counts)
    if is_open and (total := _total(tracer, x.record.now())) is not None:
        known = all_of([*[count >= 0 for count in counts], eq(sum(counts), total)])
        tracer.scope.require(known, "the counts add up to {}", (total,), cause=Cause.CHECK)


def _total(tracer: Tracer, x: Tensor) -> Size | None:
    step = tracer.log.run.steps[x.step]
    if x.version or step.operator is None or x.spec.dtype not in (torch.int64, torch.int32):
        return None
    if step.op in _COPIES:
        return _total(tracer, step.operands[0])
    is_count = step.op == "aten.bincount" and len(step.operands) == 1
    if is_count or (
        "unique" in step.op and "dim" not in step.named() and x is step.results[-1] and len(step.results) == 3
    ):
        return numel(step.operands[0].spec)
    if step.op == "aten.sum.dim_IntList" and not (hot := step.operands[0]).version:
        summed = {dim % hot.spec.ndim for dim in step.named().get("dim") or ()}
        if tracer.log.run.steps[hot.step].op == "aten.one_hot" and summed == set(range(hot.spec.ndim - 1)):
            return numel(tracer.log.run.steps[hot.step].operands[0].spec)
    return None
