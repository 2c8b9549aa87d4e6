"""The kernels that other libraries register for CUDA autocast."""

from __future__ import annotations

from typing import Any

import torch

from meta_kernels.compat.ops import OpOverload, OpOverloadPacket

_C: Any = torch._C
_KEY = "AutocastCUDA"


def cast_overload(func: Any) -> Any:
    """The overload of another library that `func` calls, if it has such a kernel."""
    op = getattr(func, "default", None) if isinstance(func, OpOverloadPacket) else func
    if not isinstance(op, OpOverload) or op.namespace == "aten" or not _C._dispatch_has_kernel(op.name()):
        return None
    return op if _C._dispatch_has_kernel_for_dispatch_key(op.name(), _KEY) else None


def is_in_python(op: Any) -> bool:
    return f"{op.name().replace('::', '/')}/{_KEY}" in torch.library._impls


def run(op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    return op.redispatch(_C.DispatchKeySet(_C.DispatchKey.AutocastCUDA), *args, **kwargs)
