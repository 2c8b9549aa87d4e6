"""FSDP's own ops that have no definition in ATen calls. Each writes a buffer, and its rule only checks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from meta_kernels.core import (
    Shape,
    TensorSpec,
    can_cast,
    contiguous,
    eq,
    numel,
    require,
    require_equal,
    rule,
    same_dtype,
    write_out,
)
from meta_kernels.core.errors import UnsupportedOp
from meta_kernels.rules.common import require_contiguous, require_multiple
from meta_kernels.rules.joins import chunk_cat


@rule("fsdp::chunk_cat_mixed_dtype")
def chunk_cat_mixed_dtype(
    tensors: Sequence[TensorSpec], dim: int, num_chunks: int, out: TensorSpec, num_leading_dims: Shape | None = None
) -> None:
    """A tensor with leading dimensions is split evenly along the next one, and so is not padded."""
    parts = [contiguous(x, dtype=out.dtype) for x in tensors]
    if num_leading_dims and any(num_leading_dims):
        require(dim == 0, "dim must be 0 with num_leading_dims, but is {}", dim)
        require_equal(len(num_leading_dims), len(tensors), "the numbers of num_leading_dims and of tensors")
        for at, (x, leading) in enumerate(zip(tensors, map(int, num_leading_dims), strict=True)):
            if leading:
                require(0 < leading < x.ndim, "a tensor of rank {} cannot have {} leading dimensions", x.ndim, leading)
                require_contiguous(x, "a tensor with leading dimensions")
                require_multiple(x.shape[leading], max(num_chunks, 1), "the size that is split", ValueError)
                parts[at] = contiguous(x, (numel(x),), out.dtype)
    require(all(can_cast(x.dtype, out.dtype) for x in tensors), "a tensor cannot be cast to out", like=TypeError)
    if write_out(out, chunk_cat(parts, dim, num_chunks)).shape != out.shape:
        raise UnsupportedOp("chunk_cat_mixed_dtype has no rule for an out that it must resize")


@rule("fsdp::_all_gather_copy_out_")
def all_gather_copy_out(
    self: Sequence[TensorSpec], src: TensorSpec, split_sizes: Shape, outer_sizes: Shape, num_chunks: int
) -> None:
    require(num_chunks > 0, "num_chunks must be positive, but is {}", num_chunks)
    require(len(self) == len(split_sizes) == len(outer_sizes), "each output needs a split size and an outer size")
    same_dtype(src, *self)
    require_equal(numel(src), sum(split_sizes) * num_chunks, "the elements of src and of all the chunks")
    for x, size, outer in zip(self, split_sizes, outer_sizes, strict=True):
        require_contiguous(x, "each output")
        require_equal(numel(x), size * num_chunks, "the elements of an output and of its chunks")
        require(outer > 0, "an outer size must be positive, but is {}", outer)
        require(eq(size % outer, 0), "the outer size {} must divide the split size {}", outer, size, like=ValueError)


@rule("fsdp::record_grad_output_stream")
def record_grad_output_stream(*arguments: Any) -> None:
    pass
