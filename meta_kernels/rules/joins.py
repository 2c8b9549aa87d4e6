"""Ops that put several tensors together."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

import torch

from meta_kernels.core import (
    Aliasing,
    Out,
    Size,
    TensorSpec,
    any_device,
    apply,
    ceil_div,
    contiguous,
    contiguous_strides,
    describe,
    eq,
    fail,
    in_format,
    maximum,
    numel,
    preserving,
    product,
    promote_types,
    replaced,
    require,
    require_fits,
    require_shape,
    result_type,
    rule,
    same_dtype,
    simplified,
    sizes,
    suggested_format,
    viewed,
    wrap_dim,
    write_out,
)
from meta_kernels.core.target import default_dtype
from meta_kernels.rules.common import existing_dim
from meta_kernels.rules.views.axes import unsqueeze
from meta_kernels.rules.views.slices import part


def _common_dtype(tensors: Sequence[TensorSpec]) -> torch.dtype:
    return reduce(promote_types, [x.dtype for x in tensors])


@rule("cat", "concat", "concatenate", out=Out("safe"))
def cat(tensors: Sequence[TensorSpec], dim: int) -> TensorSpec:
    require(len(tensors) > 0, "tensors cannot be empty", like=ValueError)
    ranks = [len(x.shape) for x in tensors]
    if 0 in ranks:
        fail("tensors[{}] is 0-dim, and cannot be concatenated", ranks.index(0))
    rank, dtype = max(ranks), _common_dtype(tensors)
    if rank == 1 and all(x.shape == (0,) for x in tensors):
        return contiguous(tensors[0], None, dtype)
    dim = wrap_dim(dim, rank)
    first = ranks.index(rank)
    shape, length = list(tensors[first].shape), []
    for at, x in enumerate(tensors):
        if ranks[at] != rank:  # a tensor of shape (0,) may join any others
            reason = "tensors[{}] has rank {}, but tensors[{}] has rank {}"
            require(ranks[at] == 1 and eq(x.shape[0], 0), reason, at, ranks[at], first, rank)
            continue
        length.append(x.shape[dim])
        for other, size in enumerate(x.shape):
            if other != dim and size != shape[other]:
                reason = "sizes must match except in dimension {}, but tensors[{}] has {}, not {}, in dimension {}"
                require(eq(size, shape[other]), reason, dim, at, size, shape[other], other)
                shape[other] = simplified(size)
    shape[dim] = sum(length)
    return in_format(tensors[0], _common_format(tensors, shape), shape, dtype)


def _common_format(tensors: Sequence[TensorSpec], shape: Sequence[Size]) -> torch.memory_format:
    """Channels-last only if every tensor looks so."""
    if len(shape) < 4 or any(x.stride == contiguous_strides(x.shape) for x in tensors):
        return torch.contiguous_format
    for x in tensors:
        if (memory_format := suggested_format(x, shape)) is torch.contiguous_format:
            break
    return memory_format


@rule("stack")
def stack(tensors: Sequence[TensorSpec], dim: int) -> TensorSpec:
    dim = _stacking_dim(tensors, dim)
    shape = tensors[0].shape
    stacked = (*shape[:dim], len(tensors), *shape[dim:])
    if dim < len(shape):
        return viewed(cat(tensors, dim), stacked)
    return cat([unsqueeze(x, dim) for x in tensors], dim)


@rule("stack.out")
def stack_out(tensors: Sequence[TensorSpec], dim: int, out: TensorSpec) -> TensorSpec:
    is_last = _stacking_dim(tensors, dim) == tensors[0].ndim
    return write_out(out, stack(tensors, dim), Out("safe", "result" if is_last else "contiguous"))


@rule("_stack")
def stack_unsqueezed(tensors: Sequence[TensorSpec], dim: int) -> TensorSpec:
    dim = _stacking_dim(tensors, dim)
    return cat([unsqueeze(x, dim) for x in tensors], dim)


@rule("_stack.out")
def stack_unsqueezed_out(tensors: Sequence[TensorSpec], dim: int, out: TensorSpec) -> TensorSpec:
    """Off the CPU, eager adds no dimension."""
    return write_out(out, cat(tensors, dim) if out.is_cuda else stack_unsqueezed(tensors, dim), Out("safe"))


def _stacking_dim(tensors: Sequence[TensorSpec], dim: int) -> int:
    require(len(tensors) > 0, "tensors cannot be empty")
    dim = wrap_dim(dim, tensors[0].ndim + 1)
    for x in tensors:
        require_shape(x, tensors[0].shape, "each tensor")
    return dim


@rule("_chunk_cat", out=Out("safe"))
def chunk_cat(tensors: Sequence[TensorSpec], dim: int, num_chunks: Size) -> TensorSpec:
    require(num_chunks > 0, "num_chunks must be positive, but is {}", num_chunks)
    require(len(tensors) > 0, "tensors cannot be empty")
    first = tensors[0]
    same_dtype(*tensors)
    if all(x.ndim == first.ndim for x in tensors):
        dim = wrap_dim(dim, first.ndim)
    for x in tensors:
        require(numel(x) > 0, "no tensor can be empty")
        require(0 <= dim < x.ndim, "dim {} must be from 0 to below each tensor's rank, and one is {}", dim, x.ndim)
        for size, other in zip(x.shape[:dim], first.shape, strict=False):
            require(eq(size, other), "sizes before dimension {} must match, but {} is not {}", dim, size, other)
    width = sum(ceil_div(x.shape[dim], num_chunks) * product(x.shape[dim + 1 :]) for x in tensors)
    return contiguous(first, (*first.shape[:dim], num_chunks, width))


@rule("cartesian_prod")
def cartesian_prod(tensors: Sequence[TensorSpec]) -> TensorSpec:
    require(len(tensors) > 0, "tensors cannot be empty")
    count = product([sizes(x, 1, "each tensor")[0] for x in tensors])
    return tensors[0] if len(tensors) == 1 else contiguous(tensors[0], (count, len(tensors)), same_dtype(*tensors))


@rule("diff")
def diff(self: TensorSpec, n: int, dim: int, prepend: TensorSpec | None, append: TensorSpec | None) -> TensorSpec:
    if n == 0 and self.shape and prepend is None and append is None:  # dim then goes unread
        return preserving(self)
    dim = existing_dim(self, dim)
    require(n >= 0, "n cannot be negative, but is {}", n)
    pieces = [x for x in (prepend, self, append) if x is not None]
    for x in pieces:
        require(x.ndim == self.ndim, "prepend and append must have rank {}, but one has {}", self.ndim, x.ndim)
        require_shape(x, replaced(self.shape, dim, x.shape[dim]), "a tensor to prepend or append")
    if n == 0:
        return preserving(self)
    result = cat(pieces, dim) if len(pieces) > 1 else self
    size = result.shape[dim]
    for order in range(1, (min(n, size) if isinstance(size, int) else n) + 1):
        shorter = part(result, dim, 0, maximum(size - order, 0))
        result = apply("logical_xor" if result.dtype is torch.bool else "sub.Tensor", shorter, shorter)
    return result


@rule("block_diag")
def block_diag(tensors: Sequence[TensorSpec]) -> TensorSpec:
    if not tensors:
        return TensorSpec((1, 0), default_dtype())
    for at, x in enumerate(tensors):
        require(x.ndim <= 2, "tensors[{}] must have at most 2 dimensions, but has {}", at, x.ndim)
    blocks = [(1, 1, *x.shape)[-2:] for x in tensors]
    return contiguous(tensors[0], [sum(lengths) for lengths in zip(*blocks, strict=True)], result_type(*tensors))


@rule("pad_sequence", devices=any_device)
def pad_sequence(sequences: Sequence[TensorSpec], batch_first: bool, value: float, padding_side: str) -> TensorSpec:
    require(len(sequences) > 0, "there must be at least one sequence")
    require(padding_side in ("left", "right"), "padding_side must be left or right, but is {}", padding_side)
    require(all(x.shape for x in sequences), "a sequence cannot be 0-dim", like=IndexError)
    first = sequences[0]
    require_fits(value, first.dtype, "padding_value")
    for x in sequences:
        apply("copy_", contiguous(first, (x.shape[0], *first.shape[1:])), x)
    length, count = reduce(maximum, [x.shape[0] for x in sequences]), len(sequences)
    return contiguous(first, (*((count, length) if batch_first else (length, count)), *first.shape[1:]))


describe("cartesian_prod.* diff.*", aliasing=Aliasing.BY_DEFINITION)
describe("cat.* stack.*", overlap="gather")
