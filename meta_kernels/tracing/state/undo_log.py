"""Undoes what traced code does to objects that outlive the trace: modules, optimizers and real gradients."""

from __future__ import annotations

from collections import deque
from typing import Any

import torch

from meta_kernels.compat import tensors as compat
from meta_kernels.tensors.sizes import SYMBOLIC_TYPES
from meta_kernels.tensors.tensor import SpecTensor
from meta_kernels.tensors.trees import attributes_of

_OF_EVERY_MODULE = frozenset(vars(torch.nn.Module()))
_CONTAINERS = (dict, list, set, deque)
_PLAIN = frozenset({int, float, bool, str, type(None), torch.Tensor, torch.nn.Parameter})
_DEPTH = 5  # of containers and objects inside each other

Snapshot = tuple[Any, Any]  # a container, and a copy of its contents


class UndoLog:
    def __init__(self) -> None:
        self._seen: dict[int, object] = {}
        self._snapshots: list[Snapshot] = []
        # Other objects, such as a cache or a logger, are put back only if they were given a stand-in.
        self._objects: list[list[Snapshot]] = []
        self._classes: list[tuple[Any, type]] = []
        self._grads: list[tuple[torch.Tensor, torch.Tensor | None]] = []

    def skip(self, owner: object) -> None:
        """For an object that the traced code made."""
        self._is_new(owner)

    def keep_module(self, module: torch.nn.Module) -> None:
        """Before its attributes, members or hooks change."""
        if self._is_new(module):
            self.keep_class(module)
            self.keep_holdings(module)
            attributes = vars(module)
            own = [attributes[name] for name in _OF_EVERY_MODULE if isinstance(attributes.get(name), _CONTAINERS)]
            self._snapshots += map(_snapshot, (attributes, *own))

    def keep_holdings(self, module: torch.nn.Module) -> None:
        """Before it runs, since nothing tells of an append to one of its lists."""
        attributes = vars(module)
        for name in attributes.keys() - _OF_EVERY_MODULE:
            if type(attributes[name]) not in _PLAIN:
                self.keep(attributes[name])

    def keep(self, value: Any, into: list[Snapshot] | None = None, depth: int = _DEPTH) -> None:
        """The containers in a value."""
        if isinstance(value, _CONTAINERS):
            if depth and self._is_new(value):
                (self._snapshots if into is None else into).append(_snapshot(value))
                for item in _members(value):
                    if type(item) not in _PLAIN:
                        self.keep(item, into, depth - 1)
        elif (attributes := attributes_of(value)) is not None and id(attributes) not in self._seen:
            if into is None:
                self._objects.append(into := [])
            self.keep(attributes, into, depth)

    def keep_optimizer(self, optimizer: torch.optim.Optimizer) -> None:
        if self._is_new(optimizer):
            dicts = (vars(optimizer), optimizer.state, *optimizer.state.values(), *optimizer.param_groups)
            self._snapshots += map(_snapshot, dicts)

    def keep_attributes(self, owner: object) -> None:
        if self._is_new(owner):
            self._snapshots.append(_snapshot(vars(owner)))

    def keep_class(self, owner: object) -> None:
        self._classes.append((owner, type(owner)))

    def keep_grad(self, tensor: torch.Tensor) -> None:
        self._grads.append((tensor, tensor.grad))

    def restore(self) -> None:
        spoilt = [group for group in self._objects if any(_has_stand_in(live) for live, _ in group)]
        for live, saved in [*(snapshot for group in spoilt for snapshot in group), *reversed(self._snapshots)]:
            _put_back(live, saved)
        with compat.without_torch_function():
            for owner, kind in reversed(self._classes):
                if type(owner) is not kind:
                    owner.__class__ = kind
            for tensor, grad in self._grads:
                if tensor.grad is not grad:
                    tensor.grad = grad
        self._seen, self._snapshots, self._objects, self._classes, self._grads = {}, [], [], [], []

    def _is_new(self, owner: object) -> bool:
        is_new = id(owner) not in self._seen
        self._seen[id(owner)] = owner
        return is_new


def _members(container: Any) -> list[Any]:
    return list(container.values() if isinstance(container, dict) else container)


def _snapshot(container: Any) -> Snapshot:
    return container, dict(container) if isinstance(container, dict) else list(container)


def _has_stand_in(container: Any) -> bool:
    return any(
        type(item) is SpecTensor or type(item) in SYMBOLIC_TYPES or (type(item) is tuple and _has_stand_in(item))
        for item in _members(container)
    )


def _put_back(live: Any, saved: Any) -> None:
    if isinstance(live, dict):
        # Entry by entry, since another thread may be running the same module.
        for key in [key for key in list(live) if key not in saved]:
            live.pop(key, None)
        for key, value in saved.items():
            if key not in live or live[key] is not value:
                live[key] = value
    elif list(map(id, live)) != list(map(id, saved)):
        live.clear()
        (live.update if isinstance(live, set) else live.extend)(saved)
