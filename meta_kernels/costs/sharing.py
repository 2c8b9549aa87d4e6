"""Finds the storages of a run that eager does not make: it writes in place there, or spares a copy."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from meta_kernels.core.checks import known
from meta_kernels.core.layout import is_contiguous, is_plainly_dense
from meta_kernels.core.reshaping import reshape_strides
from meta_kernels.core.spec import TensorSpec
from meta_kernels.costs.phases import Context
from meta_kernels.costs.plans import ALWAYS
from meta_kernels.costs.unit_sizes import UnitSizes
from meta_kernels.program.marks import Mark
from meta_kernels.program.run import Run
from meta_kernels.program.steps import Step, Storage, Tensor

Sharing = dict[Storage, tuple[Storage, int]]  # by storage: the earlier one that it really is, and in which cases

# A backward formula writes these into its tensor of zeros, unless it sees a subclass or a mode, as in a trace.
_FILL_ZEROS = frozenset(
    f"aten.{name}"
    for name in ["scatter.src", "scatter_add", "index_add", "index_put", "masked_scatter", "put", "index_copy"]
)
_LONGEST_COMPOSITE = 40  # in steps, of those that add in place
_ZEROS = frozenset({"aten.zeros", "aten.new_zeros", "aten.zeros_like"})


def sharing(run: Run, contexts: Sequence[Context], units: UnitSizes) -> Sharing:
    steps = run.steps
    found: Sharing = {x.results[0].storage: (x.operands[0].storage, ALWAYS) for x in _sums_in_composites(run)}
    spared: dict[Any, int] = {}
    for at, step in enumerate(steps):
        if step.op == "aten.clone":
            cases = _spared(step, steps[at + 1] if at + 1 < len(steps) else step, units, spared)
        elif step.op == "aten.add.Tensor" or step.op in _FILL_ZEROS:
            cases = ALWAYS if _is_in_place(steps, at, contexts[at]) else 0
        else:
            continue
        if cases:
            found[step.results[0].storage] = step.operands[0].storage, cases
    return found


def _sums_in_composites(run: Run) -> Iterator[Step]:
    for start, mark, addend in run.marks:
        if mark is Mark.ADDEND:
            for step in run.steps[start : start + _LONGEST_COMPOSITE]:
                if step.operator and not step.operator.is_view and any(x.storage is addend for x in step.operands):
                    if step.op == "aten.add.Tensor" and step.operands[0].spec.nbytes == step.result.nbytes:
                        yield step
                    break


def _spared(clone: Step, following: Step, units: UnitSizes, known_cases: dict[Any, int]) -> int:
    """Where the `reshape` or `contiguous` that made a copy would have made none."""
    x, (copy,) = clone.operands[0].spec, clone.results
    if following.op == "aten._unsafe_view" and following.operands[0] is copy:
        key = _has_view, x, following.result.shape
    elif copy.storage.may_be:
        key = _has_layout, x, clone.kwargs.get("memory_format")
    else:
        return 0
    if key not in known_cases:
        known_cases[key] = units.where(*key)
    return known_cases[key]


def _has_view(x: TensorSpec, shape: Any) -> bool:
    return reshape_strides(x, shape) is not None


def _has_layout(x: TensorSpec, memory_format: Any) -> bool:
    return memory_format is not None and known(is_contiguous(x, memory_format))


def _is_in_place(steps: Sequence[Step], at: int, context: Context) -> bool:
    step = steps[at]
    if context.node is None or context.makes_activations or not step.operands:
        return False
    x = step.operands[0]
    if x.storage.freed != at + 1 or (x.spec.shape, x.spec.dtype) != (step.result.shape, step.result.dtype):
        return False
    if step.op in _FILL_ZEROS:
        return x.step >= context.start and steps[x.step].op in _ZEROS
    return len(step.operands) == 2 and _is_running_sum(steps, at, context) and _owns_its_memory(x, steps)


def _is_running_sum(steps: Sequence[Step], at: int, context: Context) -> bool:
    """Whether autograd is adding to the gradients that it has for a tensor, and not a formula adding its terms."""
    assert context.node is not None
    total = steps[at].operands[0].storage
    if total.made >= context.start:
        return context.node.has_repeated_input
    return not any(x.storage is total for step in steps[context.start : at] for x in step.operands)


def _owns_its_memory(x: Tensor, steps: Sequence[Step]) -> bool:
    """A view keeps its base, which holds the storage too."""
    maker = steps[(x.first or x).step]
    is_view = maker.operator is not None and maker.operator.is_view and maker.op != "aten._unsafe_view"
    return not is_view and is_plainly_dense(x.spec)
