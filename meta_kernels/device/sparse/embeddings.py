"""The gradients of `Embedding` and `EmbeddingBag` with `sparse=True`: a row for each index that is not padding."""

from __future__ import annotations

import functools
from typing import Any

import torch

from meta_kernels.compat import dispatcher
from meta_kernels.compat.tensors import without_torch_function
from meta_kernels.core.checks import require
from meta_kernels.core.layout import contiguous
from meta_kernels.device.sparse.shared import at_most, computed_sparse, on_dense
from meta_kernels.device.threads import active
from meta_kernels.tensors.sparse import SparseCOO
from meta_kernels.tensors.subclasses import spec_of
from symbolic import from_symint

_BACKWARD = torch.ops.aten.embedding_sparse_backward.default


@functools.cache
def register() -> None:
    """torch's definition asks whether any index is left after the padding, which only values can tell."""

    def kernel(keys: Any, /, *args: Any) -> Any:
        with without_torch_function():
            return _gradient(_BACKWARD, *args) if active() else dispatcher.pass_on(_BACKWARD, keys, args, {})

    dispatcher.intercept(_BACKWARD, kernel)


def _gradient(op: Any, grad: Any, indices: Any, rows: Any, padding_idx: Any, scale_grad_by_freq: Any) -> Any:
    require(not scale_grad_by_freq, "scale_grad_by_freq does not work with sparse gradients")
    source, count = spec_of(grad), spec_of(indices).numel()
    count = count if padding_idx == -1 else at_most(count)
    outer = contiguous(source, (from_symint(rows), source.shape[-1]))
    return computed_sparse(op, SparseCOO, outer, count, grad, indices, sparse_dim=1, is_ordered=count < 2)


@on_dense("_embedding_bag_backward")
def _bag_gradient(op: Any, grad: Any, indices: Any, *args: Any) -> Any:
    rows, scale_grad_by_freq, _, is_sparse, _, padding_idx = (*args, -1)[4:10]
    return _gradient(op, grad, indices, rows, padding_idx, scale_grad_by_freq) if is_sparse else NotImplemented
