"""A finished walk, as the report reads it."""

from __future__ import annotations

from typing import Any

from meta_kernels.graphs.origins import origin_of
from meta_kernels.graphs.walk import Walk
from meta_kernels.report.steps import Step


class GraphRecord:
    def __init__(self, walk: Walk) -> None:
        self._walk = walk

    def steps(self) -> list[Step]:
        values = {**self._walk.values, **self._walk.first_values}
        return [
            Step(node.name, result, origin_of(node), tuple(source.name for source in node.all_input_nodes))
            for node, result in values.items()
        ]

    def aliases(self, a: str, b: str) -> Any:
        raise NotImplementedError
