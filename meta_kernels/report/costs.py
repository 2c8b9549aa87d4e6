"""Joins a report to the analysis of its run, and to those of the other paths that the program takes."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from meta_kernels.costs.analysis import Analysis
from meta_kernels.report.rows import Record
from symbolic import Dim, Undecided

Values = dict[Dim, int]
_KEPT_PATHS = 8


class Costs:
    """`violation` says why the report does not hold at some sizes, and `elsewhere` runs the program at those."""

    def __init__(
        self,
        record: Record,
        values: Callable[[Mapping[str, int]], Values],
        violation: Callable[[Values], Exception | None],
        elsewhere: Callable[[Values], Costs] | None,
    ) -> None:
        self.analysis = Analysis(record.run, record.origin, record.open_call)
        self.values, self.violation, self._elsewhere = values, violation, elsewhere
        self._others: list[Costs] = []

    def path_at(self, sizes: Mapping[str, int]) -> tuple[Analysis, Values]:
        for path in (self, *self._others):
            error = path.violation(values := path.values(sizes))
            if not (isinstance(error, Undecided) or (error is None and path.analysis.is_rewritten and self._elsewhere)):
                break
        else:
            if self._elsewhere:
                path = self._elsewhere(values)
                self._others = [path, *self._others[: _KEPT_PATHS - 1]]
                error = path.violation(values := path.values(sizes))
        if error is not None:
            raise error
        return path.analysis, values
