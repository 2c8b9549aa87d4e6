"""Eager's answer to whether, and with which strides, a tensor can be viewed in another shape."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise

from meta_kernels.core.checks import (
    guard_layout,
    is_hinted,
    is_minus_one,
    known,
    known_equal,
    product,
    require,
    simplified,
)
from meta_kernels.core.errors import refusal
from meta_kernels.core.layout import contiguous, is_contiguous, view_of
from meta_kernels.core.ordering import is_static
from meta_kernels.core.scope import current_scope
from meta_kernels.core.spec import Shape, TensorSpec, contiguous_strides
from symbolic import Cond, Size, eq, ne
from symbolic.conditions import Truth, all_of, any_of

# Code that falls back on `reshape` looks for eager's words.
_NOT_VIEWABLE = (
    "view size is not compatible with input tensor's size and stride (at least one dimension spans across two "
    "contiguous subspaces). Use .reshape(...) instead."
)


def infer_shape(shape: Shape, count: Size) -> Shape:
    """A requested shape for `count` elements, with its -1 filled in."""
    free = None
    for dim, size in enumerate(shape):
        if is_minus_one(size):
            require(free is None, "only one size can be -1, but got {}", shape)
            free = dim
        elif type(size) is not int or size < 0:
            require(size >= 0, "shape {} has an invalid size {}", shape, size)
    reason = "shape {} is invalid for {} elements"
    if free is None:
        if (wanted := product(shape)) != count:
            require(eq(wanted, count), reason, list(shape), count)
        return shape
    others = product(shape[:free] + shape[free + 1 :])
    require(others > 0, "the -1 in shape {} could be any size, or none", shape)
    size = count // others
    if type(size) is not int or size * others != count:
        require(eq(count % others, 0), reason, list(shape), count)
    return (*shape[:free], simplified(size), *shape[free + 1 :])


def viewed(x: TensorSpec, shape: Shape) -> TensorSpec:
    """`x.view(shape)`."""
    shape = infer_shape(shape, product(x.shape))
    stride = _view_strides(x, shape, known_equal)
    if stride is None and (stride := _view_strides(x, shape, eq)) is None:
        reason = f"cannot view as {list(shape)}: a dimension would span two separate runs of memory; use reshape"
        error = refusal(reason, values=(list(shape),))
        error.in_eager = RuntimeError(_NOT_VIEWABLE)
        try:
            raise error
        finally:
            del error  # or its traceback is a cycle, which keeps the program's tensors
    return view_of(x, shape, stride)


def reshaped(x: TensorSpec, shape: Shape) -> TensorSpec:
    """`x.reshape(shape)`: a view where one exists, and else a contiguous copy."""
    shape = infer_shape(shape, product(x.shape))
    stride = reshape_strides(x, shape)
    return contiguous(x, shape) if stride is None else view_of(x, shape, stride)


def reshape_strides(x: TensorSpec, shape: Shape) -> Shape | None:
    """The strides of the view that `reshape` returns for a full shape, or None where it copies."""
    stride = _view_strides(x, shape, known_equal)
    if stride is not None or is_static(x.shape + shape, x.stride):
        return stride
    # A size of 1 can turn the copy into a view. That is no matter if the view is laid out like the copy.
    is_alike = is_contiguous(x) if x.storage_offset == 0 else False
    breaks = _breaks(x, shape)
    if known(is_like_a_copy := any_of([*breaks, is_alike])):
        return None
    if len(breaks) > 1:  # one of them is enough, and makes a guard that can be read
        is_like_a_copy = next((found for found in breaks if is_hinted(found)), is_like_a_copy)
    return None if guard_layout(is_like_a_copy) else _view_strides(x, shape, eq)


def exact_reshape_strides(x: TensorSpec, shape: Shape) -> Shape | None:
    """`reshape_strides` that branches on whether there is a copy, also where both sides are laid out alike."""
    return _view_strides(x, shape, eq)


def surely_copies(x: TensorSpec, shape: Shape) -> Truth:
    """Where it holds, `reshape` copies."""
    return is_static(x.shape + shape, x.stride) or all_of([any_of(_breaks(x, shape)), *[size > 0 for size in x.shape]])


def _view_strides(x: TensorSpec, shape: Shape, are_equal: Callable[[Size, Size], Truth]) -> Shape | None:
    """Splits x into runs of evenly spaced elements, and deals the new dimensions out among them."""
    old, old_stride = x.shape, x.stride
    if 0 in old or not old:
        return old_stride if old == shape else contiguous_strides(shape)
    if old_stride == contiguous_strides(old):
        return contiguous_strides(shape)
    stride: list[Size] = [1] * len(shape)
    new_dim, base = len(shape) - 1, old_stride[-1]
    run: Size = 1
    for dim in range(len(old) - 1, -1, -1):
        run = run * old[dim]
        if dim and (are_equal(old_stride[dim - 1], run * base) or are_equal(old[dim - 1], 1)):
            continue
        dealt: Size = 1
        while new_dim >= 0 and (dim == 0 or shape[new_dim] == 1 or not are_equal(dealt, run)):
            stride[new_dim] = dealt * base
            dealt, new_dim = dealt * shape[new_dim], new_dim - 1
        if dim and not are_equal(dealt, run):
            return contiguous_strides(shape) if are_equal(product(old), 0) else None
        base, run = old_stride[dim - 1], 1
    if len(shape) > 3 and type(shape[0]) is not int and not known(stride[1] >= stride[-1]):  # as in channels-last
        if not is_hinted(ne(shape[0], 1)) and not guard_layout(ne(shape[0], 1)):
            return _view_strides(x, (1, *shape[1:]), are_equal)
        # At batch 1 the first stride is not this formula, and later ops do not take the view for channels-last.
        current_scope().views.add((shape[0], tuple(stride)))
    return tuple(stride)


def _breaks(x: TensorSpec, shape: Shape) -> list[Cond]:
    """Each rules out a view: two neighbours in x are unevenly spaced, and no new dimension starts between them."""
    edges = [product(shape[dim:]) for dim in range(1, len(shape))]
    wide = [dim for dim, size in enumerate(x.shape) if size != 1]
    breaks = []
    for outer, inner in pairwise(wide):
        inside = product(x.shape[inner:])
        apart = ne(x.stride[outer], x.stride[inner] * x.shape[inner])
        if inside not in edges:
            breaks.append(
                all_of([apart, ne(x.shape[outer], 1), ne(x.shape[inner], 1), *[ne(e, inside) for e in edges]])
            )
    return breaks


def permuted(x: TensorSpec, dims: Sequence[int]) -> TensorSpec:
    """`x.permute(dims)`, for dims that are already checked."""
    return view_of(x, [x.shape[dim] for dim in dims], [x.stride[dim] for dim in dims])
