"""Finds the reads of a footprint: from a call's arguments, by the names on the lines that ran."""

from __future__ import annotations

import builtins
import sys
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from enum import Enum
from functools import partial
from operator import attrgetter, call, getitem, itemgetter
from types import BuiltinFunctionType, CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import torch
from torch.nn import Module

from meta_kernels.compat import replay as compat
from meta_kernels.compat.patching import namespace_of
from meta_kernels.device.replay import inert
from meta_kernels.device.replay.inert import ATOMS, Refused
from meta_kernels.device.replay.watch import NOTED, Lines, is_watched
from meta_kernels.tensors.sizes import SYMBOLIC_TYPES
from meta_kernels.tensors.tensor import SpecTensor

TENSORS = frozenset({torch.Tensor, torch.nn.Parameter, SpecTensor})
_ABSENT = type("Absent", (), {})()
_MOST_READS = 20_000
_KEYS, _TEXTS = frozenset({str, bytes, int}), frozenset({str, bytes})
_OBJECT_BASES = frozenset({object, dict, OrderedDict, list, tuple, threading.local})
_symbol_of = attrgetter("node.value")
# The parts of the objects of Python's own that only hold others.
_PARTS: dict[type, Callable[[Any], tuple[Any, ...]]] = {
    slice: attrgetter("start", "stop", "step"),
    MethodType: attrgetter("__func__", "__self__"),
    partial: attrgetter("func", "args", "keywords"),
    property: attrgetter("fget", "fset", "fdel"),
    classmethod: lambda method: (method.__func__,),
    staticmethod: lambda method: (method.__func__,),
    set: tuple,
    frozenset: tuple,
    torch.Size: tuple,
    ContextVar: lambda variable: (variable.get(_ABSENT),),
    inert.LruCache: inert.cached_results,
}
# A tensor leads to these without any name of theirs on a line.
_TORCHS_NAMESPACES = namespace_of(torch.Tensor), namespace_of(torch.nn.Parameter), vars(torch.nn.functional)
_hooks_of = itemgetter(*compat.HOOKS)
_attributes_of, _code_of, _globals_of = map(attrgetter, ("__dict__", "__code__", "__globals__"))
_contents_of = attrgetter("cell_contents")


# A function to call, the slots of its first arguments or else None, and the columns of its other arguments.
Reads = tuple[Callable[..., Any], list[int] | None, Sequence[Iterable[Any]]]


def _defaults_of(function: Any) -> tuple[Any, ...]:
    return *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()


def _cell(function: Any, at: int) -> Any:
    return function.__closure__[at].cell_contents


def _values(mapping: dict[Any, Any]) -> tuple[Any, ...]:
    return tuple(dict.values(mapping))


def _entries(mapping: dict[Any, Any]) -> tuple[Any, ...]:
    return *mapping, *mapping.values()


def _keys(mapping: Any) -> tuple[Any, ...]:
    return tuple(OrderedDict.keys(mapping) if issubclass(type(mapping), OrderedDict) else dict.keys(mapping))


def _own_attributes(value: Any) -> Any:
    """Past a `__getattribute__` of the program's."""
    return object.__getattribute__(value, "__dict__")


def read_level(values: list[Any], groups: list[Reads]) -> None:
    for function, slots, columns in groups:
        values += map(function, *columns) if slots is None else map(function, map(values.__getitem__, slots), *columns)


