"""Eigenvalues, singular values and the matrix exponential."""

from __future__ import annotations

from typing import Any

import torch

from meta_kernels.core import (
    Out,
    TensorSpec,
    column_major,
    contiguous,
    describe,
    eq,
    fail,
    iterate,
    minimum,
    require,
    rule,
    scratch,
    to_complex,
    to_real,
    viewed,
)
from meta_kernels.core.kernel_calls import KernelCall
from meta_kernels.rules.common import DTYPE_REFUSAL, has_elements, require_inexact
from meta_kernels.rules.linalg.matrices import (
    Results,
    absent,
    adjoint_view,
    check_inexact_lapack,
    check_lapack,
    in_order,
    library_scratch,
    matrices,
    per_pivot,
    require_full_precision,
    squares,
    write_one,
)


@rule("_linalg_svd")
def svd(A: TensorSpec, full_matrices: bool, compute_uv: bool, driver: str | None) -> Results:
    batch, rows, columns = matrices(A)
    check_inexact_lapack(A)
    if driver is not None and 0 not in A.shape:
        require(A.is_cuda, "driver can be chosen only on CUDA")
        require(driver in ("gesvd", "gesvdj", "gesvda"), 'driver must be "gesvd", "gesvdj" or "gesvda"')
    values = per_pivot(A, to_real(A.dtype))
    if not compute_uv:
        return absent(A), values, absent(A)
    u_columns, vh_rows = (rows, columns) if full_matrices else (minimum(rows, columns),) * 2
    vh = (adjoint_view if A.is_cuda else column_major)(A, (*batch, vh_rows, columns))  # cuSOLVER computes V
    return column_major(A, (*batch, rows, u_columns)), values, vh


@rule("_linalg_eigh")
def eigh(A: TensorSpec, UPLO: str, compute_v: bool) -> Results:
    squares(A)
    if UPLO.upper() not in ("L", "U"):
        fail('UPLO must be "L" or "U", but is "{}"', UPLO)
    check_lapack(A)
    return per_pivot(A, to_real(A.dtype)), column_major(A) if compute_v else absent(A)


@rule("linalg_eig")
def eig(self: TensorSpec) -> Results:
    values = eigvals(self)
    return values, in_order(contiguous(self, None, values.dtype), self.shape, not self.is_cuda)


@rule("_linalg_eigvals", "linalg_eigvals")
def eigvals(self: TensorSpec) -> TensorSpec:
    batch, order = squares(self)
    dtype = to_complex(self.dtype)
    if self.is_cuda and dtype is not self.dtype:  # eager fails as it makes the eigenvalues complex
        require(has_elements(batch) | eq(order, 0), "on CUDA, a batch of real matrices cannot be empty")
    check_lapack(self, ())
    return per_pivot(self, dtype)


@rule("linalg_eig.out")
def eig_out(self: TensorSpec, eigenvalues: TensorSpec, eigenvectors: TensorSpec) -> Results:
    return tuple(map(write_one, (eigenvalues, eigenvectors), eig(self)))


@rule("linalg_eigvals.out")
def eigvals_out(self: TensorSpec, out: TensorSpec) -> TensorSpec:
    return write_one(out, eigvals(self))


@rule("linalg_matrix_rank.atol_rtol_float", out=Out("safe", "contiguous"))
def matrix_rank(self: TensorSpec, atol: float | None, rtol: float | None, hermitian: bool) -> TensorSpec:
    batch, _, _ = matrices(self)
    if rtol is None:  # the default is made from the dtype's precision
        require_full_precision(self)
    check_lapack(self)
    if hermitian and 0 not in self.shape:
        squares(self)
    return contiguous(self, batch, torch.int64)


@rule("linalg_polar")
def polar(A: TensorSpec) -> Results:
    batch, rows, columns = matrices(A)
    require(rows >= columns, "the input must be tall, but has {} rows and {} columns", rows, columns)
    check_inexact_lapack(A)
    return contiguous(A), contiguous(A, (*batch, columns, columns))


@rule("linalg_matrix_sqrth")
def hermitian_square_root(self: TensorSpec) -> TensorSpec:
    squares(self)
    require_full_precision(self)
    return contiguous(self)


@rule("linalg_matrix_exp")
def matrix_exp(self: TensorSpec) -> TensorSpec:
    _, order = squares(self)
    require_inexact(self.dtype, like=DTYPE_REFUSAL)
    result = contiguous(self)
    if self.stride != result.stride and (self.ndim > 3 or order == 1):
        if order <= 1:
            return iterate((self,), self.dtype)  # plain `exp`
        viewed(self, (-1, order, order))  # eager fails on a batch that it cannot flatten
    return result


describe("linalg_matrix_sqrth", autocast="float32")
describe("_linalg_eigh _linalg_svd linalg_eigh linalg_svd", waits=True)


describe("_linalg_svd.* _linalg_eigh.* linalg_eig.* _linalg_eigvals.*", scratch=library_scratch)


@scratch("linalg_matrix_exp.*")
def matrix_exp_scratch(call: KernelCall, a: Any) -> None:
    """The powers of its longest series, and their combinations."""
    call.results()
    call.scratch(13 * a.self.nbytes)
    call.cublas()
