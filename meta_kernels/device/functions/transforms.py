"""Layers whose C++ asks a tensor under vmap, grad or jvp for plain sizes, written with ops that do not."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from meta_kernels.compat import dispatcher
from meta_kernels.device.composites import inner_casts
from meta_kernels.device.functions.mode import FunctionMode, handles
from meta_kernels.program.run import MAY_REWRITE
from meta_kernels.tensors.trees import leaves, tensors_in


def _would_pin(name: str, x: Any) -> bool:
    if not isinstance(x, torch.Tensor) or dispatcher.is_cast(name) or not MAY_REWRITE.get():
        return False
    return any(type(size) is not int for size in dispatcher.unwrapped(x).shape)


@handles(torch.nn.functional.linear, replayable=True)
def _linear(mode: FunctionMode, func: Any, *args: Any, **kwargs: Any) -> Any:
    if dispatcher.is_transforming() and len(args) == 3 and _would_pin("linear", args[0]):
        x, weight, bias = args
        if bias is not None and x.dim() > 2 and weight.dim() == 2 and (bias.dim(), bias.dtype) == (1, x.dtype):
            mode.session.log.run.is_rewritten, product = True, func(x, weight)
            return product + bias.expand(product.shape)
    return mode.call(func, args, kwargs)


@handles(torch.layer_norm, replayable=True)
def _layer_norm(mode: FunctionMode, func: Any, *args: Any, **kwargs: Any) -> Any:
    if not (dispatcher.is_transforming() and len(args) == 6 and _would_pin("layer_norm", args[0])):
        return mode.call(func, args, kwargs)
    x, shape, weight, bias, eps, _ = args
    shape = list(shape) if isinstance(shape, (list, tuple)) else []
    is_regular = all(y is None or (y.dtype is x.dtype and list(y.shape) == shape) for y in (weight, bias))
    if not (shape and is_regular and x.dtype.is_floating_point and list(x.shape[-len(shape) :]) == shape):
        return mode.call(func, args, kwargs)
    mode.session.log.run.is_rewritten = True
    dims, dense = list(range(-len(shape), 0)), x.clone(memory_format=torch.contiguous_format)
    centred = dense - dense.mean(dims, keepdim=True)
    variance = (centred * x).mean(dims, keepdim=True).abs()  # this product saves `x`, as eager's kernel does
    result = centred * (variance + eps).rsqrt()
    result = result if weight is None else result * weight
    return result if bias is None else result + bias


@handles(torch.linalg.pinv, torch.nn.functional.affine_grid, torch.affine_grid_generator, replayable=True)
def _cast_inside(mode: FunctionMode, func: Any, *args: Any, **kwargs: Any) -> Any:
    """Under functorch these ops bypass our autocast key."""
    if dispatcher.is_under_transform() and (tensors := tensors_in(leaves((args, kwargs)))):
        return inner_casts.call(dispatcher.unwrapped(tensors[0]), partial(mode.call, func, args, kwargs))
    return mode.call(func, args, kwargs)
