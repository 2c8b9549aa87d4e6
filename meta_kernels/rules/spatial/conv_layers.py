"""The composites that convolution layers call. They add unbatched and complex inputs, and named paddings."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from meta_kernels.core import (
    Shape,
    Size,
    TensorSpec,
    contiguous_strides,
    describe,
    eq,
    iterate,
    make,
    ne,
    require,
    rule,
    same_dtype,
    sizes,
    suggested,
    to_real,
)
from meta_kernels.rules.spatial.convolution import convolution
from meta_kernels.rules.spatial.images import per_dim, split_image, without_unit_dim
from meta_kernels.rules.views.axes import unsqueeze


def conv(
    dims: int,
    input: TensorSpec,
    weight: TensorSpec,
    bias: TensorSpec | None,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
    groups: Size,
) -> TensorSpec:
    same_dtype(input, bias)
    return _layer(dims, convolution, input, weight, bias, stride, padding, dilation, False, (0,) * dims, groups)


def conv_transpose(
    dims: int,
    input: TensorSpec,
    weight: TensorSpec,
    bias: TensorSpec | None,
    stride: Shape,
    padding: Shape,
    output_padding: Shape,
    groups: Size,
    dilation: Shape,
) -> TensorSpec:
    return _layer(dims, convolution, input, weight, bias, stride, padding, dilation, True, output_padding, groups)


@rule("_convolution_mode")
def convolution_mode(
    input: TensorSpec,
    weight: TensorSpec,
    bias: TensorSpec | None,
    stride: Shape,
    padding: str,
    dilation: Shape,
    groups: Size,
) -> TensorSpec:
    if padding == "valid":
        return convolution(input, weight, bias, stride, (0,), dilation, False, (0,), groups)
    require(padding == "same", "padding must be 'valid' or 'same', but got {!r}", padding)
    kernel = weight.shape[2:]
    sizes(input, len(kernel) + 2)
    for step in stride:
        require(eq(step, 1), "padding 'same' needs a stride of 1, but got {}", list(stride))
    totals = [d * (k - 1) for k, d in zip(kernel, per_dim(dilation, len(kernel), "dilation"), strict=True)]
    each_side = tuple([total // 2 for total in totals])
    odd = [total - 2 * side for total, side in zip(totals, each_side, strict=True)]
    # An odd element goes at the end, in a copy of the input. Only a transposed sequence can show a needless copy.
    is_transposed = len(kernel) == 1 and input.stride[1] != input.stride[2] * input.shape[2]
    if ne(odd[0], 0) if is_transposed else odd.count(0) < len(odd):
        input = suggested(input, (*input.shape[:2], *map(operator.add, input.shape[2:], odd)))
    return convolution(input, weight, bias, stride, each_side, dilation, False, (0,), groups)


def _layer(
    dims: int,
    convolve: Callable[..., TensorSpec],
    input: TensorSpec,
    weight: TensorSpec,
    bias: TensorSpec | None,
    *arguments: Any,
) -> TensorSpec:
    if len(input.shape) != dims + 2:
        split_image(input, dims)
        return without_unit_dim(_layer(dims, convolve, unsqueeze(input, 0), weight, bias, *arguments), 0)
    if not input.dtype.is_complex:
        return convolve(input, weight, bias, *arguments)
    same_dtype(input, weight, bias)
    part = convolve(_real_part(input), _real_part(weight), bias and _real_part(bias), *arguments)
    return iterate((part, part), input.dtype)  # eager sums real convolutions


def _real_part(x: TensorSpec) -> TensorSpec:
    """Its gaps make no difference to a row-major tensor, and leaving them out spares a guard."""
    stride = x.stride if x.stride == contiguous_strides(x.shape) else tuple([2 * step for step in x.stride])
    return make(x.shape, stride, to_real(x.dtype), x.device)


for _dims in (1, 2, 3):
    rule(f"conv{_dims}d")(partial(conv, _dims))
    rule(f"conv{_dims}d.padding")(partial(_layer, _dims, convolution_mode))
    rule(f"conv_transpose{_dims}d" + (".input" if _dims > 1 else ""))(partial(conv_transpose, _dims))


describe("conv1d conv2d conv3d conv_transpose1d conv_transpose2d.input conv_transpose3d.input", autocast="lower")
