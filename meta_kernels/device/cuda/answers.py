"""Tables of replacements for the functions of one module."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch

from meta_kernels.compat.patching import Patch
from meta_kernels.core.errors import UnsupportedOp
from meta_kernels.device.session import Session
from meta_kernels.device.threads import on_device
from meta_kernels.tensors.tensor import CURRENT_GPU, revealed, shown


def answers(owner: Any, table: Mapping[str, Callable[..., Any]]) -> list[Patch]:
    """Each answer gets the session before the call's own arguments. Not every release has each name."""
    return [
        Patch(owner, name, on_device(lambda session, _, /, *args, call=call, **kwargs: call(session, *args, **kwargs)))
        for names, call in table.items()
        for name in names.split()
        if hasattr(owner, name)
    ]


def built_by(kind: type, make: Callable[..., Any]) -> Patch:
    """For a class of Python's whose base would reach the driver. `make` gets the session and the arguments."""

    def build(session: Session, original: Any, cls: type, /, *args: Any, **kwargs: Any) -> Any:
        if not cls.__module__.startswith("torch."):
            raise UnsupportedOp(f"the virtual GPU has no subclass of {kind.__name__}, such as {cls.__name__}")
        return make(session, *args, **kwargs)

    return Patch(kind, "__new__", lambda new: staticmethod(on_device(build)(getattr(new, "__func__", new))))


def if_visible(answer: Callable[[Session], Any]) -> Callable[[Any], Any]:
    """For a question that has its usual answer until the program is told of a GPU."""

    def patched(session: Session, original: Any, *args: Any, **kwargs: Any) -> Any:
        return answer(session) if session.driver.is_visible else original(*args, **kwargs)

    return on_device(patched)


def nothing(*args: Any, **kwargs: Any) -> None:
    pass


def gpu(session: Session, device: Any = None) -> torch.device:
    """The GPU that an argument names; by default the current one."""
    device = device.idx if isinstance(device, torch.cuda.device) else device
    if device is None or (type(device) is int and device < 0):
        return session.driver.use(CURRENT_GPU.index)
    if (place := revealed(shown(device))).type != "cuda":
        raise ValueError(f"Expected a cuda device, but got: {device}")
    return session.driver.use(place.index)
