"""Sums, products, means, variances and counts."""

from __future__ import annotations

from typing import Any

import torch

from meta_kernels.core import (
    BOOL,
    COMPLEX,
    COMPLEX32,
    CPU,
    FLOAT,
    FLOAT32_64,
    HALF,
    NUMERIC,
    REAL,
    STANDARD,
    WIDE_UNSIGNED,
    ByDevice,
    Out,
    Scalar,
    TensorSpec,
    can_cast,
    contiguous,
    describe,
    eq,
    is_integral,
    numel,
    require,
    rule,
    scratch,
    sizes,
    to_floating,
    to_real,
    write_out,
)
from meta_kernels.core.kernel_calls import KernelCall
from meta_kernels.rules.common import DTYPE_REFUSAL, EXTENDED, check_kernel, has_elements, is_empty, require_inexact
from meta_kernels.rules.reductions.common import Dims, Pair, one_or_all, reduced, require_elements, total_dtype
from meta_kernels.rules.reductions.staging import accumulator_bytes, reduced_dims, stage_reduction

SUMMABLE = ByDevice(cpu=STANDARD, cuda=EXTENDED)
INEXACT = FLOAT | COMPLEX | COMPLEX32
IN_OUT_DTYPE = Out(sets_dtype=True)


@rule("sum.dim_IntList", out=IN_OUT_DTYPE)
def sum_dims(self: TensorSpec, dim: Dims, keepdim: bool, dtype: torch.dtype | None) -> TensorSpec:
    result = reduced(self, dim, keepdim, total_dtype(self, dtype))
    check_kernel(self, SUMMABLE, dtype=result.dtype)
    return result


@rule("sum", "prod")
def total(self: TensorSpec, dtype: torch.dtype | None) -> TensorSpec:
    return sum_dims(self, None, False, dtype)


@rule("prod.dim_int", out=IN_OUT_DTYPE)
def prod_dim(self: TensorSpec, dim: int, keepdim: bool, dtype: torch.dtype | None) -> TensorSpec:
    return sum_dims(self, (dim,), keepdim, dtype)


@rule("nansum")
def nansum(self: TensorSpec, dim: Dims, keepdim: bool, dtype: torch.dtype | None) -> TensorSpec:
    if self.device is CPU and not is_integral(self.dtype):
        require(not self.dtype.is_complex, "on the CPU the input cannot be complex")
        check_kernel(self, REAL | BOOL, dtype=dtype)
    return sum_dims(self, dim, keepdim, dtype)


@rule("nansum.out")
def nansum_out(self: TensorSpec, dim: Dims, keepdim: bool, dtype: torch.dtype | None, out: TensorSpec) -> TensorSpec:
    if dtype is None and not is_integral(self.dtype):  # only an explicit dtype makes it sum floats as integers
        check_kernel(self, INEXACT, dtype=out.dtype)
    return write_out(out, nansum(self, dim, keepdim, dtype or out.dtype))


@rule("mean.dim")
def mean_dims(self: TensorSpec, dim: Dims, keepdim: bool, dtype: torch.dtype | None) -> TensorSpec:
    require_inexact(dtype or self.dtype, "dtype" if dtype else "the input", DTYPE_REFUSAL)
    return sum_dims(self, dim, keepdim, dtype)


@rule("mean")
def mean(self: TensorSpec, dtype: torch.dtype | None) -> TensorSpec:
    return mean_dims(self, None, False, dtype)


@rule("mean.out")
def mean_dims_out(self: TensorSpec, dim: Dims, keepdim: bool, dtype: torch.dtype | None, out: TensorSpec) -> TensorSpec:
    """It computes in the dtype of `out`, which does not excuse an integer input."""
    result = mean_dims(self, dim, keepdim, dtype)
    if is_integral(out.dtype) and (
        self.device is CPU or not has_elements(self.shape)
    ):  # it divides in place, or fills NaN
        require_inexact(out.dtype, "out")
    return write_out(out, result, Out("same" if dtype else "any"))


@rule("mean.dtype_out")
def mean_out(self: TensorSpec, dtype: torch.dtype | None, out: TensorSpec) -> TensorSpec:
    require(can_cast(self.dtype, out.dtype), "an input of {} cannot be cast to out, of {}", self.dtype, out.dtype)
    return mean_dims_out(self, None, False, dtype, out)


