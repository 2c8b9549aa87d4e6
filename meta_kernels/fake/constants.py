"""The values of one-element tensors, which FakeTensors carry so that `torch.tensor(2).item()` stays a number."""

from __future__ import annotations

from typing import Any

from meta_kernels.fake import private
from meta_kernels.fake.calls import Call
from meta_kernels.fake.coverage import Coverage
from meta_kernels.fake.recipes import Recipe, tensors_in
from meta_kernels.report.trees import map_tree


def is_computable(covered: Coverage, call: Call) -> bool:
    """Whether eager could make the call for real."""
    if call.numbers or covered.is_random or (covered.is_inplace_view and covered.name != "aten.detach_"):
        return False
    if not call.tensors:  # arithmetic on Python numbers, but no factory
        return any(at < len(call.args) and call.args[at] is not None for at in covered.operator.signature.tensors)
    return all(tensor.constant is not None for tensor in call.tensors)


def carry(covered: Coverage, call: Call, recipe: Recipe, result: Any) -> None:
    """Gives the results their values where those are known, and makes overwritten tensors forget theirs."""
    converter, outputs = call.mode.fake_tensor_converter, tensors_in(result)
    if is_computable(covered, call):
        has_devices = not call.mode.avoid_device_init or all(x.fake_device.type == "cpu" for x in outputs)
        if recipe.is_small and has_devices:
            args, kwargs = map_tree(_value, (call.args, dict(call.kwargs)))
            with private.without_dispatch_modes():
                values = tensors_in(covered.op(*args, **kwargs))
            for tensor, value in zip(outputs, values, strict=False):
                attach(tensor, value)
            return
        if covered.is_view:  # a write through the view would go unnoticed
            converter.invalidate_constant_aliases(call.tensors[0].constant)
    signature = covered.operator.signature
    for at in signature.written:
        for tensor in tensors_in(call.argument(at, signature.names[at])):
            if tensor.constant is not None:
                converter.invalidate_constant_aliases(tensor.constant)


def attach(tensor: Any, value: Any) -> None:
    if tensor.constant is not value:
        tensor.constant = value
        tensor.fake_mode.fake_tensor_converter.add_constant_storage_mapping(tensor)


def _value(argument: Any) -> Any:
    return argument.constant if type(argument) is private.FakeTensor else argument
