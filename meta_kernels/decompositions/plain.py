"""Tells a plain tensor from one that a transform or a tracer stands behind."""

from __future__ import annotations

import torch
from torch import Tensor

from meta_kernels.compat.dispatcher import is_batched_gradient, is_transformed
from meta_kernels.compat.tensors import is_recorded_by_proxies


def is_plain(x: Tensor) -> bool:
    """Not a subclass or a functorch wrapper, and not being traced into a graph."""
    if torch.compiler.is_compiling() or type(x) not in (Tensor, torch.nn.Parameter):
        return False
    return not (is_transformed(x) or is_batched_gradient(x) or is_recorded_by_proxies())
