"""Undoes what traced code does to objects that outlive the trace."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from itertools import chain
from types import CodeType, FunctionType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch.nn import Module

from meta_kernels.compat import tensors as compat
from meta_kernels.compat.patching import Rollback
from meta_kernels.device.files import bypasses
from meta_kernels.device.patches.classes import shadow
from meta_kernels.device.state.frames import is_own_code
from meta_kernels.program.interpreter import for_real
from meta_kernels.tracing.source.outputs import only_appends
from meta_kernels.tracing.state import reach, snapshots
from meta_kernels.tracing.state.generators import Generators
from meta_kernels.tracing.state.positions import Positions
from meta_kernels.tracing.state.snapshots import Undo
from meta_kernels.tracing.state.type_checks import watch_identity

Mention = tuple[CodeType, str]  # a function, and its name for a variable
_LEAST_ADDRESS = 1 << 16


class UndoLog:
    def __init__(self) -> None:
        self.generators, self.positions = Generators(), Positions()
        self.keeps_outputs = True  # what the code has appended to its own lists, unless it is to run again
        self.modules: list[Module] = []  # those that were reached, nearest first
        self._seen: dict[int, Any] = {}
        self._undos: list[Undo] = []
        self._names: dict[int, set[str]] = {}  # by the id of a module's globals: those that reached functions mention
        self._lists: dict[int, tuple[list[Any], int, Undo, list[Mention]]] = {}  # those that variables hold
        self._lengths: list[tuple[dict[str, Any], int]] = []  # of dicts that may gain a name unseen
        self._values: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()  # real storages, and copies of them
        self._classes: list[tuple[Any, type]] = []
        self._shadows = Rollback()
        self._large_ints: set[int] | None = None

    def skip(self, module: Module) -> None:
        """For one that the traced code made. It is not held, or its tensors would never be freed."""
        self._seen[id(module)] = None

    def keep(self, root: Any) -> None:
        """An object, and all that can be reached from it."""
        if id(root) in self._seen:
            return
        if not self._seen:
            self.positions.find_workers()
        if isinstance(root, Module) and not reach.is_built(root):  # the traced code is making it
            self.skip(root)
        most = len(self._seen) + reach.MOST
        for level in reach.walk(root, self._seen):
            self.modules += level.modules
            self._classes += zip(level.modules, map(type, level.modules), strict=True)
            self._undos += snapshots.of_modules(level) if level.modules else ()
            attributes = list(map(vars, level.tensors))
            self._lengths += zip(attributes, map(len, attributes), strict=True)
            self.positions.watch_shared(chain(map(vars, level.modules), level.others))
            for value in level.others:
                self._keep_object(value)
        self.positions.has_unwalked |= len(self._seen) >= most

    def has_reached(self, value: Any) -> bool:
        return id(value) in self._seen

    def mentions(self, name: str) -> bool:
        """Whether a function that was reached does."""
        return any(name in names for names in self._names.values())

    def large_ints(self) -> set[int]:
        """Those in the objects that were reached, and large enough to be addresses."""
        if self._large_ints is None:
            held = [x for value in self._seen.values() for x in reach.atoms(value)]
            self._large_ints = {x for x in held if type(x) is int and x > _LEAST_ADDRESS}
        return self._large_ints

    def keep_container(self, container: Any) -> None:
        """Not what it holds."""
        self._undos.append(snapshots.of_container(container))

    def keep_values(self, real: torch.Tensor) -> None:
        """Before code on the host writes it. Most such tensors are made there, and soon dropped."""
        with for_real():
            storage = real.untyped_storage() if real.layout is torch.strided else None
            if storage is not None and storage not in self._values:
                self._values[storage] = storage.clone()

    def keep_class(self, owner: object) -> None:
        self._classes.append((owner, type(owner)))

    def restore(self) -> None:
        self._shadows.run()
        with compat.without_torch_function():
            shared = self.positions.snapshots_of_shared()
            for held, length, undo, mentions in self._lists.values():
                if (
                    len(held) <= length
                    or not self.keeps_outputs
                    or not all(only_appends(*mention) for mention in mentions)
                ):
                    undo()
            for undo in reversed(self._undos):
                undo()
            for redo in shared:
                redo()
            for attributes, length in self._lengths:
                for name in list(attributes)[length:] if len(attributes) > length else ():
                    del attributes[name]
            for owner, kind in reversed(self._classes):
                if type(owner) is not kind:
                    owner.__class__ = kind
        with for_real():
            for storage, saved in list(self._values.items()):
                if storage.nbytes() == saved.nbytes():
                    storage.copy_(saved)
            self.generators.restore()
        vars(self).update(vars(UndoLog()))

    def _keep_object(self, value: Any) -> None:
        kind = type(value)
        if bypasses.may_get_past(value):
            bypasses.watch()
        elif kind is FunctionType:
            self._keep_variables(value)
        elif issubclass(kind, type):
            self._keep_namespaces(value)
        else:
            is_left = reach.is_array(kind) and self.positions.is_shared(value)
            self.positions.has_unwalked |= reach.has_unwalked(value)
            if not is_left and (undo := snapshots.of_value(value)):
                self._undos.append(undo)
            if kind not in reach.CONTAINERS:
                self.generators.watch(value)
                self.keep_class(value)
                self.positions.watch(value)

    def _keep_variables(self, function: FunctionType) -> None:
        code = function.__code__
        if not is_own_code(code.co_filename):
            return
        self._undos += map(snapshots.of_cell, function.__closure__ or ())
        self._undos += [snapshots.of_attribute(*each) for each in reach.assigned_attributes(function)]
        self._keep_globals(function.__globals__, reach.names_in(code))
        for builtin in (isinstance, type):
            if builtin.__name__ in reach.names_in(code):
                shadow(function.__globals__, builtin, self._shadows)
        watch_identity(code, self._shadows)
        variables = reach.variables(function)
        self.positions.watch_shared(chain(function.__closure__ or (), variables.values(), [function.__globals__]))
        for name, value in variables.items():
            if type(value) is list:
                self.positions.has_unwalked |= reach.has_unwalked(value)
                if id(value) not in self._lists:
                    self._lists[id(value)] = value, len(value), snapshots.of_container(value), []
                self._lists[id(value)][3].append((code, name))
            elif isinstance(value, ModuleType) and is_own_code(vars(value).get("__file__")):
                self._keep_globals(vars(value), reach.names_in(code))

    def _keep_namespaces(self, kind: type) -> None:
        """An installed package may rightly remember what it has set up, so it loses only stand-ins."""
        if reach.is_own_class(kind) or reach.is_made_on_the_fly(kind):
            self._undos.append(snapshots.of_names(kind, [name for name in vars(kind) if name[:2] != "__"]))
        elif reach.is_plain(kind) and not kind.__module__.startswith("torch."):
            self._undos.append(snapshots.of_names(kind, ()))
            self._keep_globals(vars(sys.modules[kind.__module__]), ())

    def _keep_globals(self, namespace: dict[str, Any], names: Iterable[str]) -> None:
        if id(namespace) not in self._names:
            self._undos.append(snapshots.of_names(namespace, self._names.setdefault(id(namespace), set())))
        self._names[id(namespace)].update(name for name in names if name not in ("isinstance", "type"))  # see `shadow`
