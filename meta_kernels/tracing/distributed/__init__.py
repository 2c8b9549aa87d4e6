"""One rank of a distributed job: collectives that reach no group, and what DTensor, FSDP and DDP need in a trace."""

import torch.distributed

from meta_kernels.compat.patching import Change
from meta_kernels.tracing.distributed import collectives, ddp, dtensor, fsdp, meshes


def changes(*, is_light: bool = False) -> list[Change]:
    """`is_light` leaves out those that would import DTensor and FSDP."""
    if not torch.distributed.is_available():
        return []
    collectives.register()
    if is_light:
        return [*collectives.changes(), *meshes.changes(), *ddp.changes()]
    fsdp.register()
    return [change for part in (collectives, meshes, dtensor, fsdp, ddp) for change in part.changes()]
