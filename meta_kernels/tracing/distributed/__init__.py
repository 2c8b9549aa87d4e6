"""One rank of a distributed job: collectives that reach no group, and what DTensor, FSDP and DDP need in a trace."""

import torch.distributed

from meta_kernels.compat.patching import Change
from meta_kernels.tracing.distributed import collectives, ddp, dtensor, fsdp


def changes() -> list[Change]:
    if not torch.distributed.is_available():
        return []
    collectives.register()
    fsdp.register()
    return [*collectives.changes(), *dtensor.changes(), *fsdp.changes(), *ddp.changes()]
