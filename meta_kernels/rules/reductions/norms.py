"""Vector norms, and the ops that are built on one."""

from __future__ import annotations

import math

import torch

from meta_kernels.core import (
    COMPLEX,
    FLOAT,
    Scalar,
    TensorSpec,
    broadcast_shapes,
    common_device,
    contiguous,
    contiguous_strides,
    cpu_scalar,
    make,
    promote_types,
    require,
    result_type,
    rule,
    to_real,
    wrap_dim,
)
from meta_kernels.rules.reductions.common import Dims, check_kernel, reduced, require_elements, require_inexact
from meta_kernels.rules.reductions.sums import INEXACT


@rule("linalg_vector_norm", "norm.ScalarOpt_dim_dtype", "norm.ScalarOpt_dim")
def vector_norm(
    self: TensorSpec, order: Scalar | None, dim: Dims, keepdim: bool, dtype: torch.dtype | None = None
) -> TensorSpec:
    require_inexact(self.dtype)
    _require_real(order, "the order")
    if dtype is not None and dtype is not self.dtype:
        is_wider = dtype.is_complex == self.dtype.is_complex and promote_types(self.dtype, dtype) is dtype
        require(is_wider, "dtype must be of the input's kind and no narrower, but got {} for {}", dtype, self.dtype)
    result = reduced(self, dim, keepdim, to_real(dtype or self.dtype))
    if isinstance(order, (int, float)) and (order < 0 or order == math.inf):
        require_elements(self, dim, RuntimeError)
    check_kernel(self, INEXACT)
    return result


@rule("norm.Scalar", "norm.ScalarOpt_dtype")
def norm(self: TensorSpec, p: Scalar | None, dtype: torch.dtype | None = None) -> TensorSpec:
    return vector_norm(self, p, None, False, dtype)


@rule("linalg__powsum")
def powsum(self: TensorSpec, order: Scalar, dim: Dims, keepdim: bool, dtype: torch.dtype | None) -> TensorSpec:
    _require_real(order, "the order")
    result = reduced(self, dim, keepdim, to_real(dtype or self.dtype))
    check_kernel(self, INEXACT, dtype)
    return result


@rule("dist", devices=cpu_scalar())
def dist(self: TensorSpec, other: TensorSpec, p: Scalar) -> TensorSpec:
    require(torch.bool not in (self.dtype, other.dtype), "bool tensors cannot be subtracted")
    shape = broadcast_shapes(self.shape, other.shape)
    return norm(make(shape, contiguous_strides(shape), result_type(self, other), common_device(self, other)), p)


@rule("renorm")
def renorm(self: TensorSpec, p: Scalar, dim: int, maxnorm: Scalar) -> TensorSpec:
    _require_real(p, "p")
    _require_real(maxnorm, "maxnorm")
    require(not isinstance(p, (int, float)) or p > 0, "p must be positive, but is {}", p)
    require(not isinstance(maxnorm, (int, float)) or maxnorm >= 0, "maxnorm cannot be negative, but is {}", maxnorm)
    require(self.ndim > 1, "the input must have rank 2 or more, but has rank {}", self.ndim)
    kept = wrap_dim(dim, self.ndim)
    vector_norm(self, p, [d for d in range(self.ndim) if d != kept], True)
    check_kernel(self, FLOAT | COMPLEX)
    return contiguous(self)


def _require_real(value: Scalar | None, name: str) -> None:
    require(not isinstance(value, complex), "{} must be a real number, but is {}", name, value)
