"""Undoes what traced code does to objects that outlive the trace: modules, optimizers, caches and real gradients."""

from __future__ import annotations

import gc
import operator
import sys
from collections import deque
from collections.abc import Iterable
from functools import lru_cache, partial
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

import torch

from meta_kernels.compat import tensors as compat
from meta_kernels.program.interpreter import for_real
from meta_kernels.tensors.sizes import SYMBOLIC_TYPES
from meta_kernels.tensors.subclasses import spec_tensors_in
from meta_kernels.tensors.trees import attributes_of
from meta_kernels.tracing.state.generators import Generators

_OF_EVERY_MODULE = frozenset(vars(torch.nn.Module()))
_CONTAINERS = (dict, list, set, deque)
_PLAIN = frozenset({int, float, bool, str, type(None), torch.Tensor, torch.nn.Parameter})
_DEPTH = 5  # of containers and objects inside each other
_LARGE = 10_000  # members; a larger container of some other object is data, and is not copied

LruCache: Any = type(lru_cache(len))
Snapshot = tuple[Any, Any]  # a container, and a copy of its contents


class UndoLog:
    def __init__(self) -> None:
        self.generators = Generators()
        self._seen: dict[int, object] = {}
        self._trees: set[int] = set()
        self._snapshots: list[Snapshot] = []
        # Other objects, such as a cache or a logger, are put back only if they were given a stand-in.
        self._objects: list[list[Snapshot]] = []
        self._namespaces: list[Snapshot] = []  # of these, only the names that were given a stand-in are put back
        self._caches: list[Any] = []
        self._cells: list[tuple[CellType, Any]] = []
        self._lengths: list[tuple[dict[str, Any], int]] = []  # `cached_property` calls no setter
        self._generator: tuple[int, torch.Tensor] | None = None  # its seed and state
        self._values: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()  # real storages, and copies of them
        self.has_drawn = False  # from torch's generator, for real
        self._classes: list[tuple[Any, type]] = []

    def skip(self, owner: object) -> None:
        """For an object that the traced code made. It is not held, or its tensors would never be freed."""
        self._seen[id(owner)] = self._seen[id(vars(owner))] = None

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
        if id(attributes) not in self._seen:
            self._seen[id(attributes)] = attributes
            self._lengths.append((attributes, len(attributes)))
            if id(type(module)) not in self._seen:
                self._keep_class_and_globals(type(module))
            if len(attributes) > len(_OF_EVERY_MODULE):
                for name, value in attributes.items():
                    if name not in _OF_EVERY_MODULE and type(value) not in _PLAIN:
                        self.keep(value)

    def keep(self, value: Any, into: list[Snapshot] | None = None, depth: int = _DEPTH) -> None:
        """The containers in a value. Those that go `into` a list are put back only if one is given a stand-in."""
        self.generators.watch((value,))
        if isinstance(value, _CONTAINERS):
            if depth and (into is None or len(value) <= _LARGE) and self._is_new(value):
                (self._snapshots if into is None else into).append(_snapshot(value))
                for item in _members(value):
                    if type(item) not in _PLAIN:
                        self.keep(item, into, depth - 1)
        elif (attributes := attributes_of(value)) is not None and id(attributes) not in self._seen:
            if into is None:
                self._objects.append(into := [])
            self._keep_class_and_globals(type(value))
            self.keep(attributes, into, depth)

    def keep_tree(self, modules: list[torch.nn.Module]) -> None:
        """A module and all that are under it, any of which may be used without being called."""
        self._trees.update(map(id, modules[:1]))
        for module in modules:
            if not is_built_in(type(module)):
                self.keep_holdings(module)

    def keep_reachable(self, value: Any, depth: int = _DEPTH) -> None:
        """What a function can get at without being passed it: its `self`, closure, defaults and globals."""
        if type(value) in _PLAIN or not depth or isinstance(value, (ModuleType, torch.Tensor)):
            return
        self.generators.watch((value,))
        if isinstance(value, torch.nn.Module):
            if id(value) not in self._trees:
                self.keep_tree(list(value.modules()))
        elif isinstance(value, dict):
            self._objects.append(group := list[Snapshot]())
            self.keep(value, group)
        elif isinstance(value, LruCache):
            self._caches.append(value)
        elif isinstance(value, type):
            self._keep_class_and_globals(value)
        elif not isinstance(value, list):  # a list that a function appends to is how it hands things out
            for part in self._parts(value):
                self.keep_reachable(part, depth - 1)

    def _parts(self, value: Any) -> Iterable[Any]:
        if isinstance(value, (tuple, partial, MethodType)):
            return (value.__self__, value.__func__) if isinstance(value, MethodType) else _arguments(value)
        if not isinstance(value, FunctionType):
            if not _is_library(type(value)) and type(attributes := getattr(value, "__dict__", None)) is dict:
                self._objects.append(group := list[Snapshot]())
                self._keep_class_and_globals(type(value))
                self.keep(attributes, group)
                return [x for x in attributes.values() if isinstance(x, torch.nn.Module)]
            return ()
        if _is_library(value) or not self._is_new(value):
            return [getattr(value, "__wrapped__", None)]  # as under `torch.no_grad()`
        self._keep_namespace(value.__globals__)
        cells = [(cell, _contents(cell)) for cell in value.__closure__ or ()]
        self._cells += cells
        named = [value.__globals__.get(name) for name in value.__code__.co_names]
        return [*[contents for _, contents in cells], *(value.__defaults__ or ()), *named]

    def _keep_class_and_globals(self, kind: type) -> None:
        if not _is_library(kind) and id(kind) not in self._seen:
            self._keep_namespace(kind)
            if home := sys.modules.get(kind.__module__):
                self._keep_namespace(vars(home))

    def _keep_namespace(self, owner: type | dict[str, Any]) -> None:
        if self._is_new(owner):
            self._namespaces.append((owner, dict(vars(owner) if isinstance(owner, type) else owner)))
            self.generators.watch(self._namespaces[-1][1].values())

    def keep_optimizer(self, optimizer: torch.optim.Optimizer) -> None:
        if self._is_new(optimizer):
            dicts = (vars(optimizer), optimizer.state, *optimizer.state.values(), *optimizer.param_groups)
            self._snapshots += map(_snapshot, dicts)

    def keep_attributes(self, owner: object) -> None:
        if self._is_new(owner):
            self._snapshots.append(_snapshot(vars(owner)))

    def keep_generator(self) -> None:
        """The code may seed it."""
        with compat.without_torch_function(), compat.without_dispatch_modes():
            self._generator = torch.initial_seed(), torch.get_rng_state()

    def keep_values(self, real: torch.Tensor) -> None:
        """Before code on the host writes it. Most such tensors are made there, and soon dropped."""
        with for_real():
            storage = real.untyped_storage() if real.layout is torch.strided else None
            if storage is not None and storage not in self._values:
                self._values[storage] = storage.clone()

    def keep_class(self, owner: object) -> None:
        self._classes.append((owner, type(owner)))

    def restore(self) -> None:
        spoilt = [group for group in self._objects if any(_has_stand_in(live) for live, _ in group)]
        for live, saved in [*(snapshot for group in spoilt for snapshot in group), *reversed(self._snapshots)]:
            _put_back(live, saved)
        for attributes, length in self._lengths:
            if len(attributes) > length:
                for name in list(attributes)[length:]:
                    del attributes[name]
        for owner, saved in self._namespaces:
            _put_names_back(owner, saved)
            self._caches += [x for name, x in saved.items() if type(x) in (LruCache, dict) and name[:2] != "__"]
        for cache in self._caches:
            _forget_stand_ins(cache)
        for cell, contents in self._cells:
            if _is_stand_in(_contents(cell)):
                cell.cell_contents = contents
        with compat.without_torch_function():
            for owner, kind in reversed(self._classes):
                if type(owner) is not kind:
                    owner.__class__ = kind
        with for_real():
            for storage, saved in list(self._values.items()):
                if storage.nbytes() == saved.nbytes():
                    storage.copy_(saved)
        # Otherwise another thread may rightly have drawn.
        if self._generator and (self.has_drawn or self._generator[0] != torch.initial_seed()):
            with compat.without_torch_function(), compat.without_dispatch_modes():
                torch.set_rng_state(self._generator[1])
        vars(self).update(vars(UndoLog()))

    def _is_new(self, owner: object) -> bool:
        is_new = id(owner) not in self._seen
        if is_new:
            self._seen[id(owner)] = owner
        return is_new


