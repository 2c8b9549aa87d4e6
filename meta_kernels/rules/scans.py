"""Running sums, products and extrema along one dimension."""

from __future__ import annotations

import torch

from meta_kernels.core import (
    COMPLEX,
    CPU,
    FLOAT,
    NUMERIC,
    Dtypes,
    Out,
    TensorSpec,
    check_dtype,
    contiguous,
    require_dtype,
    require_shape,
    rule,
    same_dtype,
    wrap_dim,
    write_in_place,
)
from meta_kernels.core.target import SINCE_2_14, SINCE_2_16
from meta_kernels.rules.common import ORDERED, check_kernel, require_inexact
from meta_kernels.rules.reductions.common import Pair, total_dtype


@rule("cumsum", "cumprod", out=Out(sets_dtype=True))
def running_total(self: TensorSpec, dim: int, dtype: torch.dtype | None) -> TensorSpec:
    return _scan(self, dim, NUMERIC, total_dtype(self, dtype))


@rule("cumsum_", "cumprod_")
def running_total_in_place(self: TensorSpec, dim: int, dtype: torch.dtype | None) -> TensorSpec:
    """In place, small integers are not widened."""
    return write_in_place(self, running_total(self, dim, dtype or self.dtype))


@rule("logcumsumexp")
def logcumsumexp(self: TensorSpec, dim: int) -> TensorSpec:
    if SINCE_2_16:
        require_inexact(self.dtype, like=NotImplementedError)
    return logcumsumexp_kernel(self, dim)


@rule("_logcumsumexp")
def logcumsumexp_kernel(self: TensorSpec, dim: int) -> TensorSpec:
    if self.device is CPU:
        check_dtype(self.dtype, CPU, FLOAT | COMPLEX)
    return _scan(self, dim, FLOAT | COMPLEX)


@rule("cummax", "cummin")
def running_extreme(self: TensorSpec, dim: int) -> Pair:
    ignores_dim = 0 in self.shape and not SINCE_2_14
    values = contiguous(self) if ignores_dim else _scan(self, dim, ORDERED)
    return values, contiguous(self, dtype=torch.int64)


@rule("_cummax_helper", "_cummin_helper", dtypes=ORDERED)
def fill_running_extreme(self: TensorSpec, values: TensorSpec, indices: TensorSpec, dim: int) -> None:
    wrap_dim(dim, self.ndim)
    same_dtype(self, values)
    require_dtype(indices, torch.int64, "indices")
    require_shape(values, self.shape, "values")
    require_shape(indices, self.shape, "indices")


def _scan(x: TensorSpec, dim: int, accepted: Dtypes, dtype: torch.dtype | None = None) -> TensorSpec:
    wrap_dim(dim, len(x.shape))
    if x.shape:  # a 0-dim tensor is only copied
        check_kernel(x, accepted, dtype=dtype)
    return contiguous(x, dtype=dtype)
