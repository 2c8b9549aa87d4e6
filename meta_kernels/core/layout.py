"""Result specs in each of eager's layouts, and questions about an operand's layout.

Each constructor takes the device, and by default the shape and dtype, from `like`.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import torch

from meta_kernels.core.checks import can_differ, fail, guard_layout, known, product
from meta_kernels.core.ordering import (
    Layout,
    Order,
    by_magnitude,
    choose_layout,
    dense_strides,
    is_static,
    iteration_order,
    nesting,
    orders_agree,
    packed_strides,
)
from meta_kernels.core.scope import current_scope
from meta_kernels.core.spec import CHANNELS_LAST, ORDERS, TensorSpec, contiguous_strides, is_packed, make
from meta_kernels.core.spec import is_contiguous as is_contiguous
from symbolic import Cond, Size, eq, ne
from symbolic.conditions import all_of, any_of


def contiguous(like: TensorSpec, shape: Sequence[Size] | None = None, dtype: torch.dtype | None = None) -> TensorSpec:
    shape = like.shape if shape is None else tuple(shape)
    return make(shape, contiguous_strides(shape), dtype or like.dtype, like.device)


def dense(
    like: TensorSpec, shape: Sequence[Size], order: Sequence[int], dtype: torch.dtype | None = None
) -> TensorSpec:
    """Without gaps, and with the dimensions in `order`, outermost first."""
    shape = tuple(shape)
    return make(shape, dense_strides(shape, tuple(order)), dtype or like.dtype, like.device)


def column_major(like: TensorSpec, shape: Sequence[Size] | None = None, dtype: torch.dtype | None = None) -> TensorSpec:
    """A contiguous batch of column-major matrices."""
    shape = like.shape if shape is None else shape
    rank = len(shape)
    return dense(like, shape, (*range(rank - 2), rank - 1, rank - 2) if rank > 1 else range(rank), dtype)


def in_format(
    like: TensorSpec,
    memory_format: torch.memory_format | None,
    shape: Sequence[Size] | None = None,
    dtype: torch.dtype | None = None,
) -> TensorSpec:
    """`torch.empty(shape, memory_format=...)`."""
    if memory_format is None or memory_format is torch.contiguous_format:
        return contiguous(like, shape, dtype)
    shape = like.shape if shape is None else tuple(shape)
    if CHANNELS_LAST.get(len(shape)) is not memory_format:
        fail("a tensor of rank {} cannot have the memory format {}", len(shape), memory_format)
    return make(shape, packed_strides(shape, ORDERS[memory_format]), dtype or like.dtype, like.device)


def suggested(like: TensorSpec, shape: Sequence[Size] | None = None, dtype: torch.dtype | None = None) -> TensorSpec:
    """Channels-last if `like` looks so, and else contiguous."""
    return in_format(like, suggested_format(like, like.shape if shape is None else shape), shape, dtype)


def preserving(
    like: TensorSpec, dtype: torch.dtype | None = None, memory_format: torch.memory_format | None = None
) -> TensorSpec:
    """`torch.empty_like`: a dense tensor's own strides, and for any other, dense ones in the same order."""
    if memory_format is not None and memory_format is not torch.preserve_format:
        return in_format(like, memory_format, None, dtype)
    shape, stride = like.shape, like.stride
    if stride != contiguous_strides(shape) and not is_plainly_dense(like):
        if is_static(shape, stride):
            stride = dense_strides(shape, iteration_order(shape, (stride,)))
        else:
            stride = dense_strides(shape, choose_layout((like,), _own_order, orders_agree))
    return make(shape, stride, dtype or like.dtype, like.device)


def view_of(x: TensorSpec, shape: Sequence[Size], stride: Sequence[Size], offset: Size | None = None) -> TensorSpec:
    """Another view of the same storage. It keeps the conjugate and negative bits."""
    offset = x.storage_offset if offset is None else offset
    return make(tuple(shape), tuple(stride), x.dtype, x.device, offset, x.is_conj, x.is_neg)


def is_plainly_contiguous(x: TensorSpec, memory_format: torch.memory_format = torch.contiguous_format) -> bool:
    """`known(is_contiguous(x))`."""
    order = ORDERS.get(memory_format, range(len(x.shape)))
    return len(order) == len(x.shape) and not _has_gaps_at_sample(x, order) and known(is_contiguous(x, memory_format))


