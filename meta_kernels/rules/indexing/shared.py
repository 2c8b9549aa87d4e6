"""Checks that the ops which take indices share."""

from __future__ import annotations

import torch

from meta_kernels.core import (
    COMPLEX32,
    FLOAT8,
    STANDARD,
    WIDE_UNSIGNED,
    ByDevice,
    Dtypes,
    Shape,
    Size,
    TensorSpec,
    Truth,
    any_of,
    check_dtype,
    eq,
    is_contiguous,
    require,
    write_out,
)

EXTENDED = STANDARD | COMPLEX32
ANY_DTYPE = frozenset(value for value in vars(torch).values() if isinstance(value, torch.dtype))
READABLE = ByDevice(cpu=EXTENDED | FLOAT8 | WIDE_UNSIGNED, cuda=EXTENDED | FLOAT8)


def check_kernel(self: TensorSpec, dtypes: Dtypes, visited: Shape) -> None:
    """With no elements `visited`, eager returns before it looks for a kernel."""
    if 0 not in visited:
        check_dtype(self.dtype, self.device, dtypes)


def is_empty(shape: Shape) -> Truth:
    if 0 in shape:
        return True
    symbolic = [eq(size, 0) for size in shape if type(size) is not int]
    return any_of(symbolic) if symbolic else False


def require_indexable(size: Size, picked: Shape, like: type[Exception] = IndexError) -> None:
    """No index is in range for a size of 0, so then the elements `picked` must be none."""
    if type(size) is not int or size == 0:
        require((size > 0) | is_empty(picked), "any index is out of bounds for a dimension of size 0", like=like)


def write_contiguous(out: TensorSpec, result: TensorSpec, name: str) -> TensorSpec:
    """For a kernel that ignores the strides of its `out`."""
    out = write_out(out, result)
    require(is_contiguous(out), "{} must be contiguous", name)
    return out
