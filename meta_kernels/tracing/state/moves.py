"""`device=`: what `module.to(device)` would do beyond moving parameters, which their stand-ins do unasked."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterator
from typing import Any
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

    def move_reachable(self, *values: Any) -> None:
        """The code may use a module without calling it, as in `metric.update(x)`."""
        modules = reachable_modules(*values)
        inner = (
            {id(child) for module in modules for child in module.modules() if child is not module}
            if modules[1:]
            else ()
        )
        for module in modules:
            if id(module) not in inner:
                self.move(module)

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


def reachable_modules(*values: Any) -> list[Module]:
    return [module for value in values for module in _modules_in(value, 3)]


def _overrides(kind: type, name: str) -> bool:
    return not str(getattr(getattr(kind, name), "__module__", "")).startswith(("torch.", "meta_kernels."))


def _modules_in(value: Any, depth: int) -> Iterator[Module]:
    if isinstance(value, Module):
        yield value
        return
    parts: Any = ()
    if isinstance(value, (list, tuple, dict)):
        parts = list(value.values() if isinstance(value, dict) else value)[:64]
    elif isinstance(value, functools.partial):
        parts = value.func, *value.args, *value.keywords.values()
    elif inspect.ismethod(value):
        owner = value.__self__
        parts = (owner,) if isinstance(owner, Module) else getattr(owner, "__dict__", {}).values()
    elif inspect.isfunction(value):
        cells = [x for cell in value.__closure__ or () for x in _contents(cell)]
        named = [value.__globals__.get(name) for name in value.__code__.co_names]
        parts = *cells, *named, *(value.__defaults__ or ())
    for part in parts if depth else ():
        yield from _modules_in(part, depth - 1)


def _contents(cell: Any) -> list[Any]:
    try:
        return [cell.cell_contents]
    except ValueError:  # it has no value yet
        return []
