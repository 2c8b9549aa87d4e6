"""`torch.cond`, `while_loop` and their kin. Values choose the path, so each body runs once and must fit the others."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch.utils import _pytree

from meta_kernels.core.checks import require_equal, unknown_size
from meta_kernels.core.control import either, require_one_element, require_steady
from meta_kernels.core.errors import UnsupportedOp
from meta_kernels.core.spec import TensorSpec
from meta_kernels.tensors.mode import from_specs
from meta_kernels.tracing import constants, hooks, opaque
from symbolic import Expr

if TYPE_CHECKING:
    from meta_kernels.tracing.functions import FunctionMode


def call(mode: FunctionMode, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if op.name() in hooks.PLAIN_CALLS:
        with mode:
            return hooks.PLAIN_CALLS[op.name()](op, args, kwargs)
    if op.name() not in _HANDLERS:
        raise UnsupportedOp(f"the higher-order op {op.name()} has no rule; those that do are {', '.join(_HANDLERS)}")
    with mode:  # torch turns a mode off while it handles a call
        return _HANDLERS[op.name()](mode, *args, **kwargs)


def _specs(mode: FunctionMode, values: Sequence[Any]) -> list[Any]:
    for value in values:
        if isinstance(value, torch.Tensor):
            mode.tracer.mode.settle(value)
    return mode.tracer.mode.to_specs([hooks.unwrapped(x) if isinstance(x, torch.Tensor) else x for x in values], [])


def _results(mode: FunctionMode, name: str, specs: Sequence[Any], sources: Sequence[Any]) -> tuple[Any, ...]:
    """New values of unknown content, whose gradients flow to each of `sources`."""
    inputs = [mode.tracer.twin(x) for x in sources if isinstance(x, torch.Tensor)]

    def make() -> tuple[Any, ...]:
        results = tuple(map(from_specs, specs))
        tensors = [x for x in results if isinstance(x, torch.Tensor)]
        step = mode.tracer.log.add(name, tuple(specs), inputs, [x.memory for x in tensors])  # type: ignore[attr-defined]
        for x in tensors:
            mode.tracer.mode.made(x, step)  # type: ignore[arg-type]
        return results

    return opaque.differentiable(make, inputs)  # type: ignore[no-any-return]


def _cond(mode: FunctionMode, predicate: Any, if_true: Any, if_false: Any, operands: Sequence[Any]) -> Any:
    if isinstance(predicate, torch.Tensor):
        require_one_element(_specs(mode, [predicate])[0], "the predicate")
        is_open = constants.value_of(mode.tracer.twin(predicate)) is None
    else:
        is_open = isinstance(predicate, torch.SymBool) and mode.tracer.scope.is_up_to_values(predicate.node.value)
    if not is_open:
        return (if_true if predicate else if_false)(*operands)
    (a, structure), b = _pytree.tree_flatten(if_true(*operands)), _pytree.tree_leaves(if_false(*operands))
    return structure.unflatten(_results(mode, "cond", either(_specs(mode, a), _specs(mode, b)), a + b))


def _while_loop(
    mode: FunctionMode, test: Any, body: Any, carried: Sequence[Any], others: Sequence[Any], **options: Any
) -> Any:
    def forgotten(values: Sequence[Any]) -> list[Any]:
        return [unknown_size(None, None) if isinstance(x, (int, Expr)) else x for x in _specs(mode, values)]

    state = _results(mode, "while_loop", forgotten(carried), carried)
    if isinstance(verdict := _specs(mode, [test(*state, *others)])[0], TensorSpec):
        require_one_element(verdict, "the loop's condition")
    after, structure = _pytree.tree_flatten(body(*state, *others))
    require_steady(_specs(mode, state), _specs(mode, after))
    return structure.unflatten(_results(mode, "while_loop", forgotten(carried), after))


def _scan(mode: FunctionMode, body: Any, initial: Any, xs: Any, additional_inputs: Any, **options: Any) -> Any:
    results = body(*initial, *_first_rows(xs), *additional_inputs)
    carried = results[: len(initial)]
    require_steady(_specs(mode, initial), _specs(mode, carried))
    return [*_results(mode, "scan", _specs(mode, carried), carried), *_stacked(xs, results[len(initial) :])]


def _associative_scan(mode: FunctionMode, body: Any, xs: Any, additional_inputs: Any) -> Any:
    rows = _first_rows(xs)
    results, structure = _pytree.tree_flatten(body(*rows, *rows, *additional_inputs))
    require_steady(_specs(mode, rows), _specs(mode, results))
    return structure.unflatten(_stacked(xs, results))


def _map(mode: FunctionMode, body: Any, xs: Any, others: Any, **options: Any) -> Any:
    results, structure = _pytree.tree_flatten(body(*_first_rows(xs), *others))
    return structure.unflatten(_stacked(xs, results))


def _first_rows(xs: Sequence[Any]) -> list[Any]:
    for x in xs:
        require_equal(x.spec.shape[0], xs[0].spec.shape[0], "the leading sizes")
    rows = [x[0] for x in xs]
    for row in rows:
        row.constant = None  # it stands for every row
    return rows


def _stacked(xs: Sequence[Any], rows: Sequence[Any]) -> list[Any]:
    return [y.expand(xs[0].shape[0], *y.shape).clone(memory_format=torch.contiguous_format) for y in rows]


_HANDLERS: dict[str, Any] = {
    "associative_scan": _associative_scan,
    "cond": _cond,
    "map_impl": _map,
    "scan": _scan,
    "while_loop": _while_loop,
}
