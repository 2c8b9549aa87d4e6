"""Runs a subject once, and prints its report."""

from __future__ import annotations

import argparse
from pathlib import Path

from meta_kernels.cli import output
from meta_kernels.cli.formulas import parse_assignments, reading
from meta_kernels.cli.status import FAILS, NO_ANSWER, OK, UsageError
from meta_kernels.cli.subjects import Subject
from meta_kernels.core.errors import ShapeError, UnsupportedOp
from meta_kernels.core.hints import describe, is_within
from meta_kernels.report.as_html import report_html
from meta_kernels.report.as_json import report_json
from meta_kernels.report.as_text import error_lines
from meta_kernels.report.report import Report
from meta_kernels.report.tables import all_tables
from meta_kernels.report.values import error_text
from meta_kernels.tracing.state.frames import place_of_error
from symbolic import TooComplex, Undecided

_NO_ANSWER = (UnsupportedOp, Undecided, TooComplex)


def print_report(subject: Subject, options: argparse.Namespace) -> int:
    hints, at = _sizes(subject, "--hint", options.hint), _sizes(subject, "--at", options.at)
    if options.at and (missing := [name for name in subject.dims if name not in at]):
        raise UsageError(f"--at gives no size for {', '.join(missing)}")
    if clashing := [name for name in hints if at.get(name, hints[name]) != hints[name]]:
        raise UsageError(f"--hint and --at give {clashing[0]} different sizes; --at chooses the path too")
    try:
        with output.working("Inferring shapes"):
            report = subject.run(hints | at)
            if at:
                report.at(at)
    except Exception as error:
        if not isinstance(getattr(error, "report", None), Report):
            return conclude(error, FAILS if isinstance(error, ShapeError) else NO_ANSWER)
        if not isinstance(error, (ShapeError, *_NO_ANSWER)):  # the program's own, and there is no traceback to show
            error.add_note(f"  at {place_of_error(error, None)}")
        report = error.report  # type: ignore[attr-defined]
    sizes = at if at and not report.error else None
    if options.html:
        try:
            Path(options.html).write_text(report_html(report, sizes, options.target), encoding="utf-8")
        except OSError as error:
            raise UsageError(f"cannot write {options.html}: {error.strerror}") from None
    if options.json:
        output.write(report_json(report, sizes))
    else:
        output.show(all_tables(report, sizes), None if report.error is None else error_lines(report.error))
    if report.error is None:
        return OK
    return conclude(report.error, NO_ANSWER if isinstance(report.error, _NO_ANSWER) else FAILS)


def conclude(error: Exception, status: int) -> int:
    """Names the error on stderr, in case stdout is not being read."""
    output.complain(error_text(error).partition("\n")[0])
    return status


def _sizes(subject: Subject, flag: str, texts: list[str]) -> dict[str, int]:
    sizes = parse_assignments(flag, texts)
    for name, size in sizes.items():
        with reading(flag, f"{name}={size}"):
            if not is_within(subject.dim(name), size):
                raise ValueError(f"outside the bounds {describe(subject.dim(name))}; --dim changes them")
    return sizes
