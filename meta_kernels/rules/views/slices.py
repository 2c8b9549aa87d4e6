"""Views of a part of a tensor."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from meta_kernels.core import (
    CPU,
    Aliasing,
    Shape,
    Size,
    TensorSpec,
    any_device,
    ceil_div,
    describe,
    eq,
    known,
    maximum,
    minimum,
    replaced,
    require,
    require_dtype,
    require_equal,
    require_sizes,
    rule,
    unknown_size,
    view_of,
    wrap_dim,
)
from meta_kernels.core.errors import UnsupportedOp
from meta_kernels.rules.common import existing_dim
from meta_kernels.rules.copies import copy_

# No size comes near this, so a larger position, such as the 2**63 - 1 of `x[1:]`, is past every end.
_FAR = 1 << 62
_MOST_RESULTS = 1 << 20


def part(x: TensorSpec, dim: int, start: Size, length: Size) -> TensorSpec:
    """`x.narrow`, for arguments that are already checked."""
    return view_of(x, replaced(x.shape, dim, length), x.stride, x.storage_offset + start * x.stride[dim])


def _from_the_front(position: Size, size: Size) -> Size:
    """A negative position counts from the end."""
    if known(position >= 0):
        return position
    return position + size * (1 if known(position < 0) else minimum(maximum(-position, 0), 1))


def _clamped(position: Size, size: Size) -> Size:
    if type(position) is int:
        if position >= 0:
            return size if position > _FAR else position and minimum(position, size)
        return 0 if position < -_FAR else maximum(position + size, 0)
    return minimum(maximum(_from_the_front(position, size), 0), size)


@rule("slice.Tensor")
def sliced(self: TensorSpec, dim: int, start: Size | None, end: Size | None, step: Size) -> TensorSpec:
    dim = existing_dim(self, dim, IndexError)
    size, stride = self.shape[dim], self.stride
    first = 0 if start is None else _clamped(start, size)
    last = size if end is None else _clamped(end, size)
    if first == 0:
        length, offset = last, self.storage_offset
    else:
        # A start past the end leaves nothing, clamped or not, and the plainer formula folds in a chain.
        length = maximum(last - (start if type(start) is int and 0 < start < _FAR else first), 0)
        offset = self.storage_offset + first * stride[dim]
    if step != 1:
        require(step > 0, "step must be positive, but is {}", step)
        length, stride = ceil_div(length, step), replaced(stride, dim, stride[dim] * step)
    return view_of(self, replaced(self.shape, dim, length), stride, offset)


@rule("select.int")
def select(self: TensorSpec, dim: int, index: Size) -> TensorSpec:
    dim = existing_dim(self, dim, IndexError)
    size = self.shape[dim]
    reason = "index {} is out of range for dimension {} of size {}"
    require((index < size) & (index + size >= 0), reason, index, dim, size, like=IndexError)
    offset = self.storage_offset + _from_the_front(index, size) * self.stride[dim]
    return view_of(self, replaced(self.shape, dim), replaced(self.stride, dim), offset)


@rule("narrow")
def narrow(self: TensorSpec, dim: int, start: Size, length: Size) -> TensorSpec:
    require(length >= 0, "length cannot be negative, but is {}", length)
    dim = existing_dim(self, dim)
    size = self.shape[dim]
    reason = "start {} is out of range for dimension {} of size {}"
    require((start <= size) & (start + size >= 0), reason, start, dim, size, like=IndexError)
    start = _from_the_front(start, size)
    require(start + length <= size, "start {} plus length {} exceeds the size {}", start, length, size)
    return part(self, dim, start, length)


def _result_count(count: Size) -> int:
    """A spec's sizes cost nothing, so they can ask for more results than memory holds."""
    count = int(count)
    if count > _MOST_RESULTS:
        raise UnsupportedOp(f"a call with {count:,} results is not supported: the limit is {_MOST_RESULTS:,}")
    return count


@rule("unbind.int")
def unbind(self: TensorSpec, dim: int) -> list[TensorSpec]:
    dim = existing_dim(self, dim, IndexError)
    shape, stride = replaced(self.shape, dim), replaced(self.stride, dim)
    count = _result_count(self.shape[dim])
    return [view_of(self, shape, stride, self.storage_offset + at * self.stride[dim]) for at in range(count)]


def _parts(x: TensorSpec, dim: int, lengths: Shape) -> list[TensorSpec]:
    parts = []
    start: Size = 0
    for length in lengths:
        parts.append(part(x, dim, start, length))
        start = start + length
    return parts


@rule("split_with_sizes", "split.sizes")
@rule("unsafe_split_with_sizes")
def split_with_sizes(self: TensorSpec, split_sizes: Shape, dim: int) -> list[TensorSpec]:
    dim = existing_dim(self, dim)
    require_sizes(split_sizes)
    require_equal(sum(split_sizes), self.shape[dim], "the sum of split_sizes and the size to split")
    return _parts(self, dim, split_sizes)


