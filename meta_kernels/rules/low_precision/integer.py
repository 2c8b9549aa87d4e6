"""Products with integer weights, and the packing of those weights."""

from __future__ import annotations

from typing import Any

import torch

from meta_kernels.core import (
    FLOAT,
    HALF,
    NO_KERNEL,
    STANDARD,
    ByDevice,
    Size,
    TensorSpec,
    ceil_div,
    contiguous,
    current_target,
    eq,
    implies,
    limits,
    require,
    require_dtype,
    require_equal,
    require_shape,
    reshaped,
    rule,
    same_dtype,
    sizes,
    unknown_size,
)
from meta_kernels.core.kernel_limits import GRID_YZ, at_most, require_capability
from meta_kernels.rules.common import CUDA_STANDARD, require_contiguous, require_multiple, write_unresized
from meta_kernels.rules.matmul import mm_shape

_ACTIVATIONS = HALF | {torch.float32}
_CPU_ONLY = ByDevice(cpu=STANDARD, cuda=NO_KERNEL)
# The tensor-core layout of int4 weights: tiles of 8 outputs by 16 inputs, spread over a warp.
_TILE_OUTPUTS, _TILE_INPUTS, _WARP = 8, 16, 32


@rule("_int_mm")
def int_mm(self: TensorSpec, mat2: TensorSpec) -> TensorSpec:
    rows, columns = mm_shape(self, mat2)
    require_dtype(self, torch.int8 if self.is_cuda else frozenset({torch.int8, torch.uint8}), "self")
    require_dtype(mat2, torch.int8, "mat2")
    if self.is_cuda:
        require(rows > 16, "on CUDA, self must have more than 16 rows, but has {}", rows)
        for size in mat2.shape:
            require((size > 0) & eq(size % 8, 0), "on CUDA, the sizes of mat2 must be positive multiples of 8")
        if current_target().is_named:
            _check_cublas_layouts(self, mat2)
    return contiguous(self, (rows, columns), torch.int32)


def _check_cublas_layouts(a: TensorSpec, b: TensorSpec) -> None:
    """cuBLASLt promises int8 kernels only for a row-major matrix by a column-major one."""
    is_by_columns = eq(a.stride[0], 1) & (a.stride[1] >= a.shape[0])
    require(implies(is_by_columns, eq(a.stride[1] % 4, 0)), "cuBLASLt needs int8 columns aligned to 4 bytes")
    if current_target().capability == (9, 0):
        is_by_rows = eq(a.stride[1], 1) & eq(b.stride[1], 1) & (b.shape[0] >= 16) & (b.shape[1] >= 16)
        reason = "cuBLASLt has no kernel for {} rows by a row-major mat2; make mat2 column-major"
        require(implies(is_by_rows, eq(a.shape[0] % 32, 0)), reason, a.shape[0])


@rule("_int_mm.out")
def int_mm_out(self: TensorSpec, mat2: TensorSpec, out: TensorSpec) -> TensorSpec:
    require_contiguous(out, "out")
    return write_unresized(out, int_mm(self, mat2))


@rule("_weight_int8pack_mm")
def weight_int8pack_mm(self: TensorSpec, mat2: TensorSpec, scales: TensorSpec) -> TensorSpec:
    rows, inner = sizes(self, 2, "self")
    features, other_inner = sizes(mat2, 2, "mat2")
    require_equal(inner, other_inner, "inner sizes")
    require_dtype(mat2, torch.int8, "mat2")
    require_shape(scales, (features,), "scales")
    if not self.is_cuda:  # CUDA converts its operands to contiguous float32
        require_dtype(self, _ACTIVATIONS, "self")
        same_dtype(self, scales)
        require(eq(self.stride[1], 1), "the rows of self must be contiguous")
        require_contiguous(mat2, "mat2")
    return contiguous(self, (rows, features))


