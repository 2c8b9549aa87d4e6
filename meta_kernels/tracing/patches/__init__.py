"""The highest level of interception: Python attributes that are replaced while any trace runs.

Each replacement acts only in a thread that is tracing, and elsewhere calls the original.
"""

from meta_kernels.compat.patching import SharedChanges
from meta_kernels.tracing.patches import cuda, files, library, memory, modules, numbers

# The library's come first, as listing them imports Dynamo, whose tables must hold the originals.
PATCHES = SharedChanges(
    lambda: [
        *library.changes(),
        *modules.changes(),
        *files.changes(),
        *numbers.changes(),
        *cuda.changes(),
        *memory.changes(),
    ]
)
