"""The fused kernels of weight normalisation."""

from __future__ import annotations

from typing import Any

from meta_kernels.core import (
    FLOAT,
    Aliasing,
    TensorSpec,
    contiguous,
    describe,
    limits,
    make,
    numel,
    require,
    require_dtype,
    require_equal,
    require_shape,
    rule,
    same_dtype,
    to_accumulator,
)
from meta_kernels.core.kernel_limits import INT32_MAX, at_most, whole_blocks
from meta_kernels.rules.common import require_contiguous


@rule("_weight_norm_interface", dtypes=FLOAT)
def weight_norm_interface(v: TensorSpec, g: TensorSpec, dim: int) -> tuple[TensorSpec, TensorSpec]:
    _check_operands(v, g, dim)
    return contiguous(v), make(g.shape, g.stride, to_accumulator(g.dtype), g.device)


@rule("_weight_norm_interface_backward", dtypes=FLOAT)
def weight_norm_interface_backward(
    grad_w: TensorSpec, saved_v: TensorSpec, saved_g: TensorSpec, saved_norms: TensorSpec, dim: int
) -> tuple[TensorSpec, TensorSpec]:
    _check_operands(saved_v, saved_g, dim)
    require_shape(grad_w, saved_v.shape, "grad_w")
    require_equal(numel(saved_norms), numel(saved_g), "the sizes of saved_norms and saved_g")
    require_dtype(saved_norms, to_accumulator(same_dtype(grad_w, saved_v)), "saved_norms")
    for name, x in (("saved_v", saved_v), ("saved_g", saved_g), ("saved_norms", saved_norms)):
        require_contiguous(x, name)
    return contiguous(saved_v), contiguous(saved_g)


def _check_operands(v: TensorSpec, g: TensorSpec, dim: int) -> None:
    require(len(v.shape) > 0, "v cannot be 0-dim", like=IndexError)
    require(dim in (0, len(v.shape) - 1), "dim must be the first or the last dimension, but is {}", dim)
    require_equal(numel(g), v.shape[dim], "the size of g and that of v along dim")
    same_dtype(v, g)


@limits("_weight_norm_interface")
def weight_norm_limits(result: Any, v: TensorSpec, g: TensorSpec, dim: int) -> None:
    at_most(v.shape[dim], whole_blocks(16) if dim else INT32_MAX, "the number of norms")


@limits("_weight_norm_interface_backward")
def weight_norm_backward_limits(
    result: Any, grad: TensorSpec, v: TensorSpec, g: TensorSpec, norms: Any, dim: int
) -> None:
    weight_norm_limits(result, v, g, dim)


describe("_weight_norm.*", aliasing=Aliasing.BY_DEFINITION)
