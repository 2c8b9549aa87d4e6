"""Failures that a rule cannot see in specs, since they hang on values or on shared memory."""

from __future__ import annotations

from meta_kernels.core.checks import known, numel, require
from meta_kernels.core.errors import ShapeError
from meta_kernels.core.layout import is_plainly_dense
from meta_kernels.core.operators import Operator
from meta_kernels.core.scope import current_scope
from meta_kernels.program.run import Run
from meta_kernels.program.steps import Step, Tensor
from meta_kernels.program.values.indices import check_indices
from meta_kernels.program.values.indices import reads_indices as reads_indices
from symbolic import eq
from symbolic.conditions import all_of, any_of


def may_overlap(operator: Operator) -> bool:
    """Whether eager refuses the op if what it writes shares memory with what it reads."""
    return bool(operator.signature.returned_writes) and (operator.is_pointwise or operator.name == "aten.copy_")


def check(run: Run, step: Step) -> None:
    """Call it before the step is added to the run."""
    operator = step.operator
    assert operator is not None
    try:
        if reads_indices(operator):
            check_indices(run, step)
        if operator.writes and len(step.operands) > 1 and may_overlap(operator):
            for target in operator.written_arguments(*step.arguments()):
                _check_overlap(target, step.operands)
    except ShapeError as error:
        error.op, error.origin = operator.name, current_scope().locate()
        raise


def _check_overlap(target: Tensor, operands: list[Tensor]) -> None:
    """An elementwise op may write what it reads only element for element. Eager checks this of dense tensors."""
    for x in operands:
        if x.storage is target.storage and x.spec != target.spec and x.spec.dtype is target.spec.dtype:
            a, b = target.spec, x.spec
            if known(is_plainly_dense(a)) and known(is_plainly_dense(b)):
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
