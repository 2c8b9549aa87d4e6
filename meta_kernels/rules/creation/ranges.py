"""Ranges of numbers."""

from __future__ import annotations

import math
from typing import Any

import torch

from meta_kernels.core import REAL, Scalar, TensorSpec, ceil_div, check_dtype, is_integral, require, rule, scalar_dtype
from meta_kernels.rules.creation.filled import empty


@rule("arange")
def arange_to(end: Scalar, *options: Any) -> TensorSpec:
    return arange(0, end, 1, *options)


@rule("arange.start")
def arange_between(start: Scalar, end: Scalar, *options: Any) -> TensorSpec:
    return arange(start, end, 1, *options)


@rule("arange.start_step")
def arange(start: Any, end: Any, step: Any, dtype: torch.dtype | None, *options: Any) -> TensorSpec:
    is_whole = all(is_integral(scalar_dtype(value)) for value in (start, end, step))
    require((step > 0) | (step < 0), "step cannot be 0")
    span, step = (end - start, step) if step > 0 else (start - end, -step)
    require(span >= 0, "the step leads away from the end, {}, when it starts at {}", end, start)
    count = ceil_div(span, step) if is_whole else math.ceil(span / step)
    result = empty((count,), dtype or (torch.int64 if is_whole else None), *options)
    check_dtype(result.dtype, result.device, REAL)
    return result
