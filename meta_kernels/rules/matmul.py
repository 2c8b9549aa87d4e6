"""Matrix products."""

from __future__ import annotations

from typing import Any, NoReturn

import torch

from meta_kernels.core import (
    COMPLEX,
    FLOAT,
    FLOAT8,
    HALF,
    NUMERIC,
    REAL,
    STANDARD,
    ByDevice,
    Scalar,
    Shape,
    Size,
    TensorSpec,
    all_of,
    broadcast_shapes,
    can_cast,
    check_dtype,
    column_major,
    contiguous,
    contiguous_strides,
    describe,
    dtype_name,
    eq,
    fail,
    flops,
    guard_layout,
    is_contiguous,
    is_integral,
    iterate,
    known,
    limits,
    make,
    ne,
    product,
    promote_types,
    require,
    require_equal,
    require_expandable,
    require_fits,
    reshaped,
    rule,
    same_dtype,
    scalar_dtype,
    scratch,
    sizes,
    to_accumulator,
    write_out,
)
from meta_kernels.core.kernel_calls import KernelCall, tensor_arguments
from meta_kernels.core.reshaping import reshape_strides
from meta_kernels.rules.common import (
    CUDA_STANDARD,
    SAFE,
    has_elements,
    is_empty,
    limit_blas,
    limit_matrices,
    write_unresized,
)

_EVERYWHERE = FLOAT | COMPLEX
BLAS = ByDevice(cpu=NUMERIC, cuda=_EVERYWHERE)
_MM = ByDevice(cpu=NUMERIC | FLOAT8, cuda=_EVERYWHERE)


@rule("mm")
def mm(self: TensorSpec, mat2: TensorSpec) -> TensorSpec:
    shape = mm_shape(self, mat2)
    same_dtype(self, mat2)
    _check_kernel(self, mat2, _MM)
    return contiguous(self, shape)


@rule("addmm")
def addmm(self: TensorSpec, mat1: TensorSpec, mat2: TensorSpec, beta: Scalar, alpha: Scalar) -> TensorSpec:
    same_dtype(self, mat1)
    return _added(self, mm(mat1, mat2), beta, alpha)


@rule("_addmm_activation")
def addmm_activation(
    self: TensorSpec, mat1: TensorSpec, mat2: TensorSpec, beta: Scalar, alpha: Scalar, use_gelu: bool
) -> TensorSpec:
    result = addmm(self, mat1, mat2, beta, alpha)
    if not self.is_cuda or (self.dtype not in FLOAT and _has_work(mat1, mat2)):
        check_dtype(self.dtype, self.device, FLOAT if use_gelu else REAL)
    return result


@rule("bmm")
def bmm(self: TensorSpec, mat2: TensorSpec) -> TensorSpec:
    shape = _bmm_shape(self, mat2)
    _check_kernel(self, mat2, BLAS)
    return contiguous(mat2, shape)


@rule("baddbmm")
def baddbmm(self: TensorSpec, batch1: TensorSpec, batch2: TensorSpec, beta: Scalar, alpha: Scalar) -> TensorSpec:
    same_dtype(self, batch1)
    return _added(self, bmm(batch1, batch2), beta, alpha)


@rule("addbmm")
def addbmm(self: TensorSpec, batch1: TensorSpec, batch2: TensorSpec, beta: Scalar, alpha: Scalar) -> TensorSpec:
    batch, rows, columns = _bmm_shape(batch1, batch2)
    if not known(eq(batch, 0)):
        same_dtype(self, batch1, batch2)
        _check_kernel(batch1, batch2, _MM)
    return _added(self, contiguous(self, (rows, columns)), beta, alpha)


@rule("addbmm_")
def addbmm_(self: TensorSpec, batch1: TensorSpec, batch2: TensorSpec, beta: Scalar, alpha: Scalar) -> TensorSpec:
    """Unlike other in-place ops, it resizes a `self` that broadcasts."""
    return write_out(self, addbmm(self, batch1, batch2, beta, alpha))


@rule("addbmm.out")
def addbmm_out(
    self: TensorSpec, batch1: TensorSpec, batch2: TensorSpec, beta: Scalar, alpha: Scalar, out: TensorSpec
) -> TensorSpec:
    """It copies `self` into `out`, from any dtype, and accumulates there."""
    return write_out(out, addbmm(contiguous(self, None, out.dtype), batch1, batch2, beta, alpha))


