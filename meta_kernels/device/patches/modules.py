"""Patches that name the running module, and let autograd and optimizers take spec tensors."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import Module

from meta_kernels.compat import costs, dispatcher, sites
from meta_kernels.compat.features import Feature
from meta_kernels.compat.patching import Change, Patch, Replacement
from meta_kernels.device.functions import custom
from meta_kernels.device.session import Session
from meta_kernels.device.state.history import original_of
from meta_kernels.device.threads import active, on_device
from meta_kernels.program.marks import Mark
from meta_kernels.tensors.tensor import SpecTensor


def _changes() -> list[Change]:
    return [
        Patch(*sites.MODULE_CALL, _module_call),
        *[Patch(Module, name, on_device(_module_init)) for name in ("__init__", "__setstate__")],
        Patch(torch, "clear_autocast_cache", on_device(_clear_autocast_cache)),
        functools.partial(sites.before_optimizer_steps, functools.partial(_around_step, True)),
        functools.partial(costs.after_optimizer_steps, functools.partial(_around_step, False)),
        Patch(torch.autograd.Function, "apply", _class_method(on_device(_function_apply))),
        functools.partial(sites.allow_foreach, SpecTensor),
    ]


FEATURE = Feature("The virtual GPU", _changes, dispatcher.test_interception)


def _class_method(replace: Replacement) -> Replacement:
    """The original may be written in Python or in C++."""

    def wrap(original: Any) -> Any:
        return classmethod(replace(lambda cls, /, *args, **kwargs: original.__get__(None, cls)(*args, **kwargs)))

    return wrap


def _module_call(original: Callable[..., Any]) -> Callable[..., Any]:
    def call_impl(module: Module, /, *args: Any, **kwargs: Any) -> Any:
        session = active()
        if session is None:
            return original(module, *args, **kwargs)
        modules = session.modules
        session.will_call(module)
        outer, modules.current = modules.current, modules.path(module)
        modules.depth += 1
        try:
            call = session.blocks and session.blocks.caller(module)
            result = call(original, module, args, kwargs) if call else original(module, *args, **kwargs)
            modules.note_result(module, result)
            return result
        except Exception as error:
            modules.note_failure(error)
            raise
        finally:
            modules.current = outer
            modules.depth -= 1

    return call_impl


def _function_apply(session: Session, original: Any, cls: type, /, *args: Any, **kwargs: Any) -> Any:
    operands = list(map(session.operand, args))
    if any(x is not given and original_of(x) is given for x, given in zip(operands, args, strict=True)):
        cls = custom.with_originals(session, cls)
    return original(cls, *operands, **kwargs)


def _module_init(session: Session, original: Any, module: Module, /, *args: Any, **kwargs: Any) -> None:
    session.note_built(module)
    if session.blocks:
        session.blocks.families.note_built(module)
    original(module, *args, **kwargs)


def _clear_autocast_cache(session: Session, original: Any) -> None:
    session.cast_weights.clear()
    if session.blocks:
        session.blocks.drop_casts()
    original()


def _around_step(is_starting: bool, optimizer: torch.optim.Optimizer, args: Any, kwargs: Any) -> None:
    if (session := active()) is not None:
        session.log.run.mark(Mark.OPTIMIZER, is_starting)
        if not is_starting:
            session.holders.note_optimizer(optimizer, session.modules.tensor_names)
