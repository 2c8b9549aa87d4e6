"""Advanced indexing: `x[i, :, mask]`, to read and to write."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import torch

from meta_kernels.core import (
    CPU,
    FLOAT8,
    INDEX,
    Scalar,
    Shape,
    Size,
    TensorSpec,
    all_of,
    any_device,
    broadcast_shapes,
    contiguous,
    contiguous_strides,
    current_target,
    dense,
    describe,
    dtype_name,
    eq,
    fail,
    is_contiguous,
    iterate,
    known,
    limits,
    make,
    maximum,
    minimum,
    numel,
    preserving,
    product,
    refuse_devices,
    require,
    require_expandable,
    require_fits,
    reshaped,
    rule,
    same_dtype,
    scratch,
    unknown_size,
    uses,
    view_of,
)
from meta_kernels.core.errors import ShapeError
from meta_kernels.core.kernel_calls import KernelCall
from meta_kernels.core.operands import Arguments, Use
from meta_kernels.core.ordering import Layout, Order, choose_layout, is_static, iteration_order
from meta_kernels.rules.common import EXTENDED, SAME, check_kernel, is_empty
from meta_kernels.rules.indexing.shared import READABLE, put_by_sorting, require_indexable
from meta_kernels.rules.reductions.common import limit_sorted

Indices: TypeAlias = Sequence[TensorSpec | None]

_MASKS = frozenset({torch.bool, torch.uint8})
_WRITABLE = EXTENDED | FLOAT8


class _Placement(NamedTuple):
    """The dimensions of self that no index covers, which the result has before and after the picked ones."""

    before: tuple[int, ...]
    after: tuple[int, ...]

    def arrange(self, by_dim: Shape, middle: Shape) -> Shape:
        return (*[by_dim[dim] for dim in self.before], *middle, *[by_dim[dim] for dim in self.after])


@rule("index.Tensor", devices=any_device, out=SAME)
def index(self: TensorSpec, indices: Indices) -> TensorSpec:
    for at, given in enumerate(indices):
        if given is not None and given.device is not self.device and given.device is not CPU:
            refuse_devices(("self", self), (f"indices[{at}]", given))
    placement, shape, positions = _select(self, indices)
    check_kernel(self, READABLE, shape)
    operands = [self, *positions]
    if all(x.stride == contiguous_strides(x.shape) for x in operands):
        return contiguous(self, shape)
    if all(is_static(x.shape, x.stride) for x in operands):
        return iterate(_iterated(placement, self, positions), self.dtype)
    choose = _ResultOrder(placement, tuple([(x.dtype, x.device) for x in operands]))
    order, _ = choose_layout(operands, choose, _lay_out_alike)
    return dense(self, shape, order)


@rule("_unsafe_index.Tensor", devices=any_device)
def unsafe_index(self: TensorSpec, indices: Indices) -> TensorSpec:
    _refuse_masks(indices)
    return index(self, indices)


@rule("index_put", "_unsafe_index_put", "_index_put_impl", devices=any_device)
def index_put(
    self: TensorSpec, indices: Indices, values: TensorSpec, accumulate: bool, unsafe: bool = False
) -> TensorSpec:
    return preserving(index_put_in_place(self, indices, values, accumulate))


# Unlike other in-place ops, these only warn about an expanded self.
@rule("index_put_", "_index_put_impl_", devices=any_device)
def index_put_in_place(
    self: TensorSpec, indices: Indices, values: TensorSpec, accumulate: bool, unsafe: bool = False
) -> TensorSpec:
    _, shape, _ = _select(self, indices)
    if not accumulate and _is_masked_fill(self, indices, values, len(shape)):
        return self
    if values.device is not self.device and values.shape:
        refuse_devices(("self", self), ("values", values))
    require_expandable(values.shape, shape, "values")
    same_dtype(self, values)
    check_kernel(self, _WRITABLE, shape)
    return self


@rule("_unsafe_masked_index", devices=any_device)
def unsafe_masked_index(self: TensorSpec, mask: TensorSpec, indices: Indices, fill: Scalar) -> TensorSpec:
    if is_empty(self.shape):  # eager ignores the mask, and reads a filled tensor that is empty past the indices
        filled = [n if given is None else maximum(n, 1) for n, given in zip(self.shape, indices, strict=False)]
        return unsafe_index(contiguous(self, filled + [0] * (len(self.shape) - len(filled))), indices)
    require_fits(fill, self.dtype, "fill")
    return _masked(unsafe_index(self, indices), mask)


@rule("_unsafe_masked_index_put_accumulate", devices=any_device)
def unsafe_masked_index_put(self: TensorSpec, mask: TensorSpec, indices: Indices, values: TensorSpec) -> TensorSpec:
    if is_empty(self.shape):
        return preserving(self)
    _refuse_masks(indices)
    return index_put(self, indices, _masked(values, mask), accumulate=True)


def _masked(values: TensorSpec, mask: TensorSpec) -> TensorSpec:
    if mask.device is not values.device:
        refuse_devices(("the values", values), ("mask", mask))
    check_kernel(values, EXTENDED)
    return contiguous(values, broadcast_shapes(values.shape, mask.shape))


def _is_masked_fill(self: TensorSpec, indices: Indices, values: TensorSpec, rank: int) -> bool:
    """One mask and one CPU value go to `masked_fill_`, which takes a value of any dtype and rank."""
    mask, *others = [given for given in indices if given is not None]
    if others or mask.dtype not in _MASKS or mask.device is not self.device or values.device is not CPU:
        return False
    is_usual = values.dtype is self.dtype and self.dtype in EXTENDED and mask.dtype is torch.bool
    if is_usual and self.device is CPU and len(values.shape) <= rank:
        return False  # both paths agree, which spares a guard
    if not all_of(eq(size, 1) for size in values.shape):
        return False
    check_kernel(self, EXTENDED)
    require(mask.dtype is torch.bool, "a mask that is filled with one value must be bool, but is uint8")
    return True


def _refuse_masks(indices: Indices) -> None:
    for given in indices:
        if given is not None and given.dtype not in INDEX:
            fail("indices must be int32 or int64, but one is {}", dtype_name(given.dtype))


def _select(self: TensorSpec, indices: Indices) -> tuple[_Placement, Shape, list[TensorSpec]]:
    """Also returns the result's shape, and the indices with each mask as the positions of its true elements."""
    rank = len(self.shape)
    if len(indices) > rank:
        fail("there are {} indices, too many for rank {}", len(indices), rank, like=IndexError)
    positions: list[TensorSpec] = []
    dims: list[int] = []
    dim = 0
    for given in indices:
        if given is None:
            dim += 1
        elif given.dtype in INDEX:
            positions.append(given)
            dims.append(dim)
            dim += 1
        else:
            covered = range(dim, dim + len(given.shape))
            positions += [_true_positions(self, given, covered)] * len(covered)
            dims += covered
            dim += len(covered)
    require(dim <= rank, "the indices cover {} dimensions, too many for rank {}", dim, rank, like=IndexError)
    require(bool(dims), "at least one index must be a tensor that covers a dimension", like=IndexError)
    try:
        picked = broadcast_shapes(*[x.shape for x in positions])
    except ShapeError as error:
        fail("the indices' {}", error.reason, like=IndexError)
    for dim in dims:
        require_indexable(self.shape[dim], picked)
    if dims[-1] - dims[0] < len(dims):
        placement = _Placement(tuple(range(dims[0])), tuple(range(dims[-1] + 1, rank)))
    else:  # indices that are apart put their dimensions first
        placement = _Placement((), tuple([dim for dim in range(rank) if dim not in dims]))
    return placement, placement.arrange(self.shape, picked), positions


