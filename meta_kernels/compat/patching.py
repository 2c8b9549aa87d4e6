"""The one way in which torch is changed, and put back.

Ctrl-C can end Python code between any two steps. So an undoing is registered before its change is made, it does no
harm if it runs too early or twice, and whatever undoes is tried a second time.
"""

from __future__ import annotations

import ctypes
import functools
import gc
import os
import sys
import threading
from collections.abc import Callable, Iterable, Set
from dataclasses import dataclass
from itertools import groupby, repeat
from types import FunctionType, ModuleType
from typing import Any, TypeVar

_T = TypeVar("_T")
_ABSENT: Any = object()
_KEEP_ORIGINALS = ("posix", "_io", "meta_kernels.", "torch._C")  # the first two serve Python's imports

Replacement = Callable[[Any], Any]  # from the original attribute to what takes its place
Action = tuple[Callable[..., Any], tuple[Any, ...]]  # a function, and its arguments
_Plan = tuple[list[Any], list[Action], list[Action]]  # the originals, what replaces them, and what puts them back

# Python caches what it looks up in a class, and does not notice a write to `namespace_of` it.
forget_lookups = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("PyType_Modified", ctypes.pythonapi))


class Rollback:
    """Undoings, which run last first. Each must be idempotent."""

    def __init__(self) -> None:
        self._pending: list[Action] = []

    def add(self, undo: Callable[..., Any], *args: Any) -> None:
        self._pending.append((undo, args))

    def extend(self, undos: Iterable[Action]) -> None:
        self._pending += undos

    def run(self) -> None:
        try:
            while self._pending:
                undo, args = self._pending[-1]
                undo(*args)
                self._pending.pop()
        except BaseException:
            try:
                if self._pending:
                    undo, args = self._pending.pop()
                    undo(*args)
            finally:
                self.run()
            raise


def with_rollback(work: Callable[[Rollback], _T]) -> _T:
    """Calls `work`, and then undoes what it registered. A `with` statement can be interrupted before its exit runs."""
    rollback = Rollback()
    try:
        try:
            return work(rollback)
        finally:
            rollback.run()
    finally:
        rollback.run()


@dataclass(frozen=True)
class Patch:
    """Replaces `owner.name`. Only a patch that `adds` it may find it missing, and then `replace` gets None."""

    owner: Any
    name: str
    replace: Replacement
    adds: bool = False

    def check(self) -> None:
        if not self.adds and self.name not in vars(self.owner) and not hasattr(self.owner, self.name):
            home = getattr(self.owner, "__name__", self.owner)
            raise RuntimeError(f"this release of torch has no {home}.{self.name}, which meta_kernels must replace")

    def __call__(self, rollback: Rollback) -> None:
        self.check()
        owner, name = self.owner, self.name
        own = vars(owner).get(name, _ABSENT)
        original = getattr(owner, name, _ABSENT) if own is _ABSENT else own
        new = _replaced(self.replace, None if original is _ABSENT else original)
        _perform(*_actions([(owner, name, own, new)]), rollback)


def _actions(writes: Iterable[tuple[Any, str, Any, Any]]) -> tuple[list[Action], list[Action]]:
    """What takes each owner's attribute from the old value to the new, and the undoings."""
    actions, undos = list[Action](), list[Action]()
    direct: dict[Any, tuple[dict[str, Any], dict[str, Any]]] = {}
    for owner, name, old, new in writes:
        if _is_plain_write(owner, name, old, new):
            olds, news = direct.setdefault(owner, ({}, {}))
            olds[name], news[name] = old, new
        else:
            actions.append((setattr, (owner, name, new)))
            undos.append((_remove, (owner, name)) if old is _ABSENT else (setattr, (owner, name, old)))
    for owner, (olds, news) in direct.items():
        after: list[Action] = [(forget_lookups, (owner,))] if isinstance(owner, type) else []
        actions += [(namespace_of(owner).update, (news,)), *after]
        undos += [*after, (namespace_of(owner).update, (olds,))]
    return actions, undos


def _is_plain_write(owner: Any, name: str, old: Any, new: Any) -> bool:
    """For a special method, `setattr` would visit each subclass, to give it the C slot that it has already."""
    if isinstance(owner, type):
        return name[:2] == "__" and type(old) is type(new) is FunctionType
    return old is not _ABSENT and type(owner) is ModuleType


def _perform(actions: list[Action], undos: list[Action], rollback: Rollback) -> None:
    rollback.extend(undos)
    for function, args in actions:
        function(*args)


class Patches:
    """Patches in a row. Every trace makes hundreds, so a plan serves for as long as it finds the same originals."""

    def __init__(self, patches: Iterable[Patch]) -> None:
        self.patches = list(patches)
        self._namespaces = [namespace_of(patch.owner) for patch in self.patches]
        self._names = [patch.name for patch in self.patches]
        self._inheriting: list[Patch] = []
        self._planned: _Plan | None = None

    def __call__(self, rollback: Rollback) -> None:
        if self._planned and self._planned[0] == self._originals():
            _perform(*self._planned[1:], rollback)
        else:
            self._planned = self._plan(rollback)

    def _originals(self) -> list[Any]:
        inherited = [getattr(patch.owner, patch.name, None) for patch in self._inheriting]
        return [*map(dict.get, self._namespaces, self._names, repeat(_ABSENT)), *inherited]

    def _plan(self, rollback: Rollback) -> _Plan | None:
        """Makes the patches one by one, as one may replace another's work, and notes what that came to."""
        self._planned, self._inheriting = None, [each for each in self.patches if each.name not in vars(each.owner)]
        originals = self._originals()
        for patch in self.patches:
            patch(rollback)
        if any(patch.name not in vars(patch.owner) for patch in self._inheriting):  # its owner keeps it elsewhere
            return None
        writes = zip(self.patches, originals, self._originals(), strict=False)
        return originals, *_actions((patch.owner, patch.name, old, new) for patch, old, new in writes)


