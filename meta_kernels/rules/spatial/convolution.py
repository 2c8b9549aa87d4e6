"""`convolution` and its backward: the ops that every convolution layer comes down to."""

from __future__ import annotations

from typing import NoReturn, TypeAlias

import torch

from meta_kernels.core import (
    FLOAT,
    Shape,
    Size,
    TensorSpec,
    Truth,
    all_of,
    can_cast,
    check_dtype,
    contiguous,
    describe,
    dtype_name,
    eq,
    fail,
    in_format,
    is_contiguous,
    known,
    negate,
    preserving,
    promote_types,
    require,
    require_shape,
    require_sizes,
    result_type,
    rule,
    same_dtype,
    sizes,
    suggested,
)
from meta_kernels.rules.spatial.conv_geometry import Conv, check_runnable, conv_arguments, output_shape
from meta_kernels.rules.spatial.conv_routes import (
    as_planar,
    backward_dtypes,
    gradient_formats,
    is_dilated,
    kernel_dtypes,
    result_format,
    skips_empty_output,
    takes_bias,
    uses_onednn,
)
from meta_kernels.rules.spatial.images import without_unit_dim
from meta_kernels.rules.views.axes import unsqueeze

Gradients: TypeAlias = "tuple[TensorSpec | None, TensorSpec | None, TensorSpec | None]"


@rule("convolution", "_convolution", "_convolution.deprecated")
def convolution(
    input: TensorSpec,
    weight: TensorSpec,
    bias: TensorSpec | None,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
    transposed: bool,
    output_padding: Shape,
    groups: Size,
    benchmark: bool = False,
    deterministic: bool = False,
    cudnn_enabled: bool = True,
    allow_tf32: bool = True,
) -> TensorSpec:
    conv = conv_arguments(weight, stride, padding, dilation, transposed, output_padding, groups)
    shape = output_shape(input, weight, bias, conv)
    if _is_empty(input):
        return _empty_output(input, weight, bias, shape)
    may_be_empty = transposed and cudnn_enabled and skips_empty_output(input, conv)
    _check_kernel(input, weight, shape, conv, may_be_empty)
    if input.dtype not in FLOAT and not (may_be_empty and 0 in shape):
        check_dtype(input.dtype, input.device, kernel_dtypes(conv))
    is_linear = len(shape) == 3
    if is_linear:
        input, weight, conv = as_planar(input, weight, conv, shape)
        shape = (shape[0], shape[1], 1, shape[2])
    if transposed and not known(is_filled := all_of([size > 0 for size in shape[2:]])):
        require_sizes(shape)
        is_taken = is_filled | may_be_empty | uses_onednn(input, weight, conv)
        require(is_taken, "the output {} would be empty", list(shape))
    if bias is not None and bias.dtype is not input.dtype and not takes_bias(input, weight, bias, conv):
        same_dtype(input, bias)
    output = in_format(input, result_format(input, weight, conv, shape, cudnn_enabled), shape)
    return without_unit_dim(output, 2) if is_linear else output


