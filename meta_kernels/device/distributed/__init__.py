"""One rank of a distributed job: collectives that reach no group, and what DTensor, FSDP and DDP need."""

import torch.distributed

from meta_kernels.compat.features import Feature
from meta_kernels.device.distributed import collectives, ddp, dtensor, fsdp, meshes


def features(*, is_light: bool = False) -> list[Feature]:
    """`is_light` leaves out those that would import DTensor and FSDP."""
    parts = (collectives, meshes, ddp) if is_light else (collectives, meshes, dtensor, fsdp, ddp)
    return [part.FEATURE for part in parts] if torch.distributed.is_available() else []
