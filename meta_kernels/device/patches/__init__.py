"""The highest level of interception: Python attributes that are replaced while any session runs.

Each replacement acts only in a thread that is on a session, and elsewhere calls the original.
"""

from __future__ import annotations

import gc
import threading
from collections.abc import Callable
from contextvars import Context
from functools import cache, partial

from meta_kernels.compat import imports, serialization
from meta_kernels.compat.patching import Change, SharedChanges
from meta_kernels.compat.tensors import without_dispatch_modes, without_torch_function
from meta_kernels.device import cuda, distributed, lanes, sparse
from meta_kernels.device.distributed import checkpoints as sharded_checkpoints
from meta_kernels.device.files import checkpoints, safetensors
from meta_kernels.device.functions import triton
from meta_kernels.device.patches import (
    checkpoint,
    compilers,
    data,
    dynamo,
    jagged,
    library,
    modules,
    printing,
    storages,
    subclasses,
)
from meta_kernels.device.threads import off_device

_OTHER_LIBRARIES = imports.OnImport(
    {
        "triton": triton.feature,
        "torch.utils.checkpoint": checkpoint.feature,
        "safetensors": safetensors.reading,
        "safetensors.torch": safetensors.writing,
        "torch.distributed.checkpoint": sharded_checkpoints.feature,
        serialization.STAGER: checkpoints.staging,
    }
)


def _changes() -> list[Change]:
    """The heavy parts of torch are patched only once one is imported.

    Dynamo's tables must hold the originals, so that import lifts the patches, which is safe only with no other thread.
    """
    return _listed(not imports.has_heavy_parts() and threading.active_count() == 1)


@cache
def _listed(is_light: bool) -> list[Change]:
    sparse.embeddings.register()
    features = [modules.FEATURE, *library.FEATURES, storages.FEATURE, subclasses.FEATURE, jagged.FEATURE]
    features += [cuda.FEATURE, lanes.FEATURE, data.FEATURE, printing.FEATURE, compilers.FEATURE, checkpoints.FEATURE]
    features += distributed.features(is_light=is_light)
    first = [partial(imports.around_heavy_imports, _import_unpatched)] if is_light else dynamo.FEATURE.changes()
    return [*first, *[change for feature in features for change in feature.changes()], _OTHER_LIBRARIES]


def _import_unpatched(run: Callable[[], None]) -> None:
    with without_torch_function(), without_dispatch_modes():
        off_device(lambda: Context().run(PATCHES.without, run))
    gc.collect(1)  # it leaves cycles that hold the running frames, which would keep their tensors once they return


PATCHES = SharedChanges(_changes)
