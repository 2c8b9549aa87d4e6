"""Sums, means and maxima over bags of rows of an embedding table."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, TypeAlias

import torch

from meta_kernels.core import (
    FLOAT,
    INDEX,
    ByDevice,
    Shape,
    Size,
    TensorSpec,
    check_dtype,
    contiguous,
    describe,
    eq,
    is_contiguous,
    limits,
    numel,
    promote_types,
    require,
    require_dtype,
    require_equal,
    require_shape,
    require_sizes,
    rule,
    same_dtype,
    scratch,
    sizes,
    uses,
)
from meta_kernels.core.errors import out_of_scope
from meta_kernels.core.kernel_calls import KernelCall
from meta_kernels.core.kernel_limits import at_most, whole_blocks
from meta_kernels.core.operands import Arguments, Use
from meta_kernels.rules.common import require_contiguous
from meta_kernels.rules.embedding import sort_indices_limits, sum_by_row
from meta_kernels.rules.indexing.shared import require_indexable

SUM, MEAN, MAX = range(3)

Bags: TypeAlias = tuple[TensorSpec, TensorSpec, TensorSpec, TensorSpec]  # output, offset2bag, bag_size, max_indices
_MAX_MODE = 2  # of an embedding bag


@rule("_embedding_bag", dtypes=FLOAT)
def embedding_bag(
    weight: TensorSpec,
    indices: TensorSpec,
    offsets: TensorSpec,
    scale_grad_by_freq: bool,
    mode: int,
    sparse: bool,
    per_sample_weights: TensorSpec | None,
    include_last_offset: bool,
    padding_idx: Size,
    for_backward: bool = True,
) -> Bags:
    rows, width = sizes(weight, 2, "weight")
    require(len(indices.shape) in (1, 2), "indices must have rank 1 or 2, but has rank {}", len(indices.shape))
    (edges,) = sizes(offsets, 1, "offsets")
    index_dtype = _index_dtype(indices, offsets)
    bags = edges - 1 if include_last_offset else edges
    require(bags >= 0, "with include_last_offset, offsets cannot be empty")
    require_indexable(rows, (*indices.shape, bags), RuntimeError)
    if per_sample_weights is not None:
        require(mode == SUM or weight.is_cuda, "per_sample_weights needs the mode 'sum'")
        same_dtype(weight, per_sample_weights)
        require_shape(per_sample_weights, (numel(indices),), "per_sample_weights")

    count = indices.shape[0]
    shapes: tuple[Shape, Shape, Shape]
    if weight.is_cuda:
        shapes = (count,), (edges,), (bags, width) if mode == MAX else (0,)
    else:
        is_fused = mode == SUM and _has_fused_sum(weight, per_sample_weights, padding_idx)
        if indices.ndim == 2 and mode != MAX and not _has_fused_sum(weight, per_sample_weights, padding_idx):
            require_equal(numel(indices), count, "the number of indices and of their rows")
        counted = (bags if for_backward or mode != SUM else edges,)
        shapes = (0 if is_fused else count,), counted, (bags, width) if mode == MAX else counted
    offset2bag, bag_size, max_indices = [contiguous(weight, shape, index_dtype) for shape in shapes]
    return contiguous(weight, (bags, width)), offset2bag, bag_size, max_indices


@rule("_embedding_bag_forward_only", dtypes=FLOAT)
def embedding_bag_forward_only(*arguments: Any) -> Bags:
    return embedding_bag(*arguments, for_backward=False)  # type: ignore[misc]


# The composite pins the number of rows to check `padding_idx`.
@rule("embedding_bag.padding_idx", dtypes=FLOAT)
def padded_embedding_bag(
    weight: TensorSpec,
    indices: TensorSpec,
    offsets: TensorSpec,
    scale_grad_by_freq: bool,
    mode: int,
    sparse: bool,
    per_sample_weights: TensorSpec | None,
    include_last_offset: bool,
    padding_idx: Size | None,
) -> Bags:
    rows, _ = sizes(weight, 2, "weight")
    padding_row: Size = -1
    if padding_idx is not None:
        reason = "padding_idx must name one of the {} rows, but is {}"
        require((padding_idx >= -rows) & (padding_idx < rows), reason, rows, padding_idx)
        padding_row = padding_idx if padding_idx >= 0 else padding_idx + rows
    for_backward = weight.requires_grad or (per_sample_weights is not None and per_sample_weights.requires_grad)
    options = scale_grad_by_freq, mode, sparse, per_sample_weights, include_last_offset
    return embedding_bag(weight, indices, offsets, *options, padding_row, for_backward)


@rule("_embedding_bag_backward", dtypes=FLOAT)
def embedding_bag_backward(
    grad: TensorSpec,
    indices: TensorSpec,
    offsets: TensorSpec,
    offset2bag: TensorSpec,
    bag_size: TensorSpec,
    maximum_indices: TensorSpec,
    num_weights: Size,
    scale_grad_by_freq: bool,
    mode: int,
    sparse: bool,
    per_sample_weights: TensorSpec | None,
    padding_idx: Size,
) -> TensorSpec:
    if sparse:
        raise out_of_scope("the gradient of an embedding bag with sparse=True")
    dtype = _index_dtype(indices, offsets)
    for name, x in (("indices", indices), ("offsets", offsets)):
        require(x.dtype is not dtype or is_contiguous(x), "{} must be contiguous", name)
    if 0 in offset2bag.shape:  # the fused sum left it out, and eager works it out now
        offset2bag = contiguous(indices, None, dtype)
    require_dtype(offset2bag, INDEX, "offset2bag")
    require_contiguous(offset2bag, "offset2bag")
    saved = contiguous(indices, None, dtype), offset2bag, bag_size, maximum_indices
    return embedding_bag_dense_backward(
        grad, *saved, num_weights, scale_grad_by_freq, mode, per_sample_weights, padding_idx
    )


@rule("_embedding_bag_dense_backward", dtypes=FLOAT)
def embedding_bag_dense_backward(
    grad: TensorSpec,
    indices: TensorSpec,
    offset2bag: TensorSpec,
    bag_size: TensorSpec,
    maximum_indices: TensorSpec,
    num_weights: Size,
    scale_grad_by_freq: bool,
    mode: int,
    per_sample_weights: TensorSpec | None,
    padding_idx: Size,
) -> TensorSpec:
    _, width = sizes(grad, 2, "grad")
    require_sizes((num_weights,))
    if mode == MAX:
        require_dtype(maximum_indices, INDEX, "maximum_indices")
        require_shape(maximum_indices, grad.shape, "maximum_indices", IndexError)
        check_dtype(grad.dtype, grad.device, ByDevice(cpu=FLOAT, cuda=FLOAT - {torch.bfloat16}))
    else:
        require_dtype(indices, INDEX, "indices")
        require(indices.ndim <= 1 or grad.is_cuda, "indices must be a vector", like=IndexError)
        same_dtype(indices, offset2bag, bag_size if mode == MEAN or not grad.is_cuda else None)
        same_dtype(grad, per_sample_weights)
    return contiguous(grad, (num_weights, width))


@rule("_embedding_bag_per_sample_weights_backward", dtypes=FLOAT)
def per_sample_weights_backward(
    grad: TensorSpec,
    weight: TensorSpec,
    indices: TensorSpec,
    offsets: TensorSpec,
    offset2bag: TensorSpec,
    mode: int,
    padding_idx: Size,
) -> TensorSpec:
    require(mode == SUM, "per_sample_weights needs the mode 'sum'")
    require_equal(sizes(grad, 2, "grad")[1], sizes(weight, 2, "weight")[1], "the widths of grad and weight")
    same_dtype(grad, weight)
    dtype = _index_dtype(indices, offsets)
    if not grad.is_cuda:
        require(indices.dtype is not dtype or is_contiguous(indices), "indices must be contiguous")
    return contiguous(grad, sizes(indices, 1, "indices"))


def _index_dtype(indices: TensorSpec, offsets: TensorSpec) -> torch.dtype:
    dtype = promote_types(indices.dtype, offsets.dtype)
    require(dtype in INDEX, "indices and offsets must promote to int32 or int64, but give {}", dtype)
    return dtype


def _has_fused_sum(weight: TensorSpec, per_sample_weights: TensorSpec | None, padding_idx: Size) -> bool:
    """Whether the CPU sums in one pass, without working out each index's bag."""
    if weight.dtype is torch.float64 or padding_idx >= 0 or not eq(weight.stride[1], 1):
        return False
    return per_sample_weights is None or bool(eq(per_sample_weights.stride[0], 1))


