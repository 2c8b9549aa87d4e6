"""A report as one page, with no scripts and nothing to fetch. A browser lays out only the folds that are open."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from html import escape
from importlib import resources
from typing import Any

from meta_kernels.report.as_text import error_lines
from meta_kernels.report.charts import memory_charts
from meta_kernels.report.modules import Module
from meta_kernels.report.table import Table
from meta_kernels.report.tables import (
    ResultCells,
    leading_tables,
    name_tables,
    names_for,
    run_name,
    short_place,
    summary_tables,
)
from meta_kernels.report.values import printable, shape_text
from meta_kernels.report.view import View

_FOLD = 200  # a longer list is cut into folds of this many
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def report_html(view: View, title: str = "Shape report") -> str:
    report, tree = view.report, _Tree(view)
    with names_for(view) as names:
        leading, summary = leading_tables(view), summary_tables(view)
        failure, steps = tree.failure(), list(tree.lines())
    count = f"{len(report.steps):,} steps" + (", up to an error" if report.error else "")
    style = resources.files(__package__).joinpath("page.css").read_text(encoding="utf-8")
    return "\n".join(
        [
            '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
            f"<title>{_text(title)}</title>\n<style>\n{style}</style>",
            f'<h1>{_text(title)}</h1>\n<p class="note">{count}</p>',
            *failure,
            *map(_table, leading),
            *memory_charts(view),
            *map(_table, summary + name_tables(names)),
            "<h2>Modules and steps</h2>",
            *steps,
            "</html>\n",
        ]
    )


@dataclass(eq=False)
class _Fold:
    """A run of a long list of members."""

    label: str
    members: Sequence[Module | _Fold | int]


class _Tree:
    def __init__(self, view: View) -> None:
        report = view.report
        self._steps, self._error = report.steps, report.error
        self._root = view.modules
        self._cells, self._text = ResultCells(), cache(_text)
        self._marks: dict[int, str] = {}
        if failed := report.failed_step:
            feeders = set(failed.inputs)
            self._marks = {number: "fed" for number, step in enumerate(self._steps) if step.name in feeders}
            self._marks[len(self._steps) - 1] = "failed"
        homes = [module for module in self._root.descendants() if not self._marks.keys().isdisjoint(module.members)]
        self._open: set[Module | int] = {*self._marks, *(outer for module in homes for outer in module.lineage())}

    def failure(self) -> list[str]:
        if self._error is None:
            return []
        rows = [self._row(number, is_link=True) for number in self._marks]
        return ['<section class="error">', f"<pre>{escape(error_lines(self._error))}</pre>", *rows, "</section>"]

    def lines(self) -> Iterable[str]:
        pending: list[Module | _Fold | int | str] = [*reversed(self._members(self._root))]
        while pending:
            item = pending.pop()
            if isinstance(item, (int, str)):
                yield item if isinstance(item, str) else self._row(item)
            else:
                yield f"<details{' open' * self._is_open(item)}><summary>{self._summary(item)}</summary>"
                pending += ["</details>", *reversed(self._members(item) if type(item) is Module else item.members)]

    def _members(self, module: Module) -> Sequence[Module | _Fold | int]:
        """Layers that repeat the one before go into a fold of their own."""
        members: dict[Any, Any] = {member: member for member in module.members}
        for first, *rest in module.repeats():
            if len(rest) > 1:
                members[rest[0]] = _Fold(f"{_text(run_name(rest))}: {len(rest)} more like {_text(first.name)}", rest)
                for repeat in rest[1:]:
                    del members[repeat]
        return _folded(list(members.values()))

    def _is_open(self, item: Module | _Fold) -> bool:
        if isinstance(item, _Fold):
            return any(self._is_open(x) if isinstance(x, _Fold) else x in self._open for x in item.members)
        return item in self._open or 2 * item.ops > self._root.ops  # a wrapper round most of the program

    def _summary(self, item: Module | _Fold) -> str:
        if isinstance(item, _Fold):
            return f'<span class="note">{item.label}</span>'
        counts = f"{item.ops:,} op{'s' * (item.ops != 1)}"
        if item.parameters != 0:
            counts += f", {item.parameters:{',' * isinstance(item.parameters, int)}} parameters"
        result = self._text(shape_text(item.result)) if item.result is not None else ""
        name = f'<b title="{_text(item.path)}">{_text(item.name)}</b>'
        return f'{name} <span>{_text(item.kind)}</span> <code>{result}</code> <span class="note">{counts}</span>'

    def _row(self, number: int, is_link: bool = False) -> str:
        step, text, mark = self._steps[number], self._text, self._marks.get(number)
        shape, device, layout = map(text, self._cells(step.result))
        origin = step.origin
        is_in_holder = origin.op == "parameter" and not is_link
        name = _text(step.name.rpartition(".")[2] if is_in_holder else step.name)
        if mark:
            name = f'<a href="#s{number}">{name}</a>' if is_link else f'<a id="s{number}">{name}</a>'
            name += " <em>fed it</em>" * (mark == "fed")
        fed_by = f' title="from {_text(", ".join(step.inputs))}"' if step.inputs else ""
        code = f' title="{text(origin.code)}"' if origin.code else ""
        return (
            f'<div class="step{f" {mark}" if mark else ""}"><i>{number}</i><span{fed_by}>{name}</span>'
            f"<span>{text(origin.op or '')}</span><code>{shape}{layout and f' <small>{layout}</small>'}</code>"
            f"<span>{device}</span><span{code}>{text(short_place(origin))}</span></div>"
        )


def _folded(members: Sequence[Module | _Fold | int]) -> Sequence[Module | _Fold | int]:
    if len(members) <= _FOLD:
        return members
    return [
        _Fold(
            f"{start + 1:,} to {min(start + _FOLD, len(members)):,} of {len(members):,}", members[start : start + _FOLD]
        )
        for start in range(0, len(members), _FOLD)
    ]


def _table(table: Table) -> str:
    heading = f"<h2>{_text(table.title)}</h2>"
    if table.is_prose:
        return heading + "".join(f'<p class="note">{_text(text)}</p>' for (text,) in table.rows)
    if not table.rows:
        return f'{heading}<p class="note">None.</p>'
    rows = [f"<tr>{''.join(f'<th>{name}</th>' for name in table.header)}</tr>"]
    rows += [f"<tr>{''.join(f'<td>{_text(cell)}</td>' for cell in row)}</tr>" for row in table.rows]
    body = "\n".join(["<table>", *rows, "</table>"])
    if len(table.rows) > _FOLD:
        body = f'<details><summary class="note">{len(table.rows):,} rows</summary>{body}</details>'
    return heading + body


def _text(text: str) -> str:
    return escape(printable(text))
