"""Dropout."""

from __future__ import annotations

from typing import Any

import torch

from meta_kernels.core import (
    COMPLEX,
    COMPLEX32,
    FLOAT,
    Aliasing,
    TensorSpec,
    apply,
    check_dtype,
    contiguous,
    describe,
    guard_layout,
    iterate,
    ne,
    numel,
    preserving,
    require,
    require_dtype,
    rule,
    scratch,
    suggested,
)
from meta_kernels.core.kernel_calls import KernelCall
from meta_kernels.core.kernel_limits import MAX_CUDA_RANK
from meta_kernels.core.target import SINCE_2_15
from meta_kernels.rules.common import CUDA_FLOAT


def uses_fused_dropout(input: TensorSpec, p: float, train: bool) -> bool:
    """Whether eager's `dropout` calls `native_dropout`."""
    return (
        train and input.is_cuda and 0 < p < 1 and 0 not in input.shape and not (SINCE_2_15 and input.dtype.is_complex)
    )


@rule("dropout")
def dropout(input: TensorSpec, p: float, train: bool) -> TensorSpec:
    _check_probability(p)
    if not train or p == 0 or 0 in input.shape:
        return input
    if p == 1:
        return iterate((input, contiguous(input, ())), input.dtype)
    check_dtype(input.dtype, input.device, FLOAT | COMPLEX | COMPLEX32 if SINCE_2_15 else FLOAT)
    noise = preserving(input)
    return noise if uses_fused_dropout(input, p, train) else iterate((input, noise), input.dtype)


@rule("native_dropout")
def native_dropout(input: TensorSpec, p: float, train: bool | None) -> tuple[TensorSpec, TensorSpec]:
    if not input.is_cuda and not guard_layout(ne(numel(input), 0)):
        return input, preserving(input)
    mask = preserving(input, torch.bool)
    if train is False:
        return preserving(input), mask
    if input.is_cuda:
        if p != 1 and 0 not in input.shape:
            check_dtype(input.dtype, input.device, FLOAT)
        return preserving(input), mask
    _check_probability(p)
    require_dtype(input, FLOAT | COMPLEX, "the input")
    return iterate((input, mask), input.dtype), mask


@rule("native_dropout_backward")
def native_dropout_backward(grad_output: TensorSpec, mask: TensorSpec, scale: float) -> TensorSpec:
    if grad_output.is_cuda:
        return _scaled_by_mask(grad_output, mask, torch.bool)
    scaled: TensorSpec = apply("mul.Tensor", apply("mul.Tensor", grad_output, mask), scale)
    return scaled


@rule("_fused_dropout", dtypes=CUDA_FLOAT)
def fused_dropout(self: TensorSpec, p: float, generator: object) -> tuple[TensorSpec, TensorSpec]:
    return preserving(self), preserving(self, torch.uint8)


@rule("_masked_scale", dtypes=CUDA_FLOAT)
def masked_scale(self: TensorSpec, mask: TensorSpec, scale: float) -> TensorSpec:
    return _scaled_by_mask(self, mask, torch.uint8)


def _scaled_by_mask(x: TensorSpec, mask: TensorSpec, mask_dtype: torch.dtype) -> TensorSpec:
    require_dtype(mask, mask_dtype, "the mask")
    check_dtype(x.dtype, x.device, FLOAT)
    result = iterate((x, mask), x.dtype)
    return suggested(x) if result.shape == x.shape else result  # an output that does not fit is resized


def _check_probability(p: float) -> None:
    require(0 <= p <= 1, "the dropout probability must be between 0 and 1, but is {}", p)


@scratch("native_dropout.*")
def dropout_scratch(call: KernelCall, a: Any) -> None:
    call.results(1, 0)


describe("dropout.*", aliasing=Aliasing.CONVERSION)
describe("alpha_dropout.* feature_alpha_dropout.* feature_dropout.*", aliasing=Aliasing.BY_DEFINITION)
describe("native_dropout _fused_dropout", max_rank=MAX_CUDA_RANK - 1)