@limits("_embedding_bag_backward _embedding_bag_dense_backward")
def bag_backward_limits(result: TensorSpec, grad: TensorSpec, indices: TensorSpec, *options: Any) -> None:
    mode = options[6 if len(options) == 10 else 5]
    if mode != _MAX_MODE:
        sort_indices_limits(result, grad, indices)
        at_most(result.shape[1], whole_blocks(32), "the width of an embedding bag")


@scratch("_embedding_bag_backward.* _embedding_bag_dense_backward.*")
def embedding_bag_backward_scratch(call: KernelCall, a: Any) -> None:
    call.contiguous(a.grad)
    if a.mode != 2:  # "max" adds atomically
        sum_by_row(call, a.indices, a.num_weights, 1)


@uses("embedding_bag.* _embedding_bag.* _embedding_bag_forward_only.*")
def bags_uses(named: Arguments) -> Iterator[Use]:
    yield Use(named["indices"], named["weight"].spec.shape[0], shapes=(named["offsets"].spec.shape,))
    yield Use(named["offsets"], numel(named["indices"].spec) + 1, what="offset")


describe("_embedding_bag_backward", is_nondeterministic=lambda *arguments: arguments[8] == _MAX_MODE)
describe("_embedding_bag_dense_backward", is_nondeterministic=lambda *arguments: arguments[7] == _MAX_MODE)