@rule("mv")
def mv(self: TensorSpec, vec: TensorSpec) -> TensorSpec:
    rows, inner = sizes(self, 2, "the matrix", RuntimeError if self.shape else IndexError)
    require_equal(inner, sizes(vec, 1, "vec")[0], "inner sizes")
    same_dtype(self, vec)
    _check_kernel(self, vec, BLAS)
    return contiguous(self, (rows,))


@rule("addmv")
def addmv(self: TensorSpec, mat: TensorSpec, vec: TensorSpec, beta: Scalar, alpha: Scalar) -> TensorSpec:
    same_dtype(self, mat)
    result = _added(self, mv(mat, vec), beta, alpha)
    if self.shape != result.shape and beta != 0 and not guard_layout(has_elements(mat.shape)):
        return contiguous(self)  # with nothing to add, eager scales self and forgets to broadcast it
    return result


@rule("addr", out=SAFE)
def addr(self: TensorSpec, vec1: TensorSpec, vec2: TensorSpec, beta: Scalar, alpha: Scalar) -> TensorSpec:
    shape = (*sizes(vec1, 1, "vec1"), *sizes(vec2, 1, "vec2"))
    require_expandable(self.shape, shape, "self")
    dtype = check_dtype(promote_types(promote_types(self.dtype, vec1.dtype), vec2.dtype), self.device, STANDARD)
    for name, factor in (("beta", beta), ("alpha", alpha)):
        kind = scalar_dtype(factor)
        if (kind is torch.bool and dtype is not torch.bool) or (is_integral(dtype) and not is_integral(kind)):
            fail("{} cannot be {} for a {} result", name, factor, dtype_name(dtype))
        require_fits(factor, dtype, name)
    if self.ndim < 2:  # one stride cannot order two dimensions
        return contiguous(self, shape, dtype)
    return iterate((self, reshaped(vec1, (shape[0], 1)), vec2), dtype, dtype)


@rule("dot", dtypes=BLAS)
def dot(self: TensorSpec, tensor: TensorSpec) -> TensorSpec:
    return _inner_product(self, tensor, self.is_conj and tensor.is_conj)


@rule("vdot", dtypes=BLAS)
def vdot(self: TensorSpec, other: TensorSpec) -> TensorSpec:
    return _inner_product(self, other, other.is_conj and not self.is_conj)


@rule("mm.dtype", dtypes=CUDA_STANDARD)
def mm_dtype(self: TensorSpec, mat2: TensorSpec, out_dtype: torch.dtype) -> TensorSpec:
    return _widened(mm(self, mat2), out_dtype)


@rule("bmm.dtype", dtypes=CUDA_STANDARD)
def bmm_dtype(self: TensorSpec, mat2: TensorSpec, out_dtype: torch.dtype) -> TensorSpec:
    same_dtype(self, mat2)
    return _widened(bmm(self, mat2), out_dtype)


@rule("addmm.dtype", dtypes=CUDA_STANDARD)
def addmm_dtype(
    self: TensorSpec, mat1: TensorSpec, mat2: TensorSpec, out_dtype: torch.dtype, beta: Scalar, alpha: Scalar
) -> TensorSpec:
    require(self.dtype in (mat1.dtype, out_dtype), "self must have the dtype of mat1, or out_dtype")
    return _added(self, mm_dtype(mat1, mat2, out_dtype), beta, alpha)


@rule("baddbmm.dtype", dtypes=CUDA_STANDARD)
def baddbmm_dtype(
    self: TensorSpec, batch1: TensorSpec, batch2: TensorSpec, out_dtype: torch.dtype, beta: Scalar, alpha: Scalar
) -> TensorSpec:
    require(self.dtype in (batch1.dtype, out_dtype), "self must have the dtype of batch1, or out_dtype")
    return _added(self, bmm_dtype(batch1, batch2, out_dtype), beta, alpha)


