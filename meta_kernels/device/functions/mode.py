"""The function mode of a trace: it swaps real tensors for their stand-ins before autograd sees them."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import torch

from meta_kernels.compat import dispatcher
from meta_kernels.compat.ops import HigherOrderOperator, OpOverload, OpOverloadPacket
from meta_kernels.core.errors import ShapeError
from meta_kernels.device.composites import autocast, library_autocast
from meta_kernels.device.functions import replaced, subclasses
from meta_kernels.device.session import Session
from meta_kernels.device.threads import THREAD
from meta_kernels.tensors.devices import DeviceMode
from meta_kernels.tensors.fallbacks import needs_known_sizes, pin_sizes
from meta_kernels.tensors.sizes import SYMBOLIC_TYPES
from meta_kernels.tensors.subclasses import is_subclassed
from meta_kernels.tensors.tensor import SpecTensor
from meta_kernels.tensors.trees import leaves, map_tree

_PLAIN = frozenset({int, float, bool, type(None), str, slice, torch.dtype, torch.Size, *SYMBOLIC_TYPES})
_UNLOCKED = contextlib.nullcontext()
_SET_DATA, _SET_GRAD = (getattr(torch.Tensor, name).__set__ for name in ("data", "grad"))
_ON_DEVICE = object()
_OPS = (OpOverload, OpOverloadPacket)
# These read a flag or an attribute of one tensor, and add no step. An optimizer asks them of every parameter.
_FLAGS = frozenset(
    [getattr(torch.Tensor, name).__get__ for name in ("grad", "requires_grad", "is_sparse", "dtype", "device")]
    + [getattr(home, name) for home in (torch, torch.Tensor) for name in ("is_complex", "is_floating_point")]
)

Handler = Callable[..., Any]  # it gets the mode and the function before the call's own arguments
HANDLERS: dict[Any, Handler] = {}  # by function; all higher-order ops are under their class
REPLAYABLE: set[Any] = set()  # functions whose handlers do nothing that a replay of their steps would miss


def handles(*functions: Any, replayable: bool = False) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(functions, handler))
        REPLAYABLE.update(functions if replayable else ())
        return handler

    return register


class FunctionMode(DeviceMode):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session, self._log = session, session.log
        self._met: list[Any] = []  # the instances of tensor subclasses among the arguments of the call at hand
        self.tape: Any = None  # it takes each call while one of a module is recorded

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        lane, session = THREAD.lane, self.session
        if lane.session is not session:  # a session inside this one has dealt with the call, or this one has ended
            return func(*args, **(kwargs or {}))
        if type(func) not in replaced.NATIVE:
            func = replaced.unreplaced(func)
        if func in _FLAGS and len(args) == 1 and not self.tape:
            x = args[0] if type(args[0]) is SpecTensor else session.stand_ins.table.get(id(args[0]), (0, 0))[1]
            if type(x) is SpecTensor and x.owner is self._log:
                return handler(self, func, x) if (handler := HANDLERS.get(func)) else func(x)
        if session.arrays:
            session.arrays.to_tensors((args, kwargs))
        if not (lane.is_host or session.is_followed):
            result = (self.tape or self.on_stand_ins)(func, types, args, kwargs)
            return args[0] if type(result) is SpecTensor and args and _stands_for(result, args[0]) else result
        kwargs = kwargs or {}
        if lane.is_host and (result := self._on_host(func, types, args, kwargs)) is not _ON_DEVICE:
            if self.tape:
                self.tape.note_real(func)
            return result
        # A backward pass runs hooks, which may wait for other threads.
        with _UNLOCKED if func in subclasses.RUN_OTHER_CODE else session.mode.lock:
            start, result = len(lane.borrowed), None
            lane.depth += 1
            try:
                if lane.depth == 1:
                    session.note_streams(lane.streams)
                result = (self.tape or self.on_stand_ins)(func, types, args, kwargs)
            finally:
                lane.depth -= 1
                if lane.borrowed:
                    result = session.host.give_back(start if lane.depth else 0, result)
        if not lane.depth and session.is_followed:
            try:
                with session.mode.lock:
                    session.after_call()
            except BaseException:
                del result  # or the traceback would keep its memory
                raise
        return args[0] if type(result) is SpecTensor and args and _stands_for(result, args[0]) else result

    def _on_host(self, func: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        host = self.session.host
        if types and not all(issubclass(kind, torch.Tensor) for kind in types):
            return NotImplemented  # the object may hold any tensors, and its calls on them come back here
        if (reals := host.tensors(func, args, kwargs)) is not None:
            if func in subclasses.RUN_OTHER_CODE:  # the graph or its hooks may lead to the GPU
                return self.call(func, args, kwargs)
            return host.call(func, args, kwargs, reals)
        if func == _SET_DATA and host.keeps(args[0]):
            host.give_up(args[0])
        elif func == _SET_GRAD and host.keeps(args[0]) and type(args[1]) is SpecTensor and not args[1].is_cuda:
            return func(args[0], host.real_copy(args[1]))
        return _ON_DEVICE

    def on_stand_ins(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if func in subclasses.RUN_OTHER_CODE and self._log.run.is_concrete:  # a real tensor is in the graph itself
            return self.answer(func, *map_tree(self.session.operand, (args, kwargs)))
        args = self.stand_ins(args)
        kwargs = dict(zip(kwargs, self.stand_ins(kwargs.values()), strict=True)) if kwargs else {}
        if self._met:
            met, self._met = self._met, []
            return subclasses.call(self, func, types, args, kwargs, met)
        result = self.answer(func, args, kwargs)
        if self.session.arrays:
            self.session.arrays.to_arrays((args, kwargs))
        return result

    def answer(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if func in dispatcher.FACTORIES and kwargs.get("device") is None and (default := dispatcher.default_device()):
            kwargs["device"] = default
        is_cast_here = dispatcher.is_under_transform() and torch.is_autocast_enabled("cuda")
        if is_cast_here and (result := autocast.call_function(func, args, kwargs)) is not NotImplemented:
            return result
        may_be_cast = type(func) in _OPS and torch.is_autocast_enabled("cuda")
        if may_be_cast and (result := library_autocast.call(self, func, args, kwargs)) is not NotImplemented:
            return result
        handler = HANDLERS.get(func)
        try:
            if handler:
                return handler(self, func, *args, **kwargs)
            if type(type(func)) is not type and isinstance(func, HigherOrderOperator):  # an ABC, so slow to ask
                handler = HANDLERS[HigherOrderOperator]
                return handler(self, func, args, kwargs)
            return self.call(func, args, kwargs)
        except ShapeError as error:
            seen = self.session.as_in_eager(error)
            try:
                if seen is error:
                    raise
                error.in_eager = None  # it is about to be the context of that one
                raise seen from None
            finally:
                del seen  # a cycle would keep the operands' memory until the next collection
        except RuntimeError as error:
            if handler or not needs_known_sizes(error):
                raise
            operands = [dispatcher.unwrapped(x) if isinstance(x, torch.Tensor) else x for x in leaves((args, kwargs))]
            if not pin_sizes(self.session.scope, self.session.mode.to_specs(operands, [])):
                raise
        return self.call(func, *map_tree(_pinned, (args, kwargs)))

    def stand_ins(self, values: Any) -> list[Any]:
        swapped = []
        for value in values:
            kind = type(value)
            if kind is SpecTensor:
                if value.owner is not self._log:
                    value = self.session.to_spec_tensor(value)
            elif kind in _PLAIN:
                pass
            elif kind is tuple or kind is list:
                value = kind(self.stand_ins(value))
            elif isinstance(value, torch.Tensor):
                value = self.session.to_spec_tensor(value)
                if is_subclassed(value):
                    self._met.append(value)
            swapped.append(value)
        return swapped


def _stands_for(result: SpecTensor, given: Any) -> bool:
    """As in `weight.to(dtype) is weight`."""
    return result.original is given and given is not None


def _pinned(value: Any) -> Any:
    """A view made after its sizes were pinned has plain ints for them."""
    if isinstance(value, torch.Tensor):
        return value.expand([int(size) for size in value.shape])
    return int(value) if isinstance(value, torch.SymInt) else value
