"""`type` and `isinstance` are looked up among a module's globals first, so there they can answer as in eager."""

from __future__ import annotations

import sys
import traceback
from importlib.machinery import SourceFileLoader
from types import GenericAlias, ModuleType
from typing import Any

import torch

from meta_kernels.compat.patching import Patch, Rollback, globals_of
from meta_kernels.device.session import Session
from meta_kernels.device.state.frames import is_own_code, is_users
from meta_kernels.device.threads import on_device
from meta_kernels.tensors.sizes import SYMBOLIC_TYPES, SizeNode
from meta_kernels.tensors.tensor import SpecTensor

_TORCH = {"torch": torch, "nn": torch.nn, "Tensor": torch.Tensor, "Parameter": torch.nn.Parameter}


def show_eager_classes(rollback: Rollback) -> None:
    """In the user's modules and those that use torch, and in each that is imported until `rollback` runs."""
    for module in list(sys.modules.values()):
        show_in(module, rollback)
    for frame, _ in traceback.walk_stack(sys._getframe()):  # code under `exec` is of no module
        _shadow(frame.f_globals, rollback)
    Patch(SourceFileLoader, "exec_module", _AFTER_IMPORT)(rollback)


def show_in(module: Any, rollback: Rollback) -> None:
    _shadow(globals_of(module), rollback)


def _import(session: Session, original: Any, loader: Any, module: ModuleType) -> None:
    original(loader, module)
    show_in(module, session.rollback)


_AFTER_IMPORT = on_device(_import)


def _shadow(namespace: dict[str, Any], rollback: Rollback) -> None:
    if "type" in namespace:
        return
    file, has_torch = namespace.get("__file__"), any(namespace.get(name) is each for name, each in _TORCH.items())
    if is_users(str(file)) if has_torch else type(file) is str and is_own_code(file):
        shadow(namespace, type, rollback)


def shadow(namespace: dict[str, Any], builtin: Any, rollback: Rollback) -> None:
    """In the module with those globals, has `isinstance` or `type` answer for a stand-in as for what it stands for."""
    name, ours = builtin.__name__, _Type if builtin is type else _isinstance
    if name not in namespace:
        rollback.add(lambda: namespace.pop(name) if namespace.get(name) is ours else None)
        namespace[name] = ours


def without_shadows(namespace: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in namespace.items() if value is not _Type and value is not _isinstance}


def is_symbol(value: Any) -> bool:
    return type(value) in SYMBOLIC_TYPES and isinstance(value.node, SizeNode)


def _isinstance(value: Any, kinds: Any, /) -> bool:
    return isinstance(value.node.pytype() if is_symbol(value) else value, kinds)


class _AnswersForType(type):
    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        if cls is not _Type:  # a metaclass that was derived from it
            return super().__call__(*args, **kwargs)
        if len(args) == 3:  # a new class is of its caller's module
            return type(*args[:2], {"__module__": sys._getframe(1).f_globals.get("__name__"), **args[2]}, **kwargs)
        kind = type(*args, **kwargs)
        if is_symbol(args[0]):
            return args[0].node.pytype
        return args[0].__class__ if kind is SpecTensor else _Type if kind is type else kind

    def __eq__(cls, other: object) -> bool:
        return other is cls or (other is type and cls is _Type)  # a table of classes may be older than the run

    def __hash__(cls) -> int:
        return hash(type) if cls.__base__ is type else id(cls)

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, type) if cls is _Type else super().__instancecheck__(value)

    def __subclasscheck__(cls, other: type) -> bool:
        return issubclass(other, type) if cls is _Type else super().__subclasscheck__(other)


class _Type(type, metaclass=_AnswersForType):
    """`type` is a class too, so code may test against it, derive from it and subscript it."""

    __class_getitem__ = classmethod(lambda cls, item: GenericAlias(type, item))
