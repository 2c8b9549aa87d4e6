"""Composites that add a tensor in place, unless they see a subclass or a mode, as they do in a trace."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from meta_kernels.program.marks import Mark
from meta_kernels.tracing.composites.kernels import KERNELS
from meta_kernels.tracing.ops.mode import RecordingMode


def _adds(place: int) -> Callable[..., None]:
    def note(mode: RecordingMode, *values: Any) -> None:
        if values[place] is not None:
            mode.log.run.mark(Mark.ADDEND, values[place].memory.storage)

    return note


KERNELS["aten::linear"] = _adds(2)
KERNELS["aten::_scaled_dot_product_attention_math"] = _adds(3)
