"""`cond` and the loops. Values choose the path, so each body runs once and must fit the others."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from meta_kernels.core.checks import fail, known, require, require_equal, unknown_size
from meta_kernels.core.errors import UnsupportedOp
from meta_kernels.core.layout import dense, view_of
from meta_kernels.core.ordering import nesting
from meta_kernels.core.scope import current_scope
from meta_kernels.core.spec import TensorSpec
from symbolic import Cond, Expr, Size, eq, maximum
from symbolic.bounds import bounds


class FrontEnd(Protocol):
    """Runs bodies on values of its own kind: specs in a graph, and spec tensors in a trace."""

    def specs(self, values: Sequence[Any]) -> list[Any]: ...

    def is_constant(self, tensor: Any) -> bool: ...

    def run(self, body: Any, own: Sequence[Any], passed: Sequence[Any]) -> Sequence[Any]:
        """The body's results, flat. `passed` are the op's last arguments, which it hands on as they are."""

    def new(self, name: str, specs: Sequence[Any], sources: Sequence[Any]) -> Sequence[Any]:
        """Values of unknown content, made from `sources`."""

    def first_row(self, x: Any) -> Any:
        """It stands for every row."""

    def stack(self, length: Size, row: Any) -> Any: ...


def cond(front: FrontEnd, predicate: Any, if_true: Any, if_false: Any, operands: Sequence[Any]) -> Sequence[Any]:
    """A predicate on sizes is a branch. One on values may go either way, so both ways must work."""
    (test,) = front.specs([predicate])
    if isinstance(test, TensorSpec):
        _require_one_element(test, "the predicate")
        is_open = not front.is_constant(predicate)
    else:
        is_open = isinstance(test, Cond) and current_scope().is_up_to_values(test)
    if not is_open:
        return front.run(if_true if predicate else if_false, (), operands)
    a, b = front.run(if_true, (), operands), front.run(if_false, (), operands)
    return front.new("cond", _either(front.specs(a), front.specs(b)), [*a, *b])


def while_loop(
    front: FrontEnd, test: Any, body: Any, carried: Sequence[Any], others: Sequence[Any], **options: Any
) -> Sequence[Any]:
    """A carried tensor keeps its spec; a carried integer may become any."""

    def forgotten() -> list[Any]:
        return [unknown_size(None, None) if isinstance(x, (int, Expr)) else x for x in front.specs(carried)]

    state = front.new("while_loop", forgotten(), carried)
    if isinstance(verdict := front.specs(front.run(test, state, others))[0], TensorSpec):
        _require_one_element(verdict, "the loop's condition")
    after = front.run(body, state, others)
    _require_steady(front.specs(state), front.specs(after))
    return front.new("while_loop", forgotten(), after)


def scan(
    front: FrontEnd,
    body: Any,
    initial: Sequence[Any],
    xs: Sequence[Any],
    additional_inputs: Sequence[Any],
    **options: Any,
) -> Sequence[Any]:
    length, rows = _rows(front, xs)
    results = front.run(body, [*front.new("scan", front.specs(initial), initial), *rows], additional_inputs)
    carried = results[: len(initial)]
    _require_steady(front.specs(initial), front.specs(carried))
    return (*front.new("scan", front.specs(carried), carried), *_stacked(front, length, results[len(initial) :]))


def associative_scan(front: FrontEnd, body: Any, xs: Sequence[Any], additional_inputs: Sequence[Any]) -> Sequence[Any]:
    length, rows = _rows(front, xs)
    results = front.run(body, [*rows, *rows], additional_inputs)
    _require_steady(front.specs(rows), front.specs(results))
    return _stacked(front, length, results)


def map_impl(front: FrontEnd, body: Any, xs: Sequence[Any], others: Sequence[Any], **options: Any) -> Sequence[Any]:
    length, rows = _rows(front, xs)
    return _stacked(front, length, front.run(body, rows, others))


CONTROL_FLOW: dict[str, Callable[..., Any]] = {
    op.__name__: op for op in (associative_scan, cond, map_impl, scan, while_loop)
}


def handler_for(op: Any, handlers: dict[str, Callable[..., Any]]) -> Callable[..., Any]:
    if op.name() not in handlers:
        raise UnsupportedOp(
            f"the higher-order op {op.name()} has no rule; those that do are {', '.join(sorted(handlers))}"
        )
    return handlers[op.name()]


def _rows(front: FrontEnd, xs: Sequence[Any]) -> tuple[Size, list[Any]]:
    rows, specs = list(map(front.first_row, xs)), front.specs(xs)
    for x in specs:
        require_equal(x.shape[0], specs[0].shape[0], "the leading sizes")
    return specs[0].shape[0], rows


def _stacked(front: FrontEnd, length: Size, rows: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(None if row is None else front.stack(length, row) for row in rows)


def _either(a: Any, b: Any) -> Any:
    if isinstance(a, (list, tuple)):
        require(len(a) == len(b), "the branches return {} and {} results", len(a), len(b))
        return tuple(map(_either, a, b))
    if not isinstance(a, TensorSpec) or not isinstance(b, TensorSpec):
        if isinstance(a, (int, Expr)) and isinstance(b, (int, Expr)) and not known(eq(a, b)):
            low = min(bounds(a)[0], bounds(b)[0])
            return unknown_size(maximum(a, b), None if low == float("-inf") else int(low))
        return a
    if (a.ndim, a.dtype, a.device) != (b.ndim, b.dtype, b.device):
        fail("the branches return {} and {}, which differ in rank, dtype or device", a, b)
    shape = _either(a.shape, b.shape)
    if shape != a.shape and (order := nesting(a)) == nesting(b) and len(order or ()) == a.ndim:
        return dense(a, shape, order)  # type: ignore[arg-type]
    return view_of(a, shape, _either(a.stride, b.stride), _either(a.storage_offset, b.storage_offset))


def _require_steady(before: Sequence[Any], after: Sequence[Any]) -> None:
    require(len(before) == len(after), "the body takes {} carried values, but returns {}", len(before), len(after))
    for old, new in zip(before, after, strict=True):
        if isinstance(old, TensorSpec):
            reason = "a carried tensor must keep its shape, dtype and device, but {} becomes {}"
            require((old.ndim, old.dtype, old.device) == (new.ndim, new.dtype, new.device), reason, old, new)
            for a, b in zip(old.shape, new.shape, strict=True):
                require(eq(a, b), reason, old, new)


def _require_one_element(x: TensorSpec, name: str) -> None:
    for size in x.shape:
        require(eq(size, 1), "{} must have one element, but is {}", name, x)
