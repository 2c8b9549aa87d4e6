"""The shape of a reduction, and the checks that reductions share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import torch

from meta_kernels.core import (
    Size,
    TensorSpec,
    contiguous,
    fail,
    is_integral,
    replaced,
    require,
    wrap_dim,
    wrap_dims,
)
from meta_kernels.core.kernel_limits import INT32_MAX, at_most

_MAX_RANK = 64  # eager keeps the chosen dimensions in a bit set

Dims: TypeAlias = "Sequence[int] | None"  # None and an empty list both mean every dimension
Pair: TypeAlias = tuple[TensorSpec, TensorSpec]


def reduced(x: TensorSpec, dims: Dims, keepdim: bool, dtype: torch.dtype | None = None) -> TensorSpec:
    shape = x.shape
    if not dims:
        return contiguous(x, (1,) * len(shape) if keepdim else (), dtype)
    if len(shape) > _MAX_RANK:
        fail("a tensor to be reduced can have at most {} dimensions, but has {}", _MAX_RANK, len(shape))
    if len(dims) == 1:
        dim = wrap_dim(dims[0], len(shape))
        return contiguous(x, replaced(shape, dim, 1) if keepdim and shape else replaced(shape, dim), dtype)
    gone = wrap_dims(dims, len(shape))
    return contiguous(x, [1 if d in gone else n for d, n in enumerate(shape) if keepdim or d not in gone], dtype)


def selected(x: TensorSpec, dim: int, keepdim: bool) -> Pair:
    """The values and indices of an op that picks one element along `dim`."""
    values = reduced(x, (dim,), keepdim)
    require_elements(x, (dim,))
    return values, contiguous(values, dtype=torch.int64)


def one_or_all(dim: int | None) -> Dims:
    return None if dim is None else (dim,)


def size_along(x: TensorSpec, dim: int) -> Size:
    """A 0-dim tensor counts as a vector of one element."""
    dim = wrap_dim(dim, len(x.shape))
    return x.shape[dim] if x.shape else 1


def require_elements(x: TensorSpec, dims: Dims, like: type[Exception] | None = None) -> None:
    """A reduction without an identity has no answer for an empty dimension."""
    like = like or (IndexError if dims else RuntimeError)
    for dim in dims or range(len(x.shape)):
        require(size_along(x, dim) > 0, "dimension {} cannot be empty, as the op has no identity", dim, like=like)


def total_dtype(x: TensorSpec, dtype: torch.dtype | None) -> torch.dtype:
    """Sums and products of integers and bools are int64, unless told otherwise."""
    return dtype or (torch.int64 if is_integral(x.dtype) else x.dtype)


def limit_sorted(count: Size, what: str) -> None:
    at_most(count, INT32_MAX, f"{what}, which the kernel sorts,")
