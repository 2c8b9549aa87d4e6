"""Products of float8 and float4 matrices with scales. Each recipe needs a GPU that has its kernel."""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum
from typing import Any

import torch

from meta_kernels.core import (
    FLOAT8,
    HALF,
    NO_KERNEL,
    ByDevice,
    Size,
    TensorSpec,
    Truth,
    all_of,
    any_of,
    apply,
    ceil_div,
    contiguous,
    current_target,
    dtype_name,
    eq,
    fail,
    is_contiguous,
    numel,
    permuted,
    require,
    require_dtype,
    require_equal,
    require_expandable,
    require_shape,
    rule,
    sizes,
    wrap_dim,
    write_out,
)
from meta_kernels.core.kernel_limits import require_capability
from meta_kernels.rules.common import is_empty, require_multiple, round_up
from meta_kernels.rules.matmul import mm_shape

FLOAT4, POWER_OF_TWO = torch.float4_e2m1fn_x2, torch.float8_e8m0fnu
SWIZZLED = 1


class Recipe(IntEnum):
    """Which elements share a scale: `torch.nn.functional.ScalingType`."""

    TENSOR = 0
    ROW = 1
    BLOCK_16 = 2
    BLOCK_32 = 3
    BLOCK_128 = 4
    TILE_128 = 5


_CPU_PAIRS = ((Recipe.TENSOR, Recipe.TENSOR), (Recipe.ROW, Recipe.ROW))
_CUDA_PAIRS = (
    *_CPU_PAIRS,
    (Recipe.BLOCK_16, Recipe.BLOCK_16),
    (Recipe.BLOCK_32, Recipe.BLOCK_32),
    (Recipe.BLOCK_128, Recipe.BLOCK_128),
    (Recipe.BLOCK_128, Recipe.TILE_128),
    (Recipe.TILE_128, Recipe.BLOCK_128),
)


@rule("_scaled_mm")
def scaled_mm(
    self: TensorSpec,
    mat2: TensorSpec,
    scale_a: TensorSpec,
    scale_b: TensorSpec,
    bias: TensorSpec | None,
    scale_result: TensorSpec | None,
    out_dtype: torch.dtype | None,
    use_fast_accum: bool,
) -> TensorSpec:
    result = _product(self, mat2, bias, out_dtype, use_fast_accum)
    pairs = _CUDA_PAIRS if self.is_cuda else _CPU_PAIRS
    fits = any_of(_fits(a, self, scale_a) & _fits(b, _transposed(mat2), _transposed(scale_b, b)) for a, b in pairs)
    kind = RuntimeError if self.is_cuda else ValueError
    require(fits, "the dtypes, shapes and strides of scale_a and scale_b match no scaling recipe", like=kind)
    _check_row_scale(self, scale_a)
    if self.is_cuda and current_target().is_named:
        recipe = next(
            a for a, b in pairs if _fits(a, self, scale_a) & _fits(b, _transposed(mat2), _transposed(scale_b, b))
        )
        _check_gpu(recipe, mat2, result)
    if scale_result is not None:
        require_dtype(scale_result, torch.float32, "scale_result")
        require(eq(numel(scale_result), 1), "scale_result must have one element")
    return result


