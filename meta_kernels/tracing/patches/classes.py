"""`isinstance`, `match` and `singledispatch` fall back on `__class__`, so there a symbol shows eager's class."""

from __future__ import annotations

import sys
from typing import Any

from meta_kernels.compat.features import Feature
from meta_kernels.compat.patching import Change, Patch, Rollback, forget_lookups, namespace_of
from meta_kernels.device.state.frames import is_users
from meta_kernels.tensors.sizes import SYMBOLIC_TYPES, SizeNode


def _class(number: Any) -> Any:
    """torch's code and ours must see the symbol. So must Python's library, which would hand it to `int`'s methods."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__") in ("abc", "functools"):  # they ask for their callers
        frame = frame.f_back
    if not is_users(frame.f_code.co_filename) or not isinstance(getattr(number, "node", None), SizeNode):
        return type(number)
    is_pythons = str(frame.f_globals.get("__name__")).partition(".")[0] in sys.stdlib_module_names
    return type(number) if is_pythons else number.node.pytype


_SHOWN_CLASS = property(_class)  # never freed, since Python's cache of lookups only borrows it


def _replace_class(rollback: Rollback) -> None:
    """`setattr` would take `__class__` for the metaclass."""
    for kind in SYMBOLIC_TYPES:
        namespace = namespace_of(kind)
        rollback.add(forget_lookups, kind)
        rollback.add(namespace.pop, "__class__", None)
        namespace["__class__"] = _SHOWN_CLASS
        forget_lookups(kind)


def _missing_attribute(missing: None) -> Any:
    """An attribute that only the plain number has, such as `bit_length`, pins the symbol."""

    def attribute(number: Any, name: str) -> Any:
        is_ours = name[0] != "_" and isinstance(vars(number).get("node"), SizeNode)
        if is_ours and hasattr(number.node.pytype, name) and is_users(sys._getframe(1).f_code.co_filename):
            return getattr(number.node.pytype(number), name)
        raise AttributeError(f"{type(number).__name__!r} object has no attribute {name!r}", name=name, obj=number)

    return attribute


def _reduce(original: Any) -> Any:
    """`pickle` refuses the default form where `__class__` is not the type."""
    return lambda number: (type(number), (number.node,))


def _changes() -> list[Change]:
    patches = [Patch(kind, "__reduce__", _reduce) for kind in SYMBOLIC_TYPES]
    patches += [Patch(kind, "__getattr__", _missing_attribute, adds=True) for kind in SYMBOLIC_TYPES]
    return [_replace_class, *patches]


FEATURE = Feature("The classes of symbolic numbers", _changes)
