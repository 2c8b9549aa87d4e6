"""A `DeviceMesh` works out ranks with small tensors, and outlives a trace in caches. So its tensors are real."""

from __future__ import annotations

from typing import Any

from meta_kernels.compat import distributed as compat
from meta_kernels.compat.features import Feature
from meta_kernels.compat.patching import Change, Patch
from meta_kernels.compat.tensors import plain_kernels, without_torch_function
from meta_kernels.device.session import Session
from meta_kernels.device.threads import on_device, refusing
from meta_kernels.program import values
from meta_kernels.tensors.tensor import SpecTensor
from symbolic import Undecided


def _changes() -> list[Change]:
    mesh, methods = compat.mesh_methods()
    return [
        *[Patch(mesh, name, on_device(_for_real)) for name in methods],
        Patch(mesh, "mesh", lambda read: property(on_device(_for_real)(read.fget))),
    ]


def _for_real(session: Session, original: Any, /, *args: Any, **kwargs: Any) -> Any:
    def real(value: Any) -> Any:
        if type(value) is not SpecTensor:
            return value
        if (ranks := values.pinned(session.log.run, value.record)) is None:
            raise Undecided(f"a DeviceMesh needs the values of {value.spec}")
        return ranks

    args, kwargs = tuple(map(real, args)), {name: real(value) for name, value in kwargs.items()}
    with without_torch_function(), plain_kernels():
        return original(*args, **kwargs)


FEATURE = Feature(
    "DeviceMesh", _changes, refusals=lambda refuse: refusing(compat.mesh_methods()[0], "__init__")(refuse)
)
