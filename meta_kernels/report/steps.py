"""The rows of a report, and what a front end supplies to make them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol

from meta_kernels.core.errors import Origin


class _Failed:
    def __repr__(self) -> str:
        return "fails"


FAILED = _Failed()  # the result of a step that raised


@dataclass(frozen=True)
class Step:
    """A node of a graph, or an input or op of a trace."""

    name: str
    result: Any  # a spec, a size, or a list or tuple of them
    origin: Origin
    inputs: tuple[str, ...]  # the steps that fed it


class Record(Protocol):
    """Rows are made only when asked for, which keeps them off the hot path."""

    def steps(self) -> list[Step]: ...

    def aliases(self, a: str, b: str) -> bool: ...
