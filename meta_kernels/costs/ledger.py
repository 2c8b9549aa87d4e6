"""The requests of a whole run, as a plan whose sizes are formulas."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from functools import lru_cache
from typing import Any

from meta_kernels.core.cases import ALWAYS, Cases
from meta_kernels.core.info import Aliasing
from meta_kernels.core.kernel_calls import KernelCall, arguments
from meta_kernels.core.operators import Operator
from meta_kernels.core.plans import Plan
from meta_kernels.core.scope import Scope
from meta_kernels.core.spec import TensorSpec
from meta_kernels.core.target import Target
from meta_kernels.costs.allocations import Allocation, Allocations
from meta_kernels.costs.definitions import definition_of
from meta_kernels.costs.opening import Opened, Openings, call_key
from meta_kernels.costs.phases import Context
from meta_kernels.program.marks import Mark
from meta_kernels.program.run import Run
from meta_kernels.program.steps import Step, Storage
from meta_kernels.tensors.trees import flat

_KEPT_PLANS = 1 << 14


class Planner:
    """Plans each distinct call once."""

    def __init__(self, scope: Scope, openings: Openings) -> None:
        self.scope, self.openings, self.cases = scope, openings, Cases(scope)
        self._plans: dict[Hashable, Plan | None] = {}

    def plan(self, step: Step, at: int, target: Target) -> Plan | None:
        """None if the step allocates its results and nothing else."""
        if not _needs_plan(step.operator):
            return None
        key = call_key(step, target)
        if key not in self._plans:
            if len(self._plans) >= _KEPT_PLANS:
                self._plans.clear()
            self._plans[key] = None
            self._plans[key] = self._plan(step, at, target)
        return self._plans[key]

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
        return call.finish()


@lru_cache(1 << 12)
def _needs_plan(operator: Operator | None) -> bool:
    return operator is not None and bool(operator.info.scratch or definition_of(operator))


class Ledger(Allocations):
    """The plan of a whole run, with each buffer's step and storage. What the caller holds comes first, at step -1."""

    def __init__(self, run: Run, planner: Planner) -> None:
        super().__init__(run, planner)
        self.plan = Plan(notes=self.notes)
        self.steps: list[int] = []  # by buffer
        self.storages: list[Storage | None] = []
        self.contexts: list[Context] = []  # by step, and one for what follows the last
        self.ends: list[int] = []  # by step: the number of events up to its end
        self.marks: list[tuple[int, Mark, Any]] = []  # those for the allocator, after so many events
        self.sharing: dict[Storage, tuple[Storage, int]] = {}  # the earlier storage that each really is, and when
        self._parts: dict[int, list[int]] = {}  # by buffer: those that were split off it, as they are freed sooner
        for storage in run.callers():
            self.hold_callers(storage)
        self.advance()
        self.contexts.append(self._phases.context)
        self.ends.append(len(self.plan.events))
        if self._parts:
            self._allocate_parts()

    def allocate(self, new: Allocation) -> None:
        self.steps.append(new.at)
        self.storages.append(new.storage)
        new.handle = self.plan.allocate(new.buffer)

    def free(self, old: Allocation, cases: int) -> None:
        buffers, index = self.plan.buffers, old.handle
        if rest := buffers[index].cases & ~cases:
            self._parts.setdefault(index, []).append(len(buffers))
            buffers[index], index = old.buffer._replace(cases=rest), len(buffers)
            buffers.append(old.buffer._replace(cases=cases))
            self.steps.append(old.at)
            self.storages.append(old.storage)
        self.plan.events.append(~index)

    def share(self, storage: Storage, source: Storage, cases: int) -> None:
        self.sharing[storage] = source, cases

    def take_mark(self, mark: Mark, value: Any) -> None:
        if mark is Mark.EMPTY_CACHE or mark is Mark.FRACTION:
            self.marks.append((len(self.plan.events), mark, value))

    def end_step(self, step: Step, context: Context) -> None:
        self.contexts.append(context)
        self.ends.append(len(self.plan.events))

    def _allocate_parts(self) -> None:
        """Each is allocated beside the buffer that it was a part of."""
        events: list[int] = []
        places = [0]
        for event in self.plan.events:
            events += (event, *self._parts.get(event, ()))
            places.append(len(events))
        self.plan.events, self.ends = events, [places[end] for end in self.ends]
        self.marks = [(places[at], *rest) for at, *rest in self.marks]  # type: ignore[misc]

    def as_plan(self, opened: Opened) -> Plan:
        """For the step that the run is the inside of."""
        operands = {x.storage: at for at, x in reversed(list(enumerate(opened.operands)))}
        owners: dict[Storage | None, int] = {}
        plan = Plan(self.plan.buffers, notes=self.plan.notes)
        for place, x in enumerate(opened.results):
            for storage, cases in self._sources(x.storage):
                owners.setdefault(storage, place)
                if storage in operands:
                    plan.aliases[place] = operands[storage], cases
        freed = {~event for event in self.plan.events if event < 0}
        plan.results = {
            n: owners[x] for n, x in enumerate(self.storages) if x in owners and self.steps[n] >= 0 and n not in freed
        }
        plan.events = [event for event in self.plan.events if self.steps[max(event, ~event)] >= 0]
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
