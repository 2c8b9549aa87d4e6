"""Failures that a rule cannot see in specs, since they hang on values or on the storage."""

from __future__ import annotations

from functools import cache

from meta_kernels.core.checks import known, require
from meta_kernels.core.errors import ShapeError
from meta_kernels.core.layout import is_plainly_dense
from meta_kernels.core.operators import Operator
from meta_kernels.core.spec import TensorSpec, storage_span
from meta_kernels.program import overlap
from meta_kernels.program.overlap import may_overlap as may_overlap
from meta_kernels.program.run import Run
from meta_kernels.program.steps import Step, Storage
from meta_kernels.program.values.domains import claim_of
from meta_kernels.program.values.domains import has_domain as has_domain
from meta_kernels.program.values.indices import Operands, check_indices
from meta_kernels.program.values.indices import reads_indices as reads_indices
from meta_kernels.program.values.recipes import family
from symbolic import eq
from symbolic.conditions import any_of


@cache
def reads_storage(operator: Operator) -> bool:
    """Whether the op may reach beyond its operand."""
    return family(operator.name) in ("as_strided", "as_strided_scatter")


@cache
def is_checked(operator: Operator) -> bool:
    return operator.writes or needs_more_than_specs(operator)


@cache
def needs_more_than_specs(operator: Operator) -> bool:
    return reads_indices(operator) or reads_storage(operator) or has_domain(operator)


def check(run: Run, step: Step) -> None:
    """Call it before the step is added to the run."""
    operator = step.operator
    assert operator is not None
    try:
        if reads_storage(operator):
            _check_reach(run, step)
        for each in overlap.shared(step) if operator.writes else ():
            overlap.check_overlap(*each)
        if reads_indices(operator):
            check_indices(operator, step.named(), Operands(run))
        if has_domain(operator) and (claim := claim_of(step)):
            if run.scope.chooser is not None:
                run.scope.chooser.check_values(step)
            run.scope.assume(claim)
    except ShapeError as error:
        error.op, error.origin = operator.name, run.scope.locate()
        raise


def _check_reach(run: Run, step: Step) -> None:
    named = step.named()
    x, offset = named["self"], named.get("storage_offset")
    start = x.spec.storage_offset if offset is None else offset
    end = (start + storage_span(TensorSpec(named["size"], stride=named["stride"]))) * x.spec.dtype.itemsize
    fits = any_of([end <= x.storage.nbytes, *[eq(size, 0) for size in named["size"]]])
    if known(fits):
        return
    if _is_sized(run, x.storage):
        require(fits, "the view ends at byte {}, but its storage has {}", end, x.storage.nbytes)
    else:
        run.scope.assume(f"the storage has at least {end} bytes", is_doubt=not x.storage.is_callers)


def _is_sized(run: Run, storage: Storage) -> bool:
    """A caller's tensor with gaps or an offset is part of a storage whose size no spec tells."""
    if storage.may_be or None in storage.writes:
        return False
    if storage.is_callers:
        return storage.spec.storage_offset == 0 and is_plainly_dense(storage.spec)
    return run.steps[storage.made].operator is not None or not run.steps[storage.made].operands
