"""Guards on layouts, put off until a layout matters.

`x.transpose(1, 2).reshape(...)` copies, unless the batch is 1. That needs no guard if the result only
feeds a matmul. So such a guard travels with the tensor, and is recorded only if the tensor's
strides reach an output, the user's code, or an op that may fail on them.
"""

from __future__ import annotations

from typing import Any, cast

import torch

from meta_kernels.compat import dispatcher
from meta_kernels.core.checks import product
from meta_kernels.core.info import Aliasing
from meta_kernels.core.operators import Operator
from meta_kernels.core.scope import current_scope
from meta_kernels.core.spec import TensorSpec, contiguous_strides
from meta_kernels.program import copies
from meta_kernels.tensors.tensor import SpecTensor
from symbolic import from_symint, ne
from symbolic.conditions import Truth, any_of

# It travels like a guard, but no condition settles it: the tensor's strides are reported as unknown.
UNKNOWN_LAYOUT = "an unknown layout"


def ignores_input_strides(operator: Operator, kwargs: dict[str, Any], result: Any) -> bool:
    if operator.info.strides == "ignored" or kwargs.get("memory_format") is torch.contiguous_format:
        return operator.aliasing is Aliasing.FRESH
    return type(result) is TensorSpec and len(result.shape) < 2 and operator.aliasing is Aliasing.FRESH


def is_summed(x: SpecTensor, result: TensorSpec) -> Truth:
    """When eager's result is laid out as this sum's.

    Autograd sums the gradient of a broadcast operand only over sizes other than 1. If there are none, it hands on `x`.
    """
    is_plain = (
        not x.deferred_guards and x.spec.storage_offset == 0 and x.spec.stride == contiguous_strides(x.spec.shape)
    )
    if is_plain or result.ndim != x.spec.ndim:
        return True
    if result.shape not in [tuple(map(from_symint, shape)) for shape in dispatcher.gradient_shapes()]:
        return True
    summed = [ne(size, 1) for size, kept in zip(x.spec.shape, result.shape, strict=True) if size != kept]
    return any_of(summed) if summed else True


def note_copy(result: SpecTensor, source: SpecTensor, guards: frozenset[Any]) -> None:
    """Where a guard is false, a copy might be a view of its source, or a view a copy."""
    is_watched = source.requires_grad or source.memory.is_inference != result.memory.is_inference
    guards, log = guards - {UNKNOWN_LAYOUT}, cast(Any, result.owner)
    copies.note(result.record.storage, source.record.storage, guards, is_watched=is_watched)
    if getattr(log, "copies", None) is not None:
        log.copies.append((len(log.run.steps), result.record, source.record, guards, is_watched))
    if source.memory.is_inference and not result.memory.is_inference:  # autograd may save the one, and not the other
        copies.guard_no_alias(current_scope(), result.record.storage)


def merges_dimensions(x: TensorSpec, view: TensorSpec) -> bool:
    """Whether the view might fail if `x` had other strides."""
    edges = {product(view.shape[dim:]) for dim in range(len(view.shape) + 1)}
    return any(product(x.shape[dim:]) not in edges for dim in range(len(x.shape)))
