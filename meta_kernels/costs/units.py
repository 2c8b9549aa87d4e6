"""Counts of bytes, as people read and type them."""

from __future__ import annotations

import re
from fractions import Fraction

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
_PREFIXES = "KMGT"


def format_bytes(count: int) -> str:
    for power in range(len(_PREFIXES), 0, -1):
        if count >= KIB**power:
            return f"{count / KIB**power:.2f} {_PREFIXES[power - 1]}iB"
    return f"{count} B"


def parse_bytes(amount: int | float | str) -> int:
    """Takes `80e9`, "80GB" and "79.5 GiB". As on a GPU's label, GB means 2**30 bytes."""
    count: Fraction | float
    if isinstance(amount, str):
        found = re.fullmatch(
            r"(\d+\.?\d*(?:E\d{1,2})?|\.\d+) *(?:([KMGT])I?)?B?", re.sub(r"_", "", amount.strip().upper())
        )
        if not found:
            raise ValueError(f'{amount!r} is not an amount of memory; write a number of bytes, or "80GB"')
        count = Fraction(found[1]) * KIB ** (_PREFIXES.index(found[2]) + 1 if found[2] else 0)
    elif isinstance(amount, (int, float)) and not isinstance(amount, bool):
        count = amount
    else:
        raise TypeError(f'an amount of memory is a number of bytes or a string such as "80GB", but got {amount!r}')
    if not 1 <= count < 2**63:
        raise ValueError(f"an amount of memory must be a positive number of bytes, but got {amount!r}")
    return int(count)
