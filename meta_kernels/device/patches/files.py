"""A trace writes no checkpoint, since one would have no values and might replace one that has."""

from __future__ import annotations

import contextlib
from typing import Any

from meta_kernels.compat import serialization
from meta_kernels.compat.patching import Change, Patch
from meta_kernels.device.session import Session
from meta_kernels.device.threads import on_device


def changes() -> list[Change]:
    """These lie below `torch.save`, which the code may have imported by name."""
    return [
        Patch(*serialization.OPEN_ZIP, on_device(lambda *_: contextlib.nullcontext())),
        Patch(*serialization.OPEN_FILE, on_device(_open_only_to_read)),
        *[Patch(*site, on_device(lambda *_, **__: None)) for site in serialization.WRITERS],
    ]


def _open_only_to_read(session: Session, original: Any, file: Any, mode: str) -> Any:
    return contextlib.nullcontext() if "w" in mode else original(file, mode)
