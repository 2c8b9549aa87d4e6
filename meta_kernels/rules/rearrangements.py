"""Copies of a tensor whose elements are repeated, moved about or masked."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from meta_kernels.core import (
    FLOAT8,
    NO_KERNEL,
    WIDE_UNSIGNED,
    ByDevice,
    Shape,
    Size,
    TensorSpec,
    check_dtype,
    contiguous,
    contiguous_strides,
    describe,
    eq,
    maximum,
    preserving,
    require,
    rule,
    scratch,
    wrap_dims,
    write_out,
)
from meta_kernels.core.kernel_calls import KernelCall
from meta_kernels.core.kernel_limits import MAX_CUDA_RANK
from meta_kernels.rules.common import EXTENDED, existing_dim
from meta_kernels.rules.joins import cat
from meta_kernels.rules.views.axes import transpose
from meta_kernels.rules.views.slices import narrow, part


@rule("repeat")
def repeat(self: TensorSpec, repeats: Shape) -> TensorSpec:
    extra = len(repeats) - self.ndim
    require(extra >= 0, "repeats {} must have an entry for each of the {} dimensions", repeats, self.ndim)
    shape = [size * count for size, count in zip((1,) * extra + self.shape, repeats, strict=True)]
    for size in shape:
        require(size >= 0, "repeats cannot be negative, but are {}", repeats)
    return contiguous(self, shape)


@rule("tile")
def tile(self: TensorSpec, dims: Shape) -> TensorSpec:
    return repeat(self, (1,) * (self.ndim - len(dims)) + dims)


@rule("flip")
def flip(self: TensorSpec, dims: Sequence[int]) -> TensorSpec:
    wrap_dims(dims, self.ndim)
    return preserving(self)


@rule("rot90")
def rot90(self: TensorSpec, k: int, dims: Sequence[int]) -> TensorSpec:
    require(len(dims) == 2, "dims must name 2 dimensions, but is {}", dims)
    require(self.ndim >= 2, "self must have at least 2 dimensions, but has {}", self.ndim)
    require(all(-self.ndim <= dim < self.ndim for dim in dims), "dims {} are out of range for rank {}", dims, self.ndim)
    flipped = flip(self, dims)
    return contiguous(self) if eq(k % 4, 0) else transpose(flipped, *dims) if k % 2 else flipped


@rule("roll")
def roll(self: TensorSpec, shifts: Shape, dims: Sequence[int]) -> TensorSpec:
    if len(shifts) == 1 and not dims:
        return contiguous(self)
    require(len(shifts) == len(dims) > 0, "shifts {} and dims {} must be equally long, and not empty", shifts, dims)
    for shift, dim in zip(shifts, dims, strict=True):
        self = _rolled(self, shift, dim)
    return self


def _rolled(x: TensorSpec, shift: Size, dim: int) -> TensorSpec:
    if 0 in x.shape:
        return preserving(x)
    dim = existing_dim(x, dim, IndexError)
    if x.is_cuda:
        check_dtype(x.dtype, x.device, EXTENDED)
    if x.is_cuda or x.ndim not in (4, 5) or x.stride == contiguous_strides(x.shape):
        return contiguous(x)
    size = x.shape[dim]
    if eq(size, 0) or eq(start := -shift % size, 0):
        return contiguous(x)
    return cat([part(x, dim, start, size - start), part(x, dim, 0, start)], dim)


@rule("tril", "triu", dtypes=EXTENDED)
def triangle(self: TensorSpec, diagonal: Size) -> TensorSpec:
    require(self.ndim >= 2, "self must have at least 2 dimensions, but has {}", self.ndim)
    return contiguous(self)


@rule("diag_embed")
def diag_embed(self: TensorSpec, offset: Size, dim1: int, dim2: int) -> TensorSpec:
    dims = sorted(wrap_dims((dim1, dim2), self.ndim + 1))
    shape = list(self.shape[:-1])
    for dim in dims:
        shape.insert(dim, self.shape[-1] + maximum(offset, -offset))
    return contiguous(self, shape)


@rule("narrow_copy")
def narrow_copy(self: TensorSpec, dim: int, start: Size, length: Size) -> TensorSpec:
    return contiguous(narrow(self, dim, start, length))


@rule("narrow_copy.out", dtypes=ByDevice(cpu=EXTENDED | WIDE_UNSIGNED | FLOAT8, cuda=NO_KERNEL))
def narrow_copy_out(self: TensorSpec, dim: int, start: Size, length: Size, out: TensorSpec) -> TensorSpec:
    return write_out(out, narrow_copy(self, dim, start, length))


@scratch("roll.*")
def roll_scratch(call: KernelCall, a: Any) -> None:
    """One dimension at a time."""
    copy = call.contiguous(a.self)
    for _ in a.shifts[1:]:
        earlier, copy = copy, call.temporary(a.self)
        call.free(earlier)


describe("repeat", strides="ignored")
describe("tril triu", max_rank=MAX_CUDA_RANK - 1)
describe("tril tril_ triu triu_ diag_embed", sampled="distribution")
