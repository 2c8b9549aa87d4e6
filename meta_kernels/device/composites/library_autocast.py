"""CUDA autocast for the ops of other libraries. The dispatcher skips it, since C++ sees no CUDA tensor."""

from __future__ import annotations

from typing import Any

import torch

from meta_kernels.compat import autocast as compat
from meta_kernels.core.errors import UnsupportedOp
from meta_kernels.device.composites import autocast

# Where their casts are written in C++, these compute in float32 and return the dtype of their first argument.
_IN_FLOAT32 = {
    f"torchvision::{name}" for name in ("nms", "roi_align", "roi_pool", "ps_roi_align", "ps_roi_pool", "deform_conv2d")
}


def call(mode: Any, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """`NotImplemented` if autocast leaves the call alone."""
    op = compat.cast_overload(func)
    if op is None or not autocast.applies((args, kwargs)):
        return NotImplemented
    if compat.is_in_python(op):
        with mode:
            return compat.run(op, args, kwargs)
    if op.name() not in _IN_FLOAT32 or not args:
        raise UnsupportedOp(f"{op} casts in C++ under CUDA autocast, in a way that is not known; turn autocast off")
    result = autocast.call(func, "float32", args, kwargs)
    if op.name() == "torchvision::nms":
        return result
    dtype = args[0].dtype
    return result.to(dtype) if isinstance(result, torch.Tensor) else tuple(x.to(dtype) for x in result)
