"""What a trace does before an op that writes, beyond what torch's own dispatcher does."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from meta_kernels.core.checks import require
from meta_kernels.device.ops import hidden_views
from meta_kernels.program import copies, overlap
from meta_kernels.program.run import Run, written_among
from meta_kernels.program.steps import Step
from meta_kernels.tensors.tensor import SpecTensor


def prepare(run: Run, step: Step, tensors: list[SpecTensor], commit_guards: Callable[[Any], None]) -> bool:
    """`tensors` are the step's operands. Returns whether it may read memory that it writes."""
    operator = step.operator
    assert operator is not None
    if any(x.memory.hides_view for x in tensors):
        hidden_views.check_replayed(written_among(step, tensors))
    if torch.is_grad_enabled():
        hidden_views.check_write(run, operator, tensors)
    for x in step.operands:
        if x.storage.guards or x.storage.may_hold:
            for written in written_among(step, step.operands):
                copies.guard_no_alias(run.scope, written.storage)
            break
    for *pair, _ in (shared := overlap.shared(step)):
        for x in pair:
            commit_guards(tensors[step.operands.index(x)])
    if step.op.startswith("aten._foreach_") or step.op == "aten.instance_norm":
        _count_writes(written_among(step, tensors))
    return bool(shared)


def _count_writes(tensors: list[SpecTensor]) -> None:
    """These ops leave the version counters to their insides. A fused optimizer's kernel does not touch them."""
    may_write = torch.is_inference_mode_enabled() or not any(x.memory.is_inference for x in tensors)
    require(may_write, "an inference tensor cannot be written outside inference mode")
    torch.autograd.graph.increment_version(tensors)
