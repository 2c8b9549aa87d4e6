"""Quantiles and covariances. Their composites read values and pin sizes."""

from __future__ import annotations

import torch

from meta_kernels.core import (
    FLOAT,
    FLOAT32_64,
    INTEGER,
    Out,
    Scalar,
    Size,
    TensorSpec,
    contiguous,
    dense,
    eq,
    ne,
    numel,
    require,
    require_dtype,
    require_shape,
    result_type,
    rule,
    same_dtype,
    to_floating,
)
from meta_kernels.rules.common import has_elements
from meta_kernels.rules.reductions.common import one_or_all, reduced, size_along

_INTERPOLATIONS = ("linear", "lower", "higher", "midpoint", "nearest")
_COPIED = Out(layout="contiguous")


@rule("quantile", "nanquantile", out=_COPIED)
def quantile(self: TensorSpec, q: TensorSpec, dim: int | None, keepdim: bool, interpolation: str) -> TensorSpec:
    reason = "interpolation must be one of {}, but is {!r}"
    require(interpolation in _INTERPOLATIONS, reason, _INTERPOLATIONS, interpolation)
    require(has_elements(self.shape), "the input cannot be empty")
    require(q.ndim <= 1, "q must have rank 0 or 1, but has rank {}", q.ndim)
    require_dtype(self, FLOAT32_64, "the input")
    same_dtype(self, q)
    each = reduced(self, one_or_all(dim), keepdim)
    count = numel(self) if dim is None else size_along(self, dim)
    require(count <= 1 << 24, "a quantile can be taken of at most 2**24 elements, but there are {}", count)
    return dense(self, (*q.shape, *each.shape), (*range(1, each.ndim + 1), 0)) if q.shape else each


@rule("quantile.scalar", "nanquantile.scalar", out=_COPIED)
def one_quantile(self: TensorSpec, q: Scalar, dim: int | None, keepdim: bool, interpolation: str) -> TensorSpec:
    require(not isinstance(q, (int, float)) or 0 <= q <= 1, "q must be from 0 to 1, but is {}", q)
    return quantile(self, contiguous(self, ()), dim, keepdim, interpolation)


@rule("cov")
def cov(self: TensorSpec, correction: Size, fweights: TensorSpec | None, aweights: TensorSpec | None) -> TensorSpec:
    require(self.ndim <= 2, "the input must have rank 2 or less, but has rank {}", self.ndim)
    require(self.dtype is not torch.bool, "the input cannot be bool")
    variables, observations = (1, 1, *self.shape)[-2:]
    for name, weights, dtypes in (("fweights", fweights, INTEGER), ("aweights", aweights, FLOAT)):
        if weights is not None:
            require_dtype(weights, dtypes, name)
            require_shape(contiguous(weights, weights.shape or (1,)), (observations,), name)
    dtype = to_floating(result_type(contiguous(self, (1,)), aweights))
    if fweights is None and aweights is not None and dtype is not self.dtype:  # a lone observation is not promoted
        require(ne(observations, 1), "with one observation, aweights cannot widen the input's dtype")
    return contiguous(self, () if eq(variables, 1) else (variables, variables), dtype)


@rule("corrcoef")
def corrcoef(self: TensorSpec) -> TensorSpec:
    return cov(self, 1, None, None)
