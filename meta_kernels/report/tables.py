"""What a report shows, as tables of plain strings. The text, the terminal and the page lay them out."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from meta_kernels.core.errors import Origin
from meta_kernels.core.hints import describe
from meta_kernels.core.scope import Condition
from meta_kernels.core.spec import TensorSpec
from meta_kernels.report.modules import module_tree
from meta_kernels.report.values import device_text, layout_text, named_leaves, printable, shape_text

if TYPE_CHECKING:
    from meta_kernels.report.report import Report

Row = tuple[str, ...]
RESULT = ("result", "device", "layout")


@dataclass(frozen=True)
class Table:
    title: str
    header: Row
    rows: list[Row]


class ResultCells:
    """A result's shape, device and layout. A long program has few distinct results, so each is worded once."""

    def __init__(self) -> None:
        self._seen: dict[TensorSpec, Row] = {}

    def __call__(self, result: Any) -> Row:
        cells = self._seen.get(result) if type(result) is TensorSpec else None
        if cells is None:
            cells = shape_text(result), device_text(result), layout_text(result)
            if type(result) is TensorSpec:
                self._seen[result] = cells
        return cells


def table(title: str, header: Row, rows: Iterable[Row]) -> Table:
    """Leaves out the columns that are empty."""
    columns = [(name, column) for name, column in zip(header, zip(*rows, strict=True), strict=False) if any(column)]
    kept = zip(*[map(printable, column) for _, column in columns], strict=True)
    return Table(title, tuple(name for name, _ in columns), list(kept))


def all_tables(report: Report, sizes: Mapping[str, int] | None = None) -> list[Table]:
    """The summary comes last, where it stays on a terminal's screen."""
    details = [_steps(report), _modules(report)]
    return [found for found in details if found.rows] + summary_tables(report, sizes)


def summary_tables(report: Report, sizes: Mapping[str, int] | None = None) -> list[Table]:
    outputs = [] if report.error else [_outputs("Outputs", report.outputs)]
    if sizes is not None:
        where = ", ".join(f"{name}={size}" for name, size in sizes.items())
        outputs.append(_outputs(f"Outputs at {where}", report.at(sizes)))
    symbols = [
        table("Dimensions", ("name", "bounds"), [(dim.name, describe(dim)) for dim in report.dims]),
        table(
            "Sizes that depend on values",
            ("name", "bounds", "from"),
            [(symbol.name, describe(symbol), symbol.origin) for symbol in report.unknowns],
        ),
    ]
    conditions = [_conditions("Requirements", report.requirements), _conditions("Guards", report.guards)]
    return outputs + [found for found in symbols if found.rows] + conditions


def short_place(origin: Origin) -> str:
    return f"{os.path.basename(origin.file)}:{origin.line}" if origin.file else ""


def _steps(report: Report) -> Table:
    cells, rows = ResultCells(), []
    for step in report.steps:
        shape, device, layout = cells(step.result)
        origin = step.origin
        rows.append((step.name, origin.op or "", shape, device, origin.module or "", short_place(origin), layout))
    return table("Steps", ("step", "op", "result", "device", "module", "line", "layout"), rows)


def _modules(report: Report) -> Table:
    root, *modules = module_tree(report.steps).descendants()
    rows = [
        (
            module.path or "(all)",
            str(module.ops),
            "" if module.parameters == 0 else str(module.parameters),
            shape_text(module.result) if module.latest and module is not root else "",
        )
        for module in ([root, *modules] if modules else [])
    ]
    return table("Modules", ("module", "ops", "parameters", "last result"), rows)


def _outputs(title: str, outputs: Any) -> Table:
    cells = ResultCells()
    return table(title, ("name", *RESULT), [(name, *cells(leaf)) for name, leaf in named_leaves(outputs)])


def _conditions(title: str, conditions: Sequence[Condition]) -> Table:
    rows = [(str(c), c.origin.op or "", c.reason, str(c.origin)) for c in conditions]
    return table(title, ("condition", "op", "why", "where"), rows)
