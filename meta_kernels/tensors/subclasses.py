"""Instances of other tensor subclasses, over spec tensors.

A wrapper holds spec tensors as it would hold real ones. A subclass with no `__torch_dispatch__` has no inner tensor,
so its instance is a spec tensor that wears the class, and takes it off below the subclass's own code.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from meta_kernels.compat import subclasses as compat
from meta_kernels.compat.subclasses import Kind
from meta_kernels.compat.tensors import without_dispatch_modes, without_torch_function
from meta_kernels.core.errors import UnsupportedOp
from meta_kernels.core.spec import TensorSpec, make
from meta_kernels.tensors.tensor import SpecTensor, revealed, wrap
from symbolic import from_symint

_TWIN = "_meta_kernels_twin"


def wear(tensor: SpecTensor, cls: type) -> Any:
    """Makes the tensor an instance of `cls`. Its own attributes move to a twin, out of the subclass's way."""
    if compat.kind_of(cls) is Kind.WRAPPER:
        raise cannot_open(cls, "it has a __torch_dispatch__, and keeps its data itself")
    twin = wrap(tensor.spec, tensor.memory)
    twin.__dict__ = tensor.__dict__
    try:
        tensor.__class__ = cls
    except TypeError:
        raise cannot_open(cls, "it has __slots__") from None
    tensor.__dict__ = {_TWIN: twin}
    return tensor


def twin_of(tensor: torch.Tensor) -> SpecTensor | None:
    """For a tensor that wears a class: a spec tensor with the same record, and no part in autograd."""
    return vars(tensor).get(_TWIN)


@contextlib.contextmanager
def undressed(tensors: Iterable[Any]) -> Iterator[None]:
    """Those that wear a class are plain spec tensors inside it."""
    worn = [(x, type(x), vars(x)) for x in tensors if twin_of(x) is not None]
    try:
        for x, _, attributes in worn:
            x.__class__, x.__dict__ = SpecTensor, vars(attributes[_TWIN])
        yield
    finally:
        for x, cls, attributes in worn:
            x.__dict__ = attributes
            x.__class__ = cls


def is_subclassed(value: Any) -> bool:
    """Whether it is a tensor whose class changes what calls do."""
    if type(value) is SpecTensor or not isinstance(value, torch.Tensor):
        return False
    return compat.kind_of(type(value)) is not Kind.PLAIN or twin_of(value) is not None


def is_wrapper(value: Any) -> bool:
    cls: Any = type(value)
    return cls is not SpecTensor and isinstance(value, torch.Tensor) and compat.kind_of(cls) is Kind.WRAPPER


def inner_tensors(wrapper: Any) -> dict[str, torch.Tensor]:
    """Those that it declares, or else those among its attributes."""
    with without_torch_function():
        if compat.can_open(wrapper):
            members = compat.opened(wrapper)[0]
        else:
            slots = [name for cls in type(wrapper).__mro__ for name in vars(cls).get("__slots__", ())]
            members = {**{name: getattr(wrapper, name, None) for name in slots}, **vars(wrapper)}
    return {name: x for name, x in members.items() if isinstance(x, torch.Tensor)}


def spec_tensors_in(tensor: torch.Tensor) -> list[SpecTensor]:
    """The spec tensors that hold its data, through any depth of wrappers."""
    if type(tensor) is SpecTensor:
        return [tensor]
    if is_wrapper(tensor):
        return [x for inner in inner_tensors(tensor).values() for x in spec_tensors_in(inner)]
    return [] if (twin := twin_of(tensor)) is None else [twin]


def spec_of(tensor: Any) -> TensorSpec:
    """That of a spec tensor, or the outer one of a subclass's instance that is not jagged."""
    if type(tensor) is SpecTensor:
        return tensor.spec
    with without_torch_function(), without_dispatch_modes():
        shape, stride = tuple(map(from_symint, tensor.shape)), tuple(map(from_symint, tensor.stride()))
        return make(shape, stride, tensor.dtype, revealed(tensor.device), from_symint(tensor.storage_offset()))


def cannot_open(cls: type, reason: str) -> UnsupportedOp:
    return UnsupportedOp(f"the tensor subclass {cls.__qualname__} cannot be opened: {reason}")
