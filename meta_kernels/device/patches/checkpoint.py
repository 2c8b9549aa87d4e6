"""Has `torch.utils.checkpoint` restore the GPU's generator, and lets its calls be replayed."""

from __future__ import annotations

from typing import Any

import torch

from meta_kernels.compat import checkpoint as compat
from meta_kernels.compat.features import Feature, switched_off
from meta_kernels.compat.patching import Change, Patch
from meta_kernels.device.session import Session
from meta_kernels.device.threads import on_device


def _checkpoint(session: Session, original: Any, /, *args: Any, **kwargs: Any) -> Any:
    if session.blocks and args and compat.is_plain(kwargs):
        args = session.blocks.checkpointed(args[0]), *args[1:]
    return original(*args, **kwargs)


def _device_module(session: Session, original: Any, *args: Any) -> Any:
    return compat.StartedCuda() if (module := original(*args)) is torch.cuda else module


def _changes() -> list[Change]:
    return [compat.patch(on_device(_checkpoint)), Patch(*compat.device_module_site(), on_device(_device_module))]


def feature() -> Feature:
    return Feature("The replay of checkpoints, and of their draws", _changes, compat.test_patch, switched_off)