def _true_positions(self: TensorSpec, mask: TensorSpec, covered: range) -> TensorSpec:
    if mask.dtype not in _MASKS:
        fail("an index must be int64, int32, bool or uint8, but is {}", dtype_name(mask.dtype), like=IndexError)
    reason = "a mask of shape {} does not match self from dimension {}"
    require(covered.stop <= len(self.shape), reason, list(mask.shape), covered.start, like=IndexError)
    for size, dim in zip(mask.shape, covered, strict=True):
        require(eq(size, self.shape[dim]), reason, list(mask.shape), covered.start, like=IndexError)
    return contiguous(self, (unknown_size(numel(mask)),), torch.int64)


def _iterated(placement: _Placement, self: TensorSpec, indices: list[TensorSpec]) -> list[TensorSpec]:
    """TensorIterator's operands: self with stride 0 across the picked elements, and each index in its rank."""
    picked = broadcast_shapes(*[x.shape for x in indices])
    source = view_of(self, placement.arrange(self.shape, picked), placement.arrange(self.stride, (0,) * len(picked)))
    padded = placement.arrange((1,) * len(self.shape), picked)
    operands = []
    for given in indices:
        x = _expanded(given, picked)
        operands.append(reshaped(x if x.dtype is torch.int64 and x.device is self.device else preserving(x), padded))
    if self.is_cuda and any(x.stride != operands[0].stride for x in operands):
        operands = [x if is_contiguous(x) else contiguous(x) for x in operands]
    return [source, *operands]


def _expanded(x: TensorSpec, shape: Shape) -> TensorSpec:
    stride: list[Size] = []
    step: Size = 0 if shape and not x.shape else 1
    for dim in range(-1, -len(shape) - 1, -1):
        size, step = (x.shape[dim], x.stride[dim]) if -dim <= len(x.shape) else (1, step)
        stride.append(step if eq(size, shape[dim]) else 0)
        step = stride[-1] * shape[dim]
    return view_of(x, shape, stride[::-1])


