"""`device=`: what `module.to(device)` would do beyond moving parameters, which their stand-ins do unasked."""

from __future__ import annotations

from weakref import WeakValueDictionary

import torch
from torch.nn import Module

from meta_kernels.compat import sites


class Moves:
    def __init__(self, device: torch.device, buffers: set[int]) -> None:
        self._device = device
        self._modules: WeakValueDictionary[int, Module] = WeakValueDictionary()
        self.buffers = buffers  # the ids of those that count as moved
        self.is_moving = False

    def move(self, root: Module) -> None:
        if id(root) in self._modules:
            return
        members = list(root.modules())
        self._modules.update({id(module): module for module in members})
        self.buffers.update([id(x) for module in members for x in sites.buffers_of(module).values()])
        if _overrides(type(root), "to") or any(
            _overrides(kind, sites.MODULE_APPLY[1]) for kind in set(map(type, members))
        ):
            self.is_moving = True
            try:
                root.to(self._device)
            finally:
                self.is_moving = False


def _overrides(kind: type, name: str) -> bool:
    return not str(getattr(getattr(kind, name), "__module__", "")).startswith(("torch.", "meta_kernels."))


def roots(modules: list[Module]) -> list[Module]:
    """Those that are inside none of the others."""
    inner = {id(child) for module in modules for child in sites.members_of(module)[2].values()}
    return [module for module in modules if id(module) not in inner]
