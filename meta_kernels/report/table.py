"""A table of plain strings. The text, the terminal and the page lay it out."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass

from meta_kernels.report.values import printable

Cells = tuple[str, ...]
_MAX_PADDING = 56  # a longer cell shifts its own row, and does not widen all the others


@dataclass(frozen=True)
class Table:
    title: str
    header: Cells
    rows: list[Cells]
    is_prose: bool = False


def table(title: str, header: Cells, rows: Iterable[Cells]) -> Table:
    """Leaves out the columns that are empty."""
    columns = [(name, column) for name, column in zip(header, zip(*rows, strict=True), strict=False) if any(column)]
    kept = zip(*[map(_cell, column) for _, column in columns], strict=True)
    return Table(title, tuple(name for name, _ in columns), list(kept))


def lines(title: str, texts: Iterable[str]) -> Table:
    """A table of one column, with no header."""
    return Table(title, (), [(_cell(text),) for text in texts], is_prose=True)


def table_text(table: Table) -> str:
    if table.is_prose:
        return "\n".join([printable(table.title), *[f"  {text}" for (text,) in table.rows]])
    if not table.rows:
        return f"{table.title}: none"
    rows = [table.header, *table.rows]
    widths = [max(n for n in map(len, column) if n <= _MAX_PADDING) for column in zip(*rows, strict=True)]
    template = "".join(f"  {{:<{width}}}" for width in widths)
    return "\n".join([table.title, *[template.format(*row).rstrip() for row in rows]])


def _cell(text: str) -> str:
    """An installed package's file is named from the package on."""
    return printable(re.sub(r"\S*site-packages.", "", text) if "site-packages" in text else text)
