"""Python attributes that are replaced while any trace runs, and put back after the last.

Each replacement acts only in a thread that is tracing, and elsewhere calls the original.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import math
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch.nn import Module

from meta_kernels.report.trees import map_tree
from meta_kernels.tensors.sizes import SizeNode, to_torch
from meta_kernels.tensors.tensor import SpecTensor, revealed
from meta_kernels.tracing import runtime
from meta_kernels.tracing.active import ACTIVE
from meta_kernels.tracing.frames import is_called_by
from symbolic import floats

if TYPE_CHECKING:
    from meta_kernels.tracing.tracer import Tracer

Replacement = Callable[[Any], Any]  # from the original attribute to what stands in its place

_lock = threading.Lock()
_users = 0
_undo = contextlib.ExitStack()
_MATH = ("sqrt", "log", "log2", "log10", "log1p", "exp", "pow", "sin", "cos", "tan", "tanh", "fabs")


@contextlib.contextmanager
def applied() -> Iterator[None]:
    global _users
    with _lock:
        if not _users:
            _apply()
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
    for owner, name, replace in _table():
        if name in vars(owner):
            original = vars(owner)[name]
            setattr(owner, name, _replaced(replace, original))
            _undo.callback(setattr, owner, name, original)
    for module in ("torch.optim.optimizer", "torch.utils._foreach_utils"):
        supported = importlib.import_module(module)._foreach_supported_types
        supported.append(SpecTensor)
        _undo.callback(supported.remove, SpecTensor)
    hook = importlib.import_module("torch.optim.optimizer").register_optimizer_step_pre_hook(_before_step)
    _undo.callback(hook.remove)


@functools.lru_cache(256)
def _replaced(replace: Replacement, original: Any) -> Any:
    return replace(original)


@functools.cache
def _table() -> list[tuple[Any, str, Replacement]]:
    return [
        (Module, "_call_impl", _module_call),
        (Module, "__init__", while_tracing(_module_init)),
        *[
            (Module, name, while_tracing(_module_change))
            for name in ("__setattr__", "__delattr__", "_apply", "register_buffer")
        ],
        (
            torch.autograd.Function,
            "apply",
            lambda original: classmethod(while_tracing(_function_apply)(original.__func__)),
        ),
        (torch._C, "_group_tensors_by_device_and_dtype", while_tracing(_group_tensors)),
        (torch.compiler, "is_compiling", _is_compiling),
        (torch.SymInt, "__hash__", _hash),
        (torch.nn.init, "_no_grad_trunc_normal_", while_tracing(_truncated_normal)),
        *[(math, name, _math) for name in _MATH],
        *[(owner, name, while_tracing(answer)) for owner, name, answer in runtime.FUNCTIONS],
        *[(owner, name, runtime.stand_in_class(make)) for owner, name, make in runtime.CLASSES],
        (torch.cuda, "is_available", runtime.is_available),
    ]


def while_tracing(replacement: Callable[..., Any]) -> Replacement:
    """`replacement` gets the tracer and the original before the call's own arguments."""

    def replace(original: Callable[..., Any]) -> Callable[..., Any]:
        def patched(*args: Any, **kwargs: Any) -> Any:
            tracer = ACTIVE.get()
            return original(*args, **kwargs) if tracer is None else replacement(tracer, original, *args, **kwargs)

        return patched

    return replace


def _module_call(original: Callable[..., Any]) -> Callable[..., Any]:
    def call_impl(module: Module, /, *args: Any, **kwargs: Any) -> Any:
        tracer = ACTIVE.get()
        if tracer is None:
            return original(module, *args, **kwargs)
        modules = tracer.modules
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


def _stand_ins(tracer: Tracer, tree: Any) -> Any:
    return map_tree(lambda leaf: tracer.twin(leaf) if isinstance(leaf, torch.Tensor) else leaf, tree)


def _function_apply(tracer: Tracer, original: Any, cls: type, /, *args: Any, **kwargs: Any) -> Any:
    return original(cls, *[tracer.twin(x) if isinstance(x, torch.Tensor) else x for x in args], **kwargs)


def _group_tensors(tracer: Tracer, original: Any, lists: Any, with_indices: bool = False) -> Any:
    groups = original(_stand_ins(tracer, [list(members) for members in lists]), with_indices)
    return {(revealed(device), dtype): group for (device, dtype), group in groups.items()}


def _truncated_normal(tracer: Tracer, original: Any, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    """torch draws again until the values are in range."""
    with torch.no_grad():
        return tensor.normal_()


def _is_compiling(original: Callable[[], bool]) -> Callable[[], bool]:
    """Libraries skip their checks of values when this is true. torch itself must go on as in eager."""
    return lambda: (ACTIVE.get() is not None and not is_called_by("torch")) or original()


def _hash(original: Callable[[Any], int]) -> Callable[[Any], int]:
    def pinning_hash(size: torch.SymInt) -> int:
        # These two catch the TypeError, and then do without their caches.
        return (
            hash(int(size)) if type(size.node) is SizeNode and not is_called_by("torch", "einops") else original(size)
        )

    return pinning_hash


def _math(original: Callable[..., float]) -> Callable[..., Any]:
    @functools.wraps(original)
    def patched(*numbers: Any) -> Any:
        nodes = [getattr(number, "node", None) for number in numbers]
        if SizeNode not in map(type, nodes):
            return original(*numbers)
        return to_torch(
            floats.apply(original, *[n if node is None else node.value for n, node in zip(numbers, nodes, strict=True)])
        )

    return patched
