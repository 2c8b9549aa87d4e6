"""The backward ops of views, and the `_scatter` ops that write through a view of a copy."""

from __future__ import annotations

from typing import Any

import torch

from meta_kernels.core import (
    STANDARD,
    Aliasing,
    Shape,
    Size,
    TensorSpec,
    all_of,
    any_device,
    check_dtype,
    contiguous,
    describe,
    eq,
    is_integral,
    known,
    replaced,
    require,
    require_expandable,
    require_shape,
    require_sizes,
    rule,
    scratch,
    sizes,
    view_of,
    wrap_dim,
)
from meta_kernels.core.kernel_calls import KernelCall
from meta_kernels.rules.common import is_empty
from meta_kernels.rules.copies import copy_, storage_clone
from meta_kernels.rules.views.slices import diagonal, select, sliced, unfold
from meta_kernels.rules.views.storage import as_strided


def _gradient(grad: TensorSpec, input_sizes: Shape) -> TensorSpec:
    require_sizes(input_sizes)
    return contiguous(grad, input_sizes)


@rule("select_backward")
def select_backward(grad_output: TensorSpec, input_sizes: Shape, dim: int, index: Size) -> TensorSpec:
    result = _gradient(grad_output, input_sizes)
    copy_(select(result, dim, index), grad_output)
    return result


@rule("slice_backward")
def slice_backward(
    grad_output: TensorSpec, input_sizes: Shape, dim: int, start: Size, end: Size, step: Size
) -> TensorSpec:
    result = _gradient(grad_output, input_sizes)
    copy_(sliced(result, dim, start, end, step), grad_output)
    return result


@rule("diagonal_backward")
def diagonal_backward(grad_output: TensorSpec, input_sizes: Shape, offset: Size, dim1: int, dim2: int) -> TensorSpec:
    result = _gradient(grad_output, input_sizes)
    copy_(diagonal(result, offset, dim1, dim2), grad_output)
    return result


@rule("unfold_backward")
def unfold_backward(grad_in: TensorSpec, input_sizes: Shape, dim: int, size: Size, step: Size) -> TensorSpec:
    result = _gradient(grad_in, input_sizes)
    windows = unfold(result, dim, size, step).shape
    if input_sizes and step < size:  # this kernel sums any number of windows
        dim = wrap_dim(dim, len(input_sizes))
        count = sizes(grad_in, len(windows), "grad_in")[dim]
        require((count > 0) | is_empty(input_sizes), "grad_in must have at least one window")
        windows = replaced(windows, dim, count)
        check_dtype(grad_in.dtype, grad_in.device, STANDARD)
    require_expandable(grad_in.shape, windows, "grad_in")
    return result


@rule("sum_to_size")
def sum_to_size(self: TensorSpec, size: Shape) -> TensorSpec:
    """The inverse of `expand`. With nothing to sum, eager returns self."""
    require_expandable(size, self.shape, "size")
    summed = contiguous(self, size, torch.int64 if is_integral(self.dtype) else None)
    if not size or len(size) < self.ndim:
        return summed
    is_same = all_of(map(eq, size, self.shape))
    is_moot = self == contiguous(self, None, summed.dtype)
    return self if known(is_same) or (not is_moot and is_same) else summed


def _write(view: TensorSpec, src: TensorSpec) -> None:
    require_shape(src, view.shape, "src")
    copy_(view, src)


@rule("select_scatter", devices=any_device)
def select_scatter(self: TensorSpec, src: TensorSpec, dim: int, index: Size) -> TensorSpec:
    result = storage_clone(self)
    _write(select(result, dim, index), src)
    return result


@rule("slice_scatter", devices=any_device)
def slice_scatter(
    self: TensorSpec, src: TensorSpec, dim: int, start: Size | None, end: Size | None, step: Size
) -> TensorSpec:
    result = storage_clone(self)
    _write(sliced(result, dim, start, end, step), src)
    return result


@rule("diagonal_scatter", devices=any_device)
def diagonal_scatter(self: TensorSpec, src: TensorSpec, offset: Size, dim1: int, dim2: int) -> TensorSpec:
    result = storage_clone(self)
    _write(diagonal(result, offset, dim1, dim2), src)
    return result


@rule("as_strided_scatter", devices=any_device)
def as_strided_scatter(
    self: TensorSpec, src: TensorSpec, size: Shape, stride: Shape, storage_offset: Size | None
) -> TensorSpec:
    result = storage_clone(self)
    _write(as_strided(result, size, stride, storage_offset), src)
    return result


@rule("slice_inverse", devices=any_device)
def slice_inverse(self: TensorSpec, src: TensorSpec, *slice_arguments: Size | None) -> TensorSpec:
    return view_of(self, src.shape, src.stride, src.storage_offset)


describe("sum_to_size.*", aliasing=Aliasing.BY_DEFINITION)
describe("select_backward slice_backward", strides="ignored")
describe("as_strided_scatter", strides="read")


@scratch("unfold_backward.*")
def unfold_backward_scratch(call: KernelCall, a: Any) -> None:
    call.results()
    call.scratch(8 * a.input_sizes[a.dim] if a.input_sizes else 0)  # a range along the dimension
