"""Checks that the ops which take indices share."""

from __future__ import annotations

from collections.abc import Iterator

import torch

from meta_kernels.core import (
    FLOAT8,
    WIDE_UNSIGNED,
    ByDevice,
    Shape,
    Size,
    TensorSpec,
    require,
)
from meta_kernels.core.kernel_calls import KernelCall
from meta_kernels.core.operands import Arguments, Use
from meta_kernels.rules.common import EXTENDED, is_empty
from meta_kernels.rules.reductions.staging import radix_sort

ANY_DTYPE = frozenset(value for value in vars(torch).values() if isinstance(value, torch.dtype))
READABLE = ByDevice(cpu=EXTENDED | FLOAT8 | WIDE_UNSIGNED, cuda=EXTENDED | FLOAT8)


def require_indexable(size: Size, picked: Shape, like: type[Exception] = IndexError) -> None:
    """No index is in range for a size of 0, so then the elements `picked` must be none."""
    if type(size) is not int or size == 0:
        require((size > 0) | is_empty(picked), "any index is out of bounds for a dimension of size 0", like=like)


def uses_along(like: type[Exception] | None, named: Arguments, *, wraps: bool = False) -> Iterator[Use]:
    """If `like` is None, the exception type depends on the rank."""
    shape = named["self"].spec.shape
    size = shape[named["dim"]] if shape else 1
    like = like or (IndexError if len(shape) < 2 else RuntimeError)
    others = tuple([n for dim, n in enumerate(shape) if dim != named["dim"] % len(shape)])
    yield Use(named["index"], size, -size if wraps else 0, like, shapes=(others,))


def put_by_sorting(call: KernelCall, x: TensorSpec, count: Size, values: TensorSpec) -> None:
    """The scratch of the `index_put` that sorts one index, which counts through all the indexed dimensions."""
    call.contiguous(x)
    call.scratch(8 * count)
    call.contiguous(values)
    sort_indices(call, count, 8)


def sort_indices(call: KernelCall, count: Size, itemsize: int) -> None:
    call.scratch(count * itemsize)
    call.scratch(count * itemsize)
    places = call.scratch(count * itemsize)
    radix_sort(call, count, itemsize)
    call.free(places)
