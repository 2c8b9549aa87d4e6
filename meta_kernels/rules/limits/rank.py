"""Kernels that get a tensor's sizes in an array of fixed length. `core.launches` has the elementwise ones."""

from __future__ import annotations

from functools import partial
from typing import Any

from meta_kernels.core import TensorSpec
from meta_kernels.core.launches import MAX_CUDA_RANK
from meta_kernels.core.limits import at_most, limits

_MOST = {
    """
    sort sort.stable topk kthvalue mode median.dim nanmedian.dim index_select index_add index_reduce tril triu histc
    repeat_interleave.self_Tensor bernoulli poisson _standard_gamma _sample_dirichlet native_dropout _fused_dropout
    """: MAX_CUDA_RANK - 1,
    "take put nonzero_static": MAX_CUDA_RANK,
}


def _check(most: int, result: Any, x: TensorSpec, *options: Any) -> None:
    at_most(x.ndim, most, "the rank")


for _ops, _most in _MOST.items():
    limits(_ops)(partial(_check, _most))