@rule("mm.dtype_out", dtypes=CUDA_STANDARD)
def mm_dtype_out(self: TensorSpec, mat2: TensorSpec, out_dtype: torch.dtype, out: TensorSpec) -> TensorSpec:
    return write_unresized(out, mm_dtype(self, mat2, out_dtype))


@rule("bmm.dtype_out", dtypes=CUDA_STANDARD)
def bmm_dtype_out(self: TensorSpec, mat2: TensorSpec, out_dtype: torch.dtype, out: TensorSpec) -> TensorSpec:
    """Eager neither resizes nor checks `out`, and would write past its end."""
    return write_unresized(out, bmm_dtype(self, mat2, out_dtype))


@rule("baddbmm.dtype_out", dtypes=CUDA_STANDARD)
def baddbmm_dtype_out(*values: Any) -> TensorSpec:
    return write_unresized(values[-1], baddbmm_dtype(*values[:-1]))


@rule("sspaddmm.out")
def sspaddmm_out(*values: Any) -> NoReturn:
    fail("sspaddmm takes only sparse tensors")


@rule("matmul", "linalg_matmul")
def matmul(self: TensorSpec, other: TensorSpec) -> TensorSpec:
    """Eager picks among dot, mv, mm and bmm by strides, but each of them gives a contiguous result."""
    left, right = self.shape, other.shape
    if not left or not right:
        fail("both arguments must have rank 1 or more, but have ranks {} and {}", len(left), len(right))
    if len(right) == 1:
        if len(left) == 1:
            check_dtype(self.dtype, self.device, BLAS)
            return dot(self, other)
        require_equal(left[-1], right[0], "inner sizes")
        shape = left[:-1]
    else:
        require_equal(left[-1], right[-2], "inner sizes")
        shape = (*broadcast_shapes(left[:-2], right[:-2]), *left[-2:-1], right[-1])
    if self.dtype is not other.dtype or self.dtype not in _EVERYWHERE:
        _check_route(self, other)
    if self.requires_grad and 1 in shape[-2:] and _is_one_matrix_by_many(left, right):
        return column_major(other, shape)  # computed transposed, and contiguous as it is
    return contiguous(other, shape)


@rule("matmul.out", "linalg_matmul.out")
def matmul_out(self: TensorSpec, other: TensorSpec, out: TensorSpec) -> TensorSpec:
    result = matmul(self, other)
    out = write_out(out, result)
    if out.stride != result.stride and max(self.ndim, other.ndim) > 2 and _folds(self, other):
        kept = result.shape[-1:] if other.ndim == 2 else ()
        folded = (product(result.shape[: result.ndim - len(kept)]), *kept)
        require(reshape_strides(out, folded) is not None, "out must be viewable with shape {}", folded)
    return out


@rule("linear")
def linear(input: TensorSpec, weight: TensorSpec, bias: TensorSpec | None) -> TensorSpec:
    require(input.ndim > 0, "the input must have rank 1 or more")
    if input.dtype is weight.dtype and input.dtype in _EVERYWHERE and weight.ndim == 2:
        features, inner = weight.shape
        is_row = bias is not None and (bias.shape == (features,) or (bias.shape == (1, features) and input.ndim > 1))
        if bias is None or (is_row and bias.dtype is input.dtype):
            require_equal(input.shape[-1], inner, "the input's last size and the weight's input features")
            return contiguous(input, (*input.shape[:-1], features))
    if bias is not None and _fuses_bias(input, bias):
        rows = contiguous(input, (product(input.shape[:-1]), input.shape[-1]))
        result = addmm(bias, rows, _transposed(weight), 1, 1)
        return contiguous(result, (*input.shape[:-1], result.shape[1]))
    return _plus_bias(matmul(input, _transposed(weight)), bias)


@rule("linear.out")
def linear_out(input: TensorSpec, weight: TensorSpec, bias: TensorSpec | None, out: TensorSpec) -> TensorSpec:
    if bias is not None and input.ndim == 2:
        return write_out(out, linear(input, weight, bias))
    return _plus_bias(matmul_out(input, _transposed(weight), out), bias)


def mm_shape(a: TensorSpec, b: TensorSpec) -> Shape:
    rows, inner = sizes(a, 2, "the first matrix")
    other_inner, columns = sizes(b, 2, "the second matrix")
    require_equal(inner, other_inner, "inner sizes")
    return rows, columns


