"""Grouped products, as in a mixture of experts. `offs` splits a matrix operand into groups."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from meta_kernels.core import (
    FLOAT8,
    HALF,
    NO_KERNEL,
    ByDevice,
    Out,
    Size,
    TensorSpec,
    Truth,
    contiguous_strides,
    eq,
    flops,
    make,
    maximum,
    negate,
    product,
    require,
    require_dtype,
    require_equal,
    require_shape,
    rule,
    same_dtype,
    scratch,
    sizes,
)
from meta_kernels.core.kernel_calls import KernelCall, tensor_arguments
from meta_kernels.core.kernel_limits import require_capability
from meta_kernels.rules.common import require_multiple, round_up
from meta_kernels.rules.low_precision.scaled import FLOAT4, POWER_OF_TWO, Recipe, main_recipe, swizzled_count

_ALIGNMENT = 16  # bytes
_SCALED = ByDevice(cpu=NO_KERNEL, cuda=FLOAT8 | {FLOAT4})
_SCALE_DTYPES = {Recipe.ROW: torch.float32, Recipe.BLOCK_16: torch.float8_e4m3fn, Recipe.BLOCK_32: POWER_OF_TWO}


@rule("_grouped_mm", out=Out(layout="contiguous"))
def grouped_mm(
    self: TensorSpec, mat2: TensorSpec, offs: TensorSpec | None, bias: TensorSpec | None, out_dtype: torch.dtype | None
) -> TensorSpec:
    require_dtype(self, HALF | {torch.float32}, "self")
    require(out_dtype in (None, same_dtype(self, mat2)), "out_dtype must be the dtype of self")
    return _product(self, mat2, offs, bias, self.dtype)


@rule("_scaled_grouped_mm", dtypes=_SCALED)
def scaled_grouped_mm(
    self: TensorSpec,
    mat2: TensorSpec,
    scale_a: TensorSpec,
    scale_b: TensorSpec,
    offs: TensorSpec | None,
    bias: TensorSpec | None,
    scale_result: TensorSpec | None,
    out_dtype: torch.dtype | None,
    use_fast_accum: bool,
) -> TensorSpec:
    require(scale_result is None, "scale_result is not supported", like=ValueError)
    require_dtype(self, torch.float8_e4m3fn, "self", ValueError)
    recipe = Recipe.BLOCK_32 if scale_a.dtype is POWER_OF_TWO else Recipe.ROW
    return _scaled_product(self, mat2, (scale_a, scale_b), recipe, offs, bias, out_dtype)


@rule("_scaled_grouped_mm_v2", dtypes=_SCALED)
def scaled_grouped_mm_v2(
    self: TensorSpec,
    mat2: TensorSpec,
    scale_a: Sequence[TensorSpec],
    recipe_a: Sequence[int],
    swizzle_a: Sequence[int],
    scale_b: Sequence[TensorSpec],
    recipe_b: Sequence[int],
    swizzle_b: Sequence[int],
    offs: TensorSpec | None,
    bias: TensorSpec | None,
    out_dtype: torch.dtype | None,
    contraction_dim: Sequence[int],
    use_fast_accum: bool,
) -> TensorSpec:
    recipe = main_recipe(scale_a, recipe_a, swizzle_a)
    is_known = recipe in _SCALE_DTYPES and main_recipe(scale_b, recipe_b, swizzle_b) is recipe
    require(is_known, "no kernel pairs the recipes {} and {}", list(recipe_a), list(recipe_b), like=ValueError)
    if recipe is not Recipe.BLOCK_32:
        require_dtype(self, FLOAT4 if recipe is Recipe.BLOCK_16 else torch.float8_e4m3fn, "self", ValueError)
    require(tuple(contraction_dim) in ((), (-1, -2)), "contraction_dim can only be (-1, -2)", like=ValueError)
    return _scaled_product(self, mat2, (scale_a[0], scale_b[0]), recipe, offs, bias, out_dtype)


def _product(
    a: TensorSpec, b: TensorSpec, offs: TensorSpec | None, bias: TensorSpec | None, dtype: torch.dtype
) -> TensorSpec:
    require(a.ndim in (2, 3) and b.ndim in (2, 3), "both operands must have rank 2 or 3")
    require(bias is None, "bias is not supported")
    require((offs is None) == (a.ndim == b.ndim == 3), "offs is needed exactly when an operand has rank 2")
    if a.ndim == 3 or b.ndim == 3:
        require_equal(a.shape[-1], b.shape[-2], "inner sizes")
    counts = [x.shape[0] for x in (a, b) if x.ndim == 3]
    if offs is not None:
        require_dtype(offs, torch.int32, "offs")
        counts += sizes(offs, 1, "offs")
    groups = require_equal(counts[0], counts[-1], "the numbers of groups")
    for name, x in (("self", a), ("mat2", b)):
        step = _ALIGNMENT // x.dtype.itemsize
        require(_is_aligned(x, -1, step) | _is_aligned(x, -2, step), "{} needs rows or columns 16-byte aligned", name)
        if x.is_cuda:
            require_multiple(x.storage_offset, step, "the storage offset")
    shape = (*([groups] if a.ndim == b.ndim else []), a.shape[-2], b.shape[-1])
    padded = (*shape[:-1], round_up(shape[-1], _ALIGNMENT // dtype.itemsize))
    return make(shape, contiguous_strides(padded), dtype, a.device)


def _is_major(x: TensorSpec, dim: int) -> Truth:
    """Whether the matrices run along `dim`, which is -1 or -2, without overlap."""
    return eq(x.stride[dim], 1) & (x.stride[-3 - dim] >= maximum(x.shape[dim], 1))


def _is_aligned(x: TensorSpec, dim: int, step: int) -> Truth:
    is_aligned = _is_major(x, dim) & eq(x.stride[-3 - dim] % step, 0)
    return is_aligned & negate(_is_major(x, -2)) if dim == -1 else is_aligned


def _scaled_product(
    a: TensorSpec,
    b: TensorSpec,
    scales: tuple[TensorSpec, TensorSpec],
    recipe: Recipe,
    offs: TensorSpec | None,
    bias: TensorSpec | None,
    dtype: torch.dtype | None,
) -> TensorSpec:
    require_capability((9, 0) if recipe is Recipe.ROW else (10, 0), "this scaled grouped product", (10, 3))
    require(dtype in (None, torch.bfloat16), "out_dtype must be bfloat16", like=ValueError)
    same_dtype(a, b)
    result = _product(a, b, offs, bias, torch.bfloat16)
    require(_is_major(a, -1) & _is_major(b, -2), "self must be row-major and mat2 column-major", like=ValueError)
    for size in (a.shape[-1], *b.shape[-2:]):
        require_multiple(size, 16, "each inner size and the columns of mat2", ValueError)
    require(recipe is Recipe.ROW or a.ndim == 2, "block scales need a self of rank 2", like=ValueError)
    copies = result.shape[0] if a.ndim == b.ndim == 2 else 1
    _check_scale("scale_a", scales[0], recipe, a, a.shape[-2], copies)
    _check_scale("scale_b", scales[1], recipe, b, b.shape[-1], copies)
    return result


def _check_scale(name: str, scale: TensorSpec, recipe: Recipe, x: TensorSpec, outer: Size, copies: Size) -> None:
    require_dtype(scale, _SCALE_DTYPES[recipe], name, ValueError)
    if recipe is Recipe.ROW:
        require_shape(scale, (*x.shape[:-2], outer * copies), name)
        require(eq(scale.stride[-1], 1) | eq(scale.shape[-1], 1), "the last dimension of {} must be contiguous", name)
    elif x.ndim == 3:
        count = swizzled_count(outer, x.shape[1], x.dtype, 16 if recipe is Recipe.BLOCK_16 else 32)
        require_shape(scale, (x.shape[0], count), name)
    else:  # each group is padded by itself, so the exact size depends on the offsets
        require(sizes(scale, 2, name)[0] >= outer, "{} must have at least {} rows", name, outer)


@scratch("_grouped_mm.* _scaled_grouped_mm.* _scaled_grouped_mm_v2.*")
def grouped_product_scratch(call: KernelCall, a: Any) -> None:
    call.results()
    if call.name.startswith("aten._grouped_mm") and call.target.capability[0] not in (9, 10):  # one product a group
        call.cublas()


@flops("_grouped_mm.* _scaled_grouped_mm.* _scaled_grouped_mm_v2.*")
def grouped_product_flops(a: Any, result: TensorSpec) -> Size:
    """The groups are taken to cover the dimension that they divide."""
    left, right = tensor_arguments(a)[:2]
    return 2 * (left.numel() if right.ndim == 3 else product(left.shape[-2:])) * right.shape[-1]
