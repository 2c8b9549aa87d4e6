"""`all` and `any`."""

from __future__ import annotations

import torch

from meta_kernels.core import STANDARD, Out, TensorSpec, contiguous, require_dtype, rule, write_out
from meta_kernels.rules.common import check_kernel
from meta_kernels.rules.reductions.common import Dims, reduced

_TRUTH_DTYPES = frozenset({torch.bool, torch.uint8})


@rule("all.dims", "any.dims")
def over_dims(self: TensorSpec, dim: Dims, keepdim: bool) -> TensorSpec:
    """Unlike other reductions, these take an empty list to mean no dimension."""
    if self.is_cuda:  # the CPU casts to bool first
        check_kernel(self, STANDARD)
    dtype = torch.uint8 if self.dtype is torch.uint8 else torch.bool
    return reduced(self, dim, keepdim, dtype) if dim or dim is None else contiguous(self, dtype=dtype)


@rule("all.dim", "any.dim")
def over_dim(self: TensorSpec, dim: int, keepdim: bool) -> TensorSpec:
    return over_dims(self, (dim,), keepdim)


@rule("all", "any")
def over_all(self: TensorSpec) -> TensorSpec:
    return over_dims(self, None, False)


@rule("all.dims_out", "any.dims_out")
def over_dims_out(self: TensorSpec, dim: Dims, keepdim: bool, out: TensorSpec) -> TensorSpec:
    require_dtype(out, _TRUTH_DTYPES, "out")
    return write_out(out, over_dims(self, dim, keepdim), Out("any"))


@rule("all.out", "any.out")
def over_dim_out(self: TensorSpec, dim: int, keepdim: bool, out: TensorSpec) -> TensorSpec:
    return over_dims_out(self, (dim,), keepdim, out)


@rule("all.all_out", "any.all_out")
def over_all_out(self: TensorSpec, out: TensorSpec) -> TensorSpec:
    return over_dims_out(self, None, False, out)


@rule("_is_all_true", "_is_any_true")
def is_true(self: TensorSpec) -> TensorSpec:
    require_dtype(self, torch.bool, "the input")
    return contiguous(self, ())