def in_rows(changes: Iterable[Change]) -> list[Change]:
    """The same changes, with each row of patches as one."""
    rows: Any = groupby(changes, lambda change: type(change) is Patch)
    return [each for is_patch, row in rows for each in ([Patches(row)] if is_patch else row)]


@functools.lru_cache(512)
def _replaced(replace: Replacement, original: Any) -> Any:
    return replace(original)


def namespace_of(owner: Any) -> dict[str, Any]:
    """For a class, the dict that `vars` only shows. Call `forget_lookups` after a write to that."""
    namespace: dict[str, Any] = gc.get_referents(vars(owner))[0] if isinstance(owner, type) else vars(owner)
    return namespace


def _remove(owner: Any, name: str) -> None:
    if name in vars(owner):
        delattr(owner, name)


def globals_of(module: Any) -> dict[str, Any]:
    """Empty for an entry of `sys.modules` that is no module. `vars` would load a lazy one."""
    return object.__getattribute__(module, "__dict__") if issubclass(type(module), ModuleType) else {}


class Everywhere(Patches):
    """Patches that also reach the other names that modules have for the originals, as after `from os import remove`."""

    def __init__(self, patches: Iterable[Patch]) -> None:
        super().__init__(patches)
        self._new: dict[int, Any] = {}  # by the id of the original
        self._homes = set(zip(map(id, self._namespaces), self._names, strict=True))
        self._aliases: dict[str, list[tuple[dict[str, Any], str]]] = {}  # by module
        self._found: list[tuple[dict[str, Any], str]] = []
        self._modules = 0

    def __call__(self, rollback: Rollback) -> None:
        super().__call__(rollback)
        wanted = self._new.keys()
        if self._modules != len(sys.modules):
            for name in list(sys.modules.keys() - self._aliases.keys()):
                self._aliases[name] = self._search(name, wanted)
            self._found = [alias for name, found in self._aliases.items() if name != "__main__" for alias in found]
            self._modules = len(sys.modules)
        for namespace, name in [*self._found, *self._search("__main__", wanted)]:
            if id(old := namespace.get(name)) in wanted:
                rollback.add(namespace.__setitem__, name, old)
                namespace[name] = self._new[id(old)]

    def _plan(self, rollback: Rollback) -> _Plan | None:
        self._held = [getattr(patch.owner, patch.name, None) for patch in self.patches]  # which keeps their ids
        plan = super()._plan(rollback)
        pairs = zip(self._held, self.patches, strict=True)
        self._new = {id(original): vars(patch.owner)[patch.name] for original, patch in pairs if callable(original)}
        return plan

    def _search(self, name: str, wanted: Set[int]) -> list[tuple[dict[str, Any], str]]:
        namespace = {} if name.startswith(_KEEP_ORIGINALS) else globals_of(sys.modules.get(name))
        if wanted.isdisjoint(map(id, list(namespace.values()))):
            return []
        keys = [key for key, value in list(namespace.items()) if id(value) in wanted]
        return [(namespace, key) for key in keys if (id(namespace), key) not in self._homes]


Change = Callable[[Rollback], None]  # such as a `Patch`


class SharedChanges:
    """Changes to the whole process, which last while any thread uses them. They go on top of those of `base`."""

    _lock: Any = threading.RLock()

    def __init__(self, changes: Callable[[], Iterable[Change]], base: SharedChanges | None = None) -> None:
        self._changes, self._base = changes, base
        self._above: SharedChanges | None = None
        if base:
            base._above = self
        self._rollback = Rollback()
        self._is_applied = False
        self.users: set[object] = set()

    def use(self, rollback: Rollback) -> None:
        """They last until `rollback` runs, at least."""
        if self._base:
            self._base.use(rollback)
        user = object()
        if not self._lock._is_owned():
            rollback.add(self._unlock)
        rollback.add(self._leave, user)
        with self._lock:
            self.users.add(user)
            self._apply()

    def without(self, work: Callable[[], None]) -> None:
        """Lifts the changes for `work`, and then makes them afresh. No other thread may be using them."""

        def lifted() -> None:
            self._is_applied = False
            try:
                self._rollback.run()
                work()
            finally:
                self._apply()

        with self._lock:
            self._above.without(lifted) if self._above else lifted()

    def _unlock(self) -> None:
        """In Python 3.14, Ctrl-C can fall between taking a lock and entering its block."""
        while self._lock._is_owned():
            self._lock.release()

    def _apply(self) -> None:
        if self.users and not self._is_applied:
            self._rollback.run()  # an interrupted thread may have left some in place
            for change in list(self._changes()):  # listing them may import, which must see none of them
                change(self._rollback)
            self._is_applied = True

    def _leave(self, user: object) -> None:
        with self._lock:
            self.users.discard(user)
            if not self.users:
                self._is_applied = False
                self._rollback.run()


if hasattr(os, "register_at_fork"):  # another thread may hold the lock, and the child would have no such thread
    os.register_at_fork(after_in_child=lambda: setattr(SharedChanges, "_lock", threading.RLock()))