@rule("_scaled_mm_v2")
def scaled_mm_v2(
    self: TensorSpec,
    mat2: TensorSpec,
    scale_a: Sequence[TensorSpec],
    recipe_a: Sequence[int],
    swizzle_a: Sequence[int],
    scale_b: Sequence[TensorSpec],
    recipe_b: Sequence[int],
    swizzle_b: Sequence[int],
    bias: TensorSpec | None,
    out_dtype: torch.dtype | None,
    contraction_dim: Sequence[int],
    use_fast_accum: bool,
) -> TensorSpec:
    if contraction_dim:  # eager checks these sizes, and then contracts as usual
        require(len(contraction_dim) == 2, "contraction_dim must have two entries", like=ValueError)
        first, second = (sizes(x, 2)[wrap_dim(dim, 2)] for x, dim in zip((self, mat2), contraction_dim, strict=True))
        require_equal(first, second, "the contracted sizes", ValueError)
    result = _product(self, mat2, bias, out_dtype, use_fast_accum)
    if bias is not None:
        require_dtype(bias, HALF | {torch.float32}, "bias", ValueError)
    require(self.is_cuda or not any((*swizzle_a, *swizzle_b)), "the CPU takes no swizzled scales", like=ValueError)
    a, b = main_recipe(scale_a, recipe_a, swizzle_a), main_recipe(scale_b, recipe_b, swizzle_b)
    is_known = (a, b) in (_CUDA_PAIRS if self.is_cuda else _CPU_PAIRS) and len(scale_a) == len(scale_b)
    require(is_known, "no kernel pairs the recipes {} and {}", list(recipe_a), list(recipe_b), like=ValueError)
    other_scale = scale_b[0] if b >= Recipe.BLOCK_128 else _transposed(scale_b[0], b)
    for name, recipe, x, scale in (("a", a, self, scale_a[0]), ("b", b, _transposed(mat2), other_scale)):
        fits = _fits_padded_tiles(x, scale) if recipe is Recipe.TILE_128 else _fits(recipe, x, scale)
        require(fits, "scale_{} does not fit its matrix under the recipe {}", name, recipe.name, like=ValueError)
    _check_row_scale(self, scale_a[0])
    if self.is_cuda and current_target().is_named:
        _check_gpu(a, mat2, result)
    return result


@rule("_scaled_addmm", dtypes=ByDevice(cpu=NO_KERNEL, cuda=HALF | {torch.float32}))
def scaled_addmm(self: TensorSpec, mat1: TensorSpec, mat2: TensorSpec, *arguments: Any) -> TensorSpec:
    *scaling, contraction_dim, beta, alpha, use_fast_accum = arguments
    is_usual = [wrap_dim(dim, 2) for dim in contraction_dim] in ([], [1, 0])
    require(is_usual, "contraction_dim can only be (1, 0)", like=ValueError)
    require(complex not in (type(alpha), type(beta)), "alpha and beta must be real", like=ValueError)
    result: TensorSpec = apply("_scaled_mm_v2", mat1, mat2, *scaling, None, self.dtype, (), use_fast_accum)
    require_shape(self, result.shape, "self")
    _check_accumulator(self, "self")
    if scaling[1][0] == Recipe.ROW:
        require_capability((9, 0), "adding to a product that is scaled by rows", (9, 0))
    return result


@rule("_scaled_addmm.out")
def scaled_addmm_out(*args: Any, out: TensorSpec, **kwargs: Any) -> TensorSpec:
    result = write_out(out, apply("_scaled_addmm", *args, **kwargs))
    _check_accumulator(result, "out")
    return result


