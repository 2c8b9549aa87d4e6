"""Ops on real values, written in torch.

None writes to an intermediate or branches on values, so each works in eager and under `vmap`, `grad`, `jvp`,
FakeTensor and `torch.compile`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from meta_kernels.decompositions.loss import nll_loss_forward
from meta_kernels.decompositions.svd import svd_backward, svd_jvp, svdvals
from meta_kernels.decompositions.trace import linalg_trace

__all__ = ["linalg_trace", "nll_loss_forward", "svd_backward", "svd_jvp", "svdvals", "table"]

# For `make_fx(decomposition_table=...)` and `ExportedProgram.run_decompositions`.
table: dict[Any, Callable[..., Any]] = {
    torch.ops.aten.nll_loss_forward.default: nll_loss_forward,
    torch.ops.aten.linalg_svdvals.default: svdvals,
}
