"""Calls whose C++ pins a size that their rule keeps symbolic: the schema says `int` or `float`, or backward does."""

from __future__ import annotations

from functools import partial
from operator import le
from typing import Any

import torch

from meta_kernels.compat import dispatcher
from meta_kernels.core import rounding
from meta_kernels.core.checks import require
from meta_kernels.core.errors import ShapeError
from meta_kernels.core.operators import Operator, operator_for
from meta_kernels.device.composites.shape_only_autograd import differentiable
from meta_kernels.device.functions import reads
from meta_kernels.device.functions.mode import FunctionMode, handles
from meta_kernels.tensors.devices import unchecked
from meta_kernels.tensors.sizes import SYMBOLIC_TYPES
from meta_kernels.tensors.tensor import SpecTensor, shown
from meta_kernels.tensors.trees import leaves

_TAKE_PLAIN_INTS = """
    linspace logspace hann_window hamming_window blackman_window bartlett_window kaiser_window tril_indices
    triu_indices fft_fftfreq fft_rfftfreq one_hot histc unfold avg_pool1d avg_pool2d avg_pool3d max_pool1d max_pool2d
    max_pool3d adaptive_avg_pool1d adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d istft
"""
_PIN_IN_BACKWARD = "cumprod masked_select block_diag sgn"


def from_rule(name: str, mode: FunctionMode, func: Any, /, *args: Any, **kwargs: Any) -> Any:
    flat = leaves((args, list(kwargs.values())))
    tensors = [x for x in flat if isinstance(x, torch.Tensor)]
    needs_grad = torch.is_grad_enabled() and any(x.requires_grad for x in tensors)
    is_plain = all(type(x) is SpecTensor for x in tensors) and not dispatcher.is_transforming()
    if name not in _PIN_IN_BACKWARD.split():
        would_pin = any(isinstance(x, SYMBOLIC_TYPES) for x in flat)
    else:
        would_pin = is_plain and needs_grad and any(type(n) is not int for x in tensors for n in x.spec.shape)  # type: ignore[attr-defined]
    if would_pin and is_plain and not (tensors and dispatcher.is_cast(name)):
        given, named = ((list(args),) if name == "block_diag" and type(args[0]) is SpecTensor else args), dict(kwargs)
        requires_grad = named.pop("requires_grad", False)
        if named.get("device") is not None:
            named["device"] = shown(named["device"])
        if operator := _overload(mode, name, given, named):
            run = partial(mode.session.mode.run, operator, given, named)
            result = differentiable(run, (given, named), None, operator.op) if needs_grad else run()
            return result.requires_grad_() if requires_grad else result
    return mode.call(func, args, kwargs)


def _overload(mode: FunctionMode, name: str, args: Any, kwargs: dict[str, Any]) -> Operator | None:
    packet, to_specs = getattr(torch.ops.aten, name), mode.session.mode.to_specs
    for overload in sorted(packet.overloads(), key=lambda overload: overload != "default"):
        operator = operator_for(getattr(packet, overload))
        if operator.rule and not operator.signature.written:
            try:
                operator.signature.bind(
                    to_specs(args, []), dict(zip(kwargs, to_specs(kwargs.values(), []), strict=True))
                )
            except ShapeError:
                continue
            return operator
    return None


for _name in (*_TAKE_PLAIN_INTS.split(), *_PIN_IN_BACKWARD.split()):
    for _function in filter(None, [getattr(space, _name, None) for space in dispatcher.NAMESPACES]):
        handles(_function, replayable=True)(partial(from_rule, _name))


@handles(torch.bincount, torch.Tensor.bincount)
def _bincount(mode: FunctionMode, func: Any, /, *args: Any, **kwargs: Any) -> Any:
    counts = mode.call(func, args, kwargs)
    if not mode.session.log.run.is_concrete:
        reads.learn_length(mode.session, counts)
    return counts


@handles(torch.nn.functional.pad, replayable=True)
def _pad(mode: FunctionMode, func: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Its value is a `float`, where that of the op under it is a scalar."""
    if isinstance(value := kwargs.get("value"), (torch.SymInt, torch.SymFloat)) and kwargs.get("mode") == "constant":
        return mode.call(torch.constant_pad_nd, (*args, torch.sym_float(value)), {})
    return mode.call(func, args, kwargs)


def _max_pool(mode: FunctionMode, func: Any, /, *args: Any, **kwargs: Any) -> Any:
    """These come here as a wrapper that picks a form by `return_indices`, and would run it with the mode off."""
    with mode:
        return unchecked(dispatcher.form_without_flag(func))(*args, **kwargs)  # type: ignore[misc]


for _name in ("max_pool1d", "max_pool2d", "max_pool3d", *[f"adaptive_max_pool{rank}d" for rank in (1, 2, 3)]):
    handles(getattr(torch.nn.functional, _name), replayable=True)(_max_pool)


@handles(
    torch.nn.functional.scaled_dot_product_attention,
    torch.Tensor.normal_,
    torch.Tensor.uniform_,
    torch.normal,
    replayable=True,
)
def _with_any_floats(mode: FunctionMode, func: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A scale, mean or bound changes only values."""
    if torch.SymFloat in map(type, (*args, *kwargs.values())):
        if func is not torch.nn.functional.scaled_dot_product_attention:
            _check_spread(func, args, kwargs)
        if func is torch.Tensor.uniform_:
            args, kwargs = args[:1], {}
        args = tuple(1.0 if type(x) is torch.SymFloat else x for x in args)
        kwargs = {name: 1.0 if type(x) is torch.SymFloat else x for name, x in kwargs.items()}
    return mode.call(func, args, kwargs)


def _check_spread(func: Any, args: Any, kwargs: dict[str, Any]) -> None:
    is_uniform = func is torch.Tensor.uniform_
    names = ("from", "to") if is_uniform else ("mean", "std")
    given = dict(zip(names, args if func is torch.normal else args[1:], strict=False), **kwargs)
    ends = given.get("from", 0.0) if is_uniform else 0.0, given.get(names[1], 1.0)
    low, high = (x.node.value if isinstance(x, SYMBOLIC_TYPES) else x for x in ends)
    if not isinstance(high, torch.Tensor) and not rounding.is_read(low, high):
        require(rounding.compare(le, low, high), "{} must be at least {}, but is {}", names[1], low, high)
