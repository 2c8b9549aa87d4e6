"""Autocast keeps its low-precision copy of each weight until its outermost region ends."""

from __future__ import annotations

from typing import Any

import torch

from meta_kernels.compat.costs import is_view
from meta_kernels.device.threads import active
from meta_kernels.tensors.trees import map_tree


def cast_arguments(args: Any, kwargs: dict[str, Any], dtype: torch.dtype, is_eligible: Any) -> tuple[Any, Any]:
    """The last argument is cast first, as in eager, which sets the order of the backward pass."""

    def convert(x: Any) -> Any:
        return _cast(x, dtype) if is_eligible(x) else x

    named = {name: map_tree(convert, value) for name, value in reversed(kwargs.items())}
    return [map_tree(convert, value) for value in reversed(args)][::-1], dict(reversed(named.items()))


def _cast(x: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    session = active()
    is_weight = x.dtype is torch.float32 and x.requires_grad and x.is_leaf and not is_view(x)
    if session is None or not is_weight or dtype is not torch.get_autocast_dtype("cuda"):
        return x.to(dtype)
    if not torch.is_autocast_cache_enabled() or torch.is_inference_mode_enabled():
        return x.to(dtype)
    if id(x) not in session.cast_weights:
        with torch.enable_grad():  # a later use may need the gradient
            session.cast_weights[id(x)] = x, x.to(dtype)
    return session.cast_weights[id(x)][1]
