"""A tensor subclass that holds a spec and no data."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import torch

from meta_kernels.compat import tensors as compat
from meta_kernels.compat.tensors import disguised as disguised
from meta_kernels.core.errors import UnsupportedOp
from meta_kernels.core.ordering import is_static
from meta_kernels.core.scope import Scope
from meta_kernels.core.spec import TensorSpec, as_device
from meta_kernels.tensors.sizes import to_torch
from symbolic import oracle

NO_VALUES = "this tensor stands for a spec, and has no values"
_SUBCLASSING = (torch.ops.aten.alias.default, torch.ops.aten.detach.default)  # called with the modes off


class _CurrentGpu(threading.local):
    index = 0  # what "cuda" means


CURRENT_GPU = _CurrentGpu()


class StorageRef:
    """Held by a tensor and its views, so that it lives exactly as long as eager would keep their memory."""

    __slots__ = (
        "__weakref__",
        "handle",
        "hides_view",
        "is_inference",
        "is_shared",
        "mapping",
        "nbytes",
        "on_free",
        "storage",
    )

    def __init__(self, storage: Any = None, on_free: Callable[[Any], None] | None = None) -> None:
        self.storage, self.on_free = storage, on_free  # in a trace, the run's record of it, and who to tell
        self.nbytes: Any = None  # once the traced code has resized it
        self.handle: Any = None  # a weak reference to what `untyped_storage()` gave
        self.mapping: Any = None  # the pages behind `data_ptr()` once that is asked, or a real tensor's address
        self.hides_view = False  # autograd takes a tensor on it for a base, where eager's is a view
        self.is_shared = False  # with other processes
        self.is_inference = torch.is_inference_mode_enabled()

    def __del__(self) -> None:
        try:
            on_free = self.on_free
        except AttributeError:  # the constructor was interrupted
            return
        if on_free is not None:
            on_free(self.storage)


class SpecTensor(torch.Tensor):
    spec: TensorSpec
    memory: StorageRef
    # A trace sets these: its log, the run's record of the tensor, and the guards that the strides need.
    owner: object = None
    record: Any = None
    deferred_guards: frozenset[Any] = frozenset()
    first: Any = None  # the first value of a packed sequence's `batch_sizes`
    original: Any = None  # the tensor from outside that it stands in for

    __torch_function__ = compat.no_torch_function

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        if any(not issubclass(kind, SpecTensor) for kind in types):
            return NotImplemented  # it is a wrapper's turn
        if isinstance(oracle.current.get(), Scope) and op in _SUBCLASSING:
            raise UnsupportedOp("a stand-in for a tensor cannot become an instance of another tensor subclass")
        raise RuntimeError(
            f"{op} got a tensor from a trace or a virtual GPU that has ended, or that this thread is no part of; "
            f"{NO_VALUES}"
        )

    def __getattr__(self, name: str) -> Any:
        if self.original is None or name not in vars(self.original):
            raise AttributeError(f"'Tensor' object has no attribute {name!r}", name=name, obj=self)
        return vars(self.original)[name]

    @property
    def __class__(self) -> type:
        return torch.nn.Parameter if vars(self).get("_is_param") else torch.Tensor

    @__class__.setter
    def __class__(self, kind: type) -> None:
        vars(object)["__class__"].__set__(self, kind)

    # These spare the user's code a trip through the function mode and C++.
    is_sparse = False

    @property
    def shape(self) -> torch.Size:  # type: ignore[override]
        return _torch_form(self.spec)[0][0]  # type: ignore[no-any-return]

    @property
    def dtype(self) -> torch.dtype:  # type: ignore[override]
        return self.spec.dtype

    @property
    def ndim(self) -> int:  # type: ignore[override]
        return len(self.spec.shape)

    def dim(self) -> int:
        return len(self.spec.shape)

    @property
    def device(self) -> torch.device:  # type: ignore[override]
        return self.spec.device

    @property
    def is_cuda(self) -> bool:  # type: ignore[override]
        return self.spec.is_cuda

    @property
    def is_meta(self) -> bool:  # type: ignore[override]
        return self.spec.device.type == "meta"

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return f"tensor({self.spec})"

    def __format__(self, format_spec: str) -> str:
        return repr(self)


FIELDS = frozenset({*SpecTensor.__annotations__, "_is_param"})  # the attributes that are not the program's


def wrap(spec: TensorSpec, memory: StorageRef | None = None) -> SpecTensor:
    if memory is not None and memory.is_inference != torch.is_inference_mode_enabled():
        with torch.inference_mode(memory.is_inference):  # a view is an inference tensor just if its base is one
            return wrap(spec, memory)
    arguments, template = _torch_form(spec)
    if template is not None and compat.can_copy():
        tensor: SpecTensor = compat.fresh_copy(SpecTensor, template)
    else:
        tensor = compat.wrapper_subclass(SpecTensor, *arguments)
    tensor.spec, tensor.memory = spec, memory or StorageRef()
    if spec.is_conj or spec.is_neg:
        compat.set_bits(tensor, spec.is_conj, spec.is_neg)
    return tensor


def respecify(tensor: SpecTensor, spec: TensorSpec) -> None:
    """Changes a tensor's metadata in place, as `t_` or a resized `out` does."""
    compat.copy_metadata(tensor, wrap(spec, tensor.memory))
    tensor.spec = spec


@lru_cache(1 << 12)
def _torch_form(spec: TensorSpec) -> tuple[tuple[Any, ...], Any]:
    """The arguments that make such a tensor. With symbols also one to copy, which is several times faster."""
    shape, stride = torch.Size(map(to_torch, spec.shape)), tuple(map(to_torch, spec.stride))
    arguments = shape, stride, to_torch(spec.storage_offset), spec.dtype, disguised(spec.device)
    is_worth_copying = not is_static(spec.shape, spec.stride) and compat.can_copy()
    return arguments, compat.template_of(compat.wrapper_subclass(SpecTensor, *arguments)) if is_worth_copying else None


def revealed(device: torch.device) -> torch.device:
    """The device that one from C++ stands for."""
    return as_device(compat.undisguised(device))


def shown(device: Any) -> torch.device:
    """What C++ is shown for a device argument, which may have come from C++ itself."""
    place = revealed(device) if type(device) is compat.device else as_device(device)
    if CURRENT_GPU.index and place.type == "cuda" and type(device) is not int and compat.device(device).index is None:
        place = as_device(CURRENT_GPU.index)
    return disguised(place)


def device_of(x: torch.Tensor) -> torch.device:
    return x.spec.device if type(x) is SpecTensor else revealed(x.device)
