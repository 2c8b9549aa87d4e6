"""Turns a run into the requests that eager would make of the allocator, in order."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator
from functools import lru_cache

from meta_kernels.core.aliasing import Aliasing
from meta_kernels.core.checks import known
from meta_kernels.core.operators import Operator
from meta_kernels.core.scope import Scope
from meta_kernels.core.spec import TensorSpec, storage_bytes
from meta_kernels.core.target import Target
from meta_kernels.costs.cases import ALWAYS, Cases
from meta_kernels.costs.definitions import definition_of
from meta_kernels.costs.kernels.calls import MODELS, Call, arguments, family
from meta_kernels.costs.opening import Opened, Openings, call_key
from meta_kernels.costs.phases import contexts
from meta_kernels.costs.plans import Buffer, Plan
from meta_kernels.costs.sharing import Sharing, sharing
from meta_kernels.program.marks import Mark
from meta_kernels.program.run import Run
from meta_kernels.program.steps import Step, Storage
from symbolic import Size, maximum

_Life = dict[int, int]  # by a step: the cases in which a storage is freed before it
_FOREVER = 1 << 62


class Planner:
    """Plans each distinct call once."""

    def __init__(self, scope: Scope, openings: Openings) -> None:
        self.scope, self.openings, self.cases = scope, openings, Cases(scope)
        self._plans: dict[Hashable, Plan | None] = {}

    def plan(self, step: Step, at: int, target: Target) -> Plan | None:
        """None if the step allocates its results and nothing else."""
        key = call_key(step, target)
        if key not in self._plans:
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
        call = Call(step.op, step.result, fresh, device, target, self.cases)
        model = MODELS.get(family(step.operator))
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
    return operator is not None and (family(operator) in MODELS or definition_of(operator) is not None)


class Ledger:
    """The plan of a whole run, with each buffer's step and storage. What the caller holds comes first, at step -1."""

    def __init__(self, run: Run, planner: Planner) -> None:
        self.run, self.plan, self.contexts = run, Plan(), contexts(run)
        self.steps: list[int] = []  # by buffer
        self.storages: list[Storage | None] = []
        self.ends: list[int] = []  # by step: the number of events up to its end
        self.marks: list[tuple[int, Mark]] = []  # those for the allocator, after so many events
        self._cases = planner.cases
        plans = {
            at: plan
            for at, step in enumerate(run.steps)
            if _needs_plan(step.operator) and (plan := planner.plan(step, at, self.contexts[at].target))
        }
        self.sharing: Sharing = sharing(run, self.contexts, self._cases)
        for at, plan in plans.items():
            for place, (operand, cases) in plan.aliases.items():
                if (storage := run.steps[at].results[place].storage).made == at:
                    self.sharing[storage] = run.steps[at].operands[operand].storage, cases
        self._lives = self._shared_lives()
        self._due: dict[int, list[int]] = defaultdict(list)  # by step: the buffers that are freed before it
        self._held: dict[Storage, list[int]] = defaultdict(list)
        self._freed: set[int] = set()  # early, by a resize
        self._workspaces: set[Hashable] = set()
        self._fill(plans)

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

    def _shared_lives(self) -> dict[Storage, _Life]:
        """A storage that stands in for a later one lives as long as that would."""
        lives: dict[Storage, _Life] = {}
        for copy in sorted(self.sharing, key=lambda storage: -storage.made):
            source, shared = self.sharing[copy]
            own = lives.get(copy, {_end(copy): ALWAYS})
            lives[copy] = {end: cases & ~shared for end, cases in own.items() if cases & ~shared}
            for end, cases in own.items():
                lives[source] = _prolonged(lives.get(source, {_end(source): ALWAYS}), end, cases & shared)
        return lives

    def _fill(self, plans: dict[int, Plan]) -> None:
        steps, events = self.run.steps, self.plan.events
        marks = defaultdict(list)
        for at, mark, value in self.run.marks:
            marks[min(at, len(steps))].append((mark, value))
        callers = [x.storage for step in steps if not step.operator for x in step.results if x.storage.is_callers]
        for storage in dict.fromkeys([*[each for each in self.run.holders if each.is_callers], *callers]):
            if type(x := storage.spec) is TensorSpec:
                self._hold(
                    storage,
                    Buffer(storage_bytes(x.replace(storage_offset=0) if x.storage_offset != 0 else x), x.device, x),
                    -1,
                )
        for at in range(len(steps) + 1):
            if at in self._due:
                events += [~n for n in self._due.pop(at) if n not in self._freed]
            for mark, value in marks.get(at, ()):
                if mark is Mark.RESIZE:
                    self._resize(value[0], value[1], at)
                elif mark is Mark.EMPTY_CACHE or mark is Mark.RESET_PEAK:
                    self.marks.append((len(events), mark))
            if at < len(steps):
                self._step(steps[at], at, plans.get(at))
            self.ends.append(len(events))

    def _step(self, step: Step, at: int, plan: Plan | None) -> None:
        for x in step.written:
            for spec in (spec for when, spec in x.storage.resized if when == at):
                old = sum(self.plan.buffers[n].size for n in self._held[x.storage][:1])
                if not known(storage_bytes(spec) <= old):
                    self._resize(x.storage, maximum(storage_bytes(spec), old), at)
        if plan:
            self._follow(plan, step, at)
            return
        for x in step.results:
            if x.storage.made == at and not x.storage.is_callers and x.storage not in self._held:
                self._hold(x.storage, Buffer(storage_bytes(x.spec), x.spec.device, x.spec), at)

    def _follow(self, plan: Plan, step: Step, at: int) -> None:
        self.plan.notes |= plan.notes
        ours: dict[int, int] = {}
        for event in plan.events:
            if event < 0:
                self.plan.events.append(~ours[~event])
            elif event in plan.results:
                self._hold(step.results[plan.results[event]].storage, plan.buffers[event], at)
            elif not (buffer := plan.buffers[event]).library:
                ours[event] = self._allocate(buffer, at, None)
            else:
                context = self.contexts[at]
                key = buffer.library, buffer.device, context.stream, context.node is None  # backward has its own thread
                if key not in self._workspaces:
                    self._workspaces.add(key)
                    self._allocate(buffer, at, None)

    def _hold(self, storage: Storage, buffer: Buffer, at: int) -> None:
        """Allocates a buffer for as long as the storage lives."""
        life = self._lives.get(storage)
        for end, cases in ((_end(storage), ALWAYS),) if life is None else life.items():
            part = buffer if life is None else buffer._replace(cases=buffer.cases & cases)
            self._held[storage].append(index := self._allocate(part, at, storage))
            self._due[max(end, at + 1)].append(index)

    def _resize(self, storage: Storage, size: Size, at: int) -> None:
        """The new memory is allocated before the old is freed."""
        old = self._held.pop(storage, [])
        if _end(storage) > at:
            self._hold(storage, Buffer(size, storage.spec.device, storage.spec), at)
            self._freed.update(old)
            self.plan.events += [~n for n in old]

    def _allocate(self, buffer: Buffer, at: int, storage: Storage | None) -> int:
        self.steps.append(at)
        self.storages.append(storage)
        return self.plan.allocate(buffer)


def _end(storage: Storage) -> int:
    return _FOREVER if storage.freed is None else storage.freed


def _prolonged(life: _Life, until: int, cases: int) -> _Life:
    longer: _Life = defaultdict(int)
    for end, own in life.items():
        longer[max(end, until)] |= own & cases
        longer[end] |= own & ~cases
    return {end: own for end, own in longer.items() if own}
