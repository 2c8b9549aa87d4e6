"""Stepping into `torch.utils.checkpoint.checkpoint`, to which programs hold references from before a run."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch._compile import _disable_dynamo

from meta_kernels.compat.patching import Patch, Replacement
from meta_kernels.compat.sites import Site

_BODY = "__dynamo_disable"  # its decorator keeps what it calls under this name, from the first call on


def _home() -> Any:
    return importlib.import_module("torch.utils.checkpoint")


@cache
def _body() -> Callable[..., Any]:
    undecorated = _home().checkpoint.__wrapped__
    return _disable_dynamo(lambda *args, **kwargs: undecorated(*args, **kwargs))


def device_module_site() -> Site:
    return _home(), "_get_device_module"


class StartedCuda:
    """`torch.cuda`, as it is once CUDA has started. Only then does a checkpoint keep the GPU's generator."""

    _initialized = True

    def __getattr__(self, name: str) -> Any:
        return getattr(torch.cuda, name)


def patch(replace: Replacement) -> Patch:
    return Patch(_home().checkpoint.__wrapped__, _BODY, lambda original: replace(original or _body()), adds=True)


def test_patch() -> bool:
    is_plain({"use_reentrant": False})
    return _BODY in _home().checkpoint.__code__.co_consts


def is_plain(options: dict[str, Any]) -> bool:
    """Whether a call with these keywords is not reentrant, and has the defaults otherwise."""
    home = _home()
    defaults = {"preserve_rng_state": True, **home.checkpoint.__wrapped__.__kwdefaults__, "use_reentrant": False}
    is_usual = "use_reentrant" in options and all(options.get(name, usual) is usual for name, usual in defaults.items())
    return is_usual and not home._checkpoint_debug_enabled and home._enable_checkpoint_early_stop is None


def plain(function: Callable[[], Any]) -> Any:
    """For a function whose draws do not matter."""
    return _body()(function, use_reentrant=False, preserve_rng_state=False)
