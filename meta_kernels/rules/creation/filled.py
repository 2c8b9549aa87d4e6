"""Tensors of a given shape that are left empty or hold one value."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from meta_kernels.core import (
    CPU,
    Out,
    Scalar,
    Shape,
    Size,
    TensorSpec,
    any_device,
    contiguous_strides,
    default_scalar_dtype,
    dense,
    describe,
    in_format,
    make,
    preserving,
    require,
    require_sizes,
    rule,
    unknown_size,
)
from meta_kernels.core.target import default_dtype
from meta_kernels.rules.copies import fill_, on_device
from meta_kernels.rules.views.storage import require_strides, resize_

_FILLED = Out(refuses_expanded="never")  # every element gets the same value, so overlap does no harm


@rule("empty.memory_format", "zeros", "ones", "_efficientzerotensor", out=_FILLED)
def empty(
    size: Shape,
    dtype: torch.dtype | None = None,
    layout: torch.layout | None = None,
    device: torch.device | None = None,
    pin_memory: bool | None = None,
    memory_format: torch.memory_format | None = None,
) -> TensorSpec:
    """Other factories pass their last arguments on to this one, as `options`."""
    require_sizes(size)
    if pin_memory:
        require(device is None or device is CPU, "only a CPU tensor can be pinned, but the device is {}", device)
    result = make(size, contiguous_strides(size), dtype or default_dtype(), device or CPU)
    return result if memory_format is None else in_format(result, memory_format)


@rule("empty.out")
def empty_out(size: Shape, memory_format: torch.memory_format | None, out: TensorSpec) -> TensorSpec:
    require(memory_format is None, "memory_format cannot be given with out")
    return resize_(out, size, None)


@rule("empty_strided")
def empty_strided(size: Shape, stride: Shape, *options: Any) -> TensorSpec:
    return _restrided(empty(size, *options), stride)


def _restrided(x: TensorSpec, stride: Shape) -> TensorSpec:
    require_strides(x.shape, stride)
    return make(x.shape, stride, x.dtype, x.device)


@rule("empty_permuted")
def empty_permuted(size: Shape, physical_layout: Sequence[int], *options: Any) -> TensorSpec:
    reason = "physical_layout {} must name each of the {} dimensions once"
    require(sorted(physical_layout) == list(range(len(size))), reason, physical_layout, len(size))
    return dense(empty(size, *options), size, physical_layout)


@rule("full", out=_FILLED)
def full(size: Shape, fill_value: Scalar, dtype: torch.dtype | None, *options: Any) -> TensorSpec:
    return fill_(empty(size, dtype or default_scalar_dtype(fill_value), *options), fill_value)


@rule("scalar_tensor")
def scalar_tensor(s: Scalar, *options: Any) -> TensorSpec:
    return fill_(empty((), *options), s)


@rule("empty_like", "zeros_like", "ones_like")
def empty_like(
    self: TensorSpec,
    dtype: torch.dtype | None,
    layout: torch.layout | None,
    device: torch.device | None,
    pin_memory: bool | None,
    memory_format: torch.memory_format | None,
) -> TensorSpec:
    if pin_memory:
        empty((), dtype, layout, device or self.device, pin_memory)
    return on_device(preserving(self, dtype, memory_format), device)


@rule("full_like")
def full_like(self: TensorSpec, fill_value: Scalar, *options: Any) -> TensorSpec:
    return fill_(empty_like(self, *options), fill_value)


@rule("new_empty", "new_zeros", "new_ones")
def new_empty(
    self: TensorSpec,
    size: Shape,
    dtype: torch.dtype | None,
    layout: torch.layout | None,
    device: torch.device | None,
    pin_memory: bool | None,
) -> TensorSpec:
    return empty(size, dtype or self.dtype, layout, device or self.device, pin_memory)


@rule("new_empty_strided")
def new_empty_strided(self: TensorSpec, size: Shape, stride: Shape, *options: Any) -> TensorSpec:
    return _restrided(new_empty(self, size, *options), stride)


@rule("new_full")
def new_full(self: TensorSpec, size: Shape, fill_value: Scalar, *options: Any) -> TensorSpec:
    return fill_(new_empty(self, size, *options), fill_value)


@rule("_new_zeros_with_same_feature_meta", devices=any_device)
def new_zeros_with_same_feature_meta(self: TensorSpec, other: TensorSpec, self_num_batch_dims: int) -> TensorSpec:
    """A batch of tensors like `other`, each with a whole storage like its own, whose size a spec does not know."""
    require(0 <= self_num_batch_dims <= self.ndim, "self cannot have {} batch dimensions", self_num_batch_dims)
    batch = self.shape[:self_num_batch_dims]
    storage = unknown_size() if batch else 0
    stride = (*[step * storage for step in contiguous_strides(batch)], *other.stride)
    return make(batch + other.shape, stride, other.dtype, other.device, other.storage_offset)


@rule("from_file")
def from_file(filename: str, shared: bool | None, size: Size | None, *options: Any) -> TensorSpec:
    result = empty((0 if size is None else size,), *options)
    require(result.device is CPU, "a file can be mapped only on the CPU", like=NotImplementedError)
    return result


describe("new_empty new_empty_strided new_full new_ones new_zeros", strides="ignored")
describe("zeros_like ones_like full_like new_zeros new_ones new_full", reads_shapes_only=True)
