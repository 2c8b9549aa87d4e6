"""The dtypes that a norm's weight, bias and statistics may have beside its input."""

from __future__ import annotations

import torch

from meta_kernels.core import HALF, TensorSpec, dtype_name, fail


def parameter_dtype(input: TensorSpec, *parameters: TensorSpec | None) -> torch.dtype:
    """All are of the input's dtype, or all are float32 beside a 16-bit input."""
    dtype = None
    for parameter in parameters:
        if parameter is None or parameter.dtype is dtype:
            continue
        if dtype is not None:
            fail("the parameters must share a dtype, but {} is not {}", dtype_name(dtype), dtype_name(parameter.dtype))
        dtype = parameter.dtype
        if dtype is not input.dtype and not (dtype is torch.float32 and input.dtype in HALF):
            fail("a {} input cannot have {} parameters", dtype_name(input.dtype), dtype_name(dtype))
    return dtype or input.dtype
