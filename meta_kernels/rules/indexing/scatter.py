"""`gather` and `scatter`, whose index holds one position along a dimension for each element."""

from __future__ import annotations

from meta_kernels.core import (
    INDEX,
    Scalar,
    Shape,
    TensorSpec,
    Truth,
    contiguous,
    dtype_name,
    fail,
    require,
    require_fits,
    rule,
    same_dtype,
    wrap_dim,
)
from meta_kernels.rules.indexing.bounds import is_empty, require_indexable

_REDUCTIONS = ("sum", "prod", "mean", "amax", "amin", "max", "min")


@rule("gather")
def gather(self: TensorSpec, dim: int, index: TensorSpec, sparse_grad: bool) -> TensorSpec:
    _check_index(self, dim, index)
    return contiguous(self, index.shape)


@rule("scatter.src", "scatter_add")
def scatter(self: TensorSpec, dim: int, index: TensorSpec, src: TensorSpec) -> TensorSpec:
    same_dtype(self, src)
    _check_index(self, dim, index, src)
    return contiguous(self)


@rule("scatter.value")
def scatter_value(self: TensorSpec, dim: int, index: TensorSpec, value: Scalar) -> TensorSpec:
    if _check_index(self, dim, index) is not True:
        require_fits(value, self.dtype)
    return contiguous(self)


@rule("scatter.reduce")
def scatter_combining(self: TensorSpec, dim: int, index: TensorSpec, src: TensorSpec, reduce: str) -> TensorSpec:
    require_reduction(reduce, ("add", "multiply"))
    return scatter(self, dim, index, src)


@rule("scatter.value_reduce")
def scatter_value_combining(self: TensorSpec, dim: int, index: TensorSpec, value: Scalar, reduce: str) -> TensorSpec:
    require_reduction(reduce, ("add", "multiply"))
    return scatter_value(self, dim, index, value)


@rule("scatter_reduce.two")
def scatter_reduce(
    self: TensorSpec, dim: int, index: TensorSpec, src: TensorSpec, reduce: str, include_self: bool
) -> TensorSpec:
    require_reduction(reduce, _REDUCTIONS)
    return scatter(self, dim, index, src)


def require_reduction(reduce: str, choices: tuple[str, ...]) -> None:
    if reduce not in choices:
        fail("reduce must be one of {}, but is {!r}", ", ".join(choices), reduce)


def _check_index(self: TensorSpec, dim: int, index: TensorSpec, src: TensorSpec | None = None) -> Truth:
    """Returns whether the index is empty, in which case eager checks nothing about it."""
    dim = wrap_dim(dim, len(self.shape))
    is_idle = is_empty(index.shape)
    if index.dtype not in INDEX:
        require(is_idle, "index must be int32 or int64, but is {}", dtype_name(index.dtype))
    _require_within(index.shape or (1,), self.shape or (1,), "self", is_idle, apart_from=dim)
    if src is not None:
        _require_within(index.shape or (1,), src.shape or (1,), "src", is_idle)
    if self.shape:
        require_indexable(self.shape[dim], index.shape, RuntimeError)
    return is_idle


def _require_within(index: Shape, shape: Shape, name: str, is_idle: Truth, apart_from: int | None = None) -> None:
    if len(index) != len(shape):
        require(is_idle, "index must have the rank of {}, which is {}, but has rank {}", name, len(shape), len(index))
        return
    for dim, (size, limit) in enumerate(zip(index, shape, strict=True)):
        if dim != apart_from and size != limit:
            reason = "index cannot be larger than {} in dimension {}, but {} exceeds {}"
            require(is_idle | (size <= limit), reason, name, dim, size, limit)