def _bmm_shape(a: TensorSpec, b: TensorSpec) -> Shape:
    batch, rows, inner = sizes(a, 3, "the first batch")
    other_batch, other_inner, columns = sizes(b, 3, "the second batch")
    batch = require_equal(batch, other_batch, "batch sizes")
    require_equal(inner, other_inner, "inner sizes")
    return batch, rows, columns


def _has_work(a: TensorSpec, b: TensorSpec) -> bool:
    return bool(has_elements(a.shape + b.shape))


def _check_kernel(a: TensorSpec, b: TensorSpec, kernels: ByDevice) -> None:
    """With an empty operand, eager returns before it looks for a kernel."""
    if (a.dtype is not b.dtype or a.dtype not in kernels.on(a.device)) and _has_work(a, b):
        check_dtype(same_dtype(a, b), a.device, kernels)


def _added(self: TensorSpec, result: TensorSpec, beta: Scalar, alpha: Scalar) -> TensorSpec:
    """`beta * self + alpha * result`."""
    require_expandable(self.shape, result.shape, "self")
    if (beta != 1 or alpha != 1) and 0 not in result.shape:
        require_fits(beta, to_accumulator(result.dtype), "beta")
        require_fits(alpha, to_accumulator(result.dtype), "alpha")
    return result


def _inner_product(a: TensorSpec, b: TensorSpec, is_conj: bool) -> TensorSpec:
    require_equal(sizes(a, 1, "the first vector")[0], sizes(b, 1, "the second vector")[0], "the lengths")
    return make((), (), same_dtype(a, b), a.device, is_conj=is_conj)


def _widened(result: TensorSpec, out_dtype: torch.dtype) -> TensorSpec:
    if out_dtype is not result.dtype and not (out_dtype is torch.float32 and result.dtype in HALF):
        fail("out_dtype must be the inputs' dtype, or float32 for half precision, but is {}", dtype_name(out_dtype))
    return contiguous(result, None, out_dtype)


def _is_one_matrix_by_many(left: Shape, right: Shape) -> bool:
    return len(right) > 2 and (len(left) == 2 or (len(left) == len(right) == 3 and left[0] == 1 != right[0]))


def _folds(a: TensorSpec, b: TensorSpec) -> bool:
    """Whether `matmul` calls mm or mv and not bmm. It folds a batch into the rows if that copies nothing."""
    many, one = (a, b) if a.ndim >= b.ndim else (b, a)
    if many.ndim == 2 or (one.ndim <= 2 and one.requires_grad):
        return True
    if one.ndim > 2 or a.ndim == 2:
        return False
    shape, stride = many.shape, many.stride
    if many is b:
        shape, stride = (*shape[:-2], shape[-1], shape[-2]), (*stride[:-2], stride[-1], stride[-2])
    is_even = all_of(eq(stride[dim - 1], stride[dim] * shape[dim]) for dim in range(1, many.ndim - 1))
    return bool(is_even | is_empty(shape))


def _check_route(a: TensorSpec, b: TensorSpec) -> None:
    """The dtype checks of the op that `matmul` calls, which differ only for float8 and for empty operands."""
    kernels = BLAS
    if (a.dtype in FLOAT8 or (a.dtype is not b.dtype and not _has_work(a, b))) and _folds(a, b):
        same_dtype(a, b)
        kernels = _MM if b.ndim == 2 or a.ndim == 2 < b.ndim else BLAS
    _check_kernel(a, b, kernels)


def _transposed(weight: TensorSpec) -> TensorSpec:
    require(weight.ndim in (1, 2), "weight must have rank 1 or 2, but has rank {}", weight.ndim)
    shape, stride = weight.shape[::-1], weight.stride[::-1]
    return make(shape, stride, weight.dtype, weight.device, 0, weight.is_conj, requires_grad=weight.requires_grad)


def _fuses_bias(input: TensorSpec, bias: TensorSpec) -> bool:
    """Whether `linear` calls addmm, which is stricter about the bias than an addition."""
    if input.ndim == 2:
        return True
    is_vector = bias.ndim == 1 or sum(bool(ne(size, 1)) for size in bias.shape) == 1
    return is_vector and bool(is_contiguous(bias)) and bool(is_contiguous(input))


