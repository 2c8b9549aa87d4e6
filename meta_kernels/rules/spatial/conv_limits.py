"""The limits of a convolution, by the kernel that it is given to."""

from __future__ import annotations

from typing import Any

import torch

from meta_kernels.core import (
    TensorSpec,
    contiguous_strides,
    current_target,
    known,
    limits,
    negate,
    numel,
    product,
)
from meta_kernels.core.kernel_limits import INT32_MAX, UINT32_MAX, at_most
from meta_kernels.rules.common import limit_blas
from meta_kernels.rules.spatial.indices import limit_elements


@limits("_slow_conv2d_forward slow_conv_dilated2d slow_conv_dilated3d")
def unfolded_limits(result: TensorSpec, x: TensorSpec, weight: TensorSpec, *options: Any) -> None:
    """Each sample is one product of the filters with its patches."""
    limit_blas(product(result.shape[2 - weight.ndim :]), weight.shape[0], product(weight.shape[1:]))


@limits("slow_conv_transpose2d slow_conv_transpose3d")
def folded_limits(result: TensorSpec, x: TensorSpec, weight: TensorSpec, *options: Any) -> None:
    unfolded_limits(x, result, weight)
    if any(type(option) is TensorSpec for option in options):  # the bias is added by a product too
        limit_blas(product(result.shape[2 - weight.ndim :]))
    if weight.ndim == 5:
        at_most(product(result.shape[-4:]), UINT32_MAX, "the number of elements in a transposed 3-D result's sample")


@limits("convolution _convolution _convolution.deprecated")
def convolution_limits(result: TensorSpec, x: TensorSpec, weight: TensorSpec, *options: Any) -> None:
    if not options[4] and options[6] == 1 and options[9:10] == (False,):  # the call turns cuDNN off
        unfolded_limits(result, x, weight)
    elif not options[4]:
        convolution_layer_limits(result, x, weight, options[6])
    elif options[6] == 1 and any(known(extra >= step) for extra, step in zip(options[5], options[1], strict=False)):
        folded_limits(result, x, weight)  # cuDNN does not take so large an output_padding


@limits("conv1d conv2d conv3d conv1d.padding conv2d.padding conv3d.padding")
def convolution_layer_limits(result: TensorSpec, x: TensorSpec, weight: TensorSpec, *options: Any) -> None:
    """cuDNN takes any size. It gets a depthwise convolution that is channels-last or has too large an input."""
    groups, cudnn = options[-1], current_target().switches.cudnn
    if groups == 1 and not cudnn:
        unfolded_limits(result, x, weight)
    if groups == 1 or weight.shape[1] != 1 or result.stride != contiguous_strides(result.shape):
        return
    if cudnn and x.dtype is torch.float16 and weight.ndim < 5 and not known(groups < 32):
        return  # it gets most of these too
    if not (cudnn and known(numel(result) <= numel(x))):
        limit_elements(result, "a depthwise convolution's result", cudnn and negate(numel(x) < INT32_MAX))
