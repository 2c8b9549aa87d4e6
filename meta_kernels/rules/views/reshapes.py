"""The same elements in another shape or dtype."""

from __future__ import annotations

import torch

from meta_kernels.core import (
    COMPLEX,
    COMPLEX32,
    Aliasing,
    Shape,
    Size,
    TensorSpec,
    any_device,
    contiguous,
    describe,
    eq,
    fail,
    infer_shape,
    make,
    numel,
    product,
    replaced,
    require,
    require_dtype,
    reshaped,
    rule,
    to_complex,
    to_real,
    view_of,
    viewed,
    wrap_dim,
)
from meta_kernels.rules.common import divided

_PARTS = frozenset({torch.float16, torch.float32, torch.float64})

rule("view")(viewed)
rule("_unsafe_view")(viewed)
rule("reshape")(reshaped)


@rule("view_as", devices=any_device)
def view_as(self: TensorSpec, other: TensorSpec) -> TensorSpec:
    return viewed(self, other.shape)


@rule("reshape_as", devices=any_device)
def reshape_as(self: TensorSpec, other: TensorSpec) -> TensorSpec:
    return reshaped(self, other.shape)


@rule("_reshape_copy", "view_copy")
def reshape_copy(self: TensorSpec, size: Shape) -> TensorSpec:
    return contiguous(self, infer_shape(size, numel(self)))


@rule("flatten.using_ints")
def flatten(self: TensorSpec, start_dim: int, end_dim: int) -> TensorSpec:
    shape = self.shape
    first, last = wrap_dim(start_dim, len(shape)), wrap_dim(end_dim, len(shape))
    require(first <= last, "start_dim {} cannot come after end_dim {}", start_dim, end_dim)
    if shape and first == last:
        return self
    return reshaped(self, (*shape[:first], product(shape[first : last + 1]), *shape[last + 1 :]))


@rule("unflatten.int")
def unflatten(self: TensorSpec, dim: int, sizes: Shape) -> TensorSpec:
    dim = wrap_dim(dim, self.ndim)
    require(len(sizes) > 0, "sizes cannot be empty")
    require(self.ndim > 0, "self must have at least one dimension")
    return viewed(self, replaced(self.shape, dim, *infer_shape(sizes, self.shape[dim])))


@rule("view.dtype")
def view_dtype(self: TensorSpec, dtype: torch.dtype) -> TensorSpec:
    if dtype is self.dtype:
        return view_of(self, self.shape, self.stride)
    require(not (self.is_conj or self.is_neg), "a conjugate or negative view cannot be viewed in another dtype")
    old, new = self.dtype.itemsize, dtype.itemsize
    if old == new:
        return make(self.shape, self.stride, dtype, self.device, self.storage_offset)
    require(self.ndim > 0, "a 0-dim tensor cannot be viewed as {}, whose elements have another size", dtype)
    require(eq(self.stride[-1], 1), "the last stride must be 1 to view as {}, but is {}", dtype, self.stride[-1])

    def rescaled(count: Size, what: str) -> Size:
        return count * (old // new) if old > new else divided(count, new // old, what)

    shape = (*self.shape[:-1], rescaled(self.shape[-1], "the last size"))
    stride = (*[rescaled(step, "each outer stride") for step in self.stride[:-1]], 1)
    return make(shape, stride, dtype, self.device, rescaled(self.storage_offset, "the storage offset"))


@rule("view_as_real")
def view_as_real(self: TensorSpec) -> TensorSpec:
    require_dtype(self, COMPLEX | COMPLEX32, "self")
    require(not self.is_conj, "self is a conjugate view; call resolve_conj first")
    stride = (*[2 * step for step in self.stride], 1)
    return make((*self.shape, 2), stride, to_real(self.dtype), self.device, 2 * self.storage_offset, False, self.is_neg)


@rule("view_as_complex")
def view_as_complex(self: TensorSpec) -> TensorSpec:
    require_dtype(self, _PARTS, "self")
    if not self.shape:
        fail("self must have at least one dimension")
    require(eq(self.shape[-1], 2), "the last size must be 2, but is {}", self.shape[-1])
    require(eq(self.stride[-1], 1), "the last stride must be 1, but is {}", self.stride[-1])
    for size, step in zip(self.shape[:-1], self.stride, strict=False):
        require(eq(step % 2, 0) | eq(size, 1), "each outer stride must be even, but got {}", step)
    stride = tuple([step // 2 for step in self.stride[:-1]])
    offset = divided(self.storage_offset, 2, "the storage offset")
    return make(self.shape[:-1], stride, to_complex(self.dtype), self.device, offset, False, self.is_neg)


describe("_unsafe_view.*", aliasing=Aliasing.VIEW)
describe("flatten.* reshape.* reshape_as.*", aliasing=Aliasing.RESHAPE)
describe("view.dtype view_as_complex", strides="read")
