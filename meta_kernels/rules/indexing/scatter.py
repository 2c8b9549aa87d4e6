"""`gather` and `scatter`, whose index holds one position along a dimension for each element."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

from meta_kernels.core import (
    BOOL,
    INDEX,
    NUMERIC,
    REAL,
    STANDARD,
    ByDevice,
    Dtypes,
    Scalar,
    Shape,
    TensorSpec,
    Truth,
    broadcast_shapes,
    contiguous,
    describe,
    dtype_name,
    fail,
    numel,
    replaced,
    require,
    require_dtype,
    require_fits,
    rule,
    same_dtype,
    scratch,
    sizes,
    uses,
    viewed,
    wrap_dim,
)
from meta_kernels.core.kernel_calls import KernelCall
from meta_kernels.core.operands import Arguments, Use
from meta_kernels.rules.common import SAME, check_kernel, existing_dim, is_empty
from meta_kernels.rules.indexing.shared import ANY_DTYPE, put_by_sorting, require_indexable, uses_along

_COPIED = ByDevice(cpu=STANDARD, cuda=ANY_DTYPE)
_MULTIPLIED = ByDevice(cpu=STANDARD, cuda=REAL)
_COMPARED = ByDevice(cpu=REAL | BOOL, cuda=REAL)
_COMBINATIONS: dict[str, Dtypes] = {"add": STANDARD, "multiply": _MULTIPLIED}
_REDUCTIONS: dict[str, Dtypes] = {
    "sum": STANDARD,
    "prod": _MULTIPLIED,
    "mean": ByDevice(cpu=NUMERIC, cuda=REAL),
    **dict.fromkeys(("amax", "amin", "max", "min"), _COMPARED),
}


@rule("gather")
def gather(self: TensorSpec, dim: int, index: TensorSpec, sparse_grad: bool) -> TensorSpec:
    _check_index(self, dim, index)
    check_kernel(self, _COPIED, index.shape)
    return contiguous(self, index.shape)


@rule("scatter.src", "scatter.reduce", out=SAME)
def scatter(self: TensorSpec, dim: int, index: TensorSpec, src: TensorSpec, reduce: str | None = None) -> TensorSpec:
    return _scattered(self, dim, index, src, _COPIED if reduce is None else kernel_for(reduce, _COMBINATIONS))


@rule("scatter.value", "scatter.value_reduce", out=SAME)
def scatter_value(
    self: TensorSpec, dim: int, index: TensorSpec, value: Scalar, reduce: str | None = None
) -> TensorSpec:
    result = _scattered(self, dim, index, None, STANDARD if reduce is None else kernel_for(reduce, _COMBINATIONS))
    if 0 not in index.shape:
        require_fits(value, self.dtype)
    return result


@rule("scatter_add", out=SAME)
def scatter_add(self: TensorSpec, dim: int, index: TensorSpec, src: TensorSpec) -> TensorSpec:
    return _scattered(self, dim, index, src, STANDARD)


@rule("scatter_reduce.two", out=SAME)
def scatter_reduce(
    self: TensorSpec, dim: int, index: TensorSpec, src: TensorSpec, reduce: str, include_self: bool
) -> TensorSpec:
    return _scattered(self, dim, index, src, kernel_for(reduce, _REDUCTIONS))


# The composite pins the sizes that it broadcasts.
@rule("take_along_dim")
def take_along_dim(self: TensorSpec, indices: TensorSpec, dim: int | None) -> TensorSpec:
    if dim is None:
        flat, positions = viewed(self, (numel(self),)), viewed(indices, (numel(indices),))
        return gather(flat, 0, positions, sparse_grad=False)
    require_dtype(indices, torch.int64, "indices")
    sizes(indices, len(self.shape), "indices")
    dim = existing_dim(self, dim, IndexError)
    shape = broadcast_shapes(replaced(self.shape, dim, indices.shape[dim]), indices.shape)
    require_indexable(self.shape[dim], shape, RuntimeError)
    check_kernel(self, _COPIED, shape)
    return contiguous(self, shape)


def kernel_for(reduce: str, kernels: dict[str, Dtypes]) -> Dtypes:
    if reduce not in kernels:
        fail("reduce must be one of {}, but is {!r}", ", ".join(kernels), reduce)
    return kernels[reduce]


def _scattered(self: TensorSpec, dim: int, index: TensorSpec, src: TensorSpec | None, dtypes: Dtypes) -> TensorSpec:
    same_dtype(self, src)
    _check_index(self, dim, index, src)
    check_kernel(self, dtypes, index.shape)
    return contiguous(self)


def _check_index(self: TensorSpec, dim: int, index: TensorSpec, src: TensorSpec | None = None) -> None:
    """Eager checks nothing about an empty index."""
    dim = wrap_dim(dim, len(self.shape))
    is_idle = is_empty(index.shape)
    if index.dtype not in INDEX:
        require(is_idle, "index must be int32 or int64, but is {}", dtype_name(index.dtype))
    _require_within(index.shape or (1,), self.shape or (1,), "self", is_idle, apart_from=dim)
    if src is not None:
        _require_within(index.shape or (1,), src.shape or (1,), "src", is_idle)
    if self.shape:
        require_indexable(self.shape[dim], index.shape, RuntimeError)


def _require_within(index: Shape, shape: Shape, name: str, is_idle: Truth, apart_from: int | None = None) -> None:
    if len(index) != len(shape):
        require(is_idle, "index must have the rank of {}, which is {}, but has rank {}", name, len(shape), len(index))
        return
    for dim, (size, limit) in enumerate(zip(index, shape, strict=True)):
        if dim != apart_from and size != limit:
            reason = "index cannot be larger than {} in dimension {}, but {} exceeds {}"
            require(is_idle | (size <= limit), reason, name, dim, size, limit)


@scratch("scatter.* scatter_add.* scatter_reduce.*")
def scatter_scratch(call: KernelCall, a: Any) -> None:
    call.results()
    reduce = getattr(a, "reduce", None)
    if reduce == "mean":  # it counts what each place is given
        call.temporary(a.src)
        call.temporary(a.self)
        call.temporary(a.self, torch.bool)
    if call.target.switches.determinism and hasattr(a, "src") and reduce in (None, "add", "sum", "mean"):
        put_by_sorting(call, a.self, a.index.numel(), a.src)


@uses("take_along_dim.*")
def along_or_flat_uses(named: Arguments) -> Iterator[Use]:
    """Along a dimension, eager takes each index modulo the size."""
    if named.get("dim") is None:
        yield Use(named["indices"], numel(named["self"].spec))


uses("gather.* scatter.* scatter_add.* scatter_reduce.*")(partial(uses_along, RuntimeError))


describe("scatter_add", autocast="widest")
describe("scatter.* scatter_add.* scatter_reduce.*", overlap="update", sampled="mask")
describe("gather.*", overlap="gather")
describe("gather", strides="ignored")
describe("scatter.reduce", is_nondeterministic=lambda x, dim, index, source, reduce: reduce == "multiply")
describe("scatter_reduce.two", is_nondeterministic=lambda x, dim, index, source, reduce, *_: reduce == "prod")
