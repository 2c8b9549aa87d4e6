"""Patches that tell a trace who asks whether it is being compiled, and which of our errors the code has met."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import torch

from meta_kernels.compat.features import Feature
from meta_kernels.compat.patching import Change, Patch
from meta_kernels.core.errors import UnsupportedOp
from meta_kernels.tracing.tracer import active_tracer
from symbolic import TooComplex, Undecided


def _changes() -> list[Change]:
    errors = Undecided, UnsupportedOp, TooComplex
    return [
        Patch(torch.compiler, "is_compiling", _is_compiling),
        *[Patch(kind, "__init__", _noting) for kind in errors],
    ]


FEATURE = Feature("Branches on values", _changes)


def _is_compiling(original: Callable[[], bool]) -> Callable[[], bool]:
    """False, as in eager, but the tests of values that it would have skipped take their typical side."""

    def is_compiling() -> bool:
        tracer, frame = active_tracer(), sys._getframe(1)
        if tracer and tracer.chooser and not str(frame.f_globals.get("__name__")).startswith("torch."):
            tracer.chooser.note_asker(frame)
        return original()

    return is_compiling


def _noting(original: Callable[..., None]) -> Callable[..., None]:
    """The constructor of one of our errors, which the trace must hear of even if the code catches it."""

    def init(error: Exception, *args: Any) -> None:
        original(error, *args)
        if (tracer := active_tracer()) is not None:
            tracer.own_errors.append(error)

    return init
