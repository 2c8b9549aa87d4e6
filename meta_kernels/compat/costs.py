"""What memory and FLOPs ask of torch's private parts."""

from __future__ import annotations

import contextlib
import importlib
import sys
from collections.abc import Callable
from typing import Any

import torch

from meta_kernels.compat.patching import Rollback

_C: Any = torch._C


def backward_node() -> tuple[str, bool]:
    """The running backward node's name, and whether two of its gradients are for the same tensor."""
    node = _C._current_autograd_node()
    edges = [edge for edge in node.next_functions if edge[0] is not None]
    return type(node).__name__, len(set(edges)) < len(edges)


def is_view(tensor: torch.Tensor) -> bool:
    return tensor._is_view()


def has_own_kernel(op: Any) -> bool:
    """A few composites also have a kernel, which is what eager runs. Those for the CPU have one for CUDA."""
    return op.name() == "aten::_fused_rms_norm" or bool(_C._dispatch_has_kernel_for_dispatch_key(op.name(), "CPU"))


def without_autocast() -> contextlib.AbstractContextManager[None]:
    return _C._DisableAutocast()  # type: ignore[no-any-return]


def registered_flop_formula(op: Any) -> Callable[..., Any] | None:
    counter = sys.modules.get("torch.utils.flop_counter")
    return counter.flop_registry.get(op._overloadpacket) if counter else None


def after_optimizer_steps(hook: Callable[..., None], rollback: Rollback) -> None:
    hooks = importlib.import_module("torch.optim.optimizer")._global_optimizer_post_hooks
    rollback.add(hooks.pop, id(hook), None)
    hooks[id(hook)] = hook