@rule("_convert_weight_to_int4pack_for_cpu", dtypes=_CPU_ONLY)
def convert_weight_to_int4pack_for_cpu(self: TensorSpec, innerKTiles: int) -> TensorSpec:
    features, inner = sizes(self, 2, "the weight")
    require_dtype(self, torch.int32, "the weight")
    require_multiple(features, 16, "the weight's rows")
    require_multiple(inner, 2, "the weight's columns")
    return contiguous(self, (features, inner // 2), torch.uint8)


@rule("_weight_int4pack_mm_for_cpu", dtypes=_CPU_ONLY)
def weight_int4pack_mm_for_cpu(
    self: TensorSpec, mat2: TensorSpec, qGroupSize: int, qScaleAndZeros: TensorSpec
) -> TensorSpec:
    require_dtype(self, _ACTIVATIONS, "self")
    require_dtype(mat2, torch.uint8, "mat2")
    features, packed = sizes(mat2, 2, "mat2")
    return _int4_product(self, mat2, (features, 2 * packed), qGroupSize, qScaleAndZeros)


@rule("_convert_weight_to_int4pack", dtypes=CUDA_STANDARD)
def convert_weight_to_int4pack(self: TensorSpec, innerKTiles: int) -> TensorSpec:
    features, packed = sizes(self, 2, "the weight")
    require_dtype(self, torch.uint8, "the weight")
    require_contiguous(self, "the weight")
    require(innerKTiles in (2, 4, 8), "innerKTiles must be 2, 4 or 8, but is {}", innerKTiles)
    step = innerKTiles * _TILE_INPUTS // 2  # in bytes
    require_multiple(packed, step, "the weight's columns")
    return contiguous(self, (ceil_div(features, _TILE_OUTPUTS), packed // step, _WARP, innerKTiles // 2), torch.int32)


@rule("_weight_int4pack_mm", dtypes=CUDA_STANDARD)
def weight_int4pack_mm(self: TensorSpec, mat2: TensorSpec, qGroupSize: int, qScaleAndZeros: TensorSpec) -> TensorSpec:
    require_capability((8, 0), "a product with int4 weights")
    require_dtype(self, torch.bfloat16, "self")
    require_dtype(mat2, torch.int32, "mat2")
    tiles, steps, lanes, words = sizes(mat2, 4, "mat2")
    require(eq(lanes, _WARP) & (eq(words, 1) | eq(words, 2) | eq(words, 4)), "mat2 is not a packed int4 weight")
    unpacked = (tiles * _TILE_OUTPUTS, steps * 2 * words * _TILE_INPUTS)
    return _int4_product(self, mat2, unpacked, qGroupSize, qScaleAndZeros)


@rule("_mixed_dtypes_linear", dtypes=CUDA_STANDARD)
def mixed_dtypes_linear(
    input: TensorSpec, weight: TensorSpec, scale: TensorSpec, bias: TensorSpec | None, activation: str | None
) -> TensorSpec:
    require_capability((8, 0), "a product of mixed dtypes", (8, 9))
    require_dtype(input, HALF, "the input")
    require_dtype(weight, torch.uint8, "weight")
    same_dtype(input, scale, bias)
    require(input.ndim > 0, "the input must have rank 1 or more", like=IndexError)
    inner, packed = sizes(weight, 2, "weight")
    (features,) = sizes(scale, 1, "scale")
    require_equal(input.shape[-1], inner, "inner sizes")
    require(eq(features, packed) | eq(features, 2 * packed), "scale must have an entry for each int8 or int4 column")
    require_multiple(inner, 64, "the weight's rows")
    require_multiple(features, 64, "the output features")
    require_contiguous(weight, "weight")
    require(eq(reshaped(input, (-1, inner)).stride[1], 1), "the rows of the input must be contiguous")
    for x in (weight, scale, bias):
        if x is not None:
            require_multiple(x.storage_offset * x.dtype.itemsize, 16, "the offset in bytes of weight, scale and bias")
    if bias is not None:
        require_shape(bias, (features,), "bias")
    require(activation in (None, "none", "relu", "silu"), 'activation must be "none", "relu" or "silu"')
    return contiguous(input, (*input.shape[:-1], features))


@rule("_cslt_compress", dtypes=ByDevice(NO_KERNEL, FLOAT - {torch.float64} | {torch.int8, torch.float8_e4m3fn}))
def cslt_compress(input: TensorSpec) -> TensorSpec:
    """cuSPARSELt decides how much room the kept half of the values and their positions take."""
    rows, _ = sizes(input, 2)
    return contiguous(input, (rows, unknown_size(low=1)))


def _int4_product(
    x: TensorSpec, weight: TensorSpec, unpacked: tuple[Size, Size], group: int, scales: TensorSpec
) -> TensorSpec:
    rows, inner = sizes(x, 2, "self")
    features, other_inner = unpacked
    require_equal(inner, other_inner, "inner sizes")
    require_contiguous(x, "self")
    require_contiguous(weight, "mat2")
    require(group in (32, 64, 128, 256), "qGroupSize must be 32, 64, 128 or 256, but is {}", group)
    require_multiple(inner, group, "the inner size")
    require_shape(scales, (inner // group, features, 2), "qScaleAndZeros")
    return contiguous(x, (rows, features), same_dtype(x, scales))


@limits("_weight_int4pack_mm _weight_int8pack_mm")
def packed_weights_limits(result: TensorSpec, *arguments: Any) -> None:
    at_most(result.shape[0], 16 * GRID_YZ, "the rows of a product with packed weights")


@limits("_convert_weight_to_int4pack")
def packing_limits(result: TensorSpec, weight: TensorSpec, tiles: int) -> None:
    at_most(weight.shape[0], 8 * GRID_YZ, "the rows of a weight that is packed")
