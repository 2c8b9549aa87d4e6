"""Autograd's record of a view, and of the writes to it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

_AUTOGRAD: Any = torch._C._autograd
BASE: Any = torch.Tensor._base


def is_writable_view(x: torch.Tensor) -> bool:
    """Whether it is a view, and one that autograd lets an op change in place."""
    base = x._base
    if base is None or x.is_inference() or _AUTOGRAD._get_creation_meta(x) != _AUTOGRAD.CreationMeta.DEFAULT:
        return False
    return not (x.requires_grad and (base.is_leaf or not torch.is_grad_enabled()))


def base_of(x: torch.Tensor) -> torch.Tensor:
    return x if x._base is None else x._base


def is_leaf_or_function_output(x: torch.Tensor) -> bool:
    """Whether no op has given it a history, but for an `autograd.Function` that is not ours."""
    kind = getattr(x.grad_fn, "_forward_cls", None)
    return x.grad_fn is None or (kind is not None and not kind.__module__.startswith("meta_kernels."))


def version_of(x: torch.Tensor) -> int | None:
    """The count of the writes that autograd has seen, to it or to another view."""
    return None if x.is_inference() else x._version


is_view: Callable[[torch.Tensor], bool] = torch.Tensor._is_view
