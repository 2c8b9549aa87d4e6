"""A report as plain text."""

from __future__ import annotations

from meta_kernels.report.table import Table
from meta_kernels.report.tables import all_tables
from meta_kernels.report.values import error_text, printable
from meta_kernels.report.view import View

_MAX_PADDING = 56  # a longer cell shifts its own row, and does not widen all the others


def report_text(view: View) -> str:
    parts = [table_text(table) for table in all_tables(view)]
    return "\n\n".join([*parts, error_lines(view.report.error)] if view.report.error else parts)


def error_lines(error: BaseException) -> str:
    return "\n".join(map(printable, error_text(error).split("\n")))


def table_text(table: Table) -> str:
    if not table.rows:
        return f"{table.title}: none"
    rows = [table.header, *table.rows]
    widths = [max(n for n in map(len, column) if n <= _MAX_PADDING) for column in zip(*rows, strict=True)]
    template = "".join(f"  {{:<{width}}}" for width in widths)
    return "\n".join([table.title, *[template.format(*row).rstrip() for row in rows]])
