"""`torch.gradient`, whose composite pins every size."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import torch

from meta_kernels.core import (
    COMPLEX,
    COMPLEX32,
    FLOAT,
    Aliasing,
    ByDevice,
    Number,
    Scalar,
    TensorSpec,
    apply,
    broadcast_shapes,
    check_dtype,
    contiguous,
    contiguous_strides,
    describe,
    iterate,
    promote_types,
    replaced,
    require,
    result_type,
    rule,
    sizes,
    to_floating,
    view_of,
    wrap_dims,
)

_DIVISIBLE = ByDevice(cpu=FLOAT | COMPLEX, cuda=FLOAT | COMPLEX | COMPLEX32)

Step: TypeAlias = "Scalar | TensorSpec"  # the distance between neighbours, or their coordinates


@rule("gradient.scalarrayarray", "gradient.tensorarray")
def gradient(self: TensorSpec, spacing: Sequence[Step], dim: Sequence[int], edge_order: int) -> list[TensorSpec]:
    require(self.dtype is not torch.uint8, "the input cannot be uint8")
    require(len(spacing) == len(dim), "there are {} spacings for {} dimensions", len(spacing), len(dim))
    require(edge_order in (1, 2), "edge_order must be 1 or 2, but is {}", edge_order)
    require(self.ndim > 0 or not dim, "a 0-dim tensor has no dimension to differentiate", like=IndexError)
    return [_along(self, d, step, edge_order) for d, step in zip(wrap_dims(dim, self.ndim), spacing, strict=True)]


@rule("gradient.scalarrayint", "gradient.tensorarrayint")
def along_one_or_all(self: TensorSpec, spacing: Sequence[Step], dim: int | None, edge_order: int) -> list[TensorSpec]:
    return gradient(self, spacing, range(self.ndim) if dim is None else (dim,), edge_order)


@rule("gradient.scalararray")
def evenly_spaced(self: TensorSpec, spacing: Scalar, dim: Sequence[int], edge_order: int) -> list[TensorSpec]:
    return gradient(self, [spacing] * len(dim), dim, edge_order)


@rule("gradient.scalarint")
def evenly_spaced_along_one_or_all(
    self: TensorSpec, spacing: Scalar | None, dim: int | None, edge_order: int
) -> list[TensorSpec]:
    dims = range(self.ndim) if dim is None else (dim,)
    return evenly_spaced(self, 1.0 if spacing is None else spacing, dims, edge_order)


@rule("gradient.array")
def unit_spaced(self: TensorSpec, dim: Sequence[int], edge_order: int) -> list[TensorSpec]:
    return evenly_spaced(self, 1.0, dim, edge_order)


def _along(x: TensorSpec, dim: int, step: Step, edge_order: int) -> TensorSpec:
    """The two edges and the interior are worked out apart, and then joined."""
    size = x.shape[dim]
    require(size > edge_order, "dimension {} needs over {} points, but has {}", dim, edge_order, size)
    may_be_channels_last = x.ndim in (4, 5) and x.stride != contiguous_strides(x.shape)
    if may_be_channels_last:  # the join then reads the strides of size-1 dimensions, which formulas do not follow
        x = view_of(x, list(map(int, x.shape)), list(map(int, x.stride)))
    interior = view_of(x, replaced(x.shape, dim, x.shape[dim] - 2), x.stride)
    edge = view_of(x, replaced(x.shape, dim, 1), x.stride)
    if isinstance(step, TensorSpec):
        (count,) = sizes(step, 1, "each tensor of coordinates")
        require(count > edge_order, "there must be over {} coordinates, but there are {}", edge_order, count)
        require(step.dtype is not torch.bool, "coordinates cannot be bool")
        require(x.dtype is not torch.bool or edge_order == 2, "bool tensors cannot be subtracted")
        count = int(count) if may_be_channels_last else count
        weights = contiguous(step, replaced((1,) * x.ndim, dim, count - 2), to_floating(step.dtype))
        dtype = result_type(weights, x)
        if edge_order == 1:
            at_edges = check_dtype(to_floating(result_type(x, contiguous(step, ()))), x.device, _DIVISIBLE)
            dtype = promote_types(dtype, at_edges)
        operands = (weights, interior)
    else:
        require(x.dtype is not torch.bool, "bool tensors cannot be subtracted")
        dtype = result_type(contiguous(x, dtype=to_floating(x.dtype)), step)
        operands = (interior, interior)
    check_dtype(dtype, x.device, _DIVISIBLE)
    if not may_be_channels_last:
        shape = broadcast_shapes(*[operand.shape for operand in operands])
        return contiguous(x, replaced(shape, dim, shape[dim] + 2), dtype)
    edge, interior = iterate((edge, edge), dtype), iterate(operands, dtype)
    edge = iterate((edge, Number(1.0)), dtype)
    interior = iterate((interior, interior if isinstance(step, TensorSpec) else Number(1.0)), dtype)
    joined: TensorSpec = apply("cat", (edge, interior, edge), dim)
    return joined


describe("cumulative_trapezoid.*", aliasing=Aliasing.BY_DEFINITION)
