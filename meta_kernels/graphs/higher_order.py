"""Ops that take graphs as arguments."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from meta_kernels.core.errors import UnsupportedOp

if TYPE_CHECKING:
    from meta_kernels.graphs.walk import Walk


def call(walk: Walk, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    raise UnsupportedOp(f"the higher-order op {op.name()} has no rule")
