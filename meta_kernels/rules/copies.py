"""Copies, conversions and fills."""

from __future__ import annotations

from typing import Any

import torch

from meta_kernels.core import (
    CPU,
    Aliasing,
    Scalar,
    TensorSpec,
    any_device,
    any_of,
    contiguous,
    describe,
    fail,
    guard_layout,
    in_format,
    is_contiguous,
    is_plainly_dense,
    known,
    make,
    negate,
    numel,
    preserving,
    require,
    require_expandable,
    require_fits,
    require_no_overlap,
    rule,
    scratch,
    suggested_format,
    view_of,
)
from meta_kernels.core.kernel_calls import KernelCall


@rule("clone")
def clone(self: TensorSpec, memory_format: torch.memory_format | None = None) -> TensorSpec:
    return preserving(self, None, memory_format)


@rule("_lazy_clone")
def lazy_clone(self: TensorSpec) -> TensorSpec:
    return view_of(self, self.shape, self.stride)


@rule("lift_fresh_copy")
def lift_fresh_copy(self: TensorSpec) -> TensorSpec:
    return contiguous(self)


def storage_clone(x: TensorSpec) -> TensorSpec:
    """A copy of the whole storage, viewed as before. An expanded tensor is cloned instead."""
    expanded = [size > 1 for size, stride in zip(x.shape, x.stride, strict=True) if stride == 0]
    if 0 not in x.shape and any_of(expanded):
        return preserving(x)
    return make(x.shape, x.stride, x.dtype, x.device, x.storage_offset)


@rule("contiguous")
def as_contiguous(self: TensorSpec, memory_format: torch.memory_format = torch.contiguous_format) -> TensorSpec:
    is_preserving = memory_format is torch.preserve_format
    is_ready = is_contiguous(self, torch.contiguous_format if is_preserving else memory_format)
    if known(is_ready):
        return self
    # Where a size of 1 spares eager the copy, the two results differ only in their offsets and bits.
    is_plain = self.storage_offset == 0 and not (self.is_conj or self.is_neg or is_preserving)
    if not is_plain and not guard_layout(negate(is_ready)):
        return self
    require(not is_preserving, "memory_format cannot be preserve_format")
    return in_format(self, memory_format)


def on_device(x: TensorSpec, device: torch.device | None) -> TensorSpec:
    return x if device is None or device is x.device else make(x.shape, x.stride, x.dtype, device, x.storage_offset)


def _require_data(source: TensorSpec, device: torch.device) -> None:
    if source.device is not device and source.device.type == "meta":
        fail("a meta tensor has no data to copy to {}", device, like=NotImplementedError)


@rule("_to_copy")
def to_copy(
    self: TensorSpec,
    dtype: torch.dtype | None = None,
    layout: torch.layout | None = None,
    device: torch.device | None = None,
    pin_memory: bool | None = None,
    non_blocking: bool = False,
    memory_format: torch.memory_format | None = None,
) -> TensorSpec:
    _require_data(self, device or self.device)
    return on_device(preserving(self, dtype, memory_format), device)


@rule("to.dtype_layout")
def to(
    self: TensorSpec,
    dtype: torch.dtype | None = None,
    layout: torch.layout | None = None,
    device: torch.device | None = None,
    pin_memory: bool | None = None,
    non_blocking: bool = False,
    copy: bool = False,
    memory_format: torch.memory_format | None = None,
) -> TensorSpec:
    may_alias = not copy and (dtype is None or dtype is self.dtype) and (device is None or device is self.device)
    if may_alias and (
        memory_format in (None, torch.preserve_format) or suggested_format(self, self.shape) is memory_format
    ):
        return self
    return to_copy(self, dtype, layout, device, memory_format=memory_format)


@rule("to.dtype")
def to_dtype(
    self: TensorSpec, dtype: torch.dtype, non_blocking: bool, copy: bool, memory_format: torch.memory_format | None
) -> TensorSpec:
    return to(self, dtype, copy=copy, memory_format=memory_format)


