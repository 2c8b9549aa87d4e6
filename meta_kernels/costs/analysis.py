"""`Analysis`: the passes over one run, each made once."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

import torch

from meta_kernels.compat.collector import without_collector
from meta_kernels.compat.costs import registered_flop_formula
from meta_kernels.core.errors import Origin
from meta_kernels.core.spec import CPU
from meta_kernels.costs.flops import CONTROL_FLOW, Flops, count_flops
from meta_kernels.costs.ledger import Ledger, Planner
from meta_kernels.costs.opening import OpenCall, Openings, analysis_scope
from meta_kernels.costs.requests import Requests
from meta_kernels.program.marks import STATE
from meta_kernels.program.run import Run
from meta_kernels.program.steps import Step
from meta_kernels.rules.process_groups import Group

_TORCHS_OWN = ("aten", "c10d", "_c10d_functional", "_c10d_functional_autograd", "_dtensor", "fsdp", "prims")
_EXCHANGING = ("c10d", "_c10d", "_dtensor")


class Analysis:
    def __init__(self, run: Run, origin_of: Callable[[Step], Origin], open_call: OpenCall) -> None:
        self._run, self.target, self.dims = run, run.scope.target, run.scope.dims
        self._origin_of, self.is_rewritten = origin_of, run.is_rewritten
        self._scope = analysis_scope(run.scope)
        self._openings = Openings(self._scope, open_call)
        self._requests: dict[torch.device, Requests] = {}

    def origin_of(self, at: int) -> Origin:
        return self._origin_of(self._run.steps[at]) if 0 <= at < len(self._run.steps) else Origin()

    @cached_property
    def flops(self) -> dict[str, Flops]:
        with self._scope:
            return count_flops(self._run, self._openings, lambda at: self.origin_of(at).module or "")

    @property
    def flops_notes(self) -> list[str]:
        operators = dict.fromkeys(step.operator for step in self._run.steps if step.operator)
        return [
            f"{each.name} counts as 0, since it has no formula from register_flop_formula."
            for each in operators
            if each.namespace not in _TORCHS_OWN and not registered_flop_formula(each.op)
        ]

    @cached_property
    def devices(self) -> list[torch.device]:
        return sorted({buffer.device for buffer in self._planned[0].distinct}, key=str)

    @property
    def first_device(self) -> torch.device:
        return next((device for device in self.devices if device.type == "cuda"), CPU)

    @property
    def notes(self) -> list[str]:
        ledger = self._planned[0]
        notes, steps = dict(ledger.notes), zip(self._run.steps, ledger.positions, strict=False)
        for at, (step, (_, node, start)) in enumerate(steps):
            if node and node.is_shape_only and at == start:
                note = "An op's backward is followed by its shapes alone, so its memory is an estimate"
                notes[f"{note}, at {self.origin_of(at)}"] = None
            elif step.op in CONTROL_FLOW:
                notes[f"Of {step.op}, each body is counted once."] = None
            elif step.operator and step.operator.namespace not in _TORCHS_OWN and step.results:
                notes[f"Of {step.op} only the results are counted, and nothing that its kernel allocates besides."] = (
                    None
                )
        return list(notes)

    @cached_property
    def communicators(self) -> int:
        """The process groups of several ranks over which tensors on a GPU are exchanged."""
        groups = set()
        for step in self._run.steps:
            if step.operator and step.op.startswith(_EXCHANGING) and any(x.spec.is_cuda for x in step.operands):
                groups |= {x for x in (*step.args, *step.kwargs.values()) if isinstance(x, Group) and x.size > 1}
        return len(groups)

    @cached_property
    def lacks_a_steady_step(self) -> bool:
        """An optimizer's state is made after the last backward pass, so a further step would need more."""
        positions = self._planned[0].positions
        last = next((at for at in reversed(range(len(positions))) if positions[at].node), None)
        made = [x.made for x, holder in self._run.holders.items() if holder.kind == STATE and x.spec.ndim]
        return last is not None and min(made, default=0) > last

    def requests(self, device: torch.device) -> Requests:
        if device not in self._requests:
            self._requests[device] = without_collector(lambda: Requests(*self._planned, device))
        return self._requests[device]

    @cached_property
    def _planned(self) -> tuple[Ledger, Planner]:
        with self._scope:
            planner = Planner(self._scope, self._openings)
            return without_collector(lambda: Ledger(self._run, planner)), planner
