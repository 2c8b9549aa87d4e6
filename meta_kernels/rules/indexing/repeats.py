"""Repeating elements in place, and encoding them as one-hot rows."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch

from meta_kernels.compat.ops import run_composite
from meta_kernels.core import (
    INDEX,
    INTEGER,
    ByDevice,
    Shape,
    Size,
    TensorSpec,
    check_dtype,
    contiguous,
    contiguous_strides,
    definition,
    describe,
    eq,
    is_minus_one,
    make,
    minimum,
    numel,
    replaced,
    require,
    require_dtype,
    require_equal,
    require_sizes,
    rule,
    scratch,
    sizes,
    unknown_size,
    uses,
)
from meta_kernels.core.kernel_calls import KernelCall
from meta_kernels.core.kernel_limits import MAX_CUDA_RANK
from meta_kernels.core.operands import Arguments, Use
from meta_kernels.core.target import SINCE_2_14
from meta_kernels.rules.common import existing_dim, has_elements

_COUNTS = ByDevice(cpu=INTEGER if SINCE_2_14 else INDEX, cuda=INDEX)


@rule("repeat_interleave.Tensor", dtypes=_COUNTS)
def repeated_positions(repeats: TensorSpec, output_size: Size | None) -> TensorSpec:
    (count,) = sizes(repeats, 1, "repeats")
    return contiguous(repeats, (_total(count, output_size),))


@rule("repeat_interleave.self_Tensor")
def repeat_each(self: TensorSpec, repeats: TensorSpec, dim: int | None, output_size: Size | None) -> TensorSpec:
    shape, dim = _along(self, dim)
    require(len(repeats.shape) <= 1, "repeats must be a vector or 0-dim, but has rank {}", len(repeats.shape))
    check_dtype(repeats.dtype, repeats.device, _COUNTS)
    given = numel(repeats)
    require(eq(given, shape[dim]) | eq(given, 1), "repeats must have 1 or {} entries, but has {}", shape[dim], given)
    is_uniform = given == 1 and output_size is None
    shape = replaced(shape, dim, shape[dim] * unknown_size() if is_uniform else _total(shape[dim], output_size))
    return make(shape, contiguous_strides(shape), self.dtype, self.device, 0, self.is_conj, self.is_neg)


@rule("repeat_interleave.self_int")
def repeat_evenly(self: TensorSpec, repeats: Size, dim: int | None, output_size: Size | None) -> TensorSpec:
    shape, dim = _along(self, dim)
    require(repeats >= 0, "repeats cannot be negative, but is {}", repeats)
    size = shape[dim] * repeats
    if output_size is not None:
        require_equal(output_size, size, "output_size and the repeated size")
    return contiguous(self, replaced(shape, dim, size))


# For a tensor subclass the composite skips its checks, and pins the number of classes.
@rule("one_hot")
def one_hot(self: TensorSpec, num_classes: Size) -> TensorSpec:
    require_dtype(self, torch.int64, "self")
    if is_minus_one(num_classes):
        require(has_elements(self.shape), "the number of classes cannot be inferred from an empty tensor")
        return contiguous(self, (*self.shape, unknown_size(low=1)))
    require(num_classes > 0, "num_classes must be positive or -1, but is {}", num_classes)
    return contiguous(self, (*self.shape, num_classes))


def _along(self: TensorSpec, dim: int | None) -> tuple[Shape, int]:
    """The shape and dimension to repeat along. Without a dimension, self is flattened."""
    if dim is None:
        return (numel(self),), 0
    return self.shape, existing_dim(self, dim, IndexError)


def _total(count: Size, output_size: Size | None) -> Size:
    """The sum of `count` repeats. For none at all, eager ignores `output_size`."""
    if count == 0:
        return 0
    if output_size is None:
        return unknown_size()
    require_sizes((output_size,))
    return output_size * minimum(count, 1)


@uses("one_hot.*")
def one_hot_uses(named: Arguments) -> Iterator[Use]:
    classes = named.get("num_classes", -1)
    yield Use(named["self"], None if classes == -1 else classes, what="class")


@uses("repeat_interleave.*")
def repeats_uses(named: Arguments) -> Iterator[Use]:
    yield Use(named["repeats"], None, what="count")


@definition("one_hot")
def one_hot_definition(x: Any, classes: Any) -> Any:
    """torch compares with a range only where it sees a subclass or a mode."""
    return x.new_zeros(*x.shape, classes) if classes != -1 else run_composite(torch.ops.aten.one_hot.default, (x,), {})


describe("repeat_interleave.self_Tensor", max_rank=MAX_CUDA_RANK - 1)


@scratch("repeat_interleave.Tensor")
def repeat_interleave_scratch(call: KernelCall, a: Any) -> None:
    call.temporary(a.repeats, torch.int64)  # their running sum
