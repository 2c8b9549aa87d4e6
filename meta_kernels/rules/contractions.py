"""Sums of products over named dimensions, and the cross product."""

from __future__ import annotations

from collections.abc import Sequence

from meta_kernels.core import (
    NUMERIC,
    STANDARD,
    Size,
    TensorSpec,
    broadcast_shapes,
    check_dtype,
    contiguous,
    eq,
    numel,
    require,
    require_equal,
    require_expandable,
    rule,
    same_dtype,
    sizes,
    wrap_dim,
    wrap_dims,
)
from meta_kernels.rules.matmul import BLAS, write_unresized


@rule("linalg_cross", dtypes=NUMERIC)
def cross(self: TensorSpec, other: TensorSpec, dim: int) -> TensorSpec:
    require(self.ndim == other.ndim, "the ranks must be equal, but {} is not {}", self.ndim, other.ndim)
    require(self.ndim > 0, "the inputs must have rank 1 or more", like=IndexError)
    for x in (self, other):
        require(eq(x.shape[wrap_dim(dim, x.ndim)], 3), "dimension {} must have size 3", dim)
    return contiguous(self, broadcast_shapes(self.shape, other.shape), same_dtype(self, other))


@rule("_trilinear")
def trilinear(
    i1: TensorSpec,
    i2: TensorSpec,
    i3: TensorSpec,
    expand1: Sequence[int],
    expand2: Sequence[int],
    expand3: Sequence[int],
    sumdim: Sequence[int],
    unroll_dim: int,
) -> TensorSpec:
    """The product of three tensors, each unsqueezed at its `expand` dimensions, summed over `sumdim`."""
    rank = i1.ndim + len(expand1)
    require(0 <= unroll_dim < rank, "unroll_dim must be from 0 to {}, but is {}", rank - 1, unroll_dim)
    shape: list[Size] = [0] * rank
    factors = []
    for x, expand in ((i1, expand1), (i2, expand2), (i3, expand3)):
        own = sorted(set(range(rank)) - set(wrap_dims(expand, rank)))
        by_dim = dict(zip(own, sizes(x, len(own), "a factor"), strict=True))
        shape = [by_dim.get(dim, size) for dim, size in enumerate(shape)]  # the last factor to have it decides
        factors.append(tuple([by_dim.get(dim, 1) for dim in range(rank)]))
    summed, full = wrap_dims(sumdim, rank), broadcast_shapes(*factors)
    kept = tuple([size for dim, size in enumerate(shape) if dim not in summed])
    if 0 not in full:
        require_expandable(tuple([size for dim, size in enumerate(full) if dim not in summed]), kept, "the product")
        check_dtype(same_dtype(i1, i2, i3), i1.device, BLAS)
    return contiguous(i1, kept)


@rule("_compute_linear_combination", dtypes=STANDARD)
def compute_linear_combination(input: TensorSpec, coefficients: TensorSpec) -> TensorSpec:
    require(input.ndim > 0 and numel(input) > 0, "the input must have rank 1 or more, and cannot be empty")
    rows, terms = sizes(coefficients, 2, "coefficients")
    require_equal(terms, input.shape[0], "the numbers of coefficients and of terms")
    return contiguous(input, (rows, *input.shape[1:]))


@rule("_compute_linear_combination.out", dtypes=STANDARD)
def compute_linear_combination_out(input: TensorSpec, coefficients: TensorSpec, out: TensorSpec) -> TensorSpec:
    return write_unresized(out, compute_linear_combination(input, coefficients))
