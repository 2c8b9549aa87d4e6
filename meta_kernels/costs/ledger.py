"""The requests of a whole run, as a plan whose sizes are formulas."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from functools import cached_property, lru_cache
from typing import Any

from meta_kernels.core.cases import ALWAYS, Cases
from meta_kernels.core.info import Aliasing
from meta_kernels.core.kernel_calls import KernelCall, arguments
from meta_kernels.core.operators import Operator
from meta_kernels.core.plans import Buffer, Plan
from meta_kernels.core.scope import Scope
from meta_kernels.core.spec import TensorSpec
from meta_kernels.core.target import Target
from meta_kernels.costs.allocations import Allocation, Allocations, without_cases
from meta_kernels.costs.definitions import definition_of
from meta_kernels.costs.opening import Opened, Openings, call_key
from meta_kernels.costs.phases import Context, Position, positions
from meta_kernels.program.marks import Mark
from meta_kernels.program.run import Run
from meta_kernels.program.steps import Step, Storage
from meta_kernels.tensors.trees import flat

_KEPT_PLANS = 1 << 14
_UNPLANNED = Plan()


class Planner:
    """Plans each distinct call once."""

    def __init__(self, scope: Scope, openings: Openings) -> None:
        self.scope, self.openings, self.cases = scope, openings, Cases(scope)
        self._plans: dict[Hashable, Plan | None] = {}
        self._repeats: dict[int, tuple[Any, Any, Any, Any, Target, Plan | None]] = {}  # by the id of a call's `args`

    def plan(self, step: Step, at: int, target: Target) -> Plan | None:
        """None if the step allocates its results and nothing else."""
        if not _needs_plan(step.operator):
            return None
        if found := self._repeats.get(id(step.args)):  # a replayed step has the very objects of the recorded one
            _, kwargs, result, operator, then, plan = found
            if result is step.result and kwargs is step.kwargs and operator is step.operator and then is target:
                return plan
        if len(self._repeats) >= _KEPT_PLANS:
            self._repeats.clear()
        if (plan := self._plans.get(key := call_key(step, target), _UNPLANNED)) is _UNPLANNED:
            if len(self._plans) >= _KEPT_PLANS:
                self._plans.clear()
            self._plans[key] = None
            self._plans[key] = plan = self._plan(step, at, target)
        self._repeats[id(step.args)] = step.args, step.kwargs, step.result, step.operator, target, plan
        return plan

    def _plan(self, step: Step, at: int, target: Target) -> Plan | None:
        assert step.operator is not None
        specs = [x.spec for x in (*step.operands, *step.results)]
        if not specs:
            return None
        fresh = tuple(place for place, x in enumerate(step.results) if x.storage.made == at)
        device = next((x.device for x in specs if x.is_cuda), specs[0].device)
        outputs = [x for x in flat(step.result) if type(x) is TensorSpec]
        call = KernelCall(step.op, outputs, fresh, device, target, self.cases)
        model = step.operator.info.scratch
        if model and device.type == "cuda" and not definition_of(step.operator):
            self.scope.target = target
            model(call, arguments(step.operator, step.args, step.kwargs))
        elif fresh and definition_of(step.operator):
            if opened := self.openings.of(step, target):
                return Ledger(opened.run, self).as_plan(opened)
            if all(x.storage.may_be for x in step.results) and step.operator.aliasing is Aliasing.BY_DEFINITION:
                return Plan(aliases=dict.fromkeys(fresh, (0, ALWAYS)))  # views, such as those of `chunk`
            call.note(f"Of {step.op} only the results are counted: torch's definition of it needs known sizes.")
        plan = call.plan
        return call.finish() if plan.events or plan.aliases or plan.notes else None


@lru_cache(1 << 12)
def _needs_plan(operator: Operator | None) -> bool:
    return operator is not None and bool(operator.info.scratch or definition_of(operator))


class Ledger(Allocations):
    """The plan of a whole run: its events number its allocations. What the caller holds comes first, at step -1."""

    def __init__(self, run: Run, planner: Planner) -> None:
        super().__init__(run, planner)
        self.allocations: list[Allocation] = []
        self.events: list[int] = []
        self.gradients: list[Storage] = []
        self.marks: list[tuple[int, Mark, Any]] = []  # those for the allocator, after so many events
        self.sharing: dict[Storage, tuple[Storage, int]] = {}  # the earlier storage that each really is, and when
        self._parts: dict[int, list[int]] = {}  # by allocation: those that were split off it, as they are freed sooner
        for storage in run.callers():
            self.hold_callers(storage)
        self.advance()
        if self._parts:
            self._allocate_parts()
        self.buffers = [each.buffer for each in self.allocations]
        self.distinct: dict[Buffer, None] = dict.fromkeys(self.buffers)

    def allocate(self, new: Allocation) -> None:
        new.handle = len(self.allocations)
        self.events.append(new.handle)
        self.allocations.append(new)

    def free(self, old: Allocation, cases: int, at: int) -> None:
        if cases != old.buffer.cases:
            self._parts.setdefault(old.handle, []).append(len(self.allocations))
            part = Allocation(without_cases(old.buffer, ~cases), old.at, old.step, old.context, old.storage)
            part.handle, old.buffer = len(self.allocations), without_cases(old.buffer, cases)
            self.allocations.append(old := part)
        old.end = at
        self.events.append(~old.handle)

    def share(self, storage: Storage, source: Storage, cases: int) -> None:
        self.sharing[storage] = source, cases

    def take_mark(self, mark: Mark, value: Any) -> None:
        if mark is Mark.EMPTY_CACHE or mark is Mark.FRACTION:
            self.marks.append((len(self.events), mark, value))

    def take_gradient(self, storage: Storage) -> None:
        self.gradients.append(storage)

    @cached_property
    def positions(self) -> list[Position]:
        return positions(self.run)

    def context_of(self, allocation: Allocation) -> Context | None:
        """None for the caller's. A storage that is resized between two steps belongs to the second."""
        if allocation.step:
            return allocation.context
        return self.positions[allocation.at].context if allocation.at >= 0 else None

    def step_of(self, event: int) -> int:
        return self.allocations[event].at if event >= 0 else self.allocations[~event].end

    def _allocate_parts(self) -> None:
        """Each is allocated beside the buffer that it was a part of."""
        events: list[int] = []
        places = [0]
        for event in self.events:
            events.append(event)
            if event in self._parts:
                events += self._parts[event]
            places.append(len(events))
        self.events, self.marks = events, [(places[at], mark, value) for at, mark, value in self.marks]

    def as_plan(self, opened: Opened) -> Plan:
        """For the step that the run is the inside of."""
        operands = {x.storage: at for at, x in reversed(list(enumerate(opened.operands)))}
        owners: dict[Storage | None, int] = {}
        plan = Plan(self.buffers, notes=self.notes)
        for place, x in enumerate(opened.results):
            for storage, cases in self._sources(x.storage):
                owners.setdefault(storage, place)
                if storage in operands:
                    plan.aliases[place] = operands[storage], cases
        freed = {~event for event in self.events if event < 0}
        own = {n: each.storage for n, each in enumerate(self.allocations) if each.at >= 0}
        plan.results = {n: owners[storage] for n, storage in own.items() if storage in owners and n not in freed}
        plan.events = [event for event in self.events if max(event, ~event) in own]
        kept = freed | plan.results.keys()
        plan.events += [~n for n in plan.events if n >= 0 and n not in kept and not plan.buffers[n].library]
        return plan

    def _sources(self, storage: Storage) -> Iterator[tuple[Storage, int]]:
        """The storage and the earlier ones that it may be, each with the cases in which it is."""
        cases = ALWAYS
        yield storage, cases
        while storage in self.sharing:
            storage, more = self.sharing[storage]
            cases &= more
            yield storage, cases