@rule("var.correction", "std.correction")
def variance(self: TensorSpec, dim: Dims, correction: Scalar | None, keepdim: bool) -> TensorSpec:
    require_inexact(self.dtype)
    check_kernel(self, INEXACT)
    return reduced(self, dim, keepdim, to_real(self.dtype))


@rule("var.correction_out", "std.correction_out")
def variance_out(self: TensorSpec, dim: Dims, correction: Scalar | None, keepdim: bool, out: TensorSpec) -> TensorSpec:
    result = variance(self, dim, correction, keepdim)
    if self.device is CPU and not self.dtype.is_complex and out.dtype not in HALF and eq(numel(result), 1):
        check_kernel(self, FLOAT32_64)  # a kernel of its own, which reads the input without casting it
    else:
        check_kernel(self, INEXACT if self.dtype.is_complex else FLOAT, dtype=out.dtype)
    return write_out(out, result, Out("safe"))


@rule("var_mean.correction", "std_mean.correction")
def variance_and_mean(self: TensorSpec, dim: Dims, correction: Scalar | None, keepdim: bool) -> Pair:
    spread = variance(self, dim, correction, keepdim)
    return spread, contiguous(spread, dtype=self.dtype)


@rule("logsumexp")
def logsumexp(self: TensorSpec, dim: Dims, keepdim: bool) -> TensorSpec:
    if not dim and not keepdim and self.shape:  # eager adds the maximum back without squeezing it
        require(is_empty(self.shape), "dim cannot be empty unless keepdim is set")
    return sum_dims(self, dim, keepdim, to_floating(self.dtype))


@rule("logsumexp.out")
def logsumexp_out(self: TensorSpec, dim: Dims, keepdim: bool, out: TensorSpec) -> TensorSpec:
    require_inexact(out.dtype, "out")
    return write_out(out, logsumexp(self, dim, keepdim), Out("any"))


@rule("trace", dtypes=ByDevice(cpu=NUMERIC, cuda=EXTENDED | WIDE_UNSIGNED))
def trace(self: TensorSpec) -> TensorSpec:
    sizes(self, 2)
    return contiguous(self, (), total_dtype(self, None))


@rule("count_nonzero.dim_IntList")
def count_nonzero_dims(self: TensorSpec, dim: Dims) -> TensorSpec:
    if not dim and self.device is CPU:
        check_kernel(self, EXTENDED)
    return reduced(self, dim, False, torch.int64)


@rule("count_nonzero")
def count_nonzero(self: TensorSpec, dim: int | None) -> TensorSpec:
    return count_nonzero_dims(self, one_or_all(dim))


@rule("hash_tensor")
def hash_tensor(self: TensorSpec, dim: Dims, keepdim: bool, mode: int) -> TensorSpec:
    result = reduced(self, dim, keepdim, torch.uint64)
    require(eq(mode, 0), "the only mode is 0, but got {}", mode)
    require_elements(self, dim)
    check_kernel(self, REAL | BOOL)
    return result


@scratch("sum.* nansum.* mean.* prod.* linalg_vector_norm.* norm.*")
def total_scratch(call: KernelCall, a: Any) -> None:
    call.results()
    dtype = call.outputs[0].dtype
    is_read_as_is = (a.self.dtype in HALF and dtype is torch.float32) or a.self.dtype.is_complex
    stage_reduction(
        call, a.self if is_read_as_is else call.cast(a.self, dtype), reduced_dims(a), accumulator_bytes(dtype)
    )


@scratch("var.* std.* var_mean.* std_mean.*")
def moments_scratch(call: KernelCall, a: Any) -> None:
    call.results()
    stage_reduction(call, a.self, reduced_dims(a), 4 * accumulator_bytes(a.self.dtype))


@scratch("logsumexp.*")
def logsumexp_scratch(call: KernelCall, a: Any) -> None:
    call.results()
    stage_reduction(call, call.computed("neg", a.self), a.dim, accumulator_bytes(a.self.dtype))


describe("logsumexp", autocast="float32")
describe("prod prod.dim_int sum sum.dim_IntList", autocast="float32 result")
describe("mean.dim sum.dim_IntList", strides="ignored")


@scratch("count_nonzero.*")
def count_nonzero_scratch(call: KernelCall, a: Any) -> None:
    """It sums a mask, which is cast first."""
    call.temporary(a.self, torch.bool)
    call.temporary(a.self, torch.int64)
