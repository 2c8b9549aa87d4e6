"""Data is real: in a lane that is on the host, calls on real CPU tensors run for real."""

from __future__ import annotations

import contextlib
import math
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import torch

from meta_kernels.compat import dispatcher, generators
from meta_kernels.compat import tensors as compat
from meta_kernels.compat.subclasses import Kind, kind_of
from meta_kernels.core.spec import CPU, TensorSpec, with_grad
from meta_kernels.device.threads import THREAD
from meta_kernels.program import contents
from meta_kernels.program.interpreter import for_real
from meta_kernels.tensors.sizes import SYMBOLIC_TYPES
from meta_kernels.tensors.subclasses import is_wrapper, spec_tensors_in, twin_of
from meta_kernels.tensors.tensor import SpecTensor
from meta_kernels.tensors.trees import tensors_in

if TYPE_CHECKING:
    from meta_kernels.device.session import Session

Tensor: Any = torch.Tensor
_LARGE = 1 << 22  # elements; a new tensor of more floats is likely a weight, and is made only if it is read
_SIZED = frozenset({torch.empty, torch.zeros, torch.ones, torch.rand, torch.randn, torch.full})
_NAME_DEVICES = frozenset({Tensor.cuda, dispatcher.parse_to, compat.device})
_PLAIN = frozenset({int, float, bool, type(None), slice, torch.dtype, torch.Size})
_ORDINARY = frozenset({Tensor, torch.nn.Parameter})
_TYPICAL, _PINNED = "_meta_kernels_typical", "_meta_kernels_pinned"  # among a real storage's attributes


