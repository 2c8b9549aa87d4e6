"""Steps in before autograd opens a composite op, to keep its symbols and to choose kernels as CUDA would."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import torch

from meta_kernels.core.errors import ShapeError, UnsupportedOp
from meta_kernels.core.operators import Operator, is_composite, operator_for
from meta_kernels.core.registry import RULES, find_op
from meta_kernels.core.scope import PinRefused
from meta_kernels.report.trees import leaves
from meta_kernels.tensors import private
from meta_kernels.tensors.tensor import SpecTensor
from meta_kernels.tracing import autocast, hooks
from meta_kernels.tracing.active import ACTIVE
from meta_kernels.tracing.kernels import KERNELS

if TYPE_CHECKING:
    from meta_kernels.tracing.recording import RecordingMode

# Their schemas do not say that they may return their input, so torch's own definition must run.
_MAY_RETURN_INPUT = (
    "dropout",
    "type_as",
    "atleast_",
    "broadcast_tensors",
    "meshgrid",
    "sum_to_size",
    "conj_physical",
    "einsum",
    "diff",
)
_registering = threading.Lock()
_registered: set[str] = set()


def intercepted() -> contextlib.AbstractContextManager[None]:
    """While it is entered, this thread's calls of the ops below come to `_intercept`."""
    with _registering:
        if not _registered:
            for name in (*RULES, *KERNELS, *autocast.POLICIES):
                op = find_op(name) if name.startswith("aten::") and name not in _registered else None
                if op is not None and (name in autocast.POLICIES or name in KERNELS or _is_worth_it(op)):
                    hooks.intercept(op, partial(_intercept, op, name))
                    _registered.add(name)
    return hooks.intercepting()


def _is_worth_it(op: Any) -> bool:
    if not is_composite(op) or any(word in op.name() for word in _MAY_RETURN_INPUT):
        return False
    schema = op._schema
    return any("Tensor" in str(r.type) for r in schema.returns) and not any(a.alias_info for a in schema.arguments)


def _intercept(op: Any, name: str, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
    tracer = ACTIVE.get()
    with private.without_torch_function():
        if tracer is None:
            return hooks.pass_on(op, keys, args, kwargs)
        if name in autocast.POLICIES and torch.is_autocast_enabled("cuda") and autocast.applies(args):
            return autocast.call(op, autocast.POLICIES[name], args, kwargs)
        operator, is_plain, needs_grad = operator_for(op), not hooks.is_transforming(), False
        for arg in args:
            for x in arg if type(arg) is list else (arg,):
                if isinstance(x, torch.Tensor):
                    is_plain = is_plain and type(x) is SpecTensor
                    needs_grad = needs_grad or x.requires_grad
        is_casting = torch.is_autocast_enabled("cpu") or torch.is_autocast_enabled("cuda")
        carry_on = partial(hooks.pass_on, op, keys, args, kwargs)
        if not (is_plain and operator.is_composite and operator.rule) or (is_casting and hooks.casts_on_cpu(op, args)):
            return carry_on()
        if name in KERNELS:
            values = hooks.with_defaults(op, args, kwargs)
            tracer.mode.answer(operator, args, kwargs, [])  # for its checks
            if (result := KERNELS[name](tracer.mode, *values)) is not None:
                return result
        if operator.may_alias or is_casting or any(word in name for word in _MAY_RETURN_INPUT):
            return carry_on()
        if not (needs_grad and torch.is_grad_enabled()):
            return tracer.mode.run(operator, args, kwargs)
        return _differentiable(tracer.mode, operator, args, kwargs, carry_on)


def _differentiable(
    mode: RecordingMode, operator: Operator, args: Any, kwargs: Any, composite: Callable[[], Any]
) -> Any:
    """torch's definition, for its real backward, unless that pins a size or differs from the rule."""
    expected, _ = mode.answer(operator, args, kwargs, [])
    scope, rows = mode.scope, len(mode.log.rows)
    outer, scope.is_rehearsing = scope.is_rehearsing, True
    try:
        result = composite()
        got = [getattr(x, "spec", x) for x in leaves(result)]
        if (
            operator.reads_values
            or scope.simplify(got) == scope.simplify(leaves(expected))
            or _is_alike(got, leaves(expected))
        ):
            return result
    except (PinRefused, ShapeError, UnsupportedOp, RuntimeError):
        pass
    finally:
        scope.is_rehearsing = outer
    del mode.log.rows[rows:]
    tensors = [x for x in leaves(args) if isinstance(x, torch.Tensor)]
    results = _Opaque.apply(lambda: mode.run(operator, args, kwargs), *tensors)
    return list(results) if isinstance(expected, list) else results


def _is_alike(got: list[Any], expected: list[Any]) -> bool:
    """Equal but for the strides of size-1 dimensions."""

    def essence(x: Any) -> Any:
        if not hasattr(x, "stride"):
            return x
        return x.shape, x.dtype, x.device, [step for size, step in zip(x.shape, x.stride, strict=True) if size != 1]

    return list(map(essence, got)) == list(map(essence, expected))


class _Opaque(torch.autograd.Function):
    """An op whose gradients are taken to be contiguous tensors like its inputs."""

    @staticmethod
    def forward(ctx: Any, answer: Callable[[], Any], *tensors: SpecTensor) -> Any:
        ctx.inputs = tensors
        result = answer()
        return tuple(result) if isinstance(result, list) else result

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        wanted = zip(ctx.inputs, ctx.needs_input_grad[1:], strict=True)
        return None, *[x.new_empty(x.shape) if is_needed else None for x, is_needed in wanted]
