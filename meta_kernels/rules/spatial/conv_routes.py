"""Which library eager hands a convolution to, as far as that shows in dtypes and layouts.

oneDNN is taken to be switched on. A route depends on sizes, so ask for it only where it matters.
"""

from __future__ import annotations

import torch

from meta_kernels.core import (
    FLOAT,
    REAL,
    ByDevice,
    Dtypes,
    Shape,
    TensorSpec,
    Truth,
    all_of,
    any_of,
    can_cast,
    contiguous,
    contiguous_strides,
    current_target,
    eq,
    guard_layout,
    in_format,
    is_contiguous,
    known,
    ne,
    negate,
    product,
    suggested_format,
)
from meta_kernels.rules.common import onednn_takes
from meta_kernels.rules.spatial.conv_geometry import Conv
from meta_kernels.rules.views.axes import unsqueeze

PLAIN = ByDevice(cpu=REAL, cuda=FLOAT)
DILATED_OR_TRANSPOSED = ByDevice(cpu=FLOAT | {torch.int64}, cuda=FLOAT)

_SMALL_BATCH = 16
_SMALL_INPUT = 20480


def kernel_dtypes(conv: Conv) -> ByDevice:
    return DILATED_OR_TRANSPOSED if conv.transposed or _any_but_one(conv.dilation) else PLAIN


def backward_dtypes(conv: Conv) -> Dtypes:
    return DILATED_OR_TRANSPOSED if is_dilated(conv) else FLOAT


def is_dilated(conv: Conv) -> Truth:
    """Of torch's own kernels, whether it takes the dilated one."""
    return not conv.transposed and _any_but_one(conv.dilation)


def takes_bias(input: TensorSpec, weight: TensorSpec, bias: TensorSpec, conv: Conv) -> bool:
    """For a bias of another dtype than the input's, which only torch's own CPU kernels convert."""
    return not input.is_cuda and kernel_converts(input, bias, conv) and not uses_onednn(input, weight, conv)


def kernel_converts(input: TensorSpec, bias: TensorSpec, conv: Conv) -> bool:
    """The direct kernels copy the bias into the output, and the transposed 2-D one adds it in place."""
    return not conv.transposed or (len(conv.stride) == 2 and can_cast(bias.dtype, input.dtype))


def result_format(
    input: TensorSpec, weight: TensorSpec, conv: Conv, result: Shape | None, cudnn_enabled: bool = True
) -> torch.memory_format:
    """The memory format of a 2-D or 3-D convolution's result, or for None, of its gradients."""
    if input.is_cuda and not (cudnn_enabled and _cudnn_keeps_format(input, conv)):
        return torch.contiguous_format
    if result and input.stride[1] == 1 and _keeps_points(input, weight, conv):
        wanted = suggested_format(weight, result)
        wanted = suggested_format(input, input.shape) if wanted is torch.contiguous_format else wanted
    else:
        wanted = either_format(input, weight, result)
    if wanted is torch.contiguous_format:
        return wanted
    if input.is_cuda:
        is_kept = _has_small_output_padding(conv)
    else:  # torch's own CPU kernels keep channels-last in 2-D only, and lose it in joining one-element groups
        has_unit_groups = conv.groups != 1 and result is not None and result[1:] == (conv.groups, 1, 1)
        is_kept = (wanted is torch.channels_last and not has_unit_groups) or uses_onednn(input, weight, conv)
    return wanted if is_kept else torch.contiguous_format


def skips_empty_output(input: TensorSpec, conv: Conv) -> Truth:
    """Whether a transposed convolution goes to cuDNN's wrapper, which returns an empty output without a kernel."""
    if not input.is_cuda:
        return False
    gpu = current_target()
    takes_dtype = input.dtype is not torch.bfloat16 or gpu.capability >= (8, 0)
    return gpu.switches.cudnn and takes_dtype and _has_small_output_padding(conv)


def _cudnn_keeps_format(input: TensorSpec, conv: Conv) -> bool:
    gpu = current_target()
    if input.dtype is torch.bfloat16 and gpu.capability < (8, 0):  # eager forgets to ask this of a depthwise one
        return gpu.switches.cudnn and not conv.transposed and bool(eq(conv.groups, input.shape[1]) & (conv.groups > 1))
    return gpu.switches.cudnn and input.dtype is not torch.float64