@rule("split.Tensor")
@rule("unsafe_split.Tensor")
def split(self: TensorSpec, split_size: Size, dim: int) -> list[TensorSpec]:
    require(split_size >= 0, "split_size cannot be negative, but is {}", split_size)
    dim = existing_dim(self, dim)
    size = self.shape[dim]
    require((split_size > 0) | eq(size, 0), "split_size can be 0 only for a size of 0, but the size is {}", size)
    full = 0 if size <= split_size else _result_count((size - 1) // split_size + 1) - 1
    return _parts(self, dim, (*[split_size] * full, size - full * split_size))


@rule("split_copy.Tensor_out", devices=any_device)
def split_into(self: TensorSpec, split_size: Size, dim: int, out: Sequence[TensorSpec]) -> None:
    """Unlike the other `out=` forms, this one casts and broadcasts, and does not resize."""
    parts = split(self, split_size, dim)
    require(len(out) == len(parts), "there are {} parts, but out has {} tensors", len(parts), len(out))
    for target, source in zip(out, parts, strict=True):
        copy_(target, source)


@rule("chunk")
@rule("unsafe_chunk")
def chunk(self: TensorSpec, chunks: int, dim: int) -> list[TensorSpec]:
    require(chunks > 0, "chunks must be positive, but is {}", chunks)
    dim = existing_dim(self, dim)
    size, full = self.shape[dim], int(chunks) - 1
    length = ceil_div(size, full + 1)
    if (full * length < size) | eq(size, 0):  # rounding up has left something for the last chunk
        return _parts(self, dim, (*[length] * (_result_count(chunks) - 1), size - full * length))
    return split(self, length, dim)


@rule("tensor_split.sections")
def split_in_sections(self: TensorSpec, sections: Size, dim: int) -> list[TensorSpec]:
    dim = existing_dim(self, dim)
    require(sections > 0, "sections must be positive, but is {}", sections)
    count = _result_count(sections)
    return _parts(self, dim, tuple([ceil_div(self.shape[dim] - at, count) for at in range(count)]))


@rule("tensor_split.indices")
def split_at_indices(self: TensorSpec, indices: Shape, dim: int) -> list[TensorSpec]:
    dim = existing_dim(self, dim)
    return [sliced(self, dim, start, end, 1) for start, end in zip((0, *indices), (*indices, None), strict=True)]


@rule("tensor_split.tensor_indices_or_sections", devices=any_device)
def split_at_tensor(self: TensorSpec, places: TensorSpec, dim: int) -> list[TensorSpec]:
    dim = existing_dim(self, dim)
    require(places.device is CPU, "the indices or sections must be on the CPU, but are on {}", places.device)
    require_dtype(places, torch.int64, "the indices or sections")
    require(places.ndim <= 1, "the indices or sections must have at most 1 dimension, but have {}", places.ndim)
    if not places.shape:
        return split_in_sections(self, unknown_size(None, 1), dim)
    size = self.shape[dim]
    starts = [0, *[unknown_size(size) for _ in range(_result_count(places.shape[0] + 1) - 1)]]
    return [part(self, dim, start, unknown_size(size) if len(starts) > 1 else size) for start in starts]


@rule("unfold")
def unfold(self: TensorSpec, dimension: int, size: Size, step: Size) -> TensorSpec:
    dim = wrap_dim(dimension, self.ndim)
    length, stride = (self.shape[dim], self.stride[dim]) if self.shape else (1, 1)
    require((size >= 0) & (size <= length), "size must be from 0 to {}, but is {}", length, size)
    require(step > 0, "step must be positive, but is {}", step)
    if not self.shape:
        return view_of(self, (size,), (1,))
    shape = replaced(self.shape, dim, (length - size) // step + 1)
    return view_of(self, (*shape, size), (*replaced(self.stride, dim, stride * step), stride))


@rule("diagonal")
def diagonal(self: TensorSpec, offset: Size, dim1: int, dim2: int) -> TensorSpec:
    shape, stride = self.shape, self.stride
    a, b = wrap_dim(dim1, len(shape)), wrap_dim(dim2, len(shape))
    require(a != b, "dim1 and dim2 must differ, but both are {}", a)
    row, column = maximum(-offset, 0), maximum(offset, 0)
    length = maximum(minimum(shape[a] - row, shape[b] - column), 0)
    start = 0 if length == 0 else row * stride[a] + column * stride[b]
    others = [dim for dim in range(len(shape)) if dim not in (a, b)]
    return view_of(
        self,
        [*[shape[dim] for dim in others], length],
        [*[stride[dim] for dim in others], stride[a] + stride[b]],
        self.storage_offset + start,
    )


describe("unsafe_split.* unsafe_split_with_sizes.*", aliasing=Aliasing.VIEW)
describe("unsafe_chunk.*", aliasing=Aliasing.BY_DEFINITION)
