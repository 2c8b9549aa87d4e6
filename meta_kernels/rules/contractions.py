"""Sums of products over named dimensions, and the cross product."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import torch

from meta_kernels.core import (
    NUMERIC,
    STANDARD,
    Aliasing,
    Out,
    Size,
    TensorSpec,
    any_device,
    apply,
    broadcast_shapes,
    can_cast,
    check_dtype,
    contiguous,
    contiguous_strides,
    describe,
    eq,
    flops,
    is_contiguous,
    limits,
    make,
    maximum,
    minimum,
    ne,
    numel,
    permuted,
    preserving,
    product,
    promote_types,
    replaced,
    require,
    require_dtype,
    require_equal,
    require_expandable,
    rule,
    same_dtype,
    scratch,
    sizes,
    viewed,
    wrap_dim,
    wrap_dims,
)
from meta_kernels.core.kernel_calls import KernelCall
from meta_kernels.core.ordering import is_static
from meta_kernels.rules.common import limit_blas, write_unresized
from meta_kernels.rules.einsum import aligned, summed_product
from meta_kernels.rules.matmul import BLAS, mm


@rule("linalg_cross", dtypes=NUMERIC)
def cross(self: TensorSpec, other: TensorSpec, dim: int) -> TensorSpec:
    require(self.ndim == other.ndim, "the ranks must be equal, but {} is not {}", self.ndim, other.ndim)
    require(self.ndim > 0, "the inputs must have rank 1 or more", like=IndexError)
    for x in (self, other):
        require(eq(x.shape[wrap_dim(dim, x.ndim)], 3), "dimension {} must have size 3", dim)
    return contiguous(self, broadcast_shapes(self.shape, other.shape), same_dtype(self, other))


@rule("tensordot")
def tensordot(self: TensorSpec, other: TensorSpec, dims_self: Sequence[int], dims_other: Sequence[int]) -> TensorSpec:
    require(len(dims_self) == len(dims_other), "both lists of dimensions must have the same length")
    require(not dims_self or min(self.ndim, other.ndim) > 0, "a 0-dim tensor has no dimension", like=IndexError)
    mine, theirs = wrap_dims(dims_self, self.ndim), wrap_dims(dims_other, other.ndim)
    inner: Size = 1
    for dim, other_dim in zip(mine, theirs, strict=True):
        a, b = self.shape[dim], other.shape[other_dim]
        require(eq(a, b) | eq(a, 1) | eq(b, 1), "contracted sizes must be equal or 1, but are {} and {}", a, b)
        inner = inner * minimum(a, b)
    left = [dim for dim in range(self.ndim) if dim not in mine]
    right = [dim for dim in range(other.ndim) if dim not in theirs]
    shape = (*[self.shape[dim] for dim in left], *[other.shape[dim] for dim in right])
    if same_dtype(self, other) not in BLAS.on(self.device):
        if ne(product(shape), 1):
            mm(contiguous(self, (product(shape), inner)), contiguous(other, (inner, 1)))
        elif is_flat(self, mine, other, theirs) and is_flat(other, theirs, self, mine):
            check_dtype(self.dtype, self.device, BLAS)  # eager calls dot; for other layouts it multiplies and sums
    return contiguous(self, shape)


@rule("inner")
def inner(self: TensorSpec, other: TensorSpec) -> TensorSpec:
    if not self.shape or not other.shape:
        return apply("mul.Tensor", self, other)  # type: ignore[no-any-return]
    require_equal(self.shape[-1], other.shape[-1], "the last sizes")
    return tensordot(self, other, (-1,), (-1,))


@rule("kron", devices=any_device)
def kron(self: TensorSpec, other: TensorSpec) -> TensorSpec:
    """A product with interleaved dimensions, viewed with each pair merged. Some layouts of it have no such view."""
    rank = max(self.ndim, other.ndim)
    left, right = ((1,) * (rank - x.ndim) + x.shape for x in (self, other))
    blocks = viewed(self, tuple([n for size in left for n in (size, 1)]))
    block = viewed(other, tuple([n for size in right for n in (1, size)]))
    return viewed(apply("mul.Tensor", blocks, block), tuple([a * b for a, b in zip(left, right, strict=True)]))


@rule("linalg_multi_dot", out=Out())
def multi_dot(tensors: Sequence[TensorSpec]) -> TensorSpec:
    require(len(tensors) > 1, "there must be at least two tensors")
    first, *middle, last = tensors
    row = contiguous(first, (1, *first.shape)) if first.ndim == 1 else first
    column = contiguous(last, (*last.shape, 1)) if last.ndim == 1 else last
    return contiguous(reduce(mm, [*middle, column], row), first.shape[:-1] + last.shape[1:])


@rule("chain_matmul")
def chain_matmul(matrices: Sequence[TensorSpec]) -> TensorSpec:
    require(len(matrices) > 0, "there must be at least one matrix")
    sizes(matrices[0], 2, "the first matrix")
    return reduce(mm, matrices[1:], preserving(matrices[0]))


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
        for factor, expand in zip(factors, (expand1, expand2, expand3), strict=True):
            if unroll_dim not in wrap_dims(expand, rank):
                require(factor[unroll_dim] >= shape[unroll_dim], "a factor cannot be broadcast along unroll_dim")
        require_expandable(tuple([size for dim, size in enumerate(full) if dim not in summed]), kept, "the product")
        # Each of the two steps is a bmm if it sums anything, and else a multiplication, which promotes.
        dtype, early = i1.dtype, wrap_dims(expand3, rank)
        for x, is_early in ((i2, True), (i3, False)):
            if any(dim != unroll_dim and (dim in early) == is_early for dim in summed):
                require_dtype(x, check_dtype(dtype, x.device, BLAS), "the next factor")
            dtype = promote_types(dtype, x.dtype)
        require(can_cast(dtype, i1.dtype), "the product cannot be cast to the dtype of i1")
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


def is_flat(x: TensorSpec, dims: Sequence[int], other: TensorSpec, other_dims: Sequence[int]) -> bool:
    """Whether x is contiguous in the order of contraction, once it is summed wherever `other` has size 1."""
    for dim, other_dim in zip(dims, other_dims, strict=True):
        if eq(other.shape[other_dim], 1):
            x = contiguous(x, replaced(x.shape, dim, 1))
    return bool(is_contiguous(permuted(x, dims)))


@limits("chain_matmul linalg_multi_dot")
def chain_limits(result: TensorSpec, matrices: Sequence[TensorSpec]) -> None:
    limit_blas(*[size for x in matrices if len(matrices) > 1 for size in x.shape])


@limits("tensordot")
def tensordot_limits(
    result: TensorSpec, a: TensorSpec, b: TensorSpec, dims: Sequence[int], others: Sequence[int]
) -> None:
    kept = a.ndim - len(dims)
    limit_blas(product(result.shape[:kept]), product(result.shape[kept:]))
    mine, theirs = wrap_dims(dims, a.ndim), wrap_dims(others, b.ndim)
    is_one_sum = numel(result) == 1 and all(is_static(x.shape, x.stride) for x in (a, b))
    if is_one_sum and not (is_flat(a, mine, b, theirs) and is_flat(b, theirs, a, mine)):
        return  # eager multiplies and sums
    pairs = zip(mine, theirs, strict=True)
    limit_blas(product([a.shape[dim] for dim, other in pairs if 1 not in (a.shape[dim], b.shape[other])]))


@limits("inner")
def inner_limits(result: TensorSpec, a: TensorSpec, b: TensorSpec) -> None:
    if a.shape and b.shape:
        tensordot_limits(result, a, b, (-1,), (-1,))


@limits("_trilinear")
def trilinear_limits(result: TensorSpec, *arguments: Any) -> None:
    """For each index of one dimension, eager contracts two factors and then the third, as `einsum` does."""
    tensors, (*expanded, summed, unrolled) = arguments[:3], arguments[3:]
    rank = tensors[0].ndim + len(expanded[0])
    factors = []
    for x, missing in zip(tensors, expanded, strict=True):
        limit_blas(*x.shape)
        x = aligned(x, sorted(set(range(rank)) - set(wrap_dims(missing, rank))), rank)
        factors.append(make(replaced(x.shape, unrolled, 1), x.stride, torch.float32, x.device))
    a, b, c = factors
    if all(is_static(x.shape, x.stride) for x in factors):
        early = set(wrap_dims(summed, rank)) & set(wrap_dims(expanded[2], rank))
        summed_product(summed_product(a, b, sorted(early)), c, wrap_dims(summed, rank))
    elif any(x.stride != contiguous_strides(x.shape) for x in tensors):  # no stride exceeds these
        limit_blas(*[step for x in tensors for step in x.stride], product(list(map(maximum, a.shape, b.shape))))


@scratch("_trilinear.*")
def trilinear_scratch(call: KernelCall, a: Any) -> None:
    """For each index of one dimension it contracts two operands, and then the third."""
    call.results()
    call.scratch(_trilinear_products(a)[1] * a.i1.dtype.itemsize)
    call.cublas()


def _trilinear_products(a: Any) -> tuple[Size, Size]:
    """The number of terms in all its sums, and the elements of what the first two operands make at each index."""
    rank = a.i1.ndim + len(a.expand1)
    sizes: list[dict[int, Size]] = [
        dict(zip([dim for dim in range(rank) if dim not in missing], x.shape, strict=True))
        for x, missing in ((a.i1, a.expand1), (a.i2, a.expand2), (a.i3, a.expand3))
    ]
    pair = sizes[0] | sizes[1]
    kept = {dim: size for dim, size in pair.items() if dim not in a.sumdim or dim in sizes[2]}
    terms = math.prod(pair.values()) + math.prod((kept | sizes[2]).values())
    return terms, math.prod(size for dim, size in kept.items() if dim != a.unroll_dim)


flops("_trilinear.*")(lambda a, result: 2 * _trilinear_products(a)[0])


describe("linalg_vecdot chain_matmul linalg_multi_dot", autocast="lower")
describe("bilinear cross tensordot", autocast="widest")
describe("linalg_multi_dot.*", aliasing=Aliasing.BY_DEFINITION)
describe("linalg_cross.*", overlap="gather")
