"""Patches for the constructors of tensor subclasses, which no mode sees."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from meta_kernels.compat import sites
from meta_kernels.compat import subclasses as compat
from meta_kernels.compat.features import Feature
from meta_kernels.compat.patching import Change, Patch, Replacement
from meta_kernels.compat.tensors import mark_as_parameter, without_torch_function
from meta_kernels.device.session import Session
from meta_kernels.device.threads import on_device
from meta_kernels.tensors.subclasses import is_wrapper, undressed, wear
from meta_kernels.tensors.tensor import FIELDS, SpecTensor, shown

_DEVICE = 6  # its place among the arguments of a wrapper's constructor, after the class


def _changes() -> list[Change]:
    return [
        Patch(torch.Tensor, "as_subclass", on_device(_as_subclass)),
        Patch(*compat.MAKE_SUBCLASS, _static(_make_subclass)),
        Patch(*compat.MAKE_WRAPPER, _static(_make_wrapper)),
        Patch(torch.Tensor, "__new__", _static(_new)),
        Patch(torch.nn.Parameter, "__new__", lambda new: _static(_parameter)(new.__func__)),
        Patch(*sites.MODULE_APPLY, on_device(_apply)),
    ]


def _static(replacement: Callable[..., Any]) -> Replacement:
    return lambda original: staticmethod(on_device(replacement)(original))


def _apply(session: Session, original: Any, module: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    """`module.to(...)` changes a wrapper's inner tensors, which code reads as attributes where no mode sees it."""
    session.will_change(module)
    parameters = sites.parameters_of(module)
    for name in [name for name, x in parameters.items() if is_wrapper(x)]:
        parameters[name] = session.to_spec_tensor(parameters[name])
    lazy = [name for name, x in sites.buffers_of(module).items() if torch.nn.parameter.is_lazy(x)]
    result, buffers = original(module, *args, **kwargs), sites.buffers_of(module)
    for name in lazy:  # in eager a converted buffer keeps its class
        like: Any = {"device": buffers[name].device, "dtype": buffers[name].dtype}
        buffers[name] = torch.nn.parameter.UninitializedBuffer(**like)
    return result


def _like(session: Session, cls: type, tensor: Any, view: Callable[[Any], Any]) -> Any:
    """A view of the tensor as an instance of `cls`."""
    tensor = session.to_spec_tensor(tensor)
    with without_torch_function(), session.mode, undressed([tensor]):
        result = view(tensor)
    if cls is torch.nn.Parameter:
        mark_as_parameter(result)
        session.holders.note_weight(result)
    return result if cls in (torch.Tensor, torch.nn.Parameter, SpecTensor) else wear(result, cls)


def _as_subclass(session: Session, original: Any, tensor: Any, cls: type) -> Any:
    if is_wrapper(tensor) or compat.wants_real_tensors() or session.host.keeps(tensor):
        return original(tensor, cls)
    return _like(session, cls, tensor, torch.ops.aten.alias.default)


def _make_subclass(session: Session, original: Any, cls: type, data: Any, *args: Any, **kwargs: Any) -> Any:
    if is_wrapper(data) or compat.wants_real_tensors():
        return original(cls, data, *args, **kwargs)
    if issubclass(cls, torch.nn.Parameter):
        data = session.host.as_weight(data)
    if session.host.keeps(data):
        return original(cls, data, *args, **kwargs)
    requires_grad = args[0] if args else kwargs.get("require_grad", False)
    return _like(session, cls, data, lambda x: x.detach().requires_grad_(requires_grad))


def _parameter(
    session: Session, original: Any, cls: type, /, data: Any = None, requires_grad: bool = True, **options: Any
) -> Any:
    """torch would take a spec tensor for a subclass's instance, and drop `cls`."""
    if unexpected := options.keys() - FIELDS:  # code may rebuild a parameter from its `__dict__`, which has ours too
        raise TypeError(f"Parameter.__new__() got an unexpected keyword argument {min(unexpected)!r}")
    if type(data) is SpecTensor and not compat.wants_real_tensors():
        return _make_subclass(session, None, cls, data, requires_grad)
    return original(cls, data, requires_grad)


def _new(session: Session, original: Any, cls: type, /, *args: Any, **kwargs: Any) -> Any:
    """`Subclass(data)`, or sizes in place of the data."""
    if cls is torch.Tensor or compat.wants_real_tensors():
        return original(cls, *args, **kwargs)
    is_view = len(args) == 1 and isinstance(args[0], torch.Tensor)
    data = args[0] if is_view else original(torch.Tensor, *args, **kwargs)
    if session.host.keeps(data):
        return data.as_subclass(cls)
    return _like(session, cls, data, torch.ops.aten.alias.default)


def _make_wrapper(session: Session, original: Any, cls: type, /, *args: Any, **kwargs: Any) -> Any:
    if kwargs.get("device") is not None:
        kwargs["device"] = shown(kwargs["device"])
    elif len(args) > _DEVICE and args[_DEVICE] is not None:
        args = (*args[:_DEVICE], shown(args[_DEVICE]), *args[_DEVICE + 1 :])
    wrapper = original(cls, *args, **kwargs)
    session.subclasses.claim(wrapper)
    return wrapper


FEATURE = Feature("Parameters and tensor subclasses", _changes)
