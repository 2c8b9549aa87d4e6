"""`torch.cuda` and `torch.accelerator`, in place of a driver.

Only the functions that would reach the driver are replaced. The rest of those modules is built on them.
"""

from __future__ import annotations

from meta_kernels.compat.features import Feature
from meta_kernels.compat.patching import Change, Everywhere
from meta_kernels.device.cuda import devices, graphs, memory, refusals, streams


def _changes() -> list[Change]:
    return [Everywhere([patch for part in (devices, streams, graphs, memory, refusals) for patch in part.patches()])]


FEATURE = Feature("torch.cuda", _changes)
