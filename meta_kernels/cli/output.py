"""Tables by rich on a terminal, and plain text anywhere else."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console

    from meta_kernels.report.table import Table

_MAX_RICH_ROWS = 2000  # rich takes about a millisecond a row
_STYLES = {"result": "cyan", "condition": "yellow", "bounds": "yellow"}
_STYLES |= dict.fromkeys(("line", "layout", "where", "from"), "dim")


@contextmanager
def working(message: str) -> Iterator[None]:
    """Shows progress on a terminal. What the user's code prints meanwhile goes to stderr, clear of the report."""
    spinner = None
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.text import Text

        spinner = Console(stderr=True).status(Text(message))
    with spinner or nullcontext(), redirect_stdout(sys.stderr):
        yield


def write(text: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except BrokenPipeError:  # the reader has seen enough; Python must not flush to it again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def complain(message: str) -> None:
    line = "".join(c if c.isprintable() else repr(c)[1:-1] for c in message)
    print(f"meta-kernels: {line}", file=sys.stderr)


def show(tables: Sequence[Table], error: str | None = None) -> None:
    from meta_kernels.report.table import table_text

    if not sys.stdout.isatty():
        write("\n\n".join([*map(table_text, tables), *filter(None, [error])]))
        return
    from rich.console import Console
    from rich.text import Text

    console = Console(markup=False, emoji=False, highlight=False)
    for table in tables:
        if table.is_prose:
            title, *rest = table_text(table).split("\n")
            console.print(Text(title, "bold"), *map(Text, rest), sep="\n", soft_wrap=True)
        elif not 0 < len(table.rows) <= _MAX_RICH_ROWS:
            write(table_text(table))
        elif "step" in table.header and sum(n + 2 for n in _widths(table, 1.0).values()) > console.width:
            _draw_narrow_steps(console, table)
        else:
            _draw(console, table)
        console.print()
    if error:
        console.print(Text(error, "red"), soft_wrap=True)


def _draw(console: Console, table: Table) -> None:
    import rich.box
    import rich.table
    from rich.text import Text

    drawn = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, padding=(0, 1, 0, 0))
    for name in table.header:
        justify: rich.console.JustifyMethod = "right" if name in ("ops", "parameters", "FLOPs") else "left"
        drawn.add_column(name, style=_STYLES.get(name, ""), overflow="fold", justify=justify)
    for row in table.rows:
        drawn.add_row(*map(Text, row))  # as Text, `float32[b, s]` and users' names are not read as markup
    console.print(Text(table.title, "bold"), drawn)


def _draw_narrow_steps(console: Console, table: Table) -> None:
    """Wrapped cells are hard to read, so modules become headings, and what follows the device is cut to fit."""
    from rich.text import Text

    widths, module = _widths(table, 0.8), ""
    console.print(Text(table.title, "bold"))
    for row in table.rows:
        cells = dict(zip(table.header, row, strict=True))
        if module != (module := cells.pop("module", "")):
            console.print(Text(module or "(top level)", "bold green"))
        cells["step"] = cells["step"].removeprefix(f"{module}.")
        line, room, edge = Text("  "), console.width, 2
        for name, cell in cells.items():
            edge += widths[name] + 2
            line.append(cell, _STYLES.get(name, ""))
            room = max(room, len(line) + 2) if name not in ("line", "layout") else room
            line.pad_right(max(edge - len(line), 1))
        line.rstrip()
        line.truncate(room, overflow="ellipsis")
        console.print(line, soft_wrap=True)


def _widths(table: Table, share: float) -> dict[str, int]:
    """For each column, the width that holds that share of its cells."""
    columns = zip(table.header, zip(*table.rows, strict=True), strict=True)
    return {name: sorted(map(len, cells))[round(share * (len(cells) - 1))] for name, cells in columns}
