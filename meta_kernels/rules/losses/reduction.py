"""The `reduction` argument that every loss takes."""

from __future__ import annotations

from meta_kernels.core import TensorSpec, contiguous

NONE, MEAN, SUM = range(3)


def reduced(loss: TensorSpec, reduction: int) -> TensorSpec:
    return contiguous(loss, ()) if reduction in (MEAN, SUM) else loss
