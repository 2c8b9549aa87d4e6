"""The CUDA kernels that `torch.use_deterministic_algorithms(True)` refuses, mostly for their atomic additions."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from meta_kernels.core import FLOAT
from meta_kernels.core.limits import limits, refuse_if_deterministic

_MAX_MODE = 2  # of an embedding bag
# Ops, and which of their calls, given the arguments.
_REFUSED: dict[str, Callable[..., Any]] = {
    """
    index_reduce median.dim nanmedian.dim _ctc_loss_backward _ctc_loss_backward.Tensor
    grid_sampler_2d_backward grid_sampler_3d_backward cudnn_grid_sampler_backward
    reflection_pad1d_backward reflection_pad3d_backward
    replication_pad1d_backward replication_pad2d_backward replication_pad3d_backward
    max_pool3d_with_indices_backward avg_pool3d_backward adaptive_max_pool2d_backward
    _adaptive_avg_pool2d_backward _adaptive_avg_pool3d_backward
    fractional_max_pool2d_backward fractional_max_pool3d_backward
    upsample_linear1d_backward upsample_bilinear2d_backward upsample_trilinear3d_backward upsample_bicubic2d_backward
    _upsample_bilinear2d_aa_backward _upsample_bicubic2d_aa_backward
    """: lambda *_: True,
    "scatter.reduce": lambda x, dim, index, source, reduce: reduce == "multiply",  # type: ignore[misc]
    "scatter_reduce.two": lambda x, dim, index, source, reduce, *_: reduce == "prod",
    "nll_loss2d_forward": lambda x, target, weight, reduction, *_: reduction,
    "nll_loss_nd cross_entropy_loss": lambda x, target, weight, reduction, *_: reduction and 2 < x.ndim > target.ndim,
    "_embedding_bag_backward": lambda *arguments: arguments[8] == _MAX_MODE,
    "_embedding_bag_dense_backward": lambda *arguments: arguments[7] == _MAX_MODE,
    "bincount": lambda x, weights, *_: weights is not None,
    "histc histc.out": lambda x, *_: x.dtype in FLOAT,
}


def _check(is_refused: Callable[..., Any], result: Any, *arguments: Any) -> None:
    if is_refused(*arguments):
        refuse_if_deterministic()


for _ops, _is_refused in _REFUSED.items():
    limits(_ops)(partial(_check, _is_refused))
