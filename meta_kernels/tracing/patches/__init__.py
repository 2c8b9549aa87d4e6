"""The highest level of interception: Python attributes that are replaced while any trace runs.

Each replacement acts only in a thread that is tracing, and elsewhere calls the original.
"""

import threading
from collections.abc import Callable
from contextvars import Context
from functools import cache, partial

from meta_kernels.compat import imports
from meta_kernels.compat.patching import Change, SharedChanges
from meta_kernels.compat.tensors import without_dispatch_modes, without_torch_function
from meta_kernels.tracing import distributed, sparse
from meta_kernels.tracing.functions import triton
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


def _changes() -> list[Change]:
    """The heavy parts of torch are patched only once one is imported.

    Dynamo's tables must hold the originals, so that import lifts the patches, which is safe only with no other thread.
    """
    return [*_listed(not imports.has_heavy_parts() and threading.active_count() == 1), *triton.changes()]


@cache
def _listed(is_light: bool) -> list[Change]:
    heavy: list[Change] = [partial(imports.around_heavy_imports, _import_unpatched)] if is_light else dynamo.changes()
    first = [change for part in (library, modules, files, subclasses, jagged) for change in part.changes()]
    # `numbers` hands on the hash of a size that torch asks for, to the patch that `distributed` has made before it.
    last = [change for part in (numbers, cuda, streams, memory, sparse) for change in part.changes()]
    return [*heavy, *first, *distributed.changes(is_light=is_light), *last]


def _import_unpatched(run: Callable[[], None]) -> None:
    with without_torch_function(), without_dispatch_modes():
        Context().run(PATCHES.without, run)


PATCHES = SharedChanges(_changes)