@rule("to.device")
def to_device(
    self: TensorSpec,
    device: torch.device,
    dtype: torch.dtype,
    non_blocking: bool,
    copy: bool,
    memory_format: torch.memory_format | None,
) -> TensorSpec:
    return to(self, dtype, device=device, copy=copy, memory_format=memory_format)


@rule("to.other", devices=any_device)
@rule("type_as", devices=any_device)
def to_other(
    self: TensorSpec,
    other: TensorSpec,
    non_blocking: bool = False,
    copy: bool = False,
    memory_format: torch.memory_format | None = None,
) -> TensorSpec:
    return to(self, other.dtype, device=other.device, copy=copy, memory_format=memory_format)


@rule("prims::convert_element_type")
def convert_element_type(a: TensorSpec, dtype: torch.dtype) -> TensorSpec:
    return preserving(a, dtype)


@rule("_pin_memory", "pin_memory")
def pin_memory(self: TensorSpec, device: torch.device | None) -> TensorSpec:
    require(self.device is CPU, "only a CPU tensor can be pinned, but self is on {}", self.device)
    return make(self.shape, self.stride, self.dtype, CPU)


@rule("copy_", devices=any_device)
def copy_(self: TensorSpec, src: TensorSpec, non_blocking: bool = False) -> TensorSpec:
    _require_data(src, self.device)
    require_expandable(src.shape, self.shape, "src")
    require_no_overlap(self)
    return self


@rule("copy", devices=any_device)
def copy(self: TensorSpec, src: TensorSpec, non_blocking: bool) -> TensorSpec:
    return copy_(storage_clone(self), src)


@rule("fill_.Scalar")
def fill_(self: TensorSpec, value: Scalar) -> TensorSpec:
    is_short_float = self.dtype.is_floating_point and self.dtype.itemsize < 4
    may_overflow = is_short_float and self.device is CPU and numel(self) == 1  # the CPU's short cut for one element
    require_fits(value, torch.float64 if may_overflow else self.dtype)
    return self


@rule("fill_.Tensor", devices=any_device)
def fill_tensor_(self: TensorSpec, value: TensorSpec) -> TensorSpec:
    require(not value.shape, "value must be 0-dim, but has rank {}", value.ndim)
    if value.device is self.device:  # it is then copied, and not read as a number
        require_no_overlap(self)
    return self


@rule("zero_")
def zero_(self: TensorSpec) -> TensorSpec:
    return self


@rule("fill.Scalar")
def fill(self: TensorSpec, value: Scalar) -> TensorSpec:
    return fill_(preserving(self), value)


@rule("fill.Tensor", devices=any_device)
def fill_tensor(self: TensorSpec, value: TensorSpec) -> TensorSpec:
    return fill_tensor_(preserving(self), value)


@rule("zero")
def zero(self: TensorSpec) -> TensorSpec:
    return preserving(self)


@scratch("_to_copy.* copy_.*")
def transfer_scratch(call: KernelCall, a: Any) -> None:
    """Only bytes that are laid out alike cross between devices, so the GPU's side may go through a copy."""
    source, result = getattr(a, "src", a.self), call.outputs[0]
    call.results()
    if type(source) is not TensorSpec or source.device is result.device or not source.ndim:
        return
    own = source if source.is_cuda else result
    if source.dtype is result.dtype and (source.shape, source.stride) == (result.shape, result.stride):
        call.copy_unless(is_plainly_dense, own)
        return
    crossing = result.dtype if source.is_cuda == a.non_blocking else source.dtype  # a blocking copy casts on the CPU
    for is_copied in (crossing is not own.dtype, own.shape != result.shape or not known(is_contiguous(own))):
        if is_copied:
            call.temporary(result, crossing)


describe("contiguous.* to.* type_as.*", aliasing=Aliasing.CONVERSION)
describe("to_dense.*", aliasing=Aliasing.BY_DEFINITION)
describe("copy.*", overlap="elementwise")
describe("copy_.* fill_.* zero_.*", overwrites=True)
describe("copy_", sampled="assignment")
describe("fill.*", sampled="mask")
describe("fill_diagonal_", sampled="diagonal")
