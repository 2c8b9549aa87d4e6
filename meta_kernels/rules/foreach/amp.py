"""The two ops behind `torch.amp.GradScaler`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import torch

from meta_kernels.core import (
    FLOAT,
    ByDevice,
    TensorSpec,
    check_dtype,
    describe,
    preserving,
    require_no_overlap,
    rule,
    same_device,
)
from meta_kernels.rules.common import require_one_element
from meta_kernels.rules.foreach.base import ListOp
from meta_kernels.rules.foreach.members import Member, each
from meta_kernels.rules.foreach.routes import Need, alike, on_cuda
from meta_kernels.rules.foreach.updates import OnClones

GRADIENTS = ByDevice(cpu=FLOAT, cuda=FLOAT - {torch.bfloat16})
_SCALARS = ("found_inf", "inv_scale")


class Unscale(ListOp):
    def split(self, arguments: dict[str, Any]) -> tuple[list[Member], list[int]]:
        same_device([(name, arguments[name]) for name in _SCALARS])
        return super().split(arguments) if arguments["self"] else ([], [])

    def needs(self, members: Sequence[Member]) -> Iterator[Need]:
        yield from on_cuda(members)
        yield from alike(members, self.lists)

    def results(self, members: Sequence[Member]) -> list[TensorSpec]:
        for name in _SCALARS if members else ():
            require_one_element(members[0].arguments[name], name, torch.float32)
        return each(members, _unscaled)


def _unscaled(member: Member) -> TensorSpec:
    gradient = member.first
    same_device(list(member.arguments.items()))
    check_dtype(gradient.dtype, gradient.device, GRADIENTS)
    require_no_overlap(gradient)
    return gradient


_unscale = Unscale("_amp_foreach_non_finite_check_and_unscale_")
_unscale.register()
OnClones("_amp_foreach_non_finite_check_and_unscale", _unscale).register()


@rule("_amp_update_scale_")
def update_scale_(self: TensorSpec, growth_tracker: TensorSpec, found_inf: TensorSpec, *schedule: Any) -> TensorSpec:
    require_one_element(self, "self", torch.float32)
    require_one_element(growth_tracker, "growth_tracker", torch.int32)
    require_one_element(found_inf, "found_inf", torch.float32)
    return self


@rule("_amp_update_scale")
def update_scale(
    self: TensorSpec, growth_tracker: TensorSpec, found_inf: TensorSpec, *schedule: Any
) -> tuple[TensorSpec, TensorSpec]:
    return preserving(update_scale_(self, growth_tracker, found_inf)), preserving(growth_tracker)


describe("_amp_update_scale_", sampled="always")  # it also writes its count of steps
