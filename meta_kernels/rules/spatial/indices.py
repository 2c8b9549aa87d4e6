"""Limits that the spatial kernels share, as most of them index with 32 bits."""

from __future__ import annotations

from typing import Any

from meta_kernels.core import Shape, TensorSpec, Truth, contiguous_strides, numel, product
from meta_kernels.core.kernel_limits import INT32_MAX, at_most
from meta_kernels.core.spec import storage_span


def first_result(result: Any) -> TensorSpec:
    return result if type(result) is TensorSpec else result[0]


def is_channels_last(result: TensorSpec) -> bool:
    """The rule has made the choice, and guarded it."""
    return result.ndim == 4 and result.stride != contiguous_strides(result.shape)


def limit_elements(x: TensorSpec, name: str, unless: Truth = False) -> None:
    at_most(numel(x), INT32_MAX - 1, f"the number of elements of {name}, which has 32-bit indices,", unless)


def limit_span(x: TensorSpec, name: str) -> None:
    limit_elements(x, name)
    if x.stride != contiguous_strides(x.shape):
        at_most(storage_span(x), INT32_MAX, f"the span in memory of {name}, which has 32-bit indices,")


def limit_sides(shape: Shape) -> None:
    for size in shape:
        at_most(size, INT32_MAX, "a size of an image")


def limit_planes(result: TensorSpec, dims: int) -> None:
    at_most(product(result.shape[:-dims]), INT32_MAX, "the number of channels in a batch")
