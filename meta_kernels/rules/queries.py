"""Ops that return a number or a truth value in place of a tensor."""

from __future__ import annotations

import math
from typing import Any, NoReturn

import torch

from meta_kernels.core import (
    CPU,
    FLOAT8,
    Number,
    Scalar,
    Shape,
    Size,
    TensorSpec,
    Truth,
    all_of,
    any_device,
    any_of,
    broadcast_shapes,
    cpu_scalar,
    eq,
    fail,
    is_contiguous,
    is_integral,
    known,
    negate,
    numel,
    require,
    rule,
    same_dtype,
    scratch,
    unknown_bool,
    unknown_float,
    unknown_size,
)
from meta_kernels.core.kernel_calls import KernelCall
from meta_kernels.rules.common import existing_dim, require_one_element


def _settled(condition: Truth) -> Truth:
    """A Python bool, if the facts decide it."""
    return True if known(condition) else False if known(negate(condition)) else condition


@rule("sym_size.int", "size.int")
def size(self: TensorSpec, dim: int) -> Size:
    return self.shape[existing_dim(self, dim, IndexError)]


@rule("sym_stride.int", "stride.int")
def stride(self: TensorSpec, dim: int) -> Size:
    return self.stride[existing_dim(self, dim, IndexError)]


@rule("sym_size", "size")
def all_sizes(self: TensorSpec) -> list[Size]:
    return list(self.shape)


@rule("sym_stride", "stride")
def all_strides(self: TensorSpec) -> list[Size]:
    return list(self.stride)


rule("sym_numel", "numel")(numel)


@rule("sym_storage_offset", "storage_offset")
def storage_offset(self: TensorSpec) -> Size:
    return self.storage_offset


@rule("dim", "dense_dim")
def rank(self: TensorSpec) -> int:
    return self.ndim


@rule("sparse_dim")
def sparse_dim(self: TensorSpec) -> int:
    return 0


@rule("sym_is_contiguous", "is_contiguous", "is_contiguous.memory_format")
def has_format(self: TensorSpec, memory_format: torch.memory_format = torch.contiguous_format) -> Truth:
    is_preserving = memory_format is torch.preserve_format
    return _settled(is_contiguous(self, torch.contiguous_format if is_preserving else memory_format))


def _same(a: Shape, b: Shape) -> Truth:
    return len(a) == len(b) and _settled(all_of(map(eq, a, b)))


@rule("is_same_size", devices=any_device)
def is_same_size(self: TensorSpec, other: TensorSpec) -> Truth:
    return _same(self.shape, other.shape)


@rule("is_set_to", devices=any_device)
def is_set_to(self: TensorSpec, tensor: TensorSpec) -> Truth:
    """Specs do not tell storages apart, so only a different layout or device settles this."""
    alike = _same(*[(*x.shape, *x.stride, x.storage_offset) for x in (self, tensor)])
    return self.device is tensor.device and alike is not False and unknown_bool() & alike


@rule("_has_same_storage_numel", devices=any_device)
def has_same_storage_numel(self: TensorSpec, other: TensorSpec) -> Truth:
    return unknown_bool()


@rule("is_pinned")
def is_pinned(self: TensorSpec, device: torch.device | None) -> Truth:
    return self.device is CPU and unknown_bool()


@rule("_local_scalar_dense")
def first_value(self: TensorSpec) -> Scalar:
    if isinstance(self, Number):
        return self.value
    require(numel(self) > 0, "an empty tensor has no value to read")
    if self.dtype is torch.bool:
        return unknown_bool()
    if not is_integral(self.dtype):
        return unknown_float()
    if self.dtype.itemsize == 8:
        return unknown_size(None, None if self.dtype.is_signed else 0)
    limits = torch.iinfo(self.dtype)
    return unknown_size(limits.max, limits.min)


@rule("item")
def item(self: TensorSpec) -> Scalar:
    require_one_element(self)
    return first_value(self)


@rule("is_nonzero")
def is_nonzero(self: TensorSpec) -> Truth:
    require_one_element(self)
    return unknown_bool()


def _all_elements(shape: Shape) -> Truth:
    """Whether something holds for every element, which it does if there are none."""
    return 0 in shape or any_of([unknown_bool(), *[eq(size, 0) for size in shape]])


@rule("equal")
def equal(self: TensorSpec, other: TensorSpec) -> Truth:
    same_shape = _same(self.shape, other.shape)
    return same_shape is not False and _settled(all_of([same_shape, _all_elements(self.shape)]))


@rule("allclose", devices=cpu_scalar())
def allclose(self: TensorSpec, other: TensorSpec, rtol: Any, atol: Any, equal_nan: bool) -> Truth:
    if same_dtype(self, other) in FLOAT8:
        fail("there is no kernel for {}", self.dtype, like=NotImplementedError)
    for name, tolerance in (("rtol", rtol), ("atol", atol)):
        require(not isinstance(tolerance, float) or tolerance >= 0, "{} cannot be negative, but is {}", name, tolerance)
    return _all_elements(broadcast_shapes(self.shape, other.shape))


@rule("indices", "values", "crow_indices", "col_indices", "ccol_indices", "row_indices", "is_coalesced")
def sparse_part(self: TensorSpec) -> NoReturn:
    fail("self must be sparse, but is strided")


@rule("_indices", "_values", "_nnz")
def raw_sparse_part(self: TensorSpec) -> NoReturn:
    fail("self must be sparse, but is strided", like=NotImplementedError)


@scratch("equal")
def equal_scratch(call: KernelCall, a: Any) -> None:
    call.temporary(a.self, torch.bool)


@scratch("allclose")
def allclose_scratch(call: KernelCall, a: Any) -> None:
    """The allowed error, the actual one and its size, and four masks."""
    count = math.prod(broadcast_shapes(a.self.shape, a.other.shape))
    call.scratch(count * (3 * a.self.dtype.itemsize + 4))