class Walk:
    """Goes level by level, so that a level's classes are checked before anything is read from its objects."""

    def __init__(self, lines: Lines) -> None:
        self._lines = lines
        self.names = frozenset(lines.asked).union(*[lines.names(code).attributes for code in lines.codes.values()])
        inert.check_names(self.names)
        inert.check_functional()
        self.names |= {*compat.MEMBERS}
        self.levels: list[tuple[list[type], list[Reads]]] = []
        self.atoms: list[int] = []  # the slots that must be equal
        self.pinned: list[int] = []  # those that must be the same object
        self.twice: dict[int, int] = {}  # those that must be the object of an earlier one
        self.hooks: list[int] = []  # those whose tables must all be empty
        self.tensors: list[int] = []
        self.slots: dict[int, int] = {}  # the first of each object, by its id
        self._classes: set[int] = set()
        self.unreached = set(lines.codes)
        self._next: dict[Any, list[tuple[Any, ...]]] = {}

    def run(self, values: list[Any]) -> None:
        visits: list[Callable[[Any, int], None]] = [self._visit] * len(values)
        while visits:
            start, self._next = len(values) - len(visits), {}
            for namespace in () if start else _TORCHS_NAMESPACES:
                self._then_fixed(self._atom, _values, namespace)
            for slot, visit in enumerate(visits, start):
                visit(values[slot], slot)
            groups = [_grouped(function, is_fixed, rows) for (function, is_fixed), rows in self._next.items()]
            self.levels.append((list(map(type, values[start:])), groups))
            visits = [row[0] for rows in self._next.values() for row in rows]
            if len(values) + len(visits) > _MOST_READS:
                raise Refused("it can get at too much")
            try:
                read_level(values, groups)
            except (LookupError, ValueError, AttributeError, TypeError) as error:  # such as an empty cell
                raise Refused(str(error)) from None

    def _then(self, visit: Any, function: Callable[..., Any], slot: int, *rest: Any) -> None:
        """Reads `function(the slot's value, *rest)` at the next level, and visits the result."""
        self._next.setdefault((function, False), []).append((visit, slot, *rest))

    def _then_fixed(self, visit: Any, function: Callable[..., Any], *args: Any) -> None:
        """The same for an object that every call shares, such as a class's namespace."""
        self._next.setdefault((function, True), []).append((visit, *args))

    def _atom(self, value: Any, slot: int) -> None:
        self.atoms.append(slot)

    def _pin(self, value: Any, slot: int) -> None:
        (self.atoms if type(value) in ATOMS else self.pinned).append(slot)

    def _visit(self, value: Any, slot: int) -> None:
        kind = type(value)
        if kind in ATOMS:
            self.atoms.append(slot)
            if kind is float and not value:  # -0.0 equals 0.0
                self._then(self._atom, float.hex, slot)
        elif kind is tuple:
            self._members(tuple, value, slot)
        elif kind in SYMBOLIC_TYPES:
            self._then(self._pin, _symbol_of, slot)
        elif value is _ABSENT:
            pass
        elif (first := self.slots.setdefault(id(value), slot)) != slot:
            self.twice[slot] = first
        else:
            self._object(value, slot, kind)

    def _object(self, value: Any, slot: int, kind: type) -> None:
        if kind in TENSORS:
            self.tensors.append(slot)
        elif kind in _PARTS:
            if kind in (MethodType, slice, torch.Size):  # these are made anew at will, and none can change
                del self.slots[id(value)]
            self._then(self._visit, _PARTS[kind], slot)
        elif kind is FunctionType:
            self._function(value, slot)
        elif inert.is_constant(value):
            self.pinned.append(slot)
        elif kind is BuiltinFunctionType:
            self.pinned.append(slot)
            if not inert.is_pure_builtin(value):
                inert.check_setting(value)
                self._then_fixed(self._visit, call, value)
        elif issubclass(kind, type):
            self.pinned.append(slot)
            inert.check_class(value)
            self._class(value)
        elif issubclass(kind, ModuleType):
            self.pinned.append(slot)
            self._namespace(_own_attributes(value), ("__getattr__",))
            self._class(kind)
        else:
            self._instance(value, slot, kind)

    def _members(self, base: Any, value: Any, slot: int) -> None:
        read = getitem if type(value) is base else base.__getitem__
        self._then(self._atom, len if type(value) is base else base.__len__, slot)
        for at in range(base.__len__(value)):
            self._then(self._visit, read, slot, at)

    def _items(self, mapping: Any, slot: int) -> None:
        keys = tuple if type(mapping) in (dict, OrderedDict) else _keys
        if type(mapping) is dict and _TEXTS.issuperset(map(type, _entries(mapping))):
            self._then(self._atom, _entries, slot)
        elif _KEYS.issuperset(map(type, keys(mapping))):
            self._then(self._atom, keys, slot)
            for key in keys(mapping):
                self._then(self._visit, dict.get, slot, key, _ABSENT)
        else:
            self._then(self._visit, keys, slot)
            self._then(self._visit, _values, slot)

    def _attributes(self, attributes: dict[str, Any], slot: int) -> None:
        """Only those that the lines name count, so layers may differ in an index that they do not read."""
        self._then(self._atom, tuple, slot)
        for name in self.names.intersection(attributes):
            self._then(self._visit, dict.get, slot, name, _ABSENT)

    def _module_attributes(self, attributes: dict[str, Any], slot: int) -> None:
        self._attributes(attributes, slot)
        self._then(self._no_hooks, _hooks_of, slot)

    def _no_hooks(self, hooks: Any, slot: int) -> None:
        if any(hooks):
            raise Refused("a module has hooks")
        self.hooks.append(slot)

    def _instance(self, value: Any, slot: int, kind: type) -> None:
        if isinstance(kind, type(Enum)):
            self.pinned.append(slot)
        elif not _OBJECT_BASES.issuperset(inert.native_bases(kind)):
            raise Refused(f"the state of a {kind.__name__} does not show")
        if issubclass(kind, dict):
            self._items(value, slot)
        elif issubclass(kind, (list, tuple)):
            self._members(list if issubclass(kind, list) else tuple, value, slot)
        if kind in (dict, list):
            return
        self._class(kind)
        if issubclass(kind, threading.local):
            self._then(self._attributes, vars, slot)
        elif kind.__dictoffset__:
            is_plain = kind.__getattribute__ is Module.__getattribute__
            visit = self._module_attributes if issubclass(kind, Module) else self._attributes
            self._then(visit, _attributes_of if is_plain else _own_attributes, slot)
        for name in self.names if hasattr(kind, "__slots__") else ():
            if type(descriptor := getattr(kind, name, None)) is MemberDescriptorType:
                self._then(self._visit, descriptor.__get__, slot)

    def _class(self, kind: type) -> None:
        for each in (*kind.__mro__, type(kind)):
            if id(each) not in self._classes and inert.is_written_in_python(each):
                self._classes.add(id(each))
                inert.check_holds_no_tensor(each)
                self._namespace(namespace := namespace_of(each), [name for name in namespace if name[:2] == "__"])
                self._class(each)

    def _namespace(self, namespace: dict[str, Any], special: Iterable[str]) -> None:
        """Python calls a special method without its name on any line."""
        self._then_fixed(self._atom, len, namespace)
        named = [name for name in self.names if name in namespace and (name[:2] != "__" or name == "__wrapped__")]
        for name in [*named, *[name for name in special if self._has_run(namespace.get(name))]]:
            self._then_fixed(self._shared, dict.get, namespace, name, _ABSENT)

    def _has_run(self, method: Any) -> bool:
        function = method.__func__ if type(method) in (classmethod, staticmethod) else method
        return type(function) is FunctionType and id(function.__code__) in self._lines.codes

    def _shared(self, value: Any, slot: int) -> None:
        """For a member of a class or a module. A function there is one object for every call, which spares reads."""
        if type(value) is not FunctionType or id(value) in self.slots:
            return self._visit(value, slot)
        self.slots[id(value)] = slot
        self.pinned.append(slot)
        inert.check_holds_no_tensor(value)
        if self._is_run(value):
            are_atoms = ATOMS.issuperset(map(type, _defaults_of(value)))
            self._then_fixed(self._atom if are_atoms else self._visit, _defaults_of, value)
            for at in self._cells(value):
                self._then_fixed(self._shared, _contents_of, value.__closure__[at])  # type: ignore[index]
            self._variables(value)
        if is_watched(value.__code__):
            self._namespace(vars(value), ())

    def _function(self, function: FunctionType, slot: int) -> None:
        """Each layer may have its own, from one definition."""
        if self._is_run(function):
            self._then(self._pin, _globals_of, slot)
            self._then(self._visit, _defaults_of, slot)
            for at in self._cells(function):
                self._then(self._visit, _cell, slot, at)
            self._variables(function)
        if is_watched(function.__code__):
            self._then(self._pin, _code_of, slot)
            self._then(self._attributes, _attributes_of, slot)
        else:
            self.pinned.append(slot)

    def _is_run(self, function: FunctionType) -> bool:
        if not is_watched(function.__code__):
            inert.check_unwatched(function)
        return id(function.__code__) in self._lines.codes

    def _cells(self, function: FunctionType) -> list[int]:
        named = self._lines.names(function.__code__).cells
        return [at for at, name in enumerate(function.__code__.co_freevars) if name in named]

    def _variables(self, function: FunctionType) -> None:
        self._reach(function.__code__)
        names, namespace = self._lines.names(function.__code__), function.__globals__
        for name in names.globals:
            self._then_fixed(self._shared, dict.get, namespace, name, _ABSENT)
            if name not in namespace and name not in NOTED:
                self._then_fixed(self._shared, dict.get, vars(builtins), name, _ABSENT)
        for name in names.imports:
            if name not in sys.modules:
                raise Refused(f"it imports {name} by a relative name")
            for each in {name, name.partition(".")[0]}:
                self._then_fixed(self._shared, dict.get, sys.modules, each, _ABSENT)

    def _reach(self, code: CodeType) -> None:
        self.unreached.discard(id(code))
        for each in code.co_consts:
            if id(each) in self._lines.codes:
                self._reach(each)


def _grouped(function: Callable[..., Any], is_fixed: bool, rows: list[tuple[Any, ...]]) -> Reads:
    _, first, *columns = zip(*rows, strict=True)
    return (function, None, [first, *columns]) if is_fixed else (function, list(first), columns)