@rule("convolution_backward")
def convolution_backward(
    grad_output: TensorSpec,
    input: TensorSpec,
    weight: TensorSpec,
    bias_sizes: Shape | None,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
    transposed: bool,
    output_padding: Shape,
    groups: Size,
    output_mask: tuple[bool, ...],
) -> Gradients:
    conv = conv_arguments(weight, stride, padding, dilation, transposed, output_padding, groups)
    shape = output_shape(input, weight, None, conv)
    for extra in () if transposed else output_padding:
        require(eq(extra, 0), "only a transposed convolution takes an output_padding, but got {}", extra)
    is_empty = _is_empty(input)
    sizes(grad_output, len(shape), "grad_output")
    if not is_empty:
        _check_kernel(input, weight, shape, conv)
        require_shape(grad_output, shape, "grad_output")
        if same_dtype(input, grad_output) not in FLOAT:
            check_dtype(input.dtype, input.device, backward_dtypes(conv))
    is_linear = len(shape) == 3
    if is_linear:
        input, weight, conv = as_planar(input, weight, conv, weight.shape)
    wants_input, wants_weight, wants_bias = output_mask
    if is_empty:
        grad_input, grad_weight = preserving(input), preserving(weight)
        grad_bias = contiguous(weight, shape[1:2] if bias_sizes is None else bias_sizes)
    else:
        planar = unsqueeze(grad_output, 2) if is_linear else grad_output
        grad_input, grad_weight = map(
            in_format, (input, weight), gradient_formats(planar, input, weight, conv, wants_weight)
        )
        if wants_weight and not input.is_cuda and weight.ndim == 4 and grad_weight.stride[1] == 1:
            grad_weight = _own_kernels_gradient(input, weight, conv, grad_weight)
        has_unit_groups = conv.groups != 1 and input.shape[1:] == (conv.groups, 1, 1) and not input.is_cuda
        if has_unit_groups and known(negate(uses_onednn(input, weight, conv))):  # joining them loses the format
            grad_input = contiguous(input)
        grad_bias = contiguous(weight, shape[1:2])
    # oneDNN computes the bias's gradient with the weight's, and hands both back.
    has_weight = wants_weight or (wants_bias and not is_empty and bool(uses_onednn(input, weight, conv)))
    if is_linear:
        grad_input = without_unit_dim(grad_input, 2)
        grad_weight = without_unit_dim(grad_weight, 2) if wants_weight else grad_weight
    return grad_input if wants_input else None, grad_weight if has_weight else None, grad_bias if wants_bias else None


@rule("convolution_overrideable", "convolution_backward_overrideable")
def convolution_overrideable(*arguments: object) -> NoReturn:
    fail("only a device other than the CPU and CUDA can implement this op", like=NotImplementedError)


def _own_kernels_gradient(input: TensorSpec, weight: TensorSpec, conv: Conv, usual: TensorSpec) -> TensorSpec:
    """torch's own 2-D CPU kernels run channels-last, but give the gradient the format that the weight suggests.

    The two differ for a weight that is channels-last, and does not look so by its strides of size 1.
    """
    is_kept = is_contiguous(weight, torch.channels_last) & negate(is_dilated(conv))
    if known(negate(is_kept)) or (own := suggested(weight)) == usual:
        return usual
    is_onednn = uses_onednn(input, weight, conv)
    reason = "the weight's strides {} make the kernel allocate a gradient in a layout that it refuses"
    require(negate(is_kept) | is_onednn | is_contiguous(own, torch.channels_last), reason, list(weight.stride))
    return own if known(is_kept & negate(is_onednn)) else usual


def _is_empty(input: TensorSpec) -> bool:
    """A batch that merely may be empty needs no guard, as the usual answer holds for it too."""
    return input.shape[0] == 0 or not input.shape[1]


def _empty_output(input: TensorSpec, weight: TensorSpec, bias: TensorSpec | None, shape: Shape) -> TensorSpec:
    """Eager runs no kernel. It multiplies the input by the weight, to keep the graph connected."""
    if eq(input.shape[1], 0):
        shape, dtype = (shape[0], 0, *shape[2:]), promote_types(input.dtype, weight.dtype)
    else:
        require(0 not in weight.shape, "the weight cannot be empty", like=IndexError)
        dtype = result_type(input, contiguous(weight, ()))
    if bias is not None and not can_cast(bias.dtype, dtype):
        fail("a {} bias cannot be added to a {} output", dtype_name(bias.dtype), dtype_name(dtype))
    require_sizes(shape)
    return contiguous(input, shape, dtype)


def _check_kernel(input: TensorSpec, weight: TensorSpec, shape: Shape, conv: Conv, may_be_empty: Truth = False) -> None:
    if len(shape) > 5:
        fail("a convolution has at most 3 spatial dimensions, but this one has {}", len(shape) - 2)
    check_runnable(input.shape[2:], weight.shape[2:], conv)
    if conv.transposed:
        require((shape[1] > 0) | may_be_empty, "the weight cannot be empty")
    same_dtype(input, weight)


describe("_convolution _convolution.deprecated convolution", autocast="lower")
