"""Steps in before autograd opens a composite op, to keep its symbols and to choose kernels as CUDA would."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch

from meta_kernels.compat import dispatcher
from meta_kernels.compat import tensors as compat
from meta_kernels.compat.ops import is_composite, run_composite, schema_of
from meta_kernels.core.errors import ShapeError, UnsupportedOp
from meta_kernels.core.info import Aliasing
from meta_kernels.core.operators import Operator, operator_for
from meta_kernels.core.registry import RULES, find_op
from meta_kernels.core.scope import PinRefused
from meta_kernels.device.composites import autocast, fused, inference, inner_casts, recurrent, shape_only_autograd  # noqa: F401
from meta_kernels.device.composites.kernels import FOR_WRAPPERS, KERNELS
from meta_kernels.device.ops.mode import RecordingMode
from meta_kernels.device.threads import THREAD, active
from meta_kernels.tensors.subclasses import is_wrapper
from meta_kernels.tensors.tensor import SpecTensor
from meta_kernels.tensors.trees import flat, tensors_in
from symbolic.conditions import Cond, all_of

_registering = threading.Lock()
_registered: set[str] = set()


def register() -> None:
    """Sends ops to this level, in a thread that has turned its dispatch keys on."""
    _register_rules()
    if torch.is_inference_mode_enabled():
        inference.register(_registered)


def enter_inference() -> None:
    """Call it before a trace enters inference mode."""
    if not dispatcher.is_intercepting_inference():
        inference.register(_registered)
        dispatcher.start_intercepting_inference()


@cache
def _register_rules() -> None:
    with _registering:
        always = {*KERNELS, *autocast.POLICIES, *inner_casts.OPS, *compat.READS_MEMORY}
        for name in sorted({*RULES, *always} - _registered):
            op = find_op(name) if name.startswith("aten::") else None
            if op is not None and (name in always or _is_worth_it(op)):
                _registered.add(name)
                is_only_cast = not (is_composite(op) or name in inner_casts.OPS or name in compat.READS_MEMORY)
                dispatcher.intercept(op, partial(_intercept_cast if is_only_cast else _intercept, op, name))


def _is_worth_it(op: Any) -> bool:
    if not is_composite(op):
        return False
    schema = schema_of(op)
    return any("Tensor" in str(r.type) for r in schema.returns) and not any(a.alias_info for a in schema.arguments)


def _intercept_cast(op: Any, name: str, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
    """For an op that only CUDA autocast has a use for here."""
    if torch.is_autocast_enabled("cuda"):
        return _intercept(op, name, keys, *args, **kwargs)
    return dispatcher.pass_on(op, keys, args, kwargs)


def _intercept(op: Any, name: str, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
    session = active()
    with compat.without_torch_function():
        if session is None or (THREAD.lane.is_host and not THREAD.lane.depth and not _has_spec_tensor(args)):
            return dispatcher.pass_on(op, keys, args, kwargs)
        casts_on_gpu = torch.is_autocast_enabled("cuda")
        if casts_on_gpu and name in autocast.POLICIES and autocast.applies(args):
            return autocast.call(op, autocast.POLICIES[name], args, kwargs)
        operator, is_plain, needs_grad = operator_for(op), not dispatcher.is_transforming(), False
        for arg in (*args, *kwargs.values()) if kwargs else args:
            for x in arg if type(arg) is list else (arg,):
                if isinstance(x, torch.Tensor):
                    is_plain = is_plain and type(x) is SpecTensor
                    needs_grad = needs_grad or x.requires_grad
        is_casting = casts_on_gpu or torch.is_autocast_enabled("cpu")
        carry_on = partial(dispatcher.pass_on, op, keys, args, kwargs)
        if name in compat.READS_MEMORY:
            if dispatcher.is_transforming() or (torch.is_autocast_enabled("cpu") and name.endswith(".data")):
                raise UnsupportedOp(f"{operator.name} cannot be traced under CPU autocast or a function transform")
            if name in KERNELS and is_plain:
                session.mode.answer(operator, args, kwargs, [])  # for its checks
                if (result := KERNELS[name](session.mode, *args)) is not None:
                    return result
            return _by_rule(session.mode, operator, args, kwargs)
        is_known = is_plain or (name in FOR_WRAPPERS and not dispatcher.is_transforming() and _are_strided(args))
        if is_casting and dispatcher.casts_on_cpu(op) and not (name in inner_casts.OPS and args[0].is_cuda):
            return carry_on()
        if not (is_known and operator.is_composite):
            is_cast_inside = is_casting and name in inner_casts.OPS and not dispatcher.has_mode_above(session.mode)
            return inner_casts.call(args[0], carry_on) if is_cast_inside else carry_on()
        if is_plain:
            carry_on = partial(_opened, session.mode, op, keys, args, kwargs)
        if not operator.rule:
            return carry_on()
        if name in recurrent.KERNELS and torch.is_autocast_enabled("cpu") and not args[0].is_cuda:
            return carry_on()  # the casts inside mend dtypes that the rule would refuse
        if name in KERNELS:
            values = dispatcher.with_defaults(op, args, kwargs)
            session.mode.answer(operator, args, kwargs, [])  # for its checks
            if (result := KERNELS[name](session.mode, *values)) is not None:
                return result
        is_casting = is_casting and name != "aten::max_pool1d"  # it casts nothing, and opened here it gives a view
        # A rule knows nothing of the casts inside a composite, and the user's dispatch modes must see its ops.
        if not is_plain or operator.declares_alias or is_casting or dispatcher.has_mode_above(session.mode):
            return carry_on()
        may_alias, needs_grad = operator.aliasing is not Aliasing.FRESH, needs_grad and torch.is_grad_enabled()
        if not (needs_grad or may_alias):
            return session.mode.run(operator, args, kwargs)
        if (result := _try_decomposition(session.mode, operator, args, kwargs, carry_on)) is not None:
            return result
        return _by_rule(session.mode, operator, args, kwargs)


def _has_spec_tensor(args: Any) -> bool:
    return any(type(x) is not torch.Tensor for x in tensors_in(args))


def _opened(mode: RecordingMode, op: Any, keys: Any, args: Any, kwargs: Any) -> Any:
    """Runs torch's definition. Autograd's key does that, but inference skips it, and the rule would answer instead."""
    is_inference = torch.is_inference_mode_enabled() or all(x.is_inference() for x in tensors_in(args))
    if is_inference and not dispatcher.has_mode_above(mode):
        return run_composite(op, args, kwargs)
    return dispatcher.pass_on(op, keys, args, kwargs)


def _are_strided(args: Any) -> bool:
    return all(
        type(x) is SpecTensor or (is_wrapper(x) and not x.is_nested) for x in args if isinstance(x, torch.Tensor)
    )


def _by_rule(mode: RecordingMode, operator: Operator, args: Any, kwargs: Any) -> Any:
    is_recurrent = operator.name.endswith((".input", ".data")) and "hx" in operator.signature.names
    gradient = partial(_recurrent_gradient, args[0], operator.name.endswith(".input") and args[-1])
    definition = None if operator.op.name() in compat.READS_MEMORY else operator.op
    return shape_only_autograd.differentiable(
        partial(mode.run, operator, args, kwargs), (args, kwargs), gradient if is_recurrent else None, definition
    )


def _recurrent_gradient(sequence: Any, batch_first: bool, x: Any) -> Any:
    """Time is outermost in memory."""
    if x is sequence and batch_first:
        return x.new_empty(x.shape[1], x.shape[0], x.shape[2]).transpose(0, 1)
    return x.new_empty(x.shape)


def _try_decomposition(
    mode: RecordingMode, operator: Operator, args: Any, kwargs: Any, composite: Callable[[], Any]
) -> Any:
    """torch's definition, for its real backward and aliases. None if that pins a size or differs from the rule."""
    *_, expected, guards = mode.answer(operator, args, kwargs, [])
    scope, count = mode.scope, len(mode.log.run.steps)
    outer, needs = (scope.is_trying_decomposition, scope.decomposition_needs), list[Cond]()
    try:
        scope.is_trying_decomposition, scope.decomposition_needs = True, needs
        try:
            result = composite()
        finally:
            scope.is_trying_decomposition, scope.decomposition_needs = outer
            if needs:  # answers were remembered whose conditions were not recorded
                mode.forget_answers()
        _guard_needs(mode, needs, result)
        got, wanted = [getattr(x, "spec", x) for x in flat(result)], flat(expected)
        if operator.reads_values or _is_alike(got, wanted) or scope.simplify(got) == scope.simplify(wanted):
            for x in flat(result) if guards else ():
                if type(x) is SpecTensor:
                    x.deferred_guards |= guards
            return result
    except (PinRefused, ShapeError, UnsupportedOp, RuntimeError):
        pass
    mode.log.run.rewind(count)
    return None


def _guard_needs(mode: RecordingMode, needs: list[Cond], result: Any) -> None:
    """The rule has said what the op needs. What else its definition asks for holds only on the path that it took."""
    if not needs:
        return
    scope, needed = mode.scope, all_of(needs)
    if not any(x.requires_grad for x in tensors_in(result)) or not scope.is_hinted(needed):
        raise PinRefused
    if scope.decomposition_needs is None:
        scope.branch(needed)
    else:
        scope.decomposition_needs.append(needed)


def _is_alike(got: list[Any], expected: list[Any]) -> bool:
    """Equal but for the strides of size-1 dimensions."""

    def essence(x: Any) -> Any:
        if not hasattr(x, "stride"):
            return x
        return x.shape, x.dtype, x.device, [step for size, step in zip(x.shape, x.stride, strict=True) if size != 1]

    return got == expected or list(map(essence, got)) == list(map(essence, expected))
