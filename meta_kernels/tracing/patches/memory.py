"""What a trace notes for the sake of memory, and what `torch.cuda` says of memory during one."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from meta_kernels.compat import costs, sites
from meta_kernels.compat.patching import Change, Patch
from meta_kernels.program.marks import Mark
from meta_kernels.tracing.tracer import ACTIVE, Tracer, while_tracing


def changes() -> list[Change]:
    return [
        Patch(torch, "clear_autocast_cache", while_tracing(_clear_autocast_cache)),
        partial(sites.before_optimizer_steps, partial(_around_step, True)),
        partial(costs.after_optimizer_steps, partial(_around_step, False)),
    ]


def _clear_autocast_cache(tracer: Tracer, original: Any) -> None:
    tracer.cast_weights.clear()
    original()


def _around_step(is_starting: bool, optimizer: torch.optim.Optimizer, args: Any, kwargs: Any) -> None:
    if (tracer := ACTIVE.get()) is not None:
        tracer.log.run.mark(Mark.OPTIMIZER, is_starting)
        if not is_starting:
            tracer.holders.note_optimizer(optimizer, tracer.modules.tensor_names)