class Host:
    def __init__(self, session: Session) -> None:
        self._session, self._table = session, session.stand_ins.table
        self.has_real_weights = False  # parameters and large tensors on the CPU are real too
        self._has_typical = False  # some real tensor has been given typical values

    def keeps(self, x: Any) -> bool:
        """Whether it is a real tensor that this thread uses as it is."""
        kind: Any = type(x)
        if kind is SpecTensor or not THREAD.lane.is_host or id(x) in self._table:
            return False
        if kind is not Tensor and not self._keeps_subclass(x):
            return False
        if dispatcher.is_transformed(x):
            return self.keeps(dispatcher.unwrapped(x))
        with compat.without_torch_function():
            return not x.is_cuda

    def _keeps_subclass(self, x: torch.Tensor) -> bool:
        if isinstance(x, torch.nn.Parameter) and not self.has_real_weights:
            return False
        if kind_of(type(x)) is not Kind.WRAPPER:
            return twin_of(x) is None
        with compat.without_torch_function():
            return self.has_real_weights and not list(spec_tensors_in(x))

    def tensors(self, func: Any, args: Any, kwargs: dict[str, Any]) -> list[torch.Tensor] | None:
        """The tensors of a call, if it is one that runs for real."""
        found: list[torch.Tensor] = []
        if not self._collect(args, found) or (kwargs and not self._collect(kwargs.values(), found)):
            return None
        if func in _NAME_DEVICES:
            return None
        device = kwargs.get("device")
        if func is Tensor.to and len(args) > 1 and isinstance(args[1], (str, int, compat.device)):
            device = args[1]
        elif func is Tensor.type and "cuda" in str(args[1:]) + str(kwargs):
            return None
        elif device is None and func in dispatcher.FACTORIES:
            device = dispatcher.default_device()
        if device is not None and (type(device) is int or compat.undisguised(compat.device(device)).type == "cuda"):
            return None
        if (generator := kwargs.get("generator")) is not None and generators.is_stand_in(generator):
            return None  # the rule refuses it
        if func in _SIZED and not self.has_real_weights and _is_large(args, kwargs):
            return None
        return None if str(getattr(func, "__module__", "")).startswith(_DISTRIBUTED) else found

    def _collect(self, values: Any, found: list[torch.Tensor]) -> bool:
        for value in values:
            kind = type(value)
            if kind is SpecTensor:
                return False
            if kind in _PLAIN:
                continue
            if kind is tuple or kind is list:
                if not self._collect(value, found):
                    return False
            elif isinstance(value, torch.Tensor):
                if not self.keeps(value):
                    return False
                found.append(value)
            elif kind in SYMBOLIC_TYPES and hasattr(value.node, "value"):  # not a symbol of torch's own compilers
                return False
        return True

    def call(self, func: Any, args: Any, kwargs: dict[str, Any], tensors: list[torch.Tensor]) -> Any:
        name = getattr(func, "__name__", "")
        written = tensors_in(args[:1]) if _is_in_place(name) else []
        written += tensors_in(kwargs["out"]) if "out" in kwargs else []
        for x in written:
            self._session.will_write(x)
        # The quick way turns off all dispatch to Python, which a wrapper or another mode needs.
        has_wrapper = not _ORDINARY.issuperset(map(type, tensors)) and any(map(is_wrapper, tensors))
        is_alone = not (has_wrapper or dispatcher.has_other_modes(self._session.mode))
        with dispatcher.without_interception() if is_alone else contextlib.nullcontext():
            if func is Tensor.is_pinned or (func is Tensor.pin_memory and _has(args[0], _PINNED)):
                return _has(args[0], _PINNED) if func is Tensor.is_pinned else args[0]
            if func is Tensor.pin_memory or kwargs.get("pin_memory"):  # that would need a driver
                result = args[0].clone() if func is Tensor.pin_memory else func(*args, **kwargs | {"pin_memory": False})
                _mark([result], _PINNED)
            else:
                result = func(*args, **kwargs)
            if self._has_typical and any(_has(x, _TYPICAL) for x in tensors):
                _mark([*written, *tensors_in(result)], _TYPICAL)
                if _reads_values(name, args):
                    self._session.estimates.note_read()
        return result

    def borrow(self, real: torch.Tensor) -> Any:
        """A stand-in for one call. The real tensor may change afterwards, and is not kept alive."""
        borrowed = THREAD.lane.borrowed
        for each, stand_in in borrowed[-8:]:
            if each is real:
                return stand_in
        with compat.without_torch_function():
            is_recorded = real.requires_grad and torch.is_grad_enabled() and not compat.is_in_backward()
        stand_in = _Borrow.apply(self, real) if is_recorded else self.copy_of(real)  # type: ignore[no-untyped-call]
        borrowed.append((real, stand_in))
        return stand_in

    def give_back(self, start: int, result: Any) -> Any:
        """After a call: what it wrote to the stand-ins that were borrowed since `start` goes to the real tensors."""
        borrowed = THREAD.lane.borrowed
        while len(borrowed) > start:
            real, stand_in = borrowed.pop()
            storage = stand_in.record.storage
            if storage.version:
                self._write_back(real, stand_in)
            if result is stand_in:
                result = real
            elif type(result) is SpecTensor and result.record.storage is storage and result.dtype is stand_in.dtype:
                spec = result.spec  # of a view, through which the real tensor may be written
                with compat.without_torch_function(), dispatcher.without_interception():
                    result = real.as_strided(spec.shape, spec.stride, spec.storage_offset)
        return result

    def _write_back(self, real: torch.Tensor, stand_in: SpecTensor) -> None:
        estimates = self._session.estimates
        if estimates.on_read and estimates.values(stand_in.record.now())[1]:
            estimates.note_read()  # NumPy or C++ may read the real memory unseen
        with compat.without_torch_function():
            if stand_in.grad_fn is not None and torch.is_grad_enabled():
                copy = self.real_copy(stand_in)
                with dispatcher.without_interception():
                    real.copy_(copy)
        self.fill(real, stand_in)

    def real_copy(self, x: SpecTensor) -> Any:
        """It passes its gradient on to `x`."""
        return _Return.apply(self, x)  # type: ignore[no-untyped-call]

    def fill(self, real: torch.Tensor, source: SpecTensor) -> torch.Tensor:
        values, is_typical = self._session.estimates.values(source.record.now())
        with for_real():
            if not real.is_meta:
                real.resize_(values.shape).copy_(values) if real.shape != values.shape else real.copy_(values)
        if is_typical:
            self._has_typical = True
            _mark([real], _TYPICAL)
        return real

    def as_weight(self, data: Any) -> Any:
        """The data of a new parameter, which is never initialised."""
        if not self._session.log.run.is_concrete or self.has_real_weights:
            return data
        data = self.copy_of(data) if self.keeps(data) and type(data) is Tensor else data
        if type(data) is SpecTensor and data.dtype.is_floating_point and data.spec.numel() > contents.SMALL:
            data.record.storage.contents = None
        return data

    def give_up(self, real: torch.Tensor) -> None:
        """A real tensor is about to get data that is not real, so from now on it is one of the session's."""
        session, kind = self._session, type(real)
        if not (self.has_real_weights and kind in _ORDINARY):
            with compat.without_torch_function():  # the real one stays as it is
                adopt = session.stand_ins.adopt_plain if kind in _ORDINARY else session.subclasses.adopt
                self._table[id(real)] = real, adopt(real, None)
            return
        # A stand-in would live as long as the session, and hold the GPU's memory.
        new = self.copy_of(real)
        with compat.without_torch_function():
            new.requires_grad = real.requires_grad
            if (grad := real.grad) is not None:
                if self.keeps(grad):
                    self.give_up(grad)  # the object changes, while `real.grad` stays the real tensor
                new.grad = grad
            dispatcher.swap_contents(real, new)
            real.__class__, new.__class__ = SpecTensor, Tensor
            vars(real).update(vars(new))
            compat.register_hooks_again(real)
        if kind is not Tensor:
            compat.mark_as_parameter(real)

    def copy_of(self, real: torch.Tensor) -> SpecTensor:
        with compat.without_torch_function(), compat.without_dispatch_modes():
            spec = with_grad(TensorSpec.from_tensor(real), False)
            values = contents.readable(real.detach() if type(real) is Tensor else real)  # `give_up` may change `real`
        stand_in = self._session.new_tensor("constant", spec, values)
        storage = stand_in.record.storage
        storage.is_pinned = _has(real, _PINNED)
        if storage.contents and _has(real, _TYPICAL):
            storage.contents.is_typical = True
        return stand_in


