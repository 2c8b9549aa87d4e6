"""Keeps Dynamo from compiling in a trace, and from remembering its patches."""

from __future__ import annotations

from typing import Any

import torch

from meta_kernels.compat import imports
from meta_kernels.compat.features import Feature
from meta_kernels.compat.patching import Change, Patch, Rollback
from meta_kernels.device.threads import active, refusing


def _changes() -> list[Change]:
    return [Patch(*imports.dynamo_stance(), _stance), _forget_new_tables]


def _forget_new_tables(rollback: Rollback) -> None:
    """A table that Dynamo fills during a trace lists our replacements, and it would not know the originals after."""
    for table in imports.dynamo_tables():
        if not table.cache_info().currsize:
            rollback.add(table.cache_clear)


def _stance(default: str) -> property:
    """A compiled function runs as it is written."""

    def read(stance: Any) -> Any:
        if (session := active()) is None:
            return vars(stance)["stance"]
        session.note_doubt("torch.compile runs a function as it is written")
        return "force_eager"

    return property(read, lambda stance, value: vars(stance).update(stance=value))


FEATURE = Feature("torch.compile in a run", _changes, imports.dynamo_tables, refusing(torch, "compile"))
