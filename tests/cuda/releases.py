"""Tables are recorded whole on torch 2.13. A later release keeps the rows that it changes, in a folder of its name."""

import gzip
import operator

from meta_kernels.compat.releases import installed

BASE = 13
MINOR = installed()[1]
IS_LATER = MINOR > BASE


def read(path, parse, minor=MINOR):
    """A table's rows as of a release. `parse` makes a dict of a file's text."""
    rows = {}
    for each in (path, *(_changes(path, later) for later in range(BASE + 1, minor + 1))):
        if each.exists():
            rows |= parse(gzip.decompress(each.read_bytes()))
    return {key: row for key, row in rows.items() if row is not None}


def write(path, rows, parse, dump, same=operator.eq):
    """A later release writes only what differs from the one before, with None for a row that it lacks."""
    if IS_LATER:
        old, path = read(path, parse, MINOR - 1), _changes(path, MINOR)
        changed = {key: row for key, row in rows.items() if key not in old or not same(old[key], row)}
        rows = changed | {key: None for key in old if key not in rows}
        path.unlink(missing_ok=True)
    if rows:
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(gzip.compress(dump(rows).encode(), mtime=0))


def _changes(path, minor):
    return path.parent / f"2.{minor}" / path.name
