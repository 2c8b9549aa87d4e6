"""The rows of a report, and what a front end supplies to make them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from meta_kernels.core.errors import Origin
from meta_kernels.costs.opening import OpenCall
from meta_kernels.program.run import Run
from meta_kernels.program.steps import Step, Tensor


class _Failed:
    def __repr__(self) -> str:
        return "fails"


FAILED = _Failed()  # the result of a step that raised


@dataclass(frozen=True)
class Row:
    """A node of a graph, or an input or op of a trace."""

    name: str
    result: Any  # a spec, a size, or a list or tuple of them
    origin: Origin
    inputs: tuple[str, ...]  # the steps that fed it


class FileChange(NamedTuple):
    path: str
    action: str  # "writes" or "deletes"


class Record(Protocol):
    """Rows are made only when asked for, which keeps them off the hot path."""

    @property
    def run(self) -> Run:
        """The whole run, for an analysis to read."""

    @property
    def open_call(self) -> OpenCall: ...

    def rows(self) -> list[Row]: ...

    def files(self) -> tuple[FileChange, ...]: ...

    def origin(self, step: Step) -> Origin: ...

    def module_calls(self) -> dict[str, tuple[str, Any]]:
        """By a module's path: the name of its class, and the result of its first call."""

    def inner_results(self) -> dict[Any, Any]:
        """By each node of a subgraph: its result, or a `KeyError` that says why it has none."""

    def tensors(self, key: Any) -> Sequence[Tensor]:
        """Those that a row, given by name, or a node of a subgraph returned."""