@dataclass(frozen=True)
class _ResultOrder:
    """From layouts of self and the indices to the result's order and shape. Hashable, so that choices are cached."""

    placement: _Placement
    kinds: tuple[tuple[torch.dtype, torch.device], ...]

    def __call__(self, layouts: tuple[Layout, ...]) -> tuple[Order, Shape]:
        source, *indices = [make(*layout, *kind) for layout, kind in zip(layouts, self.kinds, strict=True)]
        operands = _iterated(self.placement, source, indices)
        shape = operands[0].shape
        return iteration_order(shape, [_expanded(x, shape).stride for x in operands]), shape


def _lay_out_alike(a: tuple[Order, Shape], b: tuple[Order, Shape], layouts: tuple[Layout, ...]) -> bool:
    shape = b[1]
    return [dim for dim in a[0] if shape[dim] != 1] == [dim for dim in b[0] if shape[dim] != 1]


@limits("index_put index_put_ _index_put_impl _index_put_impl_ _unsafe_index_put")
def index_put_limits(
    result: TensorSpec, x: TensorSpec, indices: Any, values: Any, accumulate: bool, *options: Any
) -> None:
    if accumulate or current_target().switches.determinism:
        shapes = [index.shape for index in indices if index is not None and index.dtype in INDEX]
        limit_sorted(product(broadcast_shapes((), *shapes)), "the number of indices")


@limits("_unsafe_masked_index_put_accumulate")
def masked_index_put_limits(
    result: TensorSpec, x: TensorSpec, mask: TensorSpec, indices: Any, values: TensorSpec
) -> None:
    index_put_limits(result, x, indices, values, True)


@scratch("index.* _unsafe_index.*")
def index_scratch(call: KernelCall, a: Any) -> None:
    _prepare_indices(call, a.indices, call.outputs[0].numel())


def _prepare_indices(call: KernelCall, indices: Sequence[TensorSpec | None], most: Size) -> None:
    """A mask becomes its `nonzero`, of `most` places at most. Indices that are laid out unlike are copied in full."""
    given = [x for x in indices if x is not None]
    if masks := [x for x in given if x.dtype.itemsize == 1]:
        call.scratch(sum(8 * x.ndim * minimum(x.numel(), most) for x in masks))
    elif len({(x.shape, x.stride) for x in given}) > 1:
        shape = broadcast_shapes(*[x.shape for x in given])
        call.scratch(8 * product(shape) * sum(x.shape != shape or not known(is_contiguous(x)) for x in given))


@scratch("index_put.* _index_put_impl_.* _unsafe_index_put.*")
def index_put_scratch(call: KernelCall, a: Any) -> None:
    """To accumulate or to be deterministic, it sorts."""
    call.results()
    given = [x for x in a.indices if x is not None]
    if (a.accumulate or call.target.switches.determinism) and given and not any(x.dtype.itemsize == 1 for x in given):
        put_by_sorting(call, a.self, product(broadcast_shapes(*[x.shape for x in given])), a.values)
    elif a.values.ndim or len(given) > 1:  # a number under one mask is a `masked_fill`
        _prepare_indices(call, given, a.self.numel())


@scratch("_unsafe_masked_index.*")
def masked_index_scratch(call: KernelCall, a: Any) -> None:
    """It clamps the indices, gathers, and fills a copy."""
    for x in (*filter(None, a.indices), call.outputs[0], a.mask):
        call.temporary(x)
    index_scratch(call, a)


@scratch("_unsafe_masked_index_put_accumulate.*")
def masked_index_put_scratch(call: KernelCall, a: Any) -> None:
    call.results()
    given = [x for x in a.indices if x is not None]
    for x in (*given, a.values, a.mask):
        call.temporary(x)
    put_by_sorting(call, a.self, product(broadcast_shapes((), *[x.shape for x in given])), a.values)


@uses("index.* _unsafe_index.* index_put.* _index_put_impl.* _unsafe_index_put.*")
def subscripts_uses(named: Arguments) -> Iterator[Use]:
    """A mask spans as many dimensions as it has."""
    given = [x for x in named["indices"] for _ in range(1 if x is None or x.spec.dtype in INDEX else x.spec.ndim)]
    shape = named["self"].spec.shape
    kept = tuple([size for dim, size in enumerate(shape) if dim >= len(given) or given[dim] is None])
    shapes = (kept, *[index.spec.shape for index in given if index is not None])
    for index, size in zip(given, shape, strict=False):
        if index is not None and index.spec.dtype in INDEX:
            yield Use(index, size, -size, IndexError, shapes=shapes)


describe("index_put", autocast="widest")
describe("_index_put_impl.* index_put.*", overlap="update")
describe("index_put.*", sampled="mask")
describe("index.*", overlap="gather")
