"""Plain aliases, and the ops that give a storage any shape and strides.

A spec does not know its storage's size, so only a trace or a graph refuses a view that reaches beyond it.
"""

from __future__ import annotations

from typing import Any

import torch

from meta_kernels.core import (
    Aliasing,
    Shape,
    Size,
    TensorSpec,
    all_of,
    any_device,
    contiguous_strides,
    describe,
    eq,
    in_format,
    make,
    preserving,
    require,
    require_shape,
    require_sizes,
    rule,
    suggested_format,
    view_of,
)
from meta_kernels.core.spec import as_device
from meta_kernels.rules.common import require_contiguous


@rule("alias", "detach", "lift_fresh")
@rule("lift")
def alias(self: TensorSpec) -> TensorSpec:
    return view_of(self, self.shape, self.stride) if self.requires_grad else self


@rule("_conj")
def conj(self: TensorSpec) -> TensorSpec:
    require(self.dtype.is_complex, "self must be complex, but is {}", self.dtype)
    return make(self.shape, self.stride, self.dtype, self.device, self.storage_offset, not self.is_conj, self.is_neg)


@rule("_neg_view")
def neg_view(self: TensorSpec) -> TensorSpec:
    return make(self.shape, self.stride, self.dtype, self.device, self.storage_offset, self.is_conj, not self.is_neg)


@rule("_fw_primal")
def fw_primal(self: TensorSpec, level: int) -> TensorSpec:
    return alias(self)


@rule("_make_dual", devices=any_device)
def make_dual(primal: TensorSpec, tangent: TensorSpec, level: int) -> TensorSpec:
    require_shape(tangent, primal.shape, "tangent")
    return alias(primal)


def require_strides(size: Shape, stride: Shape) -> None:
    require(len(size) == len(stride), "size {} and stride {} must be equally long", size, stride)
    require_sizes(size)
    for step in stride:
        require(step >= 0, "a stride cannot be negative, but got {}", step)


@rule("as_strided", "_reshape_alias")
def as_strided(self: TensorSpec, size: Shape, stride: Shape, storage_offset: Size | None = None) -> TensorSpec:
    require_strides(size, stride)
    if storage_offset is not None:
        require(storage_offset >= 0, "storage_offset cannot be negative, but is {}", storage_offset)
    return view_of(self, size, stride, storage_offset)


@rule("resize_")
def resize_(self: TensorSpec, size: Shape, memory_format: torch.memory_format | None) -> TensorSpec:
    require_sizes(size)
    if memory_format is not None:
        return view_of(self, size, in_format(self, memory_format, size).stride)
    stride = contiguous_strides(size)
    if len(size) == self.ndim and self.stride != contiguous_strides(self.shape) and all_of(map(eq, size, self.shape)):
        stride = self.stride
    return view_of(self, size, stride)


@rule("resize_as_", devices=any_device)
def resize_as_(self: TensorSpec, the_template: TensorSpec, memory_format: torch.memory_format | None) -> TensorSpec:
    if memory_format is torch.preserve_format:
        memory_format = suggested_format(the_template, the_template.shape)
    return resize_(self, the_template.shape, memory_format)


@rule("resize")
def resize(self: TensorSpec, size: Shape, memory_format: torch.memory_format | None) -> TensorSpec:
    return resize_(preserving(self), size, memory_format)


@rule("resize_as", devices=any_device)
def resize_as(self: TensorSpec, the_template: TensorSpec, memory_format: torch.memory_format | None) -> TensorSpec:
    return resize_as_(preserving(self), the_template, memory_format)


@rule("set_", "set")
def set_empty(self: TensorSpec) -> TensorSpec:
    return view_of(self, (0,), (1,), 0)


@rule("set_.source_Tensor", "set.source_Tensor")
def set_to_tensor(self: TensorSpec, source: TensorSpec) -> TensorSpec:
    return view_of(self, source.shape, source.stride, source.storage_offset)


@rule("shallow_copy_data_", devices=any_device)
def shallow_copy_data_(self: TensorSpec, source: TensorSpec) -> TensorSpec:
    """`self.data = source`, which also takes over the dtype and the device."""
    return alias(source)


@rule("set_.source_Storage", "set.source_Storage")
def set_to_storage(self: TensorSpec, source: Any) -> TensorSpec:
    return set_to_part(self, source, 0, (source.nbytes() // self.dtype.itemsize,), ())


@rule("set_.source_Storage_storage_offset", "set.source_Storage_storage_offset", "set_.source_Tensor_storage_offset")
def set_to_part(self: TensorSpec, source: Any, storage_offset: Size, size: Shape, stride: Shape) -> TensorSpec:
    device = as_device(source.device)
    require(device is self.device, "self is on {}, but source is on {}", self.device, device)
    if isinstance(source, TensorSpec):
        require_contiguous(source, "source")
        storage_offset = storage_offset + source.storage_offset
    return as_strided(self, size, stride or contiguous_strides(size), storage_offset)


describe("lift.*", aliasing=Aliasing.VIEW)
describe("set_ set_.source_Storage set_.source_Storage_storage_offset", rebinds="to new")
describe("set_.source_Tensor set_.source_Tensor_storage_offset set_data shallow_copy_data_", rebinds="to source")
describe("as_strided as_strided_", strides="read")
