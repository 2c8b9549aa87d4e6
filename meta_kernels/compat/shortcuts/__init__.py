"""Patches that spare torch's tracing repeated work, and leave its graphs and guards as they were.

Each leans on how one function of torch is written, so on a release that they were not checked against there are none.
"""

from __future__ import annotations

from meta_kernels.compat import releases
from meta_kernels.compat.patching import Change, SharedChanges

CHECKED_RELEASES = ((2, 13),)


def _changes() -> list[Change]:
    if releases.installed() not in CHECKED_RELEASES:
        return []
    from meta_kernels.compat.shortcuts import arithmetic, collector, floats, lookups, nodes, sources

    return [change for module in (arithmetic, collector, floats, lookups, nodes, sources) for change in module.CHANGES]


shortcuts = SharedChanges(_changes)
