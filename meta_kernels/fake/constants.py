"""The values of one-element tensors, which FakeTensors carry so that `torch.tensor(2).item()` stays a number."""

from __future__ import annotations

from typing import Any

from meta_kernels.compat import fake as compat
from meta_kernels.core.spec import CPU
from meta_kernels.fake.calls import FakeCall
from meta_kernels.fake.plans import OutputPlan
from meta_kernels.fake.traits import OpTraits
from meta_kernels.tensors.trees import map_tree, tensors_in


def is_computable(traits: OpTraits, call: FakeCall) -> bool:
    """Whether eager could make the call for real."""
    if call.numbers or traits.is_random or (traits.is_inplace_view and traits.name != "aten.detach_"):
        return False
    if not call.tensors:  # arithmetic on Python numbers, but no factory
        return any(at < len(call.args) and call.args[at] is not None for at in traits.operator.signature.tensors)
    return all(state.constant is not None for state in call.states)


def carry(traits: OpTraits, call: FakeCall, plan: OutputPlan, result: Any) -> None:
    """Gives the results their values where those are known, and makes overwritten tensors forget theirs."""
    outputs = tensors_in(result)
    if is_computable(traits, call):
        has_devices = not call.mode.avoid_device_init or all(compat.state_of(x).fake_device == CPU for x in outputs)
        if plan.is_small and has_devices:
            args, kwargs = map_tree(_value, (call.args, dict(call.kwargs)))
            with compat.without_dispatch_modes():
                values = tensors_in(traits.op(*args, **kwargs))
            for tensor, value in zip(outputs, values, strict=False):
                compat.set_constant(tensor, value)
            return
        if traits.is_view:  # a write through the view would go unnoticed
            compat.forget_constants(call.mode, call.states[0].constant)
    signature = traits.operator.signature
    for at in signature.written:
        for tensor in tensors_in(call.argument(at, signature.names[at])):
            if (value := _value(tensor)) is not None:
                compat.forget_constants(call.mode, value)


def _value(argument: Any) -> Any:
    state = compat.state_of(argument)
    return argument if state is None else state.constant
