"""Embedding tables."""

from __future__ import annotations

from meta_kernels.core import (
    COMPLEX,
    COMPLEX32,
    FLOAT,
    INDEX,
    ByDevice,
    Size,
    TensorSpec,
    check_dtype,
    contiguous,
    eq,
    numel,
    preserving,
    require,
    require_dtype,
    require_sizes,
    rule,
    sizes,
)
from meta_kernels.rules.common import EXTENDED
from meta_kernels.rules.indexing.shared import require_indexable


@rule("embedding")
def embedding(
    weight: TensorSpec, indices: TensorSpec, padding_idx: Size, scale_grad_by_freq: bool, sparse: bool
) -> TensorSpec:
    rows, width = sizes(weight, 2, "weight")
    require_dtype(indices, INDEX, "indices")
    require_indexable(rows, indices.shape, RuntimeError)
    return contiguous(weight, (*indices.shape, width))


@rule("embedding_dense_backward", dtypes=ByDevice(cpu=EXTENDED, cuda=FLOAT))
def embedding_dense_backward(
    grad_output: TensorSpec, indices: TensorSpec, num_weights: Size, padding_idx: Size, scale_grad_by_freq: bool
) -> TensorSpec:
    require_dtype(indices, INDEX, "indices")
    require(bool(grad_output.shape), "grad_output cannot be 0-dim", like=IndexError)
    width = grad_output.shape[-1]
    if grad_output.shape[:-1] != indices.shape:
        require(eq(numel(grad_output), numel(indices) * width), "grad_output must have one row for each index")
    require_sizes((num_weights,))
    return contiguous(grad_output, (num_weights, width))


@rule("embedding_renorm")
def embedding_renorm(self: TensorSpec, indices: TensorSpec, max_norm: float, norm_type: float) -> TensorSpec:
    rows, _ = sizes(self, 2, "self")
    require_dtype(indices, INDEX, "indices")
    require_indexable(rows, indices.shape)
    if 0 not in indices.shape:
        check_dtype(self.dtype, self.device, ByDevice(cpu=FLOAT | COMPLEX | COMPLEX32, cuda=FLOAT))
    return preserving(self)