def _check_accumulator(x: TensorSpec, name: str) -> None:
    is_packed = (eq(x.stride[0], x.shape[1]) & eq(x.stride[1], 1)) | is_empty(x.shape)
    require(is_packed, "{} must have row-major strides, even along a size of 1", name, like=ValueError)
    require_multiple(x.storage_offset, 16 // x.dtype.itemsize, f"the storage offset of {name}", ValueError)


def main_recipe(scales: Sequence[TensorSpec], recipes: Sequence[int], swizzles: Sequence[int]) -> Recipe:
    """Only blocks of 16 may have a second scale, for the whole tensor."""
    is_two_level = tuple(recipes) == (Recipe.BLOCK_16, Recipe.TENSOR)
    if len(scales) != len(recipes) or not (is_two_level or (len(recipes) == 1 and recipes[0] in tuple(Recipe))):
        fail("{} scales cannot have the recipes {}", len(scales), list(recipes), like=ValueError)
    if is_two_level:
        require_dtype(scales[1], torch.float32, "the second scale", ValueError)
    if recipes[0] in (Recipe.BLOCK_16, Recipe.BLOCK_32):
        require(tuple(swizzles[:1]) == (SWIZZLED,), "scales of small blocks must be swizzled", like=ValueError)
    return Recipe(recipes[0])


def swizzled_count(rows: Size, inner: Size, dtype: torch.dtype, block: int) -> Size:
    """Swizzled scales come in tiles of 128 by 4. A float4 element holds two values."""
    return round_up(rows, 128) * round_up(ceil_div(inner * (2 if dtype is FLOAT4 else 1), block), 4)


def _product(
    a: TensorSpec, b: TensorSpec, bias: TensorSpec | None, dtype: torch.dtype | None, is_fast: bool
) -> TensorSpec:
    result = contiguous(a, mm_shape(a, b), dtype)
    if bias is not None:
        require_equal(numel(bias), result.shape[1], "the elements of bias and the columns of mat2")
        if not a.is_cuda:
            require_expandable(bias.shape, result.shape, "bias")
            require(not bias.dtype.is_complex, "bias cannot be complex")
    if not a.is_cuda:
        return result
    require_capability((8, 9), "a product of float8 matrices")
    for size in b.shape:
        require_multiple(size, 16, "each size of mat2")
    require(not (a.dtype is b.dtype is torch.float8_e5m2), "both matrices cannot be float8_e5m2", like=ValueError)
    require(not (is_fast and FLOAT4 in (a.dtype, b.dtype)), "float4 has no fast accumulation")
    if bias is not None:
        require(result.dtype is not torch.float32, "a float32 result cannot have a bias")
        require_dtype(
            bias, result.dtype if result.dtype in HALF else HALF, f"a {dtype_name(result.dtype)} result's bias"
        )
    is_laid_out = (eq(a.stride[1], 1) & eq(b.stride[0], 1)) | is_empty(a.shape + b.shape)
    require(is_laid_out, "cuBLASLt multiplies only a row-major matrix by a column-major one")
    return result


def _check_gpu(recipe: Recipe, b: TensorSpec, result: TensorSpec) -> None:
    if recipe in (Recipe.BLOCK_16, Recipe.BLOCK_32):
        require_capability((10, 0), "scaling by blocks of 16 or 32")
    elif recipe in (Recipe.BLOCK_128, Recipe.TILE_128):
        require_capability((9, 0), "scaling by blocks of 128", (9, 0))
    elif recipe is Recipe.ROW:
        by_cublas = current_target().capability == (9, 0)  # elsewhere torch has a narrower kernel of its own
        require_dtype(result, HALF | {torch.float32} if by_cublas else HALF, "the result of scaling by rows")
        if not by_cublas:
            require_dtype(b, torch.float8_e4m3fn, "with scales for rows, mat2")


def _check_row_scale(x: TensorSpec, scale: TensorSpec) -> None:
    if not x.is_cuda and scale.ndim == 2:
        require(eq(scale.stride[1], 1) | eq(scale.shape[0], 1), "the last stride of scale_a must be 1", like=ValueError)


def _transposed(x: TensorSpec, recipe: Recipe | None = None) -> TensorSpec:
    """Swizzled scales are the same for both operands."""
    return x if recipe in (Recipe.BLOCK_16, Recipe.BLOCK_32) else permuted(x, range(x.ndim)[::-1])


def _fits(recipe: Recipe, x: TensorSpec, scale: TensorSpec) -> Truth:
    """x has the contracted dimension last."""
    rows, inner = x.shape
    if recipe in (Recipe.BLOCK_16, Recipe.BLOCK_32):
        if recipe is Recipe.BLOCK_16:
            block, is_typed = 16, x.dtype is FLOAT4 and scale.dtype is torch.float8_e4m3fn
        else:
            block, is_typed = 32, x.dtype in FLOAT8 | {FLOAT4} and scale.dtype is POWER_OF_TWO
        return is_typed and eq(numel(scale), swizzled_count(rows, inner, x.dtype, block)) & is_contiguous(scale)
    if x.dtype not in FLOAT8 or scale.dtype is not torch.float32:
        return False
    if recipe is Recipe.TENSOR:
        return eq(numel(scale), 1)
    if recipe is Recipe.BLOCK_128:
        return _is_row_major(_transposed(scale), ceil_div(inner, 128), rows)
    if recipe is Recipe.TILE_128:
        return _is_row_major(scale, ceil_div(rows, 128), ceil_div(inner, 128))
    return _is_row_major(scale, rows, 1)


def _fits_padded_tiles(x: TensorSpec, scale: TensorSpec) -> Truth:
    rows, inner = x.shape
    is_typed = x.dtype in FLOAT8 and scale.dtype is torch.float32
    return is_typed and _is_row_major(_transposed(scale), ceil_div(rows, 128), round_up(ceil_div(inner, 128), 4))


def _is_row_major(x: TensorSpec, rows: Size, columns: Size) -> Truth:
    return x.ndim == 2 and all_of([eq(x.shape[0], rows), eq(x.shape[1], columns), is_contiguous(x)])
