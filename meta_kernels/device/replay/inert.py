"""Which of the things that no watch sees into can neither change nor tell anything that a footprint lacks."""

from __future__ import annotations

import gc
import inspect
import math
import sys
from collections.abc import Iterable
from functools import lru_cache
from types import (
    FunctionType,
    GenericAlias,
    GetSetDescriptorType,
    MemberDescriptorType,
    ModuleType,
    UnionType,
)
from typing import Any

import torch

from meta_kernels.compat import replay as compat
from meta_kernels.compat.patching import globals_of
from meta_kernels.compat.tensors import device
from meta_kernels.device.state.frames import is_ours, is_users

LruCache: Any = type(lru_cache(len))
ATOMS = frozenset(
    {int, float, bool, complex, str, bytes, range, type(None), type(...), type(NotImplemented)}
    | {torch.dtype, torch.memory_format, torch.layout, device}
)
_CONSTANTS = (GenericAlias, UnionType, GetSetDescriptorType, MemberDescriptorType, *compat.OP_TYPES)
_MOST_HELD = 2000
_IS_HEAP_TYPE, _IS_IMMUTABLE = 1 << 9, 1 << 8
_PURE_HOMES = frozenset({"math", "cmath", "_operator", "_functools", "_abc", "_bisect", "_typing"})
_PURE_BUILTINS = "abs all any callable divmod id isinstance issubclass iter len max min next pow round sorted sum"
_OUR_ANSWERS = ("_isinstance", "has_torch_function", "is_compiling")  # patches that only say what eager would
_CLASS_HOMES = frozenset({"builtins", "collections", "itertools", "functools", "typing", "types", "abc", "_abc"})
_TORCH_CLASSES = (torch.Tensor.__base__, torch.Size, torch.dtype, device, torch.finfo, torch.iinfo, type(torch.Tensor))
_SHOWN_SPECIALS = """
    call class name qualname module doc init post_init new enter exit getattr getattribute getitem len iter wrapped func
    self
"""


class Refused(Exception):
    """The call cannot be replayed, so it goes the long way."""


def check_names(names: Iterable[str]) -> None:
    """An attribute such as `__dict__` gives others that no line names, and so may `format`."""
    for name in names:
        is_special = name[:2] == name[-2:] == "__" and name[2:-2] not in _SHOWN_SPECIALS.split()
        if is_special or name in ("format", "format_map"):
            raise Refused(f"it reads {name}")


def is_constant(value: Any) -> bool:
    kind = type(value)
    if issubclass(kind, _CONSTANTS) or value is math or kind.__name__ == "_tuplegetter":
        return True
    if issubclass(kind, type):  # ours stand in for classes of Python's and of torch's, such as `type`
        return issubclass(value, (torch.Tensor, BaseException)) or type(value).__name__ == "_AnswersForType"
    return issubclass(kind, getattr(sys.modules.get("numpy"), "number", ()))


def is_pure_builtin(function: Any) -> bool:
    if function.__module__ == "builtins":
        return function.__name__ in _PURE_BUILTINS.split()
    return function.__module__ in _PURE_HOMES or compat.is_op_or_switch(function)


def check_setting(function: Any) -> None:
    """One that reads a setting of torch's can be asked again."""
    if not compat.reads_setting(function):
        raise Refused(f"it can call {function.__qualname__}")


def check_unwatched(function: FunctionType) -> None:
    """For one of ours, or of torch's."""
    file = function.__code__.co_filename
    if file == inspect.__file__:
        is_pure = function is inspect.signature
    elif not is_ours(file):
        is_pure = not file.startswith(compat.SYMBOL_FILES) or function.__name__.startswith(compat.PURE_PREFIXES)
    elif type(original := getattr(function, "__wrapped__", None)) is FunctionType:
        is_pure = original.__code__.co_filename.startswith(compat.PURE_FILES)
    elif type(original) is type(len):
        is_pure = is_pure_builtin(original)
    else:
        is_pure = function.__name__ in _OUR_ANSWERS or function in vars(math).values()
    if not is_pure:
        raise Refused(f"it can call {function.__qualname__}")


def is_written_in_python(kind: type) -> bool:
    flags = kind.__flags__ & (_IS_HEAP_TYPE | _IS_IMMUTABLE)
    return flags == _IS_HEAP_TYPE and type(vars(kind).get("__new__")) is not type(len)


def native_bases(kind: type) -> list[type]:
    return [each for each in kind.__mro__ if not is_written_in_python(each) and each.__module__ != "typing"]


def check_class(kind: type) -> None:
    """The lines may call it."""
    for base in native_bases(kind):
        if base.__module__ not in _CLASS_HOMES and base not in _TORCH_CLASSES:
            raise Refused(f"it can make a {base.__name__}")


def check_holds_no_tensor(root: Any) -> None:
    """For a class or a function that a footprint holds. One that was made at run time may keep a model alive."""
    found, pending = {id(root)}, [root]
    while pending:
        value = pending.pop()
        if issubclass(type(value), torch.Tensor) or len(found) > _MOST_HELD:
            raise Refused(f"{root.__qualname__} holds a tensor")
        for part in _held_by(value):
            if id(part) not in found:
                found.add(id(part))
                pending.append(part)


def _held_by(value: Any) -> list[Any]:
    """But for what a Python module holds too."""
    if type(value) is FunctionType:
        is_local = "<locals>" in value.__code__.co_qualname
        return [value.__closure__, value.__defaults__, value.__kwdefaults__] if is_local else []
    if issubclass(type(value), type):
        home = globals_of(sys.modules.get(value.__module__))
        is_local = is_written_in_python(value) and home.get(value.__name__) is not value
        return [*vars(value).values(), *value.__bases__] if is_local else []
    return [] if issubclass(type(value), ModuleType) else gc.get_referents(value)


def check_functional() -> None:
    """Its functions call each other under the function mode, where no watch would see one of the program's."""
    for name, value in vars(torch.nn.functional).items():
        if type(value) is FunctionType and is_ours(value.__code__.co_filename):
            value = getattr(value, "__wrapped__", value)
        if type(value) is FunctionType:
            is_own = not is_users(value.__code__.co_filename) or value.__module__ == "typing"
        else:
            is_own = not callable(value) or isinstance(value, (type, type(len))) or type(value).__module__ == "typing"
        if not is_own:
            raise Refused(f"torch.nn.functional.{name} has been replaced")


def cached_results(cache: Any) -> tuple[Any, ...]:
    """The function of an `lru_cache`, and what it holds. A bounded one has its results beside its table."""
    held = [x for x in gc.get_referents(cache) if x is not vars(cache) and not isinstance(x, type)]
    is_bounded = cache.cache_info().maxsize is not None
    return tuple(x for x in held if not (is_bounded and type(x) is dict and _has_links(x)))


def _has_links(table: dict[Any, Any]) -> bool:
    return all(type(link).__module__ == "functools" for link in table.values())
