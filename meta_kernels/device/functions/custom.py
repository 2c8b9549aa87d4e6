"""A custom `autograd.Function` and a tensor's hooks get the program's own tensors, while autograd gets stand-ins."""

from __future__ import annotations

import functools
from typing import Any

import torch

from meta_kernels.compat import sites
from meta_kernels.device.functions.mode import FunctionMode, handles
from meta_kernels.device.session import Session
from meta_kernels.device.state.history import original_of

_GIVE_TO_AUTOGRAD = ("save_for_backward", "save_for_forward", "mark_dirty", "mark_non_differentiable")


def with_originals(session: Session, function: Any) -> Any:
    """A subclass of the function that swaps at each border between its own code and autograd."""
    if function not in session.custom_functions:
        session.custom_functions[function] = _derived(session, function)
    return session.custom_functions[function]


def _derived(session: Session, function: Any) -> Any:
    @functools.wraps(function.forward)
    def forward(*args: Any, **kwargs: Any) -> Any:
        result = function.forward(*map(original_of, args), **kwargs)
        return tuple(map(session.operand, result)) if type(result) is tuple else session.operand(result)

    def on_stand_ins(method: Any) -> Any:
        return lambda ctx, *tensors: method(ctx, *map(session.operand, tensors))

    members = {"forward": staticmethod(forward), "__module__": function.__module__}
    derived = type(function)(function.__name__, (function,), members)
    context = sites.context_class(derived)
    saved = context.saved_tensors
    context.saved_tensors = property(lambda ctx: tuple(map(original_of, saved.__get__(ctx))))
    for name in _GIVE_TO_AUTOGRAD:
        setattr(context, name, on_stand_ins(getattr(context, name)))
    return derived


@handles(torch.Tensor.register_post_accumulate_grad_hook)
def _hook_after(mode: FunctionMode, func: Any, x: Any, hook: Any) -> Any:
    return func(x, lambda stand_in: hook(original_of(stand_in)))
