"""Gradients for an op that is answered by its rule alone, where torch's formulas would pin a size."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import torch

from meta_kernels.compat.ops import is_composite, run_composite
from meta_kernels.compat.views import version_of
from meta_kernels.core.errors import ShapeError, UnsupportedOp
from meta_kernels.core.info import Aliasing
from meta_kernels.core.operators import operator_for
from meta_kernels.device.ops.layout_guards import UNKNOWN_LAYOUT
from meta_kernels.tensors.fallbacks import as_refusal
from meta_kernels.tensors.trees import leaves, map_tree, tensors_in
from symbolic import eq

_SMALL = 3  # stands for every size above 1
_TOKEN = torch.empty(0, device="cpu")  # saved, so that autograd knows when it has freed the graph


class _Unusable(ShapeError):
    """The backward pass needs a tensor that autograd cannot use."""


def differentiable(
    answer: Callable[[], Any], arguments: Any, gradient: Callable[[Any], Any] | None = None, op: Any = None
) -> Any:
    """The result of `answer`, whose gradients have the shapes of the tensors in `arguments`.

    `gradient` makes the gradient of one of them, if its layout is known. `op` is the op that is answered, and then
    `arguments` are its args and kwargs.
    """
    is_list: list[bool] = []

    def as_tuple() -> Any:
        result = answer()
        is_list.append(isinstance(result, list))
        return tuple(result) if is_list[0] else result

    tensors = tensors_in(leaves(arguments))
    is_recorded = op is not None and torch.is_grad_enabled() and any(x.requires_grad for x in tensors)
    if is_recorded and any(x.is_inference() for x in tensors):
        _check_saved(op, arguments, [])
    result = _apply(as_tuple, gradient or _gradient, (op, arguments), *tensors)
    return list(result) if is_list[0] else result


class _Opaque(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, answer: Callable[[], Any], gradient: Any, call: Any, *tensors: Any) -> Any:
        result = answer()
        ctx.inputs, ctx.gradient, ctx.call = tensors, gradient, call
        ctx.storages = [getattr(getattr(x, "memory", None), "storage", None) for x in tensors_in(result)]
        ctx.versions = _versions(ctx)
        if call[0] is None or operator_for(call[0]).aliasing is Aliasing.FRESH:  # a view saves nothing
            ctx.save_for_backward(_TOKEN)
        return result

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        def gradients() -> tuple[Any, ...]:
            wanted = zip(ctx.inputs, ctx.needs_input_grad[3:], strict=True)
            return tuple(ctx.gradient(x) if is_needed else None for x, is_needed in wanted)

        pairs = enumerate(zip(ctx.versions, _versions(ctx), strict=True))
        try:
            _ = ctx.saved_tensors
        except RuntimeError as error:  # the graph has been freed
            raise as_refusal(error) from None
        if changed := [at for at, (old, new) in pairs if old != new]:
            _check_saved(ctx.call[0], ctx.call[1], changed)
        found = differentiable(gradients, (ctx.inputs, grads)) if torch.is_grad_enabled() else gradients()
        return None, None, None, *found


def _versions(ctx: Any) -> list[Any]:
    """The results are not held, as they hold `ctx`."""
    return [*map(version_of, ctx.inputs), *[storage and storage.version for storage in ctx.storages]]


def _check_saved(op: Any, arguments: Any, changed: list[int]) -> None:
    """Autograd cannot use a tensor that was `changed` since, or an inference tensor.

    torch's own derivative, at small sizes, tells whether it needs one of them.
    """
    tensors = tensors_in(leaves(arguments))
    if op is None and changed[0] < len(tensors):
        raise UnsupportedOp("an operand was written before the backward pass, which may or may not need it")
    if op is None:
        return
    given = [size for x in leaves(arguments) for size in (x.shape if isinstance(x, torch.Tensor) else (x,))]
    sizes = list({size.node.value: None for size in given if isinstance(size, torch.SymInt)})
    run = tensors[0].owner.run
    count, errors = len(run.steps), {}
    try:
        for ones in itertools.product((False, True), repeat=len(sizes)):
            small = {size: 1 if is_one else _SMALL for size, is_one in zip(sizes, ones, strict=True)}
            errors[ones] = _error_of_backward(op, arguments, changed, small)
    finally:
        run.rewind(count)
    if any(errors.values()):
        is_same = all(errors.values())
        if reason := errors[tuple([not is_same and bool(eq(size, 1)) for size in sizes])]:
            raise _Unusable(reason)


def _error_of_backward(op: Any, arguments: Any, changed: list[int], sizes: dict[Any, int]) -> str | None:
    def small(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return sizes[value.node.value] if isinstance(value, torch.SymInt) else value
        if value.is_inference():
            with torch.inference_mode():
                return value.new_empty([small(size) for size in value.shape]).requires_grad_(value.requires_grad)
        fresh = value.new_empty([small(size) for size in value.shape]).requires_grad_(value.requires_grad)
        return fresh.clone() if value.requires_grad else fresh

    try:
        with torch.enable_grad():
            args, kwargs = map_tree(small, arguments)
            results = tensors_in(run_composite(op, args, kwargs) if is_composite(op) else op(*args, **kwargs))
    except _Unusable as error:  # of an op inside it
        return error.reason
    except (ShapeError, UnsupportedOp) as error:
        raise UnsupportedOp(f"the backward pass of {op} may need a tensor that autograd cannot use") from error
    except RuntimeError:
        return f"{op} cannot save an inference tensor for the backward pass"
    tensors = [*tensors_in(leaves((args, kwargs))), *results]
    torch.autograd.graph.increment_version([tensors[at] for at in changed if at < len(tensors)])
    results = [x for x in results if x.requires_grad]
    try:
        torch.autograd.backward(results, [x.new_empty(x.shape) for x in results])
    except UnsupportedOp:
        raise
    except RuntimeError:
        return f"a tensor that the backward pass of {op} needs has been modified by an inplace operation"
    return None


def _apply(*args: Any) -> Any:
    return _Opaque.apply(*args)  # type: ignore[no-untyped-call]


def _gradient(x: Any) -> Any:
    gradient = x.new_empty(x.shape)
    gradient.deferred_guards = frozenset({UNKNOWN_LAYOUT})
    return gradient
