"""The highest level of interception: Python attributes that are replaced while any trace runs.

Each replacement acts only in a thread that is tracing, and elsewhere calls the original.
"""

from functools import partial

from meta_kernels.compat.patching import SharedChanges
from meta_kernels.tracing import distributed
from meta_kernels.tracing.patches import (
    cuda,
    dynamo,
    files,
    jagged,
    library,
    memory,
    modules,
    numbers,
    streams,
    subclasses,
)

# `numbers` hands on the hash of a size that torch asks for, to the patch that `distributed` has made before it.
_PARTS = (library, modules, files, subclasses, jagged, distributed, numbers, cuda, streams, memory)
PATCHES: SharedChanges = SharedChanges(
    lambda: [partial(dynamo.change, PATCHES), *[change for part in _PARTS for change in part.changes()]]
)
