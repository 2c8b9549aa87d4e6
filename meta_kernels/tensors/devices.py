"""Lets Python code name CUDA devices on a build of torch, or a machine, that has none."""

from __future__ import annotations

import types
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from meta_kernels.compat import tensors as compat
from meta_kernels.tensors.tensor import shown

_TORCH_FUNCTION_CHECKS = ("has_torch_function", "has_torch_function_unary", "has_torch_function_variadic")


class DeviceMode(TorchFunctionMode):
    """Disguises device arguments before torch's argument parser tries to start CUDA."""

    _entered: Any = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self.call(func, args, kwargs or {})

    def call(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        # A method that calls the C++ method of its own name comes back here as itself.
        if type(func) is types.FunctionType and func is not self._entered and (body := unchecked(func)):
            outer, self._entered = self._entered, func
            try:
                with self:  # torch turns a mode off while it handles a call, but the body may name devices too
                    return body(*args, **kwargs)
            finally:
                self._entered = outer
        if kwargs.get("device") is not None:
            kwargs = {**kwargs, "device": shown(kwargs["device"])}
        if func is _TO and len(args) > 1 and isinstance(args[1], (str, int, compat.device)):
            args = (args[0], shown(args[1]), *args[2:])
        return func(*args, **kwargs)


_TO = torch.Tensor.to


@lru_cache(1024)
def unchecked(func: types.FunctionType) -> Callable[..., Any] | None:
    """For one of torch's Python functions, a twin that does not hand itself to `__torch_function__` again."""
    checks = [name for name in _TORCH_FUNCTION_CHECKS if name in func.__code__.co_names and name in func.__globals__]
    if not checks:
        return None
    own = {name: value for name, value in func.__globals__.items() if name[:2] == "__"}  # which C code reads
    live = type("Globals", (dict,), {"__missing__": func.__globals__.__getitem__})  # the program may replace one
    namespace = live(own | dict.fromkeys(checks, lambda *operands: False))
    twin = types.FunctionType(func.__code__, namespace, func.__name__, func.__defaults__, func.__closure__)
    twin.__kwdefaults__ = func.__kwdefaults__
    return twin
