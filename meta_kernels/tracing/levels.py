"""Turns every level of interception on for one thread, and off again."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

import torch

from meta_kernels.compat import dispatcher
from meta_kernels.compat.patching import Rollback, with_rollback
from meta_kernels.tracing.composites import interception
from meta_kernels.tracing.functions.mode import FunctionMode
from meta_kernels.tracing.patches import PATCHES
from meta_kernels.tracing.tracer import ACTIVE, Tracer

__all__ = ["PATCHES", "Tracer", "intercept"]

_T = TypeVar("_T")


def intercept(tracer: Tracer, work: Callable[[], _T]) -> _T:
    """Calls `work`, with this thread's torch calls answered from the rules."""

    def run(rollback: Rollback) -> _T:
        scope = tracer.scope
        PATCHES.use(rollback)
        rollback.add(tracer.rollback.run)
        rollback.add(tracer.undo_log.restore)
        rollback.add(torch.set_grad_enabled, torch.is_grad_enabled())
        rollback.add(ACTIVE.set, ACTIVE.get())
        ACTIVE.set(tracer)
        rollback.add(setattr, scope, "target", scope.target)
        if not tracer.is_silent:
            rollback.add(setattr, scope, "locate", scope.locate)
            scope.locate = tracer.log.locate
        interception.register()
        dispatcher.start_intercepting(rollback)
        rollback.add(_restore_defaults, torch.get_default_dtype(), dispatcher.chosen_default_device())
        tracer.mode.__enter__()
        tracer.mode.function_mode = FunctionMode(tracer)
        tracer.mode.function_mode.__enter__()
        return work()

    return with_rollback(run)


def _restore_defaults(dtype: torch.dtype, device: torch.device | None) -> None:
    if torch.get_default_dtype() is not dtype:
        torch.set_default_dtype(dtype)
    if dispatcher.chosen_default_device() != device:
        torch.set_default_device(device)
