"""Softmax and log-softmax in all their forms, and their backward ops."""

from __future__ import annotations

from typing import Any

import torch

from meta_kernels.core import (
    CPU,
    FLOAT,
    TensorSpec,
    all_of,
    contiguous,
    describe,
    eq,
    is_contiguous,
    limits,
    preserving,
    product,
    require,
    require_dtype,
    require_equal,
    require_shape,
    rule,
    same_dtype,
    scratch,
    view_of,
    wrap_dim,
    write_out,
)
from meta_kernels.core.kernel_calls import KernelCall, copies_to_contiguous
from meta_kernels.core.kernel_limits import at_most, whole_blocks
from meta_kernels.rules.common import check_kernel
from meta_kernels.rules.reductions.common import size_along

_KEY_MASK, _PADDING_MASK, _FULL_MASK = range(3)


@rule("softmax.int", "log_softmax.int")
def softmax(self: TensorSpec, dim: int, dtype: torch.dtype | None) -> TensorSpec:
    wrap_dim(dim, len(self.shape))
    check_kernel(self, FLOAT, dtype=dtype)
    return contiguous(self, dtype=dtype)


@rule("_safe_softmax")
def safe_softmax(self: TensorSpec, dim: int, dtype: torch.dtype | None) -> TensorSpec:
    require(not self.dtype.is_complex, "the input cannot be complex")
    return softmax(self, dim, dtype)


@rule("softmax.int_out", "log_softmax.int_out")
def softmax_out(self: TensorSpec, dim: int, dtype: torch.dtype | None, out: TensorSpec) -> TensorSpec:
    return write_out(out, softmax(self, dim, dtype))


@rule("_softmax", "_log_softmax")
def softmax_kernel(self: TensorSpec, dim: int, half_to_float: bool) -> TensorSpec:
    if not half_to_float:
        return softmax(self, dim, None)
    require(self.device is not CPU, "half_to_float is not supported on the CPU")
    require_dtype(self, torch.float16, "with half_to_float, the input")
    return softmax(self, dim, torch.float32)


@rule("_softmax_backward_data", "_log_softmax_backward_data")
def softmax_backward(grad_output: TensorSpec, output: TensorSpec, dim: int, input_dtype: torch.dtype) -> TensorSpec:
    result = softmax(grad_output, dim, None)
    same_dtype(grad_output, output)
    require_shape(output, grad_output.shape, "output")
    if input_dtype is grad_output.dtype:
        return result
    if (input_dtype, grad_output.dtype) == (torch.float16, torch.float32):
        require(result.device is not CPU, "a float32 gradient for a float16 input is not supported on the CPU")
        return contiguous(result, dtype=input_dtype)
    require(not result.is_cuda, "the gradient is {}, but input_dtype is {}", grad_output.dtype, input_dtype)
    return result


@rule("_masked_softmax", dtypes=FLOAT)
def masked_softmax(self: TensorSpec, mask: TensorSpec, dim: int | None, mask_type: int | None) -> TensorSpec:
    require_dtype(mask, torch.bool, "mask")
    is_attention = self.ndim == 4 and mask.ndim == 2
    if is_attention or self.is_cuda:
        require(mask_type in (_KEY_MASK, _PADDING_MASK, _FULL_MASK), "mask_type must be 0, 1 or 2, not {}", mask_type)
    if is_attention and mask_type != _FULL_MASK:
        batch, heads, length, keys = self.shape
        require_shape(mask, (batch if mask_type == _PADDING_MASK else length, length), "mask")
        require_equal(length, keys, "the input's last two sizes")
        if mask_type == _KEY_MASK:
            mask = view_of(mask, self.shape, (0, 0, *mask.stride))
        elif self.is_cuda:
            require(eq(heads % 2, 0), "with a padding mask, CUDA needs an even number of heads, not {}", heads)
    else:
        require_shape(mask, self.shape, "mask")
    size_along(self, -1 if dim is None else dim)
    return _cuda_result(self, mask, dim) if self.is_cuda else preserving(self)


@rule("_masked_softmax_backward", dtypes=FLOAT)
def masked_softmax_backward(
    grad_output: TensorSpec, output: TensorSpec, mask: TensorSpec, dim: int | None
) -> TensorSpec:
    require_dtype(mask, torch.bool, "mask")
    require_shape(mask, grad_output.shape, "mask")
    result = softmax_backward(grad_output, output, -1 if dim is None else dim, grad_output.dtype)
    if result.is_cuda:
        return _cuda_result(grad_output, contiguous(mask), dim)
    return contiguous(result, result.shape or (1,))


def _cuda_result(x: TensorSpec, mask: TensorSpec, dim: int | None) -> TensorSpec:
    """The fused kernel, for short rows along the last dimension, keeps the layout. Plain softmax does the rest."""
    fused, plain = preserving(x), contiguous(x)
    if fused == plain or dim not in (None, -1, x.ndim - 1):
        return plain
    return fused if all_of([x.shape[-1] <= min(1024, 4096 // x.dtype.itemsize), is_contiguous(mask)]) else plain


@limits("softmax.int log_softmax.int softmax.int_out log_softmax.int_out _softmax _log_softmax _safe_softmax")
def softmax_limits(result: TensorSpec, x: TensorSpec, dim: int, *options: Any) -> None:
    if all(size == 1 for size in x.shape[wrap_dim(dim, x.ndim) + 1 :]):
        at_most(size_along(x, dim), whole_blocks(1024), "the length of softmax's rows")


@limits("_masked_softmax _masked_softmax_backward")
def masked_softmax_limits(result: TensorSpec, x: TensorSpec, *arguments: Any) -> None:
    """The fused kernel takes short rows, up to 256 in a block."""
    if x.ndim:
        softmax_limits(result, x, -1)
        at_most(product(x.shape[:-1]), whole_blocks(256), "the number of masked softmax's rows", x.shape[-1] > 1024)


@scratch("_safe_softmax.*")
def safe_softmax_scratch(call: KernelCall, a: Any) -> None:
    call.results()
    call.temporary(a.self, torch.bool)


@scratch("_softmax_backward_data.* _log_softmax_backward_data.*")
def softmax_backward_scratch(call: KernelCall, a: Any) -> None:
    call.results()
    gradient = a.grad_output
    if "log" not in call.name:
        gradient = call.computed("mul.Tensor", gradient, a.output)
    call.contiguous(gradient)
    call.contiguous(a.output)


describe("softmax.int log_softmax.int", autocast="float32 result")
describe(
    "_log_softmax _log_softmax_backward_data _softmax _softmax_backward_data log_softmax.int softmax.int",
    strides="ignored",
)
describe("_softmax.* _log_softmax.*", scratch=copies_to_contiguous("self"))
describe("_softmax softmax.int", sampled="distribution")
describe("_log_softmax log_softmax.int", sampled="scores")
