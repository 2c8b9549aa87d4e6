"""The highest level of interception: Python attributes that are replaced while any trace runs.

Each replacement acts only in a thread that is tracing, and elsewhere calls the original.
"""

from meta_kernels.compat.patching import SharedChanges
from meta_kernels.tracing import distributed
from meta_kernels.tracing.patches import cuda, files, jagged, library, memory, modules, numbers, streams, subclasses

# The library's come first, as listing them imports Dynamo, whose tables must hold the originals.
# `numbers` hands on the hash of a size that torch asks for, to the patch that `distributed` has made before it.
_PARTS = (library, modules, files, subclasses, jagged, distributed, numbers, cuda, streams, memory)
PATCHES = SharedChanges(lambda: [change for part in _PARTS for change in part.changes()])