def is_plainly_dense(x: TensorSpec) -> bool:
    """Non-overlapping and dense at every size. Exact for known sizes."""
    shape, stride = x.shape, x.stride
    if stride == contiguous_strides(shape) or 0 in shape:
        return True
    if is_static(shape, stride):
        step: Size = 1
        for gap, size in sorted(zip(stride, shape, strict=True)):
            if size != 1:
                if gap != step:
                    return False
                step *= size
        return True
    order = by_magnitude(shape, stride)
    order = (*(set(range(len(shape))) - set(order)), *order)
    if _has_gaps_at_sample(x, order):
        return False
    return stride == dense_strides(shape, order) or (nesting(x) is not None and known(is_packed(shape, stride, order)))


def is_dense(x: TensorSpec) -> Cond:
    """The exact condition that a tensor with elements has no gaps and no overlap."""
    if is_static(x.shape, x.stride) or is_plainly_dense(x):
        return all_of([is_plainly_dense(x)])
    dims = [dim for dim, size in enumerate(x.shape) if size != 1]
    order = nesting(x)
    orders = itertools.permutations(dims) if order is None else [(*(set(dims) - set(order)), *order)]
    return any_of([is_packed(x.shape, x.stride, each) for each in orders])


def suggested_format(x: TensorSpec, result_shape: Sequence[Size] | None = None) -> torch.memory_format:
    """Eager's `suggest_memory_format`. `result_shape` spares a guard where both formats lay it out alike."""
    shape, stride = x.shape, x.stride
    if len(shape) not in CHANNELS_LAST or stride == contiguous_strides(shape):
        return torch.contiguous_format
    if is_static(shape, stride):
        looks_so = _looks_channels_last(((shape, stride),))
    else:
        # One channel, as in multi-query attention, is laid out alike in both formats at any other sizes.
        keeps_shape = result_shape is not None and (tuple(result_shape) == shape or result_shape[1] == shape[1] == 1)
        looks_so = choose_layout((x,), _looks_channels_last, _results_agree if keeps_shape else _formats_agree)
        if looks_so and stride != dense_strides(shape, ORDERS[CHANNELS_LAST[len(shape)]]):
            looks_so = _looks_channels_last(((shape, stride),))  # the stand-ins have no gaps
        if looks_so and (shape[0], stride) in map(current_scope().simplify, current_scope().views):
            looks_so = guard_layout(ne(shape[0], 1))
        # Where both formats fit x, eager reads strides of size-1 dimensions, which formulas do not follow.
        if looks_so and not keeps_shape:
            is_moot = result_shape is not None and ~_formats_differ(result_shape)
            if not guard_layout(_formats_differ(shape) | is_moot):
                looks_so = _looks_channels_last(((shape, stride),))
    return CHANNELS_LAST[len(shape)] if looks_so else torch.contiguous_format


def _formats_differ(shape: Sequence[Size]) -> Cond:
    return ne(shape[1], 1) & ne(product(shape[2:]), 1)


def _formats_agree(generic: bool, here: bool, layouts: tuple[Layout, ...]) -> bool:
    """Where channels-last fits, eager's answer depends on strides of size-1 dimensions, so "no" is not safe."""
    ((shape, stride),) = layouts
    if generic:
        return here or not _formats_differ(shape)
    return not here and not is_packed(shape, stride, ORDERS[CHANNELS_LAST[len(shape)]])


def _results_agree(generic: bool, here: bool, layouts: tuple[Layout, ...]) -> bool:
    return not _formats_differ(layouts[0][0]) or _formats_agree(generic, here, layouts)


def _looks_channels_last(layouts: tuple[Layout, ...]) -> bool:
    ((shape, stride),) = layouts
    if not stride[1]:
        return False
    reach: Size = 0
    for dim in (1, *range(len(shape) - 1, 1, -1), 0):
        if not shape[dim] or stride[dim] < reach or (dim == 0 and eq(reach, stride[1])):
            return False
        reach = stride[dim] * shape[dim]
    return True


def _own_order(layouts: tuple[Layout, ...]) -> Order:
    ((shape, stride),) = layouts
    return iteration_order(shape, (stride,))


def _has_gaps_at_sample(x: TensorSpec, order: Sequence[int]) -> bool:
    """Whether one sample of the sizes refutes `is_packed`, which spares building that condition."""
    step: Size = 1
    for dim in reversed(order):
        if x.stride[dim] != step and x.shape[dim] != 1:
            is_filled = all(can_differ(size, 0) for size in x.shape)
            return is_filled and can_differ(x.shape[dim], 1) and can_differ(x.stride[dim], step)
        step = step * x.shape[dim]
    return False
