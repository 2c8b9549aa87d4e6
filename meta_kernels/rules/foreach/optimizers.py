"""The fused steps of Adam, AdamW, SGD and Adagrad. On CUDA they have no slow route, so an unmet need is an error.

Some calls that eager lets through would read out of bounds, or hand a kernel a pointer to another device. They are
refused: lists of unequal length, states of another shape, and steps or scaling tensors that are empty or elsewhere.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import torch

from meta_kernels.core import (
    CPU,
    FLOAT,
    TensorSpec,
    check_dtype,
    numel,
    refuse_devices,
    require,
    require_dtype,
    require_no_overlap,
    require_shape,
)
from meta_kernels.rules.common import require_one_element
from meta_kernels.rules.foreach.base import ListOp
from meta_kernels.rules.foreach.members import Member, each, split
from meta_kernels.rules.foreach.routes import Need, alike, on_cuda
from meta_kernels.rules.foreach.updates import OnClones


class Step(ListOp):
    def unused_list(self, arguments: dict[str, Any]) -> str | None:
        """Checks the list that the options turn on and off, and names it if it is off."""
        return None

    def narrow_lists(self, member: Member) -> Sequence[str]:
        """The states that are bfloat16 beside float32 parameters."""
        return ()

    def split(self, arguments: dict[str, Any]) -> tuple[list[Member], list[int]]:
        unused = self.unused_list(arguments)
        used = {name: value for name, value in arguments.items() if name != unused}
        return split(used, tuple([name for name in self.lists if name != unused]))

    def needs(self, members: Sequence[Member]) -> Iterator[Need]:
        yield from on_cuda(members)
        yield from alike(members, _elementwise_lists(members[0]), self.narrow_lists(members[0]))

    def results(self, members: Sequence[Member]) -> list[TensorSpec]:
        head = members[0]
        _check_scalars(head)
        results = each(members, self._check_member)
        if head.first.is_cuda:
            for need in self.needs(members):
                require(need.condition, f"the fused CUDA kernel cannot be used: {need.reason}", *need.values)
        return results

    def _check_member(self, member: Member) -> TensorSpec:
        parameter = member.first
        for name in member.lists:
            if member.arguments[name].device is not parameter.device:
                refuse_devices(("self", parameter), (name, member.arguments[name]))
        check_dtype(parameter.dtype, parameter.device, FLOAT)
        narrow = self.narrow_lists(member)
        for name in _elementwise_lists(member):
            x = member.arguments[name]
            require_dtype(x, torch.bfloat16 if name in narrow else parameter.dtype, name)
            require_shape(x, parameter.shape, name)
            require_no_overlap(x)
        if (step := member.arguments.get("state_steps")) is not None:
            _require_readable(step, "state_steps", as_number=step.device is CPU)
        return parameter


class Adam(Step):
    def unused_list(self, arguments: dict[str, Any]) -> str | None:
        if arguments["amsgrad"]:
            return None
        is_ignored = not arguments["max_exp_avg_sqs"] or any(x.is_cuda for x in arguments["self"])
        require(is_ignored, "max_exp_avg_sqs must be empty unless amsgrad is set")
        return "max_exp_avg_sqs"

    def narrow_lists(self, member: Member) -> Sequence[str]:
        parameter, average = member.first, member.arguments["exp_avgs"]
        is_mixed = parameter.is_cuda and parameter.dtype is torch.float32 and average.dtype is torch.bfloat16
        return ("exp_avgs", "exp_avg_sqs", "max_exp_avg_sqs") if is_mixed else ()


class SGD(Step):
    def unused_list(self, arguments: dict[str, Any]) -> str | None:
        momentum, buffers = arguments["momentum"], arguments["momentum_buffer_list"]
        if isinstance(momentum, float):
            reason = "momentum_buffer_list must be empty exactly when momentum is 0, but has {} entries at momentum {}"
            require(bool(buffers) == (momentum != 0), reason, len(buffers), momentum)
            require(momentum >= 0 or not buffers[0].is_cuda, "momentum cannot be negative, but is {}", momentum)
        return None if buffers else "momentum_buffer_list"


def _elementwise_lists(member: Member) -> list[str]:
    return [name for name in member.lists if name != "state_steps"]


def _check_scalars(member: Member) -> None:
    for name in ("lr", "grad_scale", "found_inf"):
        if isinstance(x := member.arguments[name], TensorSpec):
            as_number = name == "lr" and x.device is CPU
            _require_readable(x, name, as_number)
            if not as_number:
                if x.device is not member.first.device:
                    refuse_devices((member.label(), member.first), (name, x))
                require_dtype(x, torch.float32, name)


def _require_readable(x: TensorSpec, name: str, as_number: bool) -> None:
    """Eager reads it with `.item()`, or else its kernel reads the first element."""
    if as_number:
        require_one_element(x, name)
    elif x.shape:
        require(numel(x) > 0, "{} cannot be empty", name)


for _name, _kind in {"adam": Adam, "adamw": Adam, "sgd": SGD, "adagrad": Step}.items():
    for _overload in ("default", "tensor_lr"):
        _step = _kind(f"_fused_{_name}_.{_overload}")
        _step.register()
        OnClones(f"_fused_{_name}.{_overload}", _step).register()
