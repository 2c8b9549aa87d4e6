"""A table of plain strings. The text, the terminal and the page lay it out."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass

from meta_kernels.report.values import printable

Cells = tuple[str, ...]


@dataclass(frozen=True)
class Table:
    title: str
    header: Cells
    rows: list[Cells]


def table(title: str, header: Cells, rows: Iterable[Cells]) -> Table:
    """Leaves out the columns that are empty."""
    columns = [(name, column) for name, column in zip(header, zip(*rows, strict=True), strict=False) if any(column)]
    kept = zip(*[map(_cell, column) for _, column in columns], strict=True)
    return Table(title, tuple(name for name, _ in columns), list(kept))


def _cell(text: str) -> str:
    """An installed package's file is named from the package on."""
    return printable(re.sub(r"\S*site-packages.", "", text) if "site-packages" in text else text)
