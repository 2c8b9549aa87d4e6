"""Python attributes that are replaced while any trace runs, and put back after the last.

Each replacement acts only in a thread that is tracing, and elsewhere calls the original.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch.nn import Module

from meta_kernels.tensors.tensor import SpecTensor
from meta_kernels.tracing import library, numbers, runtime
from meta_kernels.tracing.active import ACTIVE, Patch, Replacement, while_tracing

if TYPE_CHECKING:
    from meta_kernels.tracing.tracer import Tracer


_lock = threading.Lock()
_users = 0
_undo = contextlib.ExitStack()
_ADDED = ("__format__", "__divmod__", "__rdivmod__", "max")  # any other that this torch lacks needs no patch


@contextlib.contextmanager
def applied() -> Iterator[None]:
    global _users
    with _lock:
        if not _users:
            try:
                _apply()
            except BaseException:
                _undo.close()
                raise
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _undo.close()


def _apply() -> None:
    # Optimizers import Dynamo on first use, and its tables must hold the originals.
    importlib.import_module("torch._dynamo")
    originals: list[tuple[Any, str, Any]] = []
    _undo.callback(_put_back, originals)
    for owner, name, replace in _table():
        original = vars(owner).get(name)
        if original is not None or name in _ADDED:
            setattr(owner, name, _replaced(replace, getattr(owner, name, None) if original is None else original))
            originals.append((owner, name, original))
    for module in ("torch.optim.optimizer", "torch.utils._foreach_utils"):
        supported = importlib.import_module(module)._foreach_supported_types
        supported.append(SpecTensor)
        _undo.callback(supported.remove, SpecTensor)
    hook = importlib.import_module("torch.optim.optimizer").register_optimizer_step_pre_hook(_before_step)
    _undo.callback(hook.remove)


def _put_back(originals: list[tuple[Any, str, Any]]) -> None:
    for owner, name, original in originals:
        if original is None:
            delattr(owner, name)
        else:
            setattr(owner, name, original)


@functools.lru_cache(256)
def _replaced(replace: Replacement, original: Any) -> Any:
    return replace(original)


@functools.cache
def _table() -> list[Patch]:
    return [
        (Module, "_call_impl", _module_call),
        (Module, "__init__", while_tracing(_module_init)),
        *[
            (Module, name, while_tracing(_module_change))
            for name in vars(Module)
            if name.startswith("register_") or name in ("__setattr__", "__delattr__", "_apply", "add_module")
        ],
        (torch.autograd.Function, "apply", _class_method(while_tracing(_function_apply))),
        (torch.optim.lr_scheduler.LRScheduler, "step", while_tracing(_scheduler_step)),
        *[(torch.amp.GradScaler, name, while_tracing(_scaler_change)) for name in ("scale", "unscale_", "step")],
        *numbers.PATCHES,
        *library.patches(),
        *[(owner, name, while_tracing(answer)) for owner, name, answer in runtime.FUNCTIONS],
        *[(owner, name, runtime.stand_in_class(make)) for owner, name, make in runtime.CLASSES],
        (torch.cuda, "is_available", runtime.is_available),
    ]


def _class_method(replace: Replacement) -> Replacement:
    """The original may be written in Python or in C++."""

    def wrap(original: Any) -> Any:
        return classmethod(replace(lambda cls, /, *args, **kwargs: original.__get__(None, cls)(*args, **kwargs)))

    return wrap


def _module_call(original: Callable[..., Any]) -> Callable[..., Any]:
    def call_impl(module: Module, /, *args: Any, **kwargs: Any) -> Any:
        tracer = ACTIVE.get()
        if tracer is None:
            return original(module, *args, **kwargs)
        modules = tracer.modules
        if not type(module).__module__.startswith("torch.nn."):
            tracer.journal.keep_holdings(module)
        elif module._forward_pre_hooks:  # such as a lazy module's, which removes itself
            tracer.journal.keep_module(module)
        outer, modules.current = modules.current, modules.path(module)
        modules.depth += 1
        try:
            return original(module, *args, **kwargs)
        except Exception as error:
            modules.note_failure(error)
            raise
        finally:
            modules.current = outer
            modules.depth -= 1

    return call_impl


def _module_init(tracer: Tracer, original: Any, module: Module, /, *args: Any, **kwargs: Any) -> None:
    tracer.journal.skip(module)
    original(module, *args, **kwargs)


def _module_change(tracer: Tracer, original: Any, module: Module, /, *args: Any, **kwargs: Any) -> Any:
    tracer.journal.keep_module(module)
    return original(module, *args, **kwargs)


def _before_step(optimizer: torch.optim.Optimizer, args: Any, kwargs: Any) -> None:
    if (tracer := ACTIVE.get()) is not None:
        tracer.journal.keep_optimizer(optimizer)


def _scheduler_step(tracer: Tracer, original: Any, scheduler: Any, /, *args: Any, **kwargs: Any) -> Any:
    tracer.journal.keep_attributes(scheduler)
    tracer.journal.keep_optimizer(scheduler.optimizer)
    return original(scheduler, *args, **kwargs)


def _scaler_change(tracer: Tracer, original: Any, scaler: Any, /, *args: Any, **kwargs: Any) -> Any:
    tracer.journal.keep(vars(scaler))
    for value in (*args, *kwargs.values()):
        if isinstance(value, torch.optim.Optimizer):
            tracer.journal.keep_optimizer(value)
    return original(scaler, *args, **kwargs)


def _function_apply(tracer: Tracer, original: Any, cls: type, /, *args: Any, **kwargs: Any) -> Any:
    return original(cls, *[tracer.twin(x) if isinstance(x, torch.Tensor) else x for x in args], **kwargs)
