"""Reads of a tensor's values that give Python symbols."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from meta_kernels.compat import dispatcher
from meta_kernels.core.checks import known, numel
from meta_kernels.core.dtypes import INDEX, INTEGER
from meta_kernels.core.scope import Cause
from meta_kernels.core.spec import CPU
from meta_kernels.device.functions.mode import FunctionMode, handles
from meta_kernels.device.session import Session
from meta_kernels.program import contents, values
from meta_kernels.program.steps import Step, Tensor
from meta_kernels.tensors.sizes import SYMBOLIC_TYPES, to_torch
from meta_kernels.tensors.tensor import SpecTensor
from symbolic import Expr, Size, eq
from symbolic.conditions import all_of

_COPIES = ("aten._to_copy", "aten.to.dtype", "aten.to.device", "aten.to.dtype_layout", "aten.clone", "aten.detach")


def once(session: Session, x: Any, kind: str, read: Callable[[], Any]) -> Any:
    """A tensor that is read again, and has not changed, gives the same symbol."""
    if type(x) is not SpecTensor or session.log.run.is_concrete:
        return read()
    key = kind, x.record.now()
    if key not in session.reads:
        session.reads[key] = read()
    return session.reads[key]


@handles(torch.Tensor.item)
def item(mode: FunctionMode, func: Any, x: Any) -> Any:
    is_scalar = type(x) is SpecTensor and x.spec.device is CPU and not x.spec.shape  # such as an optimizer's count
    is_direct = is_scalar and x.record and not dispatcher.has_other_modes(mode.session.mode)
    if is_direct and (value := contents.item_of(x.record.now())) is not None:
        return value
    mode.session.driver.check_read(x)
    number = once(mode.session, x, "item", x.item)
    return to_torch(mode.session.number(number.node.value)) if isinstance(number, SYMBOLIC_TYPES) else number


@handles(torch.Tensor.__int__, torch.Tensor.__index__)
def _integer(mode: FunctionMode, func: Any, x: Any) -> Any:
    if type(x) is SpecTensor and x.dtype in INTEGER and all(type(n) is int and n == 1 for n in x.spec.shape):
        return int(item(mode, func, x))
    return func(x)


def _learn(session: Session, truths: list[Any]) -> None:
    """These are true of all values, so they are stated as the program's own checks are."""
    if session.scope.is_possible(fact := all_of(truths)):
        session.scope.require(fact, "the values are such that `{}`", (fact,), cause=Cause.CHECK)


def learn_length(session: Session, x: Any) -> None:
    """`bincount` is as long as its `minlength`, if no value can be larger."""
    if type(x) is SpecTensor and (step := _counting_step(session, x.record.now())) and step.op == "aten.bincount":
        high, least = values.bounds_of(session.log.run, step.operands[0])[1], step.named().get("minlength", 0)
        if high is not None and known(high < least):
            _learn(session, [eq(x.spec.shape[0], least)])


def learn_counts(session: Session, x: Any, numbers: list[Any]) -> None:
    """If the elements of `x`, which were read as `numbers`, count the members of groups, they add up to the whole."""
    counts = [number.node.value if isinstance(number, torch.SymInt) else number for number in numbers]
    is_open = type(x) is SpecTensor and any(isinstance(count, Expr) for count in counts)
    if is_open and (total := _total(session, x.record.now())) is not None:
        _learn(session, [*[count >= 0 for count in counts], eq(sum(counts), total)])


def _counting_step(session: Session, x: Tensor) -> Step | None:
    """The step that made an integer tensor, or what it is a copy of, unless it was written since."""
    step = session.log.run.steps[x.step]
    if x.version or step.operator is None or x.spec.dtype not in INDEX:
        return None
    return _counting_step(session, step.operands[0]) if step.op in _COPIES else step


def _total(session: Session, x: Tensor) -> Size | None:
    if (step := _counting_step(session, x)) is None:
        return None
    is_count = step.op == "aten.bincount" and len(step.operands) == 1
    if is_count or (
        "unique" in step.op and "dim" not in step.named() and x is step.results[-1] and len(step.results) == 3
    ):
        return numel(step.operands[0].spec)
    if step.op == "aten.sum.dim_IntList" and not (hot := step.operands[0]).version:
        summed = {dim % hot.spec.ndim for dim in step.named().get("dim") or ()}
        if session.log.run.steps[hot.step].op == "aten.one_hot" and summed == set(range(hot.spec.ndim - 1)):
            return numel(session.log.run.steps[hot.step].operands[0].spec)
    return None
