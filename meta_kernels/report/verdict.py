"""What a report comes to, in a few lines."""

from __future__ import annotations

import textwrap
from dataclasses import replace

from meta_kernels.core.errors import UnsupportedOp
from meta_kernels.costs.units import format_bytes
from meta_kernels.report.table import Table, lines
from meta_kernels.report.view import View, sizes_text
from symbolic import TooComplex, Undecided

_WIDTH = 116


def verdict(view: View) -> Table:
    report = view.report
    if report.error:
        has_no_answer = isinstance(report.error, (UnsupportedOp, Undecided, TooComplex))
        return lines("No answer" if has_no_answer else "It fails", [])
    memory = view.memory
    if view.capacity is None and memory and memory.capacity and not report.dims and report.target.is_named:
        view = replace(view, capacity=memory.capacity)
    notes = [f"assumed: {'; '.join(view.settings)}"] if view.settings else []
    if view.largest:
        notes.insert(0, f"largest {view.largest[0]}: {f'{view.largest[1]:,}' if view.largest[1] else 'none'}")
    notes += [f"warning: {warning}" for warning in memory.warnings] if memory and view.usage else []
    wrapped = [line for note in notes for line in textwrap.wrap(note, _WIDTH, subsequent_indent="  ")]
    return lines(_of_fit(view) if view.capacity else _of_running(view), wrapped)


def _of_running(view: View) -> str:
    report = view.report
    has_conditions = report.requirements or report.guards or report.limits
    where = (
        " where the conditions below hold" if has_conditions else " at all sizes within the bounds" * bool(report.dims)
    )
    return f"It runs{sizes_text(view.sizes) or where}{', given the assumptions' * bool(report.assumptions)}"


def _of_fit(view: View) -> str:
    if view.fits is None or view.memory is None or view.capacity is None:
        return f"It runs{sizes_text(view.sizes)}, but whether it fits is not known"
    device, needed, capacity = view.memory.device, view.needed or 0, view.capacity
    where = f"on {view.report.target.name if device.type == 'cuda' else device}{sizes_text(view.sizes)}"
    amounts = f"it needs {format_bytes(needed)} of {format_bytes(capacity)}"
    if view.fits:
        return (
            f"It fits {where}: {amounts}, which leaves {format_bytes(capacity - needed)} ({1 - needed / capacity:.0%})"
        )
    return f"It does not fit {where}: {amounts}, which is {format_bytes(needed - capacity)} too much"
