"""Limits: the conditions on sizes that a GPU's kernels set, beyond which a sound call fails.

Unlike a requirement, a limit does not become a fact. So it changes no formula and no guard.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from meta_kernels.core.checks import fail, guard_layout, is_hinted
from meta_kernels.core.scope import Condition, current_scope
from meta_kernels.core.target import current_target
from symbolic import Contradiction, Facts, Size
from symbolic.bounds import bounds
from symbolic.conditions import TRUE, Truth

INT32_MAX = 2**31 - 1
UINT32_MAX = 2**32 - 1
MAX_CUDA_RANK = 25
GRID_YZ = 65_535  # blocks along a grid's y or z; x takes INT32_MAX
BLOCK_SHARED_MEMORY = 48 << 10  # the bytes that a block gets without asking for more


def whole_blocks(threads: int) -> int:
    """The most items whose count is still a 32-bit integer when it is rounded up to whole blocks."""
    return 2**31 - threads


def limit(condition: Truth, reason: str, *values: Any) -> None:
    """The kernel cannot run unless `condition`. `reason` is a format string for `values`."""
    if condition is not True and condition is not TRUE:
        current_scope().limit(condition, reason, values)


def at_most(size: Size, most: int, what: str, unless: Truth = False) -> None:
    """The usual limit. `what` names the size, and why it is bounded."""
    if type(size) is not int or size > most:
        limit(unless | (size <= most), "{} can be at most {} on CUDA, but is {}", what, most, size)


def is_at_most(size: Size, most: int, what: str) -> bool:
    """For a bound past which eager turns to another kernel. An open size gets a limit, which spares it a guard."""
    if isinstance(size, int) or bounds(size)[1] < math.inf or not is_hinted(size <= most):
        return guard_layout(size <= most)
    at_most(size, most, what)
    return True


def require_capability(least: tuple[int, int], what: str, most: tuple[int, int] | None = None) -> None:
    """The GPU that stands in where none is named is taken to have every kernel."""
    gpu = current_target()
    if gpu.is_named and not least <= gpu.capability <= (most or gpu.capability):
        span = "{}.{} ".format(*least) + ("to {}.{}".format(*most) if most else "or later")
        fail("{} needs compute capability {}, but the {} has {}.{}", what, span, gpu.name, *gpu.capability)


def refuse_if_deterministic() -> None:
    if current_target().switches.determinism == 2:
        fail("the kernel is not deterministic, and torch.use_deterministic_algorithms(True) is set")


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
