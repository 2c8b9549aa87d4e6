"""`torch.cuda` and `torch.accelerator`, in place of a driver.

Only the functions that would reach the driver are replaced. The rest of those modules is built on them.
"""

from __future__ import annotations

from meta_kernels.compat.features import Feature
from meta_kernels.compat.patching import Change, Everywhere
from meta_kernels.device.cuda import devices, graphs, libraries, memory, refusals, streams


def _changes() -> list[Change]:
    parts = devices, streams, graphs, memory, libraries, refusals
    return [Everywhere([patch for part in parts for patch in part.patches()]), *libraries.changes()]


FEATURE = Feature("torch.cuda", _changes)
