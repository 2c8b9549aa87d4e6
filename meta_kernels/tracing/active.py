"""The trace that this thread is running, for hooks that torch calls from anywhere."""

from __future__ import annotations

from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from meta_kernels.tracing.tracer import Tracer

ACTIVE: ContextVar[Tracer | None] = ContextVar("tracer", default=None)
