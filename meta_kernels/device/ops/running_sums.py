"""Autograd adds up the gradients of one tensor in place, unless it sees a subclass or a mode, as in a trace.

A sum in place keeps the first gradient's strides, and a new one picks its own for the dimensions of size 1.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from meta_kernels.compat import dispatcher
from meta_kernels.compat import tensors as compat
from meta_kernels.compat.views import is_view
from meta_kernels.core.layout import is_plainly_dense
from meta_kernels.core.spec import make
from meta_kernels.program.marks import Mark
from meta_kernels.program.run import Run
from meta_kernels.program.steps import Step, Storage
from meta_kernels.tensors.tensor import SpecTensor, respecify


def note_sum(run: Run, step: Step, tensors: list[SpecTensor], result: SpecTensor) -> None:
    """For the last step, an `add` whose strides are not its first operand's.

    Eager writes to that operand only if nothing else holds it. That shows once autograd lets go of it, which it does
    before the next step.
    """
    total, spec = tensors[0].spec, result.spec
    if 1 not in spec.shape or torch.is_grad_enabled() or not compat.is_in_backward():
        return
    if (total.shape, total.dtype, total.storage_offset) != (spec.shape, spec.dtype, 0) or not is_plainly_dense(total):
        return
    with compat.without_torch_function():
        is_shared = is_view(tensors[0]) or tensors[0].memory is tensors[1].memory
    if not is_shared and (memory := tensors[0].memory).on_free and _is_running_sum(run, step):
        memory.on_free = partial(
            _on_free, memory.on_free, run, step, dispatcher.running_backward_node(), weakref.ref(result)
        )


def _is_running_sum(run: Run, step: Step) -> bool:
    """And not a formula that adds its own terms."""
    start, _, (node, _) = next(mark for mark in reversed(run.marks) if mark[1] is Mark.CONTEXT)
    total = step.operands[0].storage
    if total.made >= start:
        return bool(node.has_repeated_input)
    return not any(x.storage is total for earlier in run.steps[start:-1] for x in earlier.operands)


def _on_free(
    free: Callable[[Any], None], run: Run, step: Step, node: int | None, held: Callable[[], Any], storage: Storage
) -> None:
    free(storage)
    is_at_once = not run.has_ended and run.steps[-1] is step and dispatcher.running_backward_node() == node
    if is_at_once and (result := held()) is not None:
        record, spec = step.results[0], result.spec
        stride = tuple(
            old if n == 1 else new
            for n, old, new in zip(spec.shape, step.operands[0].spec.stride, spec.stride, strict=True)
        )
        step.result = record.spec = record.storage.spec = make(spec.shape, stride, spec.dtype, spec.device)
        respecify(result, record.spec)
