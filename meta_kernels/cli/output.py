"""Tables by rich on a terminal, and plain text anywhere else."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console

    from meta_kernels.report.tables import Table

_MAX_RICH_ROWS = 2000  # rich takes about a millisecond a row
_STYLES = {"result": "cyan", "last result": "cyan", "condition": "yellow", "bounds": "yellow"}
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
    from meta_kernels.report.as_text import table_text

    if not sys.stdout.isatty():
        write("\n\n".join([*map(table_text, tables), *filter(None, [error])]))
        return
    from rich.console import Console
    from rich.text import Text

    console = Console(markup=False, emoji=False, highlight=False)
    for table in tables:
        if 0 < len(table.rows) <= _MAX_RICH_ROWS:
            _draw(console, table)
        else:
            write(table_text(table))
        console.print()
    if error:
        console.print(Text(error, "red"), soft_wrap=True)


def _draw(console: Console, table: Table) -> None:
    import rich.box
    import rich.table
    from rich.text import Text

    drawn = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, padding=(0, 1, 0, 0))
    for name in table.header:
        justify: rich.console.JustifyMethod = "right" if name in ("ops", "parameters") else "left"
        drawn.add_column(name, style=_STYLES.get(name, ""), overflow="fold", justify=justify)
    for row in table.rows:
        drawn.add_row(*map(Text, row))  # as Text, `float32[b, s]` and users' names are not read as markup
    console.print(Text(table.title, "bold"), drawn)