def is_built_in(kind: type) -> bool:
    """torch's own modules keep no state but their members."""
    return kind.__module__.startswith("torch.nn.")


def _members(container: Any) -> list[Any]:
    return list(container.values() if isinstance(container, dict) else container)


def _snapshot(container: Any) -> Snapshot:
    return container, dict(container) if isinstance(container, dict) else list(container)


def _arguments(value: Any) -> Iterable[Any]:
    return (value.func, *value.args, *value.keywords.values()) if isinstance(value, partial) else value[:_LARGE]


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # the variable has no value yet
        return None


def _is_library(value: Any) -> bool:
    return str(value.__module__).partition(".")[0] in ("torch", "meta_kernels", "symbolic", "builtins", "logging")


def _is_stand_in(item: Any) -> bool:
    if isinstance(item, torch.Tensor):
        return type(item) not in _PLAIN and bool(spec_tensors_in(item))
    return type(item) in SYMBOLIC_TYPES or (isinstance(item, tuple) and _has_stand_in(item))


def _has_stand_in(container: Any) -> bool:
    return any(map(_is_stand_in, _members(container)))


def _forget_stand_ins(cache: Any) -> None:
    """For an `lru_cache` or a global dict, which no snapshot covers."""
    if type(cache) is dict:
        for key in [key for key, value in list(cache.items()) if _is_stand_in(value)] if len(cache) <= _LARGE else ():
            del cache[key]
    elif any(_is_stand_in(x) or (type(x) is dict and _has_stand_in(x)) for x in gc.get_referents(cache)):
        cache.cache_clear()


def _put_names_back(owner: Any, saved: dict[str, Any]) -> None:
    is_class = isinstance(owner, type)
    for name, value in list((vars(owner) if is_class else owner).items()):
        if value is not saved.get(name) and _is_stand_in(value):
            if name in saved:
                (setattr if is_class else operator.setitem)(owner, name, saved[name])
            else:
                (delattr if is_class else operator.delitem)(owner, name)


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
