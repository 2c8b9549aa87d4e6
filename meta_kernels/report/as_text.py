"""A report as plain text."""

from __future__ import annotations

from meta_kernels.report.screen import screen_tables
from meta_kernels.report.table import table_text
from meta_kernels.report.values import error_text, printable
from meta_kernels.report.view import View


def report_text(view: View) -> str:
    parts = [table_text(table) for table in screen_tables(view)]
    return "\n\n".join([*parts, error_lines(view.report.error)] if view.report.error else parts)


def error_lines(error: BaseException) -> str:
    return "\n".join(map(printable, error_text(error).split("\n")))
