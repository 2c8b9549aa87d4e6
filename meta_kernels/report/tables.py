"""What a report shows, as tables."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from meta_kernels.core.errors import Origin
from meta_kernels.core.hints import describe
from meta_kernels.core.kernel_limits import tightest
from meta_kernels.core.scope import Condition, depends_on_values
from meta_kernels.core.spec import TensorSpec
from meta_kernels.report.cost_tables import collective_table, cost_tables, count_text, flops_text
from meta_kernels.report.modules import Module
from meta_kernels.report.rows import Row
from meta_kernels.report.table import Cells, Table, table
from meta_kernels.report.values import device_text, layout_text, named_leaves, shape_text
from meta_kernels.report.verdict import verdict
from meta_kernels.report.view import View, sizes_text
from meta_kernels.tensors.trees import leaves
from symbolic import Cond, Expr, Facts
from symbolic.expr import Unknown
from symbolic.printing import Names

RESULT = ("result", "device", "layout")
_LAST_STEPS = 8  # that are shown before an error


class ResultCells:
    """A result's shape, device and layout. A long program has few distinct results, so each is worded once."""

    def __init__(self) -> None:
        self._seen: dict[TensorSpec, Cells] = {}

    def __call__(self, result: Any) -> Cells:
        cells = self._seen.get(result) if type(result) is TensorSpec else None
        if cells is None:
            cells = shape_text(result), device_text(result), layout_text(result)
            if type(result) is TensorSpec:
                self._seen[result] = cells
        return cells


def all_tables(view: View) -> list[Table]:
    """The answer comes first."""
    with names_for(view) as names:
        tables, steps, details = leading_tables(view) + summary_tables(view), view.report.steps, [_modules(view)]
        if view.has_steps:
            details.append(_steps("Steps", steps))
        elif view.report.error:
            details.append(last_steps(view))
    return tables + name_tables(names) + [found for found in details if found.rows]


def last_steps(view: View) -> Table:
    return _steps("Last steps", view.report.steps[-_LAST_STEPS:])


def names_for(view: View) -> Names:
    return Names(symbol.name for symbol in (*view.report.dims, *view.report.unknowns))


def name_tables(names: Names) -> list[Table]:
    """What the names in long formulas stand for, if there are any."""
    return [table("Parts of formulas", ("name", "formula"), names.definitions.items())] if names.definitions else []


def leading_tables(view: View) -> list[Table]:
    report = view.report
    outputs = [] if report.error else [output_table("Outputs", report.outputs)]
    if view.sizes and output_table("Outputs", report.at(view.sizes)) != outputs[0]:
        outputs.append(output_table(f"Outputs{sizes_text(view.sizes)}", report.at(view.sizes)))
    return [verdict(view), *outputs]


def summary_tables(view: View) -> list[Table]:
    report = view.report
    symbols = [
        table("Dimensions", ("name", "bounds"), [(dim.name, describe(dim)) for dim in report.dims]),
        table(
            "Sizes that depend on values",
            ("name", "bounds", "from"),
            [(symbol.name, describe(symbol), symbol.origin) for symbol in _sizes_by_values(view)],
        ),
    ]
    caveats = [
        _conditions("Limits of the GPU's kernels", report.limits),
        table("Assumptions", ("taken on trust", "where"), [(a.reason, str(a.origin)) for a in report.assumptions]),
        table(
            "Files, which are left as they were",
            ("path", "the program"),
            [(f.path, f"{f.action} it") for f in report.files],
        ),
    ]
    return [
        *[found for found in symbols if found.rows],
        _strongest("Requirements", report.requirements),
        _strongest("Guards", report.guards),
        *[found for found in (*caveats, *cost_tables(view), collective_table(view)) if found.rows],
    ]


def _sizes_by_values(view: View) -> list[Unknown]:
    """A truth that values decide is a symbol too, but is worth a row only if an output or a condition names it."""
    report = view.report
    shown = [n for x in leaves(report.outputs) for n in (x.shape if isinstance(x, TensorSpec) else [x])]
    shown += [recorded.condition for recorded in (*report.requirements, *report.guards)]
    named = {symbol for formula in shown if isinstance(formula, (Expr, Cond)) for symbol in formula.symbols}
    return [symbol for symbol in report.unknowns if symbol.limit != 1 or symbol in named]


def short_place(origin: Origin) -> str:
    return f"{os.path.basename(origin.file)}:{origin.line}" if origin.file else ""


def _steps(title: str, steps: Sequence[Row]) -> Table:
    cells, rows = ResultCells(), []
    for step in steps:
        shape, device, layout = cells(step.result)
        origin = step.origin
        rows.append((step.name, origin.op or "", shape, device, origin.module or "", short_place(origin), layout))
    return table(title, ("step", "op", "result", "device", "module", "line", "layout"), rows)


def _modules(view: View) -> Table:
    """Equal layers share their rows, whose counts are those of one."""
    root, rows = view.modules, []
    pending = [([root], "")] if root.children else []
    while pending:
        run, stem = pending.pop()
        module, label = run[0], stem + run_name(run)
        result = "" if module.result is None or module is root else shape_text(module.result)
        parameters = "" if module.parameters == 0 else count_text(module.parameters)
        flops = flops_text(view, module.path) if view.usage else ""
        rows.append((label or "(all)", module.kind, f"{module.ops:,}", parameters, flops, result))
        pending += [(inner, f"{label}." if label else "") for inner in reversed(module.repeats())]
    return table("Modules", ("module", "class", "ops", "parameters", "FLOPs", "result"), rows)


def run_name(run: Sequence[Module]) -> str:
    return run[0].name if len(run) == 1 else f"{run[0].name}-{run[-1].name}"


def output_table(title: str, outputs: Any) -> Table:
    cells = ResultCells()
    return table(title, ("name", *RESULT), [(name, *cells(leaf)) for name, leaf in named_leaves(outputs)])


def strongest(conditions: Sequence[Condition]) -> list[Condition]:
    """Leaves out those that the others imply. One on values stands for none on dimensions, as `holds` skips it."""
    kinds = [[c for c in conditions if depends_on_values(c.condition) == on_values] for on_values in (False, True)]
    kept = {id(c) for kind in kinds for c in tightest(kind, Facts())}
    return [c for c in conditions if id(c) in kept]


def _strongest(title: str, conditions: Sequence[Condition]) -> Table:
    implied = len(conditions) - len(kept := strongest(conditions))
    return _conditions(title + (f" (they imply {implied:,} more)" if implied else ""), kept)


def _conditions(title: str, conditions: Sequence[Condition]) -> Table:
    rows = [(str(c), c.origin.op or "", c.reason, str(c.origin)) for c in conditions]
    return table(title, ("condition", "op", "why", "where"), rows)
