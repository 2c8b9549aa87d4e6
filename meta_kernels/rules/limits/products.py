"""Products and distances. cuBLAS takes its sizes as 32-bit integers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from meta_kernels.core import Size, TensorSpec, contiguous_strides, make, maximum, numel, product, replaced, wrap_dims
from meta_kernels.core.limits import GRID_YZ, INT32_MAX, at_most, limits, whole_blocks
from meta_kernels.core.ordering import is_static
from meta_kernels.core.target import SINCE_2_15
from meta_kernels.rules.contractions import is_flat
from meta_kernels.rules.einsum import aligned, summed_product


def blas(*sizes: Size) -> None:
    for size in sizes:
        at_most(size, INT32_MAX, "a size that cuBLAS is given")


def _matrices(*operands: TensorSpec) -> None:
    """A matrix whose rows or columns are contiguous is not copied, so its other stride is an argument too."""
    for x in operands:
        blas(*x.shape[-2:])
        if x.ndim > 1 and 1 not in x.shape[-2:] and 1 in x.stride[-2:]:
            blas(*x.stride[-2:])


@limits("mm mm.dtype bmm bmm.dtype mv dot vdot _scaled_mm")
def operands(result: TensorSpec, a: TensorSpec, b: TensorSpec, *options: Any) -> None:
    blas(*a.shape[:-2])
    _matrices(a, b)


@limits("addmm addmm.dtype _addmm_activation addmv baddbmm baddbmm.dtype")
def added(result: TensorSpec, self: TensorSpec, a: TensorSpec, b: TensorSpec, *options: Any) -> None:
    operands(result, a, b)


@limits("addbmm addbmm_ addbmm.out")
def summed(result: TensorSpec, self: TensorSpec, a: TensorSpec, b: TensorSpec, *options: Any) -> None:
    _matrices(a, b)


@limits("matmul matmul.out linalg_matmul linalg_matmul.out")
def matmul(result: TensorSpec, a: TensorSpec, b: TensorSpec, *out: TensorSpec) -> None:
    if b.ndim <= 2:
        linear(result, a, b)
    else:
        blas(product(result.shape[: -min(a.ndim, 2)]), *a.shape[-2:], b.shape[-1])


@limits("linear linear.out")
def linear(result: TensorSpec, x: TensorSpec, weight: TensorSpec, *options: Any) -> None:
    """A batch is folded into the rows, unless that would need a copy."""
    is_folded = weight.requires_grad or x.stride == contiguous_strides(x.shape)
    rows = [product(x.shape[:-1])] if is_folded else [product(x.shape[:-2]), *x.shape[-2:-1]]
    blas(*rows, *weight.shape)
    if not is_folded and weight.ndim == 1:
        _matrices(x)


@limits("chain_matmul linalg_multi_dot")
def chain(result: TensorSpec, matrices: Sequence[TensorSpec]) -> None:
    blas(*[size for x in matrices if len(matrices) > 1 for size in x.shape])


@limits("einsum")
def einsum(result: TensorSpec, equation: str, tensors: Sequence[TensorSpec], path: Any) -> None:
    """At known sizes the rule meets those of `bmm`. It does not follow symbols through each contraction."""
    if len(tensors) > 1 and any(type(size) is not int for x in tensors for size in x.shape):
        blas(*[size for x in tensors for size in x.shape])


@limits("tensordot")
def tensordot(result: TensorSpec, a: TensorSpec, b: TensorSpec, dims: Sequence[int], others: Sequence[int]) -> None:
    kept = a.ndim - len(dims)
    blas(product(result.shape[:kept]), product(result.shape[kept:]))
    mine, theirs = wrap_dims(dims, a.ndim), wrap_dims(others, b.ndim)
    is_one_sum = numel(result) == 1 and all(is_static(x.shape, x.stride) for x in (a, b))
    if is_one_sum and not (is_flat(a, mine, b, theirs) and is_flat(b, theirs, a, mine)):
        return  # eager multiplies and sums
    pairs = zip(mine, theirs, strict=True)
    blas(product([a.shape[dim] for dim, other in pairs if 1 not in (a.shape[dim], b.shape[other])]))


@limits("inner")
def inner(result: TensorSpec, a: TensorSpec, b: TensorSpec) -> None:
    if a.shape and b.shape:
        tensordot(result, a, b, (-1,), (-1,))


@limits("_trilinear")
def trilinear(result: TensorSpec, *arguments: Any) -> None:
    """For each index of one dimension, eager contracts two factors and then the third, as `einsum` does."""
    tensors, (*expanded, summed, unrolled) = arguments[:3], arguments[3:]
    rank = tensors[0].ndim + len(expanded[0])
    factors = []
    for x, missing in zip(tensors, expanded, strict=True):
        blas(*x.shape)
        x = aligned(x, sorted(set(range(rank)) - set(wrap_dims(missing, rank))), rank)
        factors.append(make(replaced(x.shape, unrolled, 1), x.stride, torch.float32, x.device))
    a, b, c = factors
    if all(is_static(x.shape, x.stride) for x in factors):
        early = set(wrap_dims(summed, rank)) & set(wrap_dims(expanded[2], rank))
        summed_product(summed_product(a, b, sorted(early)), c, wrap_dims(summed, rank))
    elif any(x.stride != contiguous_strides(x.shape) for x in tensors):  # no stride exceeds these
        blas(*[step for x in tensors for step in x.stride], product(list(map(maximum, a.shape, b.shape))))


@limits("affine_grid_generator")
def affine_grid(result: TensorSpec, theta: TensorSpec, *options: Any) -> None:
    blas(result.shape[0], product(result.shape[1:-1]))
    _matrices(theta)


@limits("_weight_int4pack_mm _weight_int8pack_mm")
def packed_weights(result: TensorSpec, *arguments: Any) -> None:
    at_most(result.shape[0], 16 * GRID_YZ, "the rows of a product with packed weights")


@limits("_convert_weight_to_int4pack")
def packing(result: TensorSpec, weight: TensorSpec, tiles: int) -> None:
    at_most(weight.shape[0], 8 * GRID_YZ, "the rows of a weight that is packed")


@limits("_euclidean_dist")
def euclidean(result: TensorSpec, x1: TensorSpec, x2: TensorSpec) -> None:
    rows = product(x1.shape[:-1]) if x2.ndim == 2 else x1.shape[-2]
    blas(product(result.shape[:-2]), rows, x2.shape[-2], x1.shape[-1] + 2)


@limits("cdist _cdist_forward")
def cdist(result: TensorSpec, x1: TensorSpec, x2: TensorSpec, p: float, compute_mode: int | None) -> None:
    """Before 2.15 the direct kernel has a block for each distance. By default it gets p=2 only for up to 25 rows."""
    rows, others = result.shape[-2:]
    by_matmul = p == 2 and compute_mode != 2 and (compute_mode == 1 or (rows > 25) | (others > 25))
    if by_matmul is not True and not SINCE_2_15:
        at_most(numel(result), INT32_MAX, "the number of distances that cdist computes directly", unless=by_matmul)
    if by_matmul is not False:
        euclidean(result, x1, x2)


@limits("pdist _pdist_forward")
def pdist(result: TensorSpec, x: TensorSpec, p: float) -> None:
    if not SINCE_2_15:
        at_most(x.shape[0], 65_536, "the rows of pdist, which has a block for each pair,")


@limits("_pdist_backward")
def pdist_backward(result: TensorSpec, grad: TensorSpec, x: TensorSpec, p: float, distances: TensorSpec) -> None:
    if p != 0:
        at_most(x.shape[1], 512 * GRID_YZ, "the columns of pdist's backward")


@limits("scaled_dot_product_attention")
def attention(result: Any, query: TensorSpec, key: TensorSpec, value: TensorSpec, *options: Any) -> None:
    """These bind only the math kernel, as the others have tighter ones."""
    blas(product(query.shape[:-2]), *query.shape[-2:], value.shape[-1])
    at_most(key.shape[-2], whole_blocks(1024), "the number of keys")


@limits("_native_multi_head_attention")
def multi_head(result: Any, query: TensorSpec, key: Any, value: Any, width: int, heads: int, *others: Any) -> None:
    blas(query.shape[0] * heads, product(query.shape[:2]))


@limits("_transformer_encoder_layer_fwd")
def encoder_layer(result: TensorSpec, x: TensorSpec, width: int, heads: int, *others: Any) -> None:
    multi_head(result, x, x, x, width, heads)
