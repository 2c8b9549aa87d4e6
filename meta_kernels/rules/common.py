"""Dtype sets and checks that several op families share."""

from __future__ import annotations

from functools import cache
from typing import TypeAlias

import torch

from meta_kernels.compat.ops import onednn_takes_half
from meta_kernels.core import (
    BOOL,
    COMPLEX32,
    FLOAT,
    NO_KERNEL,
    REAL,
    STANDARD,
    ByDevice,
    Dtypes,
    Out,
    Shape,
    Size,
    TensorSpec,
    Truth,
    all_of,
    any_of,
    ceil_div,
    check_dtype,
    dtype_name,
    eq,
    fail,
    guard_layout,
    is_contiguous,
    is_integral,
    ne,
    require,
    require_dtype,
    require_shape,
    wrap_dim,
    write_out,
)
from meta_kernels.core.kernel_limits import INT32_MAX, at_most
from meta_kernels.core.target import SINCE_2_15

Maybe: TypeAlias = TensorSpec | None

ORDERED = REAL | BOOL
EXTENDED = STANDARD | COMPLEX32
CUDA_FLOAT = ByDevice(cpu=NO_KERNEL, cuda=FLOAT)
CUDA_STANDARD = ByDevice(cpu=NO_KERNEL, cuda=STANDARD)

DTYPE_REFUSAL = NotImplementedError if SINCE_2_15 else RuntimeError  # from linalg, `mean` and `isin`

# How TensorIterator treats an `out`. It looks for overlap before it resizes.
SAME, SAFE, ANY = (Out(cast, refuses_expanded="always") for cast in ("same", "safe", "any"))


def is_empty(shape: Shape) -> Truth:
    if 0 in shape:
        return True
    symbolic = [eq(size, 0) for size in shape if type(size) is not int]
    return any_of(symbolic) if symbolic else False


def has_elements(shape: Shape) -> Truth:
    if 0 in shape:
        return False
    symbolic = [ne(size, 0) for size in shape if type(size) is not int]
    return all_of(symbolic) if symbolic else True


def is_power_of_two(size: Size) -> Truth:
    return any_of([eq(size, 1 << bits) for bits in range(32)])


def check_kernel(x: TensorSpec, accepted: Dtypes, work: Shape | None = None, dtype: torch.dtype | None = None) -> None:
    """`check_dtype` for an op that returns before it looks for a kernel, if it has no elements to `work` on.

    By default those are the elements of x, and the kernel computes in the dtype of x.
    """
    dtype = dtype or x.dtype
    is_missing = dtype not in (accepted.on(x.device) if isinstance(accepted, ByDevice) else accepted)
    if is_missing and guard_layout(has_elements(x.shape if work is None else work)):
        check_dtype(dtype, x.device, accepted)


@cache
def onednn_takes(dtype: torch.dtype) -> bool:
    """Half precision depends on this machine's processor."""
    if not torch.backends.mkldnn.is_available():
        return False
    return onednn_takes_half(dtype) if dtype in (torch.bfloat16, torch.float16) else dtype is torch.float32


def require_inexact(dtype: torch.dtype, name: str = "the input", like: type[Exception] = RuntimeError) -> None:
    if is_integral(dtype):
        fail("{} must be floating point or complex, but is {}", name, dtype_name(dtype), like=like)


def refuse_complex(*operands: TensorSpec) -> None:
    for x in operands:
        if x.dtype.is_complex:
            fail("complex operands are not supported, but one is {}", dtype_name(x.dtype))


def require_one_element(x: TensorSpec, name: str = "the tensor", dtype: torch.dtype | None = None) -> None:
    for size in x.shape:
        require(eq(size, 1), "{} must have one element, but has shape {}", name, list(x.shape))
    if dtype is not None:
        require_dtype(x, dtype, name)


def require_contiguous(x: TensorSpec, name: str) -> None:
    require(is_contiguous(x), "{} must be contiguous", name)


def require_multiple(size: Size, step: Size, what: str, like: type[Exception] = RuntimeError) -> None:
    require(eq(size % step, 0), "{} must be a multiple of {}, but got {}", what, step, size, like=like)


def divided(size: Size, step: Size, what: str) -> Size:
    require_multiple(size, step, what)
    return size // step


def round_up(size: Size, step: int) -> Size:
    return ceil_div(size, step) * step


def existing_dim(x: TensorSpec, dim: int, like: type[Exception] = RuntimeError) -> int:
    """`wrap_dim` for the ops that refuse a 0-dim tensor."""
    if not x.shape:
        fail("a 0-dim tensor has no dimension {}", dim, like=like)
    return wrap_dim(dim, len(x.shape))


def write_contiguous(out: TensorSpec, result: TensorSpec, name: str = "out") -> TensorSpec:
    """For a kernel that ignores the strides of its `out`."""
    out = write_out(out, result)
    require_contiguous(out, name)
    return out


def write_unresized(out: TensorSpec, result: TensorSpec) -> TensorSpec:
    require_shape(out, result.shape, "out")
    return write_out(out, result)


def limit_blas(*sizes: Size) -> None:
    for size in sizes:
        at_most(size, INT32_MAX, "a size that cuBLAS is given")


def limit_matrices(*operands: TensorSpec) -> None:
    """A matrix whose rows or columns are contiguous is not copied, so its other stride is an argument too."""
    for x in operands:
        limit_blas(*x.shape[-2:])
        if x.ndim > 1 and 1 not in x.shape[-2:] and 1 in x.stride[-2:]:
            limit_blas(*x.stride[-2:])
