"""Quantisation of matrices to float8, with a power of two as the scale of each block of 32 values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from meta_kernels.core import (
    HALF,
    NO_KERNEL,
    ByDevice,
    TensorSpec,
    check_dtype,
    dense,
    product,
    replaced,
    require,
    rule,
    wrap_dims,
)
from meta_kernels.core.kernel_limits import GRID_YZ, at_most, require_capability
from meta_kernels.core.ordering import Layout, Order, choose_layout, is_static, orders_agree
from meta_kernels.rules.common import require_multiple
from meta_kernels.rules.low_precision.scaled import POWER_OF_TWO, SWIZZLED, Recipe, swizzled_count

_INPUTS = ByDevice(cpu=NO_KERNEL, cuda=HALF | {torch.float32})
_BLOCK = 32
_ROUND_UP = 0  # `torch.nn.functional.ScalingAlgorithm.MXFP_E8M0_RU`


@rule("_quantize_tensor")
def quantize_tensor(
    input: TensorSpec, dim: Sequence[int], recipe: int, dtype: torch.dtype, algorithm: int, swizzle: int, square: bool
) -> list[TensorSpec]:
    """`dim` names each matrix's rows and columns. Both results store it by rows, inside the batch."""
    check_dtype(input.dtype, input.device, _INPUTS)
    require_capability((10, 0), "quantize_tensor")
    is_known = (recipe, dtype, algorithm) == (Recipe.BLOCK_32, torch.float8_e4m3fn, _ROUND_UP)
    require(is_known, "the only format is float8_e4m3fn in blocks of 32, with scales rounded up", like=ValueError)
    require(swizzle == SWIZZLED or not (swizzle or square), "swizzle_type cannot be {}", swizzle, like=ValueError)
    require(len(dim) == 2, "dim must have two entries", like=ValueError)
    outer, inner = wrap_dims(dim, input.ndim)
    rows, columns = input.shape[outer], input.shape[inner]
    for size in (rows, columns) if square else (columns,):
        require_multiple(size, _BLOCK, "a size that is split into blocks", ValueError)
    batch = [axis for axis in _nesting(input) if axis not in (outer, inner)]
    if 0 not in input.shape:
        at_most(product(input.shape[axis] for axis in batch), GRID_YZ, "the number of matrices to quantize")
    scales = (1, swizzled_count(rows, columns, dtype, _BLOCK)) if swizzle else (rows, columns // _BLOCK)
    shape, order = replaced(replaced(input.shape, outer, scales[0]), inner, scales[1]), (*batch, outer, inner)
    return [dense(input, input.shape, order, dtype), dense(input, shape, order, POWER_OF_TWO)]


@rule("_quantize_tensor_dual")
def quantize_tensor_dual(input: TensorSpec, dim: Sequence[int], *options: Any) -> list[TensorSpec]:
    require(options[-2:] == (SWIZZLED, False), "the scales must be swizzled, and not square", like=ValueError)
    return quantize_tensor(input, dim, *options) + quantize_tensor(input, dim[::-1], *options)


def _nesting(x: TensorSpec) -> Order:
    if x.ndim <= 3:  # a lone batch dimension has no order to choose
        return tuple(range(x.ndim))
    if is_static(x.shape, x.stride):
        return _by_falling_stride(((x.shape, x.stride),))
    return choose_layout((x,), _by_falling_stride, orders_agree)


def _by_falling_stride(layouts: tuple[Layout, ...]) -> Order:
    shape, stride = layouts[0]
    return tuple(sorted(range(len(shape)), key=lambda dim: -stride[dim]))
