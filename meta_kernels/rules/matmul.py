"""Matrix products."""

from __future__ import annotations

from meta_kernels.core import (
    COMPLEX,
    COMPLEX32,
    FLOAT,
    NUMERIC,
    ByDevice,
    Scalar,
    TensorSpec,
    all_of,
    check_dtype,
    contiguous,
    ne,
    require_equal,
    require_expandable,
    rule,
    same_dtype,
    sizes,
)

BLAS = ByDevice(cpu=NUMERIC, cuda=FLOAT | COMPLEX | COMPLEX32)


@rule("mm")
def mm(self: TensorSpec, mat2: TensorSpec) -> TensorSpec:
    rows, inner = sizes(self, 2, "self")
    other_inner, columns = sizes(mat2, 2, "mat2")
    require_equal(inner, other_inner, "inner sizes")
    _check_kernel(self, mat2)
    return contiguous(self, (rows, columns))


@rule("addmm")
def addmm(self: TensorSpec, mat1: TensorSpec, mat2: TensorSpec, beta: Scalar, alpha: Scalar) -> TensorSpec:
    same_dtype(self, mat1)
    product = mm(mat1, mat2)
    require_expandable(self.shape, product.shape, "self")
    return product


@rule("bmm")
def bmm(self: TensorSpec, mat2: TensorSpec) -> TensorSpec:
    batch, rows, inner = sizes(self, 3, "self")
    other_batch, other_inner, columns = sizes(mat2, 3, "mat2")
    batch = require_equal(batch, other_batch, "batch sizes")
    require_equal(inner, other_inner, "inner sizes")
    _check_kernel(self, mat2)
    return contiguous(self, (batch, rows, columns))


def _check_kernel(a: TensorSpec, b: TensorSpec) -> None:
    """With an empty operand, eager returns before it looks for a kernel."""
    if same_dtype(a, b) not in BLAS.on(a.device) and all_of(ne(size, 0) for size in a.shape + b.shape):
        check_dtype(a.dtype, a.device, BLAS)
