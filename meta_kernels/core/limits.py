"""Limits: the conditions on sizes that a GPU's kernels set, beyond which a sound call fails.

Unlike a requirement, a limit does not become a fact. So it changes no formula and no guard.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from meta_kernels.core.scope import Condition, current_scope
from symbolic import Contradiction, Facts, Size
from symbolic.conditions import TRUE, Truth

INT32_MAX = 2**31 - 1
GRID_YZ = 65_535  # blocks along a grid's y or z; x takes INT32_MAX


def limit(condition: Truth, reason: str, *values: Any) -> None:
    """The kernel cannot run unless `condition`. `reason` is a format string for `values`."""
    if condition is not True and condition is not TRUE:
        current_scope().limit(condition, reason, values)


def at_most(size: Size, most: int, what: str, unless: Truth = False) -> None:
    """The usual limit. `what` names the size, and why it is bounded."""
    if type(size) is not int or size > most:
        limit(unless | (size <= most), "{} can be at most {} on CUDA, but is {}", what, most, size)


def tightest(limits: Sequence[Condition], facts: Facts) -> tuple[Condition, ...]:
    """Those that do not follow from the facts and the others."""
    kept = list(limits)
    for _ in range(2):  # each is held against those before it, then against those after it
        known, needed = facts.copy(), []
        for each in kept:
            if known.reduce(each.condition) is not TRUE:
                needed.append(each)
                try:
                    known.learn(each.condition)
                except Contradiction:
                    return tuple(limits)
        kept = needed[::-1]
    return tuple(kept)
