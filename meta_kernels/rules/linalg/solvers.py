"""Linear systems, inverses and least squares."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from meta_kernels.core import (
    INTEGER,
    Out,
    Shape,
    Size,
    TensorSpec,
    broadcast_shapes,
    column_major,
    contiguous,
    describe,
    fail,
    guard_layout,
    is_contiguous,
    known,
    maximum,
    minimum,
    permuted,
    product,
    require,
    require_dtype,
    require_equal,
    require_expandable,
    require_shape,
    rule,
    same_dtype,
    to_real,
    unknown_bool,
    unknown_size,
    view_of,
    wrap_dims,
    write_out,
)
from meta_kernels.core.target import SINCE_2_16
from meta_kernels.rules.common import is_empty, require_contiguous, require_inexact
from meta_kernels.rules.linalg.factorizations import lu_factor_ex
from meta_kernels.rules.linalg.matrices import (
    Results,
    absent,
    adjoint_view,
    check_inexact_lapack,
    check_lapack,
    in_order,
    is_vector_rhs,
    is_workable,
    library_scratch,
    matrices,
    per_pivot,
    require_full_precision,
    solution_shape,
    squares,
    status,
    write_all,
    write_one,
)


@rule("_linalg_check_errors")
def check_errors(info: TensorSpec, api_name: str, is_matrix: bool) -> None:
    require_dtype(info, torch.int32, "info")
    require_contiguous(info, "info")


@rule("linalg_inv_ex")
def inv_ex(A: TensorSpec, check_errors: bool) -> Results:
    squares(A)
    require_full_precision(A)
    return column_major(A), status(A)


@rule("_linalg_solve_ex")
def solve_ex(A: TensorSpec, B: TensorSpec, left: bool, check_errors: bool) -> Results:
    require_inexact(A.dtype)
    same_dtype(A, B)
    if is_vector_rhs(A, B):
        require(left, "B cannot be a vector if left is False")
        result = column_major(B, solution_shape(A, contiguous(B, (*B.shape, 1)))[:-1])
    else:
        result = _solution(B, solution_shape(A, B, left), left)
    return result, *lu_factor_ex(A, True, False)


@rule("linalg_tensorsolve")
def tensorsolve(self: TensorSpec, other: TensorSpec, dims: Sequence[int] | None) -> TensorSpec:
    last = wrap_dims(dims or (), self.ndim)
    moved = [self.shape[dim] for dim in (*sorted(set(range(self.ndim)) - set(last)), *last) if self.shape]
    require(other.ndim <= self.ndim, "other cannot have a higher rank than the input")
    unknowns = product(moved[other.ndim :])
    require_equal(unknowns, product(other.shape), "the numbers of unknowns and of equations")
    require_equal(product(moved), unknowns * unknowns, "the elements of the input and of a square system")
    same_dtype(self, other)
    check_inexact_lapack(self)
    return contiguous(self, moved[other.ndim :])


@rule("linalg_lu_solve")
def lu_solve(LU: TensorSpec, pivots: TensorSpec, B: TensorSpec, left: bool, adjoint: bool) -> TensorSpec:
    same_dtype(LU, B)
    require_dtype(pivots, torch.int32, "pivots")
    shape = solution_shape(LU, B, left)
    require_shape(pivots, LU.shape[:-1], "pivots")
    check_inexact_lapack(LU, shape)
    return _solution(B, shape, left)


@rule("linalg_ldl_solve")
def ldl_solve(LD: TensorSpec, pivots: TensorSpec, B: TensorSpec, hermitian: bool) -> TensorSpec:
    same_dtype(LD, B)
    require_dtype(pivots, INTEGER, "pivots")
    shape = solution_shape(LD, B)
    require_shape(pivots, LD.shape[:-1], "pivots")
    check_inexact_lapack(LD, LD.shape)
    if LD.ndim > 2:  # the kernel steps through both batches at once, and would read past the end of LD
        reason = "the batch of LD, {}, cannot be broadcast to {}"
        is_within = product(shape[:-2]) <= product(LD.shape[:-2])
        require(is_within | is_empty(shape), reason, list(LD.shape[:-2]), list(shape[:-2]))
    return column_major(B, shape)


@rule("cholesky_solve", out=Out("safe", "contiguous"))
def cholesky_solve(self: TensorSpec, input2: TensorSpec, upper: bool) -> TensorSpec:
    shape = solution_shape(input2, self)
    same_dtype(self, input2)
    check_lapack(self, ())
    return column_major(self, shape)


@rule("_cholesky_solve_helper")
def cholesky_solve_helper(self: TensorSpec, A: TensorSpec, upper: bool) -> TensorSpec:
    require_shape(A, (*self.shape[:-2], *A.shape[-2:]), "A")
    return cholesky_solve(self, A, upper)


@rule("cholesky_inverse")
def cholesky_inverse(self: TensorSpec, upper: bool) -> TensorSpec:
    squares(self)
    check_lapack(self, ())
    return column_major(self)


@rule("cholesky_inverse.out")
def cholesky_inverse_out(self: TensorSpec, upper: bool, out: TensorSpec) -> TensorSpec:
    return write_one(out, cholesky_inverse(self, upper))


@rule("triangular_solve")
def triangular_solve(self: TensorSpec, A: TensorSpec, upper: bool, transpose: bool, unitriangular: bool) -> Results:
    shape = solution_shape(A, self)
    same_dtype(self, A)
    check_lapack(self, ())
    return column_major(self, shape), column_major(A, shape[:-2] + A.shape[-2:])


@rule("linalg_solve_triangular")
def solve_triangular(self: TensorSpec, B: TensorSpec, upper: bool, left: bool, unitriangular: bool) -> TensorSpec:
    shape = solution_shape(self, B, left)
    check_lapack(self, ())
    is_adjoint = (
        self.is_conj
        and self.shape[:-2] == shape[:-2]
        and bool(is_contiguous(permuted(self, (*range(self.ndim - 2), -1, -2))))
    )
    return in_order(self, shape, not is_adjoint)  # eager then solves the transposed system, to spare a copy


@rule("linalg_lstsq")
def lstsq(self: TensorSpec, b: TensorSpec, rcond: float | None, driver: str | None) -> Results:
    batch, rows, columns = matrices(self)
    require(b.ndim > 0 and 0 <= self.ndim - b.ndim <= 1, "b must have the input's rank, or one less")
    same_dtype(self, b)
    is_vector = is_vector_rhs(self, b)
    other_batch, other_rows, count = (b.shape[:-1], b.shape[-1], 1) if is_vector else matrices(b, "b")
    require_equal(rows, other_rows, "the rows of the input and of b")
    drivers = ("gels",) if self.is_cuda else ("gelsy", "gels", "gelsd", "gelss")
    driver = drivers[0] if driver is None else driver.lower()
    if driver not in drivers:
        fail("on {}, driver must be one of {}, but is {}", self.device.type, ", ".join(drivers), driver)
    check_lapack(self, ())
    if driver in ("gelsd", "gelss") and not SINCE_2_16:
        require((count > 0) | is_empty(self.shape), "with the driver {}, b needs at least one column", driver)

    # LAPACK writes the solution over a copy of b that is tall enough for both.
    full_batch, real = broadcast_shapes(batch, b.shape[: len(batch)] if b.ndim > 1 else ()), to_real(self.dtype)
    require_expandable(other_batch, full_batch, "the batch of b")
    work = column_major(self, (*full_batch, maximum(rows, columns), count))
    shape = (*full_batch, columns) if is_vector else (*full_batch, columns, count)
    solution = view_of(work, shape, work.stride[: len(shape)])
    # With no system to solve, the ranks are never written, and so are not full.
    is_unranked = driver in ("gelsd", "gelss") and is_empty(full_batch) and not is_empty(self.shape)
    residuals = contiguous(
        self, (0,) if is_unranked else _residual_shape(full_batch, count, rows - columns, driver), real
    )
    rank = contiguous(self, (0,) if driver == "gels" else batch, torch.int64)
    return solution, residuals, rank, per_pivot(self, real) if driver in ("gelsd", "gelss") else absent(self, real)


@rule("linalg_lstsq.out")
def lstsq_out(self: TensorSpec, b: TensorSpec, rcond: float | None, driver: str | None, *outs: TensorSpec) -> Results:
    results = lstsq(self, b, rcond, driver)
    pairs = list(zip(outs, results, strict=True))
    if not all(is_workable(*pair) for pair in (pairs[0], *[pair for pair in pairs[2:] if pair[1].shape != (0,)])):
        return write_all(outs, results)
    for out, result in pairs[2:]:
        same_dtype(out, result)
    solution, *extras = [write_out(*pair, Out("safe")) for pair in pairs]
    if SINCE_2_16:
        return solution, *extras
    # A result that the driver does not compute is left as it is.
    return solution, *[out if new.shape == (0,) else new for out, new in zip(outs[1:], extras, strict=True)]


@rule("linalg_pinv.atol_rtol_tensor", out=Out("safe", "contiguous"))
def pinv(self: TensorSpec, atol: TensorSpec | None, rtol: TensorSpec | None, hermitian: bool) -> TensorSpec:
    batch, rows, columns = matrices(self)
    require_full_precision(self)
    tolerances = [tolerance for tolerance in (atol, rtol) if tolerance is not None]
    require(not any(x.dtype.is_complex for x in tolerances), "atol and rtol cannot be complex")
    if 0 not in self.shape:
        batch = broadcast_shapes(batch, *[x.shape for x in tolerances])
        if hermitian:
            squares(self)
    return contiguous(self, (*batch, columns, rows))


@rule("linalg_pinv.atol_rtol_float", out=Out("safe", "contiguous"))
def pinv_float(self: TensorSpec, atol: float | None, rtol: float | None, hermitian: bool) -> TensorSpec:
    return pinv(self, None, None, hermitian)


def _solution(b: TensorSpec, shape: Shape, left: bool) -> TensorSpec:
    """Eager solves XA = B as the adjoint system, and returns the adjoint of its solution as a view."""
    return column_major(b, shape) if left else adjoint_view(b, shape)


def _residual_shape(batch: Shape, count: Size, excess_rows: Size, driver: str) -> Shape:
    """Only tall systems have residuals; with a driver that finds the rank, only if every matrix has full rank."""
    if driver == "gelsy" or known(excess_rows <= 0):
        return (0,)
    if not batch:
        most = count * minimum(maximum(excess_rows, 0), 1)
        return (most if driver == "gels" else unknown_size(most),)
    return (*batch, count) if excess_rows > 0 and (driver == "gels" or guard_layout(unknown_bool())) else (0,)


describe("_linalg_check_errors inverse linalg_inv linalg_solve", waits=True)


describe(
    "linalg_inv_ex.* _linalg_solve_ex.* linalg_lu_solve.* linalg_ldl_solve.* cholesky_solve.* cholesky_inverse.*",
    "triangular_solve.* linalg_solve_triangular.* linalg_lstsq.* linalg_pinv.*",
    scratch=library_scratch,
)
