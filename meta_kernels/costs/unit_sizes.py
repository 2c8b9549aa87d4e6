"""Eager spares some copies where a size is 1. Such a copy's bytes are multiplied by a formula that is then 0."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

from meta_kernels.core.scope import Scope
from meta_kernels.core.spec import result_at
from meta_kernels.tensors.trees import map_tree
from symbolic import Dim, Size, eq, minimum

_MAX_DIMS = 4  # the cases double with each


class UnitSizes:
    """A case says which dimensions are 1, by the bits of its number. A set of cases is an int with a bit for each."""

    def __init__(self, scope: Scope) -> None:
        self.dims = [dim for dim in scope.dims.values() if dim.min == 1 and scope.facts.decide(eq(dim, 1)) is None]
        del self.dims[_MAX_DIMS:]
        self.cases = range(1 << len(self.dims))
        self.all = (1 << len(self.cases)) - 1
        self.used: set[Dim] = set()  # those that some weight names
        self._weights: dict[int, Size] = {0: 0, self.all: 1}

    def where(self, test: Callable[..., bool], *values: Any) -> int:
        """The cases in which the test holds of the values, which are specs and sizes."""
        found = 0
        for case in self.cases:
            ones = dict.fromkeys(self._ones(case), 1)
            found |= test(*map_tree(lambda x, ones=ones: result_at(x, ones), values)) << case  # type: ignore[misc]
        return found

    def weight(self, cases: int) -> Size:
        """A formula that is 1 in those cases, and 0 in the others."""
        cases &= self.all
        if cases not in self._weights:
            total: Any = sum(self._only(case) for case in self.cases if cases >> case & 1)
            self._weights[cases] = total
            self.used.update(total.symbols)
        return self._weights[cases]

    def _ones(self, case: int) -> Iterable[Dim]:
        return [dim for at, dim in enumerate(self.dims) if case >> at & 1]

    def _only(self, case: int) -> Any:
        is_above: list[Any] = [minimum(dim - 1, 1) for dim in self.dims]
        return math.prod(1 - flag if case >> at & 1 else flag for at, flag in enumerate(is_above))
