"""Keeps Dynamo from compiling in a trace, and from seeing the patches as it is imported."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextvars import Context
from functools import partial
from typing import Any

from meta_kernels.compat import imports
from meta_kernels.compat import tensors as compat
from meta_kernels.compat.patching import Patch, Rollback, SharedChanges
from meta_kernels.tracing.tracer import ACTIVE


def change(patches: SharedChanges, rollback: Rollback) -> None:
    """It must come first. Dynamo's tables must hold the originals, so the patches are lifted while it is imported."""
    if threading.active_count() > 1:  # another thread might trace meanwhile
        imports.import_dynamo()
    if site := imports.dynamo_stance():
        Patch(*site, _stance)(rollback)
    else:
        imports.around_dynamo_import(lambda run: patches.without(partial(_outside_the_trace, run)), rollback)


def _outside_the_trace(work: Callable[[], None]) -> None:
    with compat.without_torch_function(), compat.without_dispatch_modes():
        Context().run(work)


def _stance(default: str) -> property:
    """A compiled function runs as it is written."""

    def read(stance: Any) -> Any:
        return vars(stance)["stance"] if ACTIVE.get() is None else "force_eager"

    return property(read, lambda stance, value: vars(stance).update(stance=value))
