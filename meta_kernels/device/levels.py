"""Turns every level of interception on for one thread, and off again."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

import torch

from meta_kernels.compat import dispatcher
from meta_kernels.compat.patching import Rollback, with_rollback
from meta_kernels.device.composites import interception
from meta_kernels.device.functions.mode import FunctionMode
from meta_kernels.device.patches import PATCHES
from meta_kernels.device.session import Session
from meta_kernels.device.threads import THREAD, Lane

_T = TypeVar("_T")


def intercept(session: Session, work: Callable[[], _T], clean_up: Callable[[], None] = lambda: None) -> _T:
    """Calls `work`, with this thread's torch calls answered from the rules. `clean_up` runs once they no longer are."""

    def run(rollback: Rollback) -> _T:
        scope = session.scope
        PATCHES.use(rollback)
        rollback.add(session.rollback.run)
        rollback.add(clean_up)
        rollback.add(torch.set_grad_enabled, torch.is_grad_enabled())
        rollback.add(setattr, THREAD, "lane", THREAD.lane)
        THREAD.lane = Lane(session)
        rollback.add(setattr, scope, "target", scope.target)
        if not session.is_silent:
            rollback.add(setattr, scope, "locate", scope.locate)
            scope.locate = session.log.locate
        interception.register()
        dispatcher.start_intercepting(rollback)
        rollback.add(_restore_defaults, torch.get_default_dtype(), dispatcher.chosen_default_device())
        session.mode.__enter__()
        session.mode.function_mode = FunctionMode(session)
        session.mode.function_mode.__enter__()
        return work()

    return with_rollback(run)


def _restore_defaults(dtype: torch.dtype, device: torch.device | None) -> None:
    if torch.get_default_dtype() is not dtype:
        torch.set_default_dtype(dtype)
    if dispatcher.chosen_default_device() != device:
        torch.set_default_device(device)
