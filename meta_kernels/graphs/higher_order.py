"""Ops that take graphs or other ops as arguments."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from meta_kernels.core.checks import require_equal, unknown_size
from meta_kernels.core.control import either, require_one_element, require_steady
from meta_kernels.core.errors import UnsupportedOp
from meta_kernels.core.layout import contiguous, view_of
from meta_kernels.core.operators import apply, operator_for
from meta_kernels.core.spec import TensorSpec
from symbolic import Cond, Expr

if TYPE_CHECKING:
    from meta_kernels.graphs.walk import Walk

_HANDLERS: dict[str, Callable[..., Any]] = {}


def call(walk: Walk, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if op.name() not in _HANDLERS:
        raise UnsupportedOp(
            f"the higher-order op {op.name()} has no rule; those that do are {', '.join(sorted(_HANDLERS))}"
        )
    return _HANDLERS[op.name()](walk, *args, **kwargs)


def _handles(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(handler: Callable[..., Any]) -> Callable[..., Any]:
        _HANDLERS.update(dict.fromkeys(names, handler))
        return handler

    return register


@_handles("cond")
def _cond(walk: Walk, predicate: Any, if_true: Any, if_false: Any, operands: Sequence[Any]) -> Any:
    """A predicate on sizes is a branch. One on values may go either way, so both ways must work."""
    if isinstance(predicate, TensorSpec):
        require_one_element(predicate, "the predicate")
    elif not isinstance(predicate, Cond) or not walk.scope.is_up_to_values(predicate):
        return walk.subgraph(if_true if predicate else if_false, operands)
    return either(walk.subgraph(if_true, operands), walk.subgraph(if_false, operands))


@_handles("while_loop")
def _while_loop(walk: Walk, test: Any, body: Any, carried: Sequence[Any], others: Sequence[Any], **options: Any) -> Any:
    """A carried tensor keeps its spec; a carried integer may become any."""
    state = [unknown_size(None, None) if isinstance(value, (int, Expr)) else value for value in carried]
    verdict = walk.subgraph(test, [*state, *others])
    if isinstance(verdict := verdict[0] if isinstance(verdict, (list, tuple)) else verdict, TensorSpec):
        require_one_element(verdict, "the loop's condition")
    require_steady(state, walk.subgraph(body, [*state, *others]))
    return tuple(unknown_size(None, None) if isinstance(value, Expr) else value for value in state)


@_handles("scan")
def _scan(
    walk: Walk, body: Any, initial: Sequence[Any], xs: Sequence[TensorSpec], others: Sequence[Any], **options: Any
) -> Any:
    length, rows = _rows(xs)
    results = walk.subgraph(body, [*initial, *rows, *others])
    require_steady(initial, results[: len(initial)])
    return (*results[: len(initial)], *_stacked(length, results[len(initial) :]))


@_handles("associative_scan")
def _associative_scan(walk: Walk, body: Any, xs: Sequence[TensorSpec], others: Sequence[Any]) -> Any:
    length, rows = _rows(xs)
    results = walk.subgraph(body, [*rows, *rows, *others])
    require_steady(rows, results)
    return _stacked(length, results)


@_handles("map_impl")
def _map(walk: Walk, body: Any, xs: Sequence[TensorSpec], others: Sequence[Any], **options: Any) -> Any:
    length, rows = _rows(xs)
    return _stacked(length, walk.subgraph(body, [*rows, *others]))


def _rows(xs: Sequence[TensorSpec]) -> tuple[Any, list[TensorSpec]]:
    rows = [apply("select.int", x, 0, 0) for x in xs]
    for x in xs:
        require_equal(x.shape[0], xs[0].shape[0], "the leading sizes")
    return xs[0].shape[0], rows


def _stacked(length: Any, results: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(None if y is None else contiguous(y, (length, *y.shape)) for y in results)


@_handles("wrap_with_set_grad_enabled")
def _with_grad_mode(walk: Walk, enabled: bool, body: Any, *operands: Any) -> Any:
    return walk.subgraph(body, operands)


@_handles("wrap_with_autocast")
def _with_autocast(
    walk: Walk, device_type: str, dtype: Any, enabled: bool, cache: Any, body: Any, *operands: Any
) -> Any:
    outer = walk.switch_autocast(device_type, dtype, enabled)
    try:
        return walk.subgraph(body, operands)
    finally:
        walk.autocast = outer


@_handles("wrap", "tag_activation_checkpoint", "wrap_activation_checkpoint")
def _wrapped(walk: Walk, body: Any, *operands: Any, **options: Any) -> Any:
    return walk.subgraph(body, operands)


@_handles("invoke_subgraph")
def _invoke_subgraph(walk: Walk, body: Any, identifier: Any, *operands: Any) -> Any:
    return walk.subgraph(body, operands)


@_handles("autograd_function_apply")
def _custom_function(walk: Walk, forward: Any, backward: Any, *operands: Any, **options: Any) -> Any:
    """The forward graph returns its results, and what it saves."""
    if len(forward.graph.find_nodes(op="placeholder")) != len(operands):
        raise UnsupportedOp("this release of torch passes an autograd.Function's arguments in another way")
    return walk.subgraph(forward, operands)[0]


@_handles("hints_wrapper", "strict_mode")
def _with_operand_list(walk: Walk, body: Any, operands: Sequence[Any], *rest: Any, **options: Any) -> Any:
    return walk.subgraph(body, operands)


@_handles("with_effects")
def _with_effects(walk: Walk, token: Any, op: Any, *args: Any, **kwargs: Any) -> Any:
    return (token, *_results(walk, op, args, kwargs))


@_handles("auto_functionalized")
def _functionalized(walk: Walk, op: Any, /, **kwargs: Any) -> Any:
    """The op's results, and then copies of the arguments that it writes."""
    signature = operator_for(op).signature
    copies = {signature.names[at]: _copied(kwargs.get(signature.names[at])) for at in signature.written}
    return (*_results(walk, op, (), kwargs | copies), *copies.values())


@_handles("auto_functionalized_v2")
def _functionalized_on_bases(walk: Walk, op: Any, /, *, _all_bases: Sequence[TensorSpec] = (), **kwargs: Any) -> Any:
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
    return (*_results(walk, op, (), named), *bases)


def _results(walk: Walk, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    result = operator_for(op)(walk.scope, args, kwargs)
    return result if isinstance(result, tuple) else (result,)


def _copied(value: Any) -> Any:
    """These copies keep their strides."""
    if isinstance(value, (list, tuple)):
        return list(map(_copied, value))
    return value and view_of(value, value.shape, value.stride)
