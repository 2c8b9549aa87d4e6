"""A finished walk, as the report reads it."""

from __future__ import annotations

from functools import cached_property

from torch.fx import Node

from meta_kernels.graphs.aliasing import storages
from meta_kernels.graphs.origins import origin_of
from meta_kernels.graphs.walk import Walk
from meta_kernels.report.steps import FAILED, Step


class GraphRecord:
    def __init__(self, walk: Walk, failed: Node | None = None) -> None:
        self._walk, self._failed = walk, failed

    def steps(self) -> list[Step]:
        values = self._walk.results()
        if self._failed is not None and self._failed not in values:
            values[self._failed] = FAILED
        return [
            Step(node.name, result, origin_of(node), tuple([source.name for source in node.all_input_nodes]))
            for node, result in values.items()
        ]

    def aliases(self, a: str, b: str) -> bool:
        return not self._storages.get(a, frozenset()).isdisjoint(self._storages.get(b, ()))

    @cached_property
    def _storages(self) -> dict[str, frozenset[object]]:
        return {node.name: found for node, found in storages(self._walk).items()}
