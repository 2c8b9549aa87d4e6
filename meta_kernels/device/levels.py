"""Turns every level of interception on for a session, and off again."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

import torch

from meta_kernels.compat import dispatcher
from meta_kernels.compat.patching import Rollback, with_rollback
from meta_kernels.device import lanes
from meta_kernels.device.patches import PATCHES
from meta_kernels.device.session import Session

_T = TypeVar("_T")


def intercept(session: Session, work: Callable[[], _T], clean_up: Callable[[], None] = lambda: None) -> _T:
    """Calls `work`, with this thread's torch calls answered from the rules. `clean_up` runs once they no longer are."""

    def run(rollback: Rollback) -> _T:
        start(session, rollback, clean_up)
        return work()

    return with_rollback(run)


def start(session: Session, rollback: Rollback, clean_up: Callable[[], None]) -> None:
    """The session lasts until `rollback` runs."""
    scope = session.scope
    PATCHES.use(rollback)
    rollback.add(session.rollback.run)
    rollback.add(clean_up)
    rollback.add(torch.set_grad_enabled, torch.is_grad_enabled())
    rollback.add(setattr, scope, "target", scope.target)
    if not session.is_silent:
        rollback.add(setattr, scope, "locate", scope.locate)
        scope.locate = session.log.locate
    rollback.add(lanes.dismiss, session)
    lanes.enter(session, rollback, is_host=session.log.run.is_concrete)
    rollback.add(_restore_default_device, dispatcher.chosen_default_device())


def _restore_default_device(device: torch.device | None) -> None:
    if dispatcher.chosen_default_device() != device:
        torch.set_default_device(device)
