"""Launches of Triton kernels. A launch may write to any of its tensors, and returns nothing."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import torch

from meta_kernels.compat import kernels as compat
from meta_kernels.compat.features import Feature
from meta_kernels.compat.patching import Change, Patch
from meta_kernels.compat.tensors import without_torch_function
from meta_kernels.core.errors import UnsupportedOp
from meta_kernels.core.operators import operator_for
from meta_kernels.core.spec import storage_span
from meta_kernels.device.session import Session
from meta_kernels.device.threads import on_device, refusing
from meta_kernels.tensors.sizes import to_torch
from meta_kernels.tensors.subclasses import is_wrapper
from meta_kernels.tensors.trees import leaves


def _changes() -> list[Change]:
    """For `kernel[grid](...)`, which passes through nothing of torch's."""
    triton = sys.modules["triton"]
    kinds = (triton.runtime.JITFunction, triton.runtime.Autotuner, triton.runtime.Heuristics)
    owner, name = (
        (triton.next_power_of_2, "fn") if hasattr(triton.next_power_of_2, "fn") else (triton, "next_power_of_2")
    )
    return [*[Patch(kind, "run", _RUN) for kind in kinds], Patch(owner, name, _NEXT_POWER_OF_2)]


def launch(session: Session, *args: Any, kwargs: Any, **options: Any) -> None:
    """`kwargs` are the kernel's arguments."""
    # A tensor descriptor, and a tensor that is reinterpreted, keep the tensor as their `base`.
    tensors = [x for x in [getattr(x, "base", x) for x in leaves(kwargs)] if isinstance(x, torch.Tensor)]
    if any(map(is_wrapper, tensors)):
        raise UnsupportedOp("a Triton kernel was given a tensor subclass that has no memory of its own")
    with without_torch_function():
        session.mode.run(operator_for(compat.launch_op()), (list(map(session.mode.to_spec_tensor, tensors)),), {})


def launch_on_copies(session: Session, *args: Any, kwargs: Any, tensors_to_clone: Sequence[str], **options: Any) -> Any:
    """The functional form that AOTAutograd makes. It returns the copies by name."""
    copies = {name: _copy_with_strides(kwargs[name]) for name in tensors_to_clone}
    launch(session, kwargs=copies)
    return copies


def _run(session: Session, original: Any, kernel: Any, *args: Any, warmup: bool = False, **kwargs: Any) -> None:
    if not warmup:
        launch(session, kwargs=(args, kwargs))


def _next_power_of_2(session: Session, original: Any, n: Any) -> Any:
    """Triton's own works on bits, which would pin the size. This holds it between two powers."""
    if not isinstance(n, torch.SymInt) or n <= 0:
        return original(int(n) if isinstance(n, torch.SymInt) else n)
    power = 1
    while power < n:
        power *= 2
    return power


def _copy_with_strides(x: Any) -> Any:
    length = to_torch(x.spec.storage_offset + storage_span(x.spec))
    return x.new_empty((length,)).as_strided(x.shape, x.stride(), x.storage_offset())


_RUN, _NEXT_POWER_OF_2 = on_device(_run), on_device(_next_power_of_2)


def feature() -> Feature:
    return Feature(
        "Triton",
        _changes,
        refusals=lambda refuse: refusing(sys.modules["triton"].KernelInterface, "__getitem__")(refuse),
    )