def gradient_formats(
    grad_output: TensorSpec, input: TensorSpec, weight: TensorSpec, conv: Conv, wants_weight: bool
) -> tuple[torch.memory_format, torch.memory_format]:
    """Those of the input's gradient and of the weight's.

    cuDNN's wrapper chooses again, from operands that it has made contiguous in the first format. One that fits both
    formats keeps its strides, and so may tip the choice.
    """
    first = result_format(input, weight, conv, None)
    if not (input.is_cuda and _cudnn_keeps_format(input, conv)):
        return first, first
    if not conv.transposed:
        if first is torch.contiguous_format or in_format(input, first).stride == input.stride:
            return first, first
        return first, suggested_format(_made_contiguous(input, first), weight.shape)
    is_plain = all(x.stride == contiguous_strides(x.shape) for x in (grad_output, input, weight))
    if is_plain or not _has_small_output_padding(conv):
        return first, first
    input = _made_contiguous(input, first) if wants_weight else input
    grad_output = _made_contiguous(grad_output, suggested_format(input, weight.shape))
    return either_format(grad_output, weight, input.shape), either_format(input, grad_output, weight.shape)


def _made_contiguous(x: TensorSpec, memory_format: torch.memory_format) -> TensorSpec:
    copy = in_format(x, memory_format)
    return copy if copy.stride == x.stride or guard_layout(negate(is_contiguous(x, memory_format))) else x


def either_format(input: TensorSpec, weight: TensorSpec, result: Shape | None) -> torch.memory_format:
    """Channels-last if either looks so. The weight goes first, as its sizes are usually known."""
    found = suggested_format(weight, result or input.shape)
    return suggested_format(input, result or weight.shape) if found is torch.contiguous_format else found


def as_planar(input: TensorSpec, weight: TensorSpec, conv: Conv, result: Shape) -> tuple[TensorSpec, TensorSpec, Conv]:
    """A 1-D convolution runs as a 2-D one of height 1, on an input made contiguous."""
    if input.stride[1] == input.stride[2] * input.shape[2]:
        input = contiguous(input)
    else:
        # With one channel or one element a transposed input counts as contiguous, and then looks channels-last.
        is_moot = eq(result[1], 1) | eq(result[2], 1)
        is_kept = is_contiguous(input)
        if not known(is_kept) and guard_layout(negate(is_kept) | is_moot):
            input = contiguous(input)
    stride, padding, dilation, transposed, output_padding, groups = conv
    planar = Conv((1, *stride), (0, *padding), (1, *dilation), transposed, (0, *output_padding), groups)
    return unsqueeze(input, 2), unsqueeze(weight, 2), planar


def uses_onednn(input: TensorSpec, weight: TensorSpec, conv: Conv) -> Truth:
    """For a 2-D or 3-D convolution."""
    if input.is_cuda or not onednn_takes(input.dtype):
        return False
    conditions = [_has_small_output_padding(conv)] if conv.transposed else []
    if input.dtype is torch.float32:  # small problems stay with torch's own kernels
        batch, (height, width) = input.shape[0], weight.shape[-2:]
        if current_target().switches.threads == 1:
            conditions.append(_any_but_one((*conv.stride, *conv.dilation, height, width)) | (batch >= _SMALL_BATCH))
        is_large = product(input.shape[:4]) > _SMALL_INPUT
        conditions.append(any_of([conv.groups > 1, (height > 3) & (width > 3), batch > 1, is_large]))
    return all_of(conditions)


def _keeps_points(input: TensorSpec, weight: TensorSpec, conv: Conv) -> bool:
    """Whether an input that fits both formats gives an output that does too, so that no guard need exclude it."""
    parts = zip(weight.shape[2:], conv.stride, conv.padding, conv.dilation, strict=True)
    return not conv.transposed and known(
        all_of([input.shape[1] > 1, *[2 * p - d * (k - 1) < s for k, s, p, d in parts]])
    )


def _has_small_output_padding(conv: Conv) -> Truth:
    return all_of([extra < s for extra, s in zip(conv.output_padding, conv.stride, strict=True)])


def _any_but_one(values: Shape) -> Truth:
    return any_of([ne(value, 1) for value in values])
