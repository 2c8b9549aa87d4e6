"""Keeps Dynamo from compiling in a trace."""

from __future__ import annotations

from typing import Any

from meta_kernels.compat import imports
from meta_kernels.compat.patching import Change, Patch
from meta_kernels.tracing.tracer import ACTIVE


def changes() -> list[Change]:
    return [Patch(*imports.dynamo_stance(), _stance)]


def _stance(default: str) -> property:
    """A compiled function runs as it is written."""

    def read(stance: Any) -> Any:
        return vars(stance)["stance"] if ACTIVE.get() is None else "force_eager"

    return property(read, lambda stance, value: vars(stance).update(stance=value))