def _plus_bias(result: TensorSpec, bias: TensorSpec | None) -> TensorSpec:
    if bias is not None:
        require_expandable(bias.shape, result.shape, "bias")
        if not can_cast(bias.dtype, result.dtype):
            fail("a {} bias cannot be added to a {} result", dtype_name(bias.dtype), dtype_name(result.dtype))
    return result


@limits("mm mm.dtype bmm bmm.dtype mv dot vdot _scaled_mm")
def product_limits(result: TensorSpec, a: TensorSpec, b: TensorSpec, *options: Any) -> None:
    limit_blas(*a.shape[:-2])
    limit_matrices(a, b)


@limits("addmm addmm.dtype _addmm_activation addmv baddbmm baddbmm.dtype")
def added_product_limits(result: TensorSpec, self: TensorSpec, a: TensorSpec, b: TensorSpec, *options: Any) -> None:
    product_limits(result, a, b)


@limits("addbmm addbmm_ addbmm.out")
def addbmm_limits(result: TensorSpec, self: TensorSpec, a: TensorSpec, b: TensorSpec, *options: Any) -> None:
    limit_matrices(a, b)


@limits("matmul matmul.out linalg_matmul linalg_matmul.out")
def matmul_limits(result: TensorSpec, a: TensorSpec, b: TensorSpec, *out: TensorSpec) -> None:
    if b.ndim <= 2:
        linear_limits(result, a, b)
    else:
        limit_blas(product(result.shape[: -min(a.ndim, 2)]), *a.shape[-2:], b.shape[-1])


@limits("linear linear.out")
def linear_limits(result: TensorSpec, x: TensorSpec, weight: TensorSpec, *options: Any) -> None:
    """A batch is folded into the rows, unless that would need a copy."""
    is_folded = weight.requires_grad or x.stride == contiguous_strides(x.shape)
    rows = [product(x.shape[:-1])] if is_folded else [product(x.shape[:-2]), *x.shape[-2:-1]]
    limit_blas(*rows, *weight.shape)
    if not is_folded and weight.ndim == 1:
        limit_matrices(x)


def _is_blas_matrix(x: TensorSpec) -> bool:
    """Its rows or its columns are dense, and do not overlap."""
    (rows, columns), (down, across) = x.shape[-2:], x.stride[-2:]
    if known(eq(rows, 1) | eq(columns, 1)) and known((eq(rows, 1) | eq(down, 1)) & (eq(columns, 1) | eq(across, 1))):
        return True
    return (known(eq(across, 1)) and known(down >= columns)) or (known(eq(down, 1)) and known(across >= rows))


@scratch("mm.* addmm.* _addmm_activation.* bmm.* baddbmm.* addbmm.* _int_mm.*")
@scratch("_scaled_mm.* _scaled_mm_v2.* _scaled_addmm.*")
def product_scratch(call: KernelCall, a: Any) -> None:
    call.results()
    first = 1 if "add" in call.name else 0
    for x in tensor_arguments(a)[first : first + 2][::-1]:
        call.copy_unless(_is_blas_matrix, x)
    call.cublas()


@scratch("mv.* addmv.* dot.* vdot.*")
def vector_product_scratch(call: KernelCall, a: Any) -> None:
    call.results()
    call.cublas()


@flops("mm.* bmm.* _scaled_mm.* _scaled_mm_v2.* _int_mm.*")
@flops("_weight_int8pack_mm.* _weight_int4pack_mm.* _weight_int4pack_mm_for_cpu.*")
def product_flops(a: Any, result: TensorSpec) -> Size:
    return 2 * result.numel() * tensor_arguments(a)[0].shape[-1]


@flops("addmm.* baddbmm.* addbmm.* _addmm_activation.* _scaled_addmm.*")
def added_product_flops(a: Any, result: TensorSpec) -> Size:
    return 2 * tensor_arguments(a)[1].numel() * result.shape[-1]


describe("addmm addmv addr matmul mm mv linear addbmm baddbmm bmm", autocast="lower")
describe("dot vdot", autocast="widest")
describe("addmm baddbmm bmm linear matmul mm", strides="ignored")
