"""Which devices may meet in one call. A rule's policy runs only when its tensors are on more than one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NoReturn, TypeAlias

import torch

from meta_kernels.core.errors import refusal
from meta_kernels.core.spec import CPU, TensorSpec

Named: TypeAlias = tuple[str, TensorSpec]  # a member of a list is named like `tensors[2]`
DevicePolicy: TypeAlias = Callable[[Sequence[Named]], None]


def same_device(tensors: Sequence[Named]) -> None:
    """The default: every tensor is on one device."""
    for other in tensors[1:]:
        if other[1].device is not tensors[0][1].device:
            refuse_devices(tensors[0], other)


def any_device(tensors: Sequence[Named]) -> None:
    """The rule checks for itself."""


def cpu_scalar(*names: str) -> DevicePolicy:
    """One 0-dim CPU tensor may stand beside GPU tensors: as any argument, or as one of those named."""

    def policy(tensors: Sequence[Named]) -> None:
        scalars = [at for at, (name, x) in enumerate(tensors) if is_cpu_scalar(x) and (not names or name in names)]
        same_device([named for at, named in enumerate(tensors) if at not in scalars[:1]])

    return policy


def is_cpu_scalar(x: TensorSpec) -> bool:
    return x.device is CPU and not x.shape


def common_device(*tensors: TensorSpec) -> torch.device:
    """Where a mixed call runs: on the first device that is not the CPU."""
    for x in tensors:
        if x.device is not CPU:
            return x.device
    return CPU


def refuse_devices(a: Named, b: Named) -> NoReturn:
    raise _mismatch((a[0], a[1].device, b[0], b[1].device))  # a local would tie the error to its own traceback


def _mismatch(values: tuple[object, ...]) -> Exception:
    reason = "expected all tensors on the same device, but {} is on {} and {} is on {}"
    error = refusal(reason.format(*values), values=values)
    error.eager_start = "Expected all tensors to be on the same device"
    return error
