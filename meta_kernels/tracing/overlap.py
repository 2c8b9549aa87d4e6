"""A failure that a rule cannot see in specs, but a trace can: an op that writes memory that it also reads."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from meta_kernels.core.checks import known, numel, require
from meta_kernels.core.layout import is_plainly_dense
from meta_kernels.core.operators import Operator
from meta_kernels.tensors.tensor import SpecTensor
from symbolic import eq
from symbolic.conditions import all_of, any_of


def check(operator: Operator, target: SpecTensor, inputs: Sequence[SpecTensor]) -> None:
    """An elementwise op may write what it reads only element for element. Eager checks this of dense tensors."""
    for x in inputs:
        if x.memory is target.memory and x.spec != target.spec and x.spec.dtype is target.spec.dtype:
            a, b = target.spec, x.spec
            is_elementwise = operator.name == "aten.copy_" or torch.Tag.pointwise in operator.op.tags
            if is_elementwise and known(is_plainly_dense(a)) and known(is_plainly_dense(b)):
                start, end = a.storage_offset, a.storage_offset + numel(a)
                low, high = b.storage_offset, b.storage_offset + numel(b)
                is_same = len(a.stride) == len(b.stride) and all_of(
                    map(eq, (start, end, *a.stride), (low, high, *b.stride))
                )
                require(
                    any_of([is_same, end <= low, high <= start, eq(start, end), eq(low, high)]),
                    "it writes {} while it reads {}, and they share some memory; clone the one that is read",
                    a,
                    b,
                )
