"""Sampling an image at a grid of coordinates, and making such a grid from an affine map."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from meta_kernels.core import (
    COMPLEX,
    FLOAT,
    FLOAT32_64,
    HALF,
    NO_KERNEL,
    NUMERIC,
    ByDevice,
    Shape,
    Size,
    TensorSpec,
    check_dtype,
    column_major,
    contiguous,
    describe,
    fail,
    limits,
    product,
    require,
    require_equal,
    require_shape,
    require_sizes,
    rule,
    same_dtype,
    sizes,
)
from meta_kernels.core.target import SINCE_2_15
from meta_kernels.rules.common import limit_blas, limit_matrices
from meta_kernels.rules.spatial.images import require_at_least

_BILINEAR, _BICUBIC = 0, 2
_FALLBACK = frozenset({torch.float32})
_CUDNN = ByDevice(cpu=NO_KERNEL, cuda=FLOAT32_64 | {torch.float16})
_CUDNN_AFFINE = ByDevice(cpu=NO_KERNEL, cuda=FLOAT | {torch.uint8, torch.int8, torch.int32})
_AFFINE = ByDevice(cpu=NUMERIC, cuda=FLOAT | COMPLEX)


def sample(dims: int, input: TensorSpec, grid: TensorSpec, interpolation_mode: int, *options: object) -> TensorSpec:
    batch, channels, *spatial = sizes(input, dims + 2)
    grid_batch, *points, coordinates = sizes(grid, dims + 2, "the grid")
    batch = require_equal(batch, grid_batch, "the batch sizes of the input and the grid")
    require_equal(coordinates, dims, "the grid's last size and the number of spatial dimensions")
    require_at_least(tuple(spatial), 1, "the input's spatial sizes")
    require(dims == 2 or interpolation_mode != _BICUBIC or SINCE_2_15, "bicubic interpolation needs an input of rank 4")
    shape = (batch, channels, *points)
    if 0 not in shape:
        check_dtype(same_dtype(input, grid), input.device, FLOAT)
    return contiguous(input, shape)


def sample_backward(
    dims: int,
    grad_output: TensorSpec,
    input: TensorSpec,
    grid: TensorSpec,
    interpolation_mode: int,
    padding_mode: int = 0,
    align_corners: bool = True,
    output_mask: tuple[bool, ...] = (True, True),
) -> tuple[TensorSpec | None, TensorSpec]:
    """The grid's gradient comes whatever the mask says."""
    require_shape(grad_output, sample(dims, input, grid, interpolation_mode).shape, "grad_output")
    same_dtype(input, grad_output)
    return contiguous(input) if output_mask[0] else None, contiguous(grid)


@rule("grid_sampler")
def grid_sampler(input: TensorSpec, grid: TensorSpec, interpolation_mode: int, *options: object) -> TensorSpec:
    return sample(2 if input.ndim == 4 else 3, input, grid, interpolation_mode)


@rule("cudnn_grid_sampler", dtypes=_CUDNN)
def cudnn_grid_sampler(self: TensorSpec, grid: TensorSpec) -> TensorSpec:
    return sample(2, self, grid, _BILINEAR)


@rule("cudnn_grid_sampler_backward", dtypes=_CUDNN)
def cudnn_grid_sampler_backward(
    self: TensorSpec, grid: TensorSpec, grad_output: TensorSpec
) -> tuple[TensorSpec | None, TensorSpec]:
    return sample_backward(2, grad_output, self, grid, _BILINEAR)


@rule("affine_grid_generator", dtypes=_AFFINE)
def affine_grid_generator(theta: TensorSpec, size: Shape, align_corners: bool) -> TensorSpec:
    grid, maps = _affine_shapes(size)
    require_shape(theta, maps, "theta")
    if theta.dtype in HALF:  # eager cannot make the one coordinate of a shorter axis in half precision
        require_at_least(size[2:], 2, "the spatial sizes of a half-precision grid")
    return contiguous(theta, grid)


@rule("affine_grid_generator_backward", dtypes=_AFFINE)
def affine_grid_generator_backward(grad: TensorSpec, size: Shape, align_corners: bool) -> TensorSpec:
    grid, maps = _affine_shapes(size)
    require_shape(grad, grid, "grad")
    return column_major(grad, maps)


@rule("cudnn_affine_grid_generator", dtypes=_CUDNN_AFFINE)
def cudnn_affine_grid_generator(theta: TensorSpec, *size: Size) -> TensorSpec:
    grid, maps = _affine_shapes(size)
    require_shape(theta, maps, "theta")
    return contiguous(theta, grid)


@rule("cudnn_affine_grid_generator_backward", dtypes=_CUDNN_AFFINE)
def cudnn_affine_grid_generator_backward(grad: TensorSpec, *size: Size) -> TensorSpec:
    return contiguous(affine_grid_generator_backward(grad, size, True))


def _affine_shapes(size: Shape) -> tuple[Shape, Shape]:
    """The shapes of the grid and of the affine maps, for an image of `size`."""
    if len(size) not in (4, 5):
        fail("size must have 4 or 5 elements, but is {}", list(size))
    dims = len(size) - 2
    grid = (size[0], *size[2:], dims)
    require_sizes(grid)
    return grid, (size[0], dims, dims + 1)


for _dims in (2, 3):
    rule(f"grid_sampler_{_dims}d")(partial(sample, _dims))
    rule(f"grid_sampler_{_dims}d_backward")(partial(sample_backward, _dims))
rule("_grid_sampler_2d_cpu_fallback", dtypes=_FALLBACK)(partial(sample, 2))
rule("_grid_sampler_2d_cpu_fallback_backward", dtypes=_FALLBACK)(partial(sample_backward, 2))


@limits("affine_grid_generator")
def affine_grid_limits(result: TensorSpec, theta: TensorSpec, *options: Any) -> None:
    limit_blas(result.shape[0], product(result.shape[1:-1]))
    limit_matrices(theta)


describe("grid_sampler", autocast="widest")
describe("grid_sampler_2d_backward grid_sampler_3d_backward cudnn_grid_sampler_backward", is_nondeterministic=True)
