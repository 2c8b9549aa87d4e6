"""Eager's refusals of an op that writes memory which it also reads."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from functools import cache
from typing import Any

import torch

from meta_kernels.core.checks import numel, require
from meta_kernels.core.layout import is_dense
from meta_kernels.core.operators import Operator
from meta_kernels.core.spec import TensorSpec
from meta_kernels.program.run import written_among
from meta_kernels.program.steps import Step, Tensor
from meta_kernels.program.values.recipes import family
from meta_kernels.tensors.trees import flat
from symbolic import Cond, eq
from symbolic.conditions import all_of, any_of

_READ_FIRST = ("masked_fill", "index_fill")  # they turn `value` into a number before they write


@cache
def may_overlap(operator: Operator) -> bool:
    """Whether eager refuses the op if what it writes shares memory with what it reads."""
    name = family(operator.name)
    if not operator.signature.written or operator.name == "aten.relu.out":
        return False
    return operator.is_pointwise or name.startswith("_foreach_") or operator.info.overlap is not None


def shared(step: Step) -> list[tuple[Tensor, Tensor, bool]]:
    """Each tensor that is written, one on its storage that is read, and whether the two may be the same elements."""
    operator, count = step.operator, len({x.storage for x in step.operands})
    if operator is None or count == len(step.operands) or not may_overlap(operator):
        return []
    if operator.updates_self and step.args:  # most often the same tensor is only read twice
        written = [x.storage for x in written_among(step, step.operands)]
        if set(written).isdisjoint([x.storage for x in step.operands[len(written) :]]):
            return []
    return list(_pairs(step, operator))


def _pairs(step: Step, operator: Operator) -> Iterator[tuple[Tensor, Tensor, bool]]:
    name, named, kind = family(step.op), step.named(), operator.info.overlap
    written = [operator.signature.names[at] for at in operator.signature.written]
    for target, (key, value) in itertools.product(written, named.items()):
        if key in written or (key == "value" and name in _READ_FIRST) or named.get(target) is None:
            continue
        pairs: Any = itertools.product(flat([named[target]]), flat([value]))
        if name.startswith("_foreach_"):  # a GPU's own kernel does not look
            members = value if type(value) is tuple else itertools.repeat(value)
            pairs = [(x, y) for x, y in zip(named[target], members, strict=False) if not x.spec.is_cuda]
        is_strict = (kind == "gather" and (name, key) != ("gather", "index")) or (kind == "update" and key != "self")
        is_strict = is_strict and not _is_masked_fill(name, key, named)
        for x, y in pairs:
            if type(y) is Tensor and x.storage is y.storage:
                yield x, y, not is_strict


def _is_masked_fill(name: str, key: str, named: dict[str, Any]) -> bool:
    """Eager hands `x[mask] = number` over to `masked_fill_`."""
    if "index_put" not in name or named.get("accumulate") or numel(named["values"].spec) != 1:
        return False
    return key == "values" or [x.spec.dtype for x in named["indices"] if x] == [torch.bool]


def check_overlap(target: Tensor, read: Tensor, may_be_same: bool) -> None:
    """Eager compares the two spans of memory only if neither has gaps."""
    a, b = target.spec, read.spec
    reason = "it writes {} while it reads {}, and they share some memory; clone the one that is read"
    if (target.first or target) is (read.first or read):
        return require(may_be_same, reason, a, b)
    (start, end), (low, high) = (
        (x.storage_offset * x.dtype.itemsize, (x.storage_offset + numel(x)) * x.dtype.itemsize) for x in (a, b)
    )
    is_same = may_be_same and a.ndim == b.ndim and eq(start, low) & eq(end, high) & _have_same_strides(a, b)
    is_apart = any_of([is_same, end <= low, high <= start, eq(start, end), eq(low, high)])
    return require(is_apart | ~is_dense(a) | ~is_dense(b), reason, a, b)


def _have_same_strides(a: TensorSpec, b: TensorSpec) -> Cond:
    """Where a symbolic size that `expand` gave a stride of 0 is 1, eager has kept the stride that it had."""
    triples = zip(a.shape, a.stride, b.stride, strict=True)
    return all_of([eq(p, q) | (type(n) is not int and 0 in (p, q) and eq(n, 1)) for n, p, q in triples])
