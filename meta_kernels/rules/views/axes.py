"""Views that reorder, add, drop or broadcast dimensions."""

from __future__ import annotations

from collections.abc import Sequence

from meta_kernels.core import (
    Aliasing,
    Shape,
    Size,
    TensorSpec,
    any_device,
    broadcast_shapes,
    describe,
    eq,
    fail,
    is_minus_one,
    known,
    minimum,
    numel,
    permuted,
    require,
    require_sizes,
    rule,
    same_dtype,
    view_of,
    viewed,
    wrap_dim,
    wrap_dims,
)


@rule("permute")
def permute(self: TensorSpec, dims: Sequence[int]) -> TensorSpec:
    rank = len(self.shape)
    if len(dims) != rank:
        fail("dims {} must name each of the {} dimensions", list(dims), rank)
    return permuted(self, wrap_dims(dims, rank))


@rule("transpose.int", "swapaxes", "swapdims", "swapaxes_", "swapdims_")
def transpose(self: TensorSpec, dim0: int, dim1: int) -> TensorSpec:
    shape, stride = list(self.shape), list(self.stride)
    a, b = wrap_dim(dim0, len(shape)), wrap_dim(dim1, len(shape))
    if a != b:
        shape[a], shape[b] = shape[b], shape[a]
        stride[a], stride[b] = stride[b], stride[a]
    return view_of(self, shape, stride)


@rule("t")
def t(self: TensorSpec) -> TensorSpec:
    if len(self.shape) > 2:
        fail("self must have at most 2 dimensions, but has {}", len(self.shape))
    return numpy_t(self)


@rule("numpy_T")
def numpy_t(self: TensorSpec) -> TensorSpec:
    return view_of(self, self.shape[::-1], self.stride[::-1])


@rule("mT")
def matrix_transpose(self: TensorSpec) -> TensorSpec:
    require(self.ndim != 1, "self must be a matrix or a batch of matrices, but is a vector")
    return transpose(self, -2 if self.shape else 0, -1)


@rule("movedim.int", "moveaxis.int")
def move_dim(self: TensorSpec, source: int, destination: int) -> TensorSpec:
    return move_dims(self, (source,), (destination,))


@rule("movedim.intlist", "moveaxis.intlist")
def move_dims(self: TensorSpec, source: Sequence[int], destination: Sequence[int]) -> TensorSpec:
    reason = "source {} and destination {} must be equally long"
    require(len(source) == len(destination), reason, source, destination)
    source, destination = wrap_dims(source, self.ndim), wrap_dims(destination, self.ndim)
    moved = dict(zip(destination, source, strict=True))
    others = (dim for dim in range(self.ndim) if dim not in source)
    return permuted(self, [moved[dim] if dim in moved else next(others) for dim in range(self.ndim)])


@rule("unsqueeze")
def unsqueeze(self: TensorSpec, dim: int) -> TensorSpec:
    shape, stride = self.shape, self.stride
    dim = wrap_dim(dim, len(shape) + 1)
    step = shape[dim] * stride[dim] if dim < len(shape) else 1
    return view_of(self, (*shape[:dim], 1, *shape[dim:]), (*stride[:dim], step, *stride[dim:]))


@rule("squeeze")
def squeeze(self: TensorSpec) -> TensorSpec:
    return _squeezed(self, range(self.ndim))


@rule("squeeze.dim")
def squeeze_dim(self: TensorSpec, dim: int) -> TensorSpec:
    return _squeezed(self, (wrap_dim(dim, len(self.shape)),))


@rule("squeeze.dims")
def squeeze_dims(self: TensorSpec, dim: Sequence[int]) -> TensorSpec:
    return _squeezed(self, wrap_dims(dim, len(self.shape)))


def _squeezed(x: TensorSpec, dims: Sequence[int]) -> TensorSpec:
    return permuted(x, [dim for dim, size in enumerate(x.shape) if not (dim in dims and eq(size, 1))])


@rule("expand", "broadcast_to")
def expand(self: TensorSpec, size: Shape, implicit: bool = False) -> TensorSpec:
    extra = len(size) - len(self.shape)
    if extra < 0:
        fail("size {} has fewer dimensions than self, which has {}", list(size), len(self.shape))
    shape, stride = list(size), [0] * extra + list(self.stride)
    for dim, old in enumerate(self.shape, extra):
        if size[dim] == old or is_minus_one(size[dim]):
            shape[dim] = old
        else:
            stride[dim] = 0 if old == 1 else _stride_if_kept(old, size[dim], stride[dim], dim)
    require_sizes(shape)
    if self.shape:
        for dim in range(extra - 1, -1, -1):
            if shape[dim] == 1:
                stride[dim] = shape[dim + 1] * stride[dim + 1]
    return view_of(self, shape, stride)


def _stride_if_kept(old: Size, new: Size, stride: Size, dim: int) -> Size:
    """The stride of an expanded dimension, which is 0 if its size was 1."""
    require(eq(old, new) | eq(old, 1), "dimension {} has size {}, which cannot be expanded to {}", dim, old, new)
    if known(eq(old, new)):
        return stride
    return stride * (minimum(old - 1, 1) if known(old > 0) else minimum(old, 2) // 2)


@rule("expand_as", devices=any_device)
def expand_as(self: TensorSpec, other: TensorSpec) -> TensorSpec:
    return expand(self, other.shape)


@rule("broadcast_tensors", devices=any_device)
def broadcast_tensors(tensors: Sequence[TensorSpec]) -> list[TensorSpec]:
    shape = broadcast_shapes((), *[x.shape for x in tensors])
    return [x if x.shape == shape else expand(x, shape) for x in tensors]


@rule("meshgrid", "meshgrid.indexing")
def meshgrid(tensors: Sequence[TensorSpec], indexing: str = "ij") -> list[TensorSpec]:
    require(len(tensors) > 0, "tensors cannot be empty")
    require(indexing in ("ij", "xy"), 'indexing must be "ij" or "xy", but is {!r}', indexing)
    same_dtype(*tensors)
    for at, x in enumerate(tensors):
        require(x.ndim <= 1, "tensors[{}] must have at most 1 dimension, but has {}", at, x.ndim)
    dims = list(range(len(tensors)))
    if indexing == "xy":
        dims[:2] = dims[1::-1]
    shape = tuple([numel(tensors[at]) for at in dims])
    lines = [tuple([size if at == dim else 1 for at, size in enumerate(shape)]) for dim in dims]
    return [expand(viewed(x, line), shape) for x, line in zip(tensors, lines, strict=True)]


@rule("prims::broadcast_in_dim")
def broadcast_in_dim(a: TensorSpec, shape: Shape, broadcast_dimensions: Sequence[int]) -> TensorSpec:
    kept = list(broadcast_dimensions)
    is_valid = len(kept) == a.ndim and kept == [dim for dim in range(len(shape)) if dim in kept]
    require(is_valid, "broadcast_dimensions {} must give an ascending place in {} to each dimension", kept, shape)
    for dim in range(len(shape)):
        if dim not in kept:
            a = unsqueeze(a, dim)
    return expand(a, shape)


describe("atleast_1d.* atleast_2d.* atleast_3d.* broadcast_tensors.* meshgrid.*", aliasing=Aliasing.BY_DEFINITION)
