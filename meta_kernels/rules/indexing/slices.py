"""The `index_*` ops, whose index lists whole slices along one dimension."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch

from meta_kernels.core import (
    BOOL,
    FLOAT8,
    INDEX,
    NUMERIC,
    REAL,
    ByDevice,
    Dtypes,
    Scalar,
    Size,
    TensorSpec,
    contiguous,
    describe,
    eq,
    fail,
    preserving,
    replaced,
    require,
    require_dtype,
    require_equal,
    require_fits,
    require_shape,
    rule,
    same_device,
    same_dtype,
    scratch,
    sizes,
    to_accumulator,
    uses,
    wrap_dim,
)
from meta_kernels.core.devices import Named
from meta_kernels.core.kernel_calls import KernelCall
from meta_kernels.core.kernel_limits import MAX_CUDA_RANK
from meta_kernels.core.operands import Arguments, Use
from meta_kernels.rules.common import EXTENDED, SAME, check_kernel
from meta_kernels.rules.indexing.scatter import kernel_for
from meta_kernels.rules.indexing.shared import ANY_DTYPE, put_by_sorting, require_indexable, uses_along

# On the CPU, slices of rank 1 or more go through the elementwise kernels, which take more dtypes.
_SLICE_REDUCTIONS: dict[str, Dtypes] = {
    "prod": ByDevice(cpu=ANY_DTYPE, cuda=REAL),
    "mean": ByDevice(cpu=NUMERIC, cuda=REAL),
    **dict.fromkeys(("amax", "amin"), ByDevice(cpu=REAL | BOOL, cuda=REAL)),
}
_SELECTED_ELEMENTS = ByDevice(cpu=EXTENDED | FLOAT8, cuda=ANY_DTYPE)


@rule("index_select", out=SAME)
def index_select(self: TensorSpec, dim: int, index: TensorSpec) -> TensorSpec:
    dim = wrap_dim(dim, len(self.shape))
    count = _length(index)
    require_dtype(index, INDEX, "index")
    if len(self.shape) <= 1:
        check_kernel(self, _SELECTED_ELEMENTS, index.shape)
    if not self.shape:
        require(eq(count, 1), "a 0-dim tensor takes one index, but got {}", count)
        return contiguous(self)
    require_indexable(self.shape[dim], index.shape, RuntimeError if len(self.shape) > 1 else IndexError)
    return contiguous(self, replaced(self.shape, dim, count))


@rule("index_add")
def index_add(self: TensorSpec, dim: int, index: TensorSpec, source: TensorSpec, alpha: Scalar) -> TensorSpec:
    _check_source(self, dim, index, source)
    check_kernel(self, EXTENDED, source.shape)
    if 0 not in source.shape:
        require_fits(alpha, to_accumulator(self.dtype), "alpha")
    return contiguous(self)


@rule("index_reduce")
def index_reduce(
    self: TensorSpec, dim: int, index: TensorSpec, source: TensorSpec, reduce: str, include_self: bool
) -> TensorSpec:
    dtypes = kernel_for(reduce, _SLICE_REDUCTIONS)
    _check_source(self, dim, index, source)
    check_kernel(self, dtypes if include_self and len(self.shape) > 1 else REAL, source.shape)
    return contiguous(self)


@rule("index_copy")
def index_copy(self: TensorSpec, dim: int, index: TensorSpec, source: TensorSpec) -> TensorSpec:
    dim = wrap_dim(dim, len(self.shape))
    count = _length(index)
    shape, given = self.shape or (1,), source.shape or (1,)
    if self.shape and source.shape:
        sizes(source, len(shape), "source", like=IndexError)
    require_dtype(index, torch.int64, "index")
    same_dtype(self, source)
    require(len(given) == len(shape), "source has rank {}, but self has rank {}", source.ndim, self.ndim)
    require_equal(count, given[dim], "the numbers of indices and of slices in source", like=IndexError)
    if source.shape:
        require_shape(source, replaced(shape, dim, given[dim]), "source")
    require_indexable(shape[dim], source.shape)
    check_kernel(self, EXTENDED, source.shape)
    return contiguous(self)


@rule("index_fill.int_Scalar")
def index_fill(self: TensorSpec, dim: int, index: TensorSpec, value: Scalar) -> TensorSpec:
    return preserving(index_fill_in_place(self, dim, index, value))


def _value_anywhere(tensors: Sequence[Named]) -> None:
    same_device([named for named in tensors if named[0] != "value"])


@rule("index_fill.int_Tensor", devices=_value_anywhere)
def index_fill_tensor(self: TensorSpec, dim: int, index: TensorSpec, value: TensorSpec) -> TensorSpec:
    return preserving(index_fill_tensor_in_place(self, dim, index, value))


# Unlike other in-place ops, these two only warn about an expanded self.
@rule("index_fill_.int_Scalar")
def index_fill_in_place(self: TensorSpec, dim: int, index: TensorSpec, value: Scalar) -> TensorSpec:
    require_dtype(index, torch.int64, "index", like=IndexError)
    require(self.dtype.is_complex or not isinstance(value, complex), "a complex value cannot fill a real tensor")
    dim = wrap_dim(dim, len(self.shape))
    filled = replaced(self.shape, dim, _length(index, RuntimeError))
    if self.shape:
        require_indexable(self.shape[dim], filled)
    check_kernel(self, EXTENDED, filled)
    if 0 not in filled:
        require_fits(value, self.dtype)
    return self


@rule("index_fill_.int_Tensor", devices=_value_anywhere)
def index_fill_tensor_in_place(self: TensorSpec, dim: int, index: TensorSpec, value: TensorSpec) -> TensorSpec:
    sizes(value, 0, "value")
    return index_fill_in_place(self, dim, index, 0j if value.dtype.is_complex else 0)


def _length(index: TensorSpec, like: type[Exception] = IndexError) -> Size:
    if len(index.shape) > 1:
        fail("index must be a vector or 0-dim, but has rank {}", len(index.shape), like=like)
    return index.shape[0] if index.shape else 1


def _check_source(self: TensorSpec, dim: int, index: TensorSpec, source: TensorSpec) -> None:
    """`source` has a slice for each index, shaped like those of self."""
    dim = wrap_dim(dim, len(self.shape))
    count = _length(index)
    require_dtype(index, INDEX, "index")
    same_dtype(self, source)
    if self.shape:
        require_shape(source, replaced(self.shape, dim, count), "source")
        require_indexable(self.shape[dim], source.shape)
    else:
        require_shape(source, (), "source")
        require(eq(count, 1), "a 0-dim tensor takes one index, but got {}", count)


@uses("index_select.*")
def selection_uses(named: Arguments) -> Iterator[Use]:
    shape = named["self"].spec.shape
    is_rows = len(shape) < 2 or named["dim"] % len(shape) != 1
    yield Use(named["index"], shape[named["dim"]] if shape else 1, like=IndexError if is_rows else RuntimeError)


@uses("index_reduce.*")
def reduction_uses(named: Arguments) -> Iterator[Use]:
    return (use._replace(shapes=()) for use in uses_along(IndexError, named))


uses("index_add.*")(partial(uses_along, None))


uses("index_copy.*")(partial(uses_along, IndexError))


uses("index_fill.*")(partial(uses_along, IndexError, wraps=True))


describe("index_add.* index_copy.* index_fill.* index_reduce.*", overlap="update")
describe("index_fill.*", sampled="mask")
describe("index_select.*", overlap="gather")
describe("index_select", strides="ignored")
describe("index_select index_add index_reduce", max_rank=MAX_CUDA_RANK - 1)
describe("index_reduce", is_nondeterministic=True)


@scratch("index_add.* index_copy.*")
def slices_scratch(call: KernelCall, a: Any) -> None:
    """The deterministic kernel is `index_put`'s. To add, it first scales the source."""
    call.results()
    if call.target.switches.determinism:
        source = a.source if "copy" in call.name else call.computed("clone", a.source)
        put_by_sorting(call, a.self, a.index.numel(), source)


@scratch("index_reduce.*")
def index_reduce_scratch(call: KernelCall, a: Any) -> None:
    call.results()
    if a.reduce == "mean":  # it counts what each place is given
        call.temporary(a.self)
        call.temporary(a.source)
        slices_scratch(call, a)