_DISTRIBUTED = "torch.distributed", "torch._ops.c10d", "torch._ops._c10d"
_READS = frozenset(
    """
    item tolist numpy __array__ __dlpack__ __bool__ __int__ __index__ __float__ __complex__ __contains__ __format__
    equal allclose is_nonzero nonzero argwhere masked_select unique unique_consecutive bincount repeat_interleave
    one_hot
    """.split()  # noqa: SIM905
)


@lru_cache(1 << 12)
def _is_in_place(name: str) -> bool:
    return name.startswith(("__setitem", "__i")) or (name.endswith("_") and not name.endswith("__"))


def _reads_values(name: str, args: Any) -> bool:
    """For a call on some typical values: whether they give a number, an array or a size."""
    if name == "__getitem__":
        return any(x.dtype is torch.bool and _has(x, _TYPICAL) for x in tensors_in(args[1:]))
    return name in _READS or (name == "where" and len(args) == 1)


class _Borrow(torch.autograd.Function):
    """Carries a gradient from spec tensors back to a real one."""

    @staticmethod
    def forward(ctx: Any, host: Host, real: torch.Tensor) -> Any:
        ctx.host = host
        return host.copy_of(real)

    @staticmethod
    def backward(ctx: Any, grad: Any) -> Any:
        return None, ctx.host.real_copy(grad) if type(grad) is SpecTensor else grad


class _Return(torch.autograd.Function):
    """The inverse of `_Borrow`."""

    @staticmethod
    def forward(ctx: Any, host: Host, x: SpecTensor) -> Any:
        ctx.host = host
        with for_real():
            real = torch.empty(x.shape, dtype=x.dtype, device=CPU)
        return host.fill(real, x)

    @staticmethod
    def backward(ctx: Any, grad: Any) -> Any:
        return None, _Borrow.apply(ctx.host, grad) if ctx.host.keeps(grad) else grad  # type: ignore[no-untyped-call]


def _is_large(args: Any, kwargs: dict[str, Any]) -> bool:
    sizes = kwargs.get("size", args[0] if args and isinstance(args[0], (tuple, list)) else args)
    dtype = kwargs.get("dtype")
    is_float = dtype is None or getattr(dtype, "is_floating_point", False)
    return is_float and "out" not in kwargs and all(type(n) is int for n in sizes) and math.prod(sizes) > _LARGE


def _storage(x: torch.Tensor) -> Any:
    with compat.without_torch_function():
        return x.untyped_storage() if x.layout is torch.strided and not dispatcher.is_transformed(x) else None


def _has(x: torch.Tensor, flag: str) -> bool:
    return hasattr(_storage(x), flag)


def _mark(tensors: list[torch.Tensor], flag: str) -> None:
    for storage in map(_storage, tensors):
        if storage is not None:
            setattr(storage, flag, True)
