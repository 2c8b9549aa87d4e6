"""Ops that take graphs or other ops as arguments."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from meta_kernels.core.errors import UnsupportedOp
from meta_kernels.core.layout import contiguous, view_of
from meta_kernels.core.operators import apply, operator_for
from meta_kernels.core.spec import TensorSpec
from meta_kernels.graphs.frame import Frame
from meta_kernels.program.higher_order import CONTROL_FLOW, handler_for
from symbolic import Size

_HANDLERS: dict[str, Callable[..., Any]] = {
    name: lambda frame, *args, op=op, **kwargs: op(_OnSpecs(frame), *args, **kwargs)
    for name, op in CONTROL_FLOW.items()
}


def call(frame: Frame, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return handler_for(op, _HANDLERS)(frame, *args, **kwargs)


class _OnSpecs(NamedTuple):
    """The `FrontEnd` of a graph."""

    frame: Frame

    def specs(self, values: Sequence[Any]) -> list[Any]:
        return list(values)

    def is_constant(self, tensor: Any) -> bool:
        return False

    def run(self, body: Any, own: Sequence[Any], passed: Sequence[Any]) -> Sequence[Any]:
        results = self.frame.subgraph(body, own, passed)
        return results if isinstance(results, (list, tuple)) else (results,)

    def new(self, name: str, specs: Sequence[Any], sources: Sequence[Any]) -> Sequence[Any]:
        return tuple(specs)

    def first_row(self, x: Any) -> Any:
        return apply("select.int", x, 0, 0)

    def stack(self, length: Size, row: Any) -> Any:
        return contiguous(row, (length, *row.shape))


def _handles(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(handler: Callable[..., Any]) -> Callable[..., Any]:
        _HANDLERS.update(dict.fromkeys(names, handler))
        return handler

    return register


@_handles("wrap_with_set_grad_enabled")
def _with_grad_mode(frame: Frame, enabled: bool, body: Any, *operands: Any) -> Any:
    return frame.subgraph(body, (), operands)


@_handles("wrap_with_autocast")
def _with_autocast(
    frame: Frame, device_type: str, dtype: Any, enabled: bool, cache: Any, body: Any, *operands: Any
) -> Any:
    outer = frame.switch_autocast(device_type, dtype, enabled)
    try:
        return frame.subgraph(body, (), operands)
    finally:
        frame.autocast = outer


@_handles("wrap", "tag_activation_checkpoint", "wrap_activation_checkpoint")
def _wrapped(frame: Frame, body: Any, *operands: Any, **options: Any) -> Any:
    return frame.subgraph(body, (), operands)


@_handles("invoke_subgraph")
def _invoke_subgraph(frame: Frame, body: Any, identifier: Any, *operands: Any) -> Any:
    return frame.subgraph(body, (), operands)


@_handles("autograd_function_apply")
def _custom_function(frame: Frame, forward: Any, backward: Any, *operands: Any, **options: Any) -> Any:
    """The forward graph returns its results, and what it saves."""
    if len(forward.graph.find_nodes(op="placeholder")) != len(operands):
        raise UnsupportedOp("this release of torch passes an autograd.Function's arguments in another way")
    return frame.subgraph(forward, (), operands)[0]


@_handles("hints_wrapper", "strict_mode")
def _with_operand_list(frame: Frame, body: Any, operands: Sequence[Any], *rest: Any, **options: Any) -> Any:
    return frame.subgraph(body, (), operands)


@_handles("with_effects")
def _with_effects(frame: Frame, token: Any, op: Any, *args: Any, **kwargs: Any) -> Any:
    return (token, *_results(frame, op, args, kwargs))


@_handles("auto_functionalized")
def _functionalized(frame: Frame, op: Any, /, **kwargs: Any) -> Any:
    """The op's results, and then copies of the arguments that it writes."""
    signature = operator_for(op).signature
    copies = {signature.names[at]: _copied(kwargs.get(signature.names[at])) for at in signature.written}
    return (*_results(frame, op, (), kwargs | copies), *copies.values())


@_handles("auto_functionalized_v2")
def _functionalized_on_bases(frame: Frame, op: Any, /, *, _all_bases: Sequence[TensorSpec] = (), **kwargs: Any) -> Any:
    """Likewise, but each written argument is described as a view of one of the bases, which are what is copied."""
    signature, bases = operator_for(op).signature, _copied(list(_all_bases))

    def view(prefix: str) -> Any:
        index = kwargs.get(f"{prefix}_base_index")
        if index is None:
            return None
        if f"{prefix}_storage_offset" in kwargs:
            return view_of(bases[index], *[kwargs[f"{prefix}_{part}"] for part in ("size", "stride", "storage_offset")])
        if f"{prefix}_slice_dim" in kwargs:
            return apply(
                "slice.Tensor", bases[index], *[kwargs[f"{prefix}_slice_{part}"] for part in ("dim", "start", "end")]
            )
        return bases[index]

    named = {name: value for name, value in kwargs.items() if name in signature.names}
    for name in (signature.names[at] for at in signature.written):
        length = kwargs.get(f"_{name}_length")
        named[name] = view(f"_{name}") if length is None else [view(f"_{name}_{at}") for at in range(length)]
    return (*_results(frame, op, (), named), *bases)


def _results(frame: Frame, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    result = operator_for(op)(frame.scope, args, kwargs)
    return result if isinstance(result, tuple) else (result,)


def _copied(value: Any) -> Any:
    """These copies keep their strides."""
    if isinstance(value, (list, tuple)):
        return list(map(_copied, value))
    return value and view_of(value, value.shape, value.stride)
