"""Follows a run step by step, and makes the requests that eager would make of the allocator."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import replace
from functools import lru_cache
from typing import Any, Protocol

from meta_kernels.core.cases import Cases
from meta_kernels.core.checks import known
from meta_kernels.core.plans import Buffer, Plan
from meta_kernels.core.spec import TensorSpec, storage_bytes
from meta_kernels.core.target import Target
from meta_kernels.costs.phases import BACKWARD, Context, Phases
from meta_kernels.costs.sharing import TESTS, Finder
from meta_kernels.program.marks import Mark
from meta_kernels.program.run import Run
from meta_kernels.program.steps import Step, Storage
from symbolic import Size, maximum

_NO_MARK = (-1, None, None)
_UNSHARED: dict[Storage, int] = {}


class Plans(Protocol):
    @property
    def cases(self) -> Cases: ...

    def plan(self, step: Step, at: int, target: Target) -> Plan | None: ...


class Allocation:
    """A buffer while it lives. A storage that eager does not make holds the buffer of the one that it really is."""

    __slots__ = ("at", "buffer", "context", "end", "handle", "holders", "step", "storage")

    def __init__(self, buffer: Buffer, at: int, step: Step | None, context: Context, storage: Storage | None) -> None:
        self.buffer, self.at, self.step, self.context, self.storage = buffer, at, step, context, storage
        self.holders = _UNSHARED  # once it is shared: each storage, with the cases in which it holds the buffer
        self.end = at  # the step in which it is freed, or before which; the ledger keeps this
        self.handle: Any = None  # the subclass's own


class Allocations:
    """A subclass takes the requests. It may call `advance` again as the run grows, between two calls of torch's API."""

    def __init__(self, run: Run, planner: Plans) -> None:
        self.run, self._planner, self._phases = run, planner, Phases(run.scope.target)
        self.notes: dict[str, None] = {}
        self.done = 0  # steps
        self._marks, self._is_fused = 0, False
        self._finder = Finder(run.steps, self._phases, planner.cases)
        self._held: dict[Storage, list[Allocation]] = {}
        self._due: dict[int, list[Storage]] = defaultdict(list)  # by step: the storages that are freed before it
        self._workspaces: set[Hashable] = set()

    def allocate(self, new: Allocation) -> None:
        raise NotImplementedError

    def free(self, old: Allocation, cases: int, at: int) -> None:
        """In the other cases it lives on."""
        raise NotImplementedError

    def share(self, storage: Storage, source: Storage, cases: int) -> None:
        """Eager does not make the storage in those cases."""

    def in_order(self, freed: list[Storage]) -> list[Storage]:
        """Of those that are freed between two steps. It shows only in the allocator's counts of split blocks."""
        return freed

    def take_mark(self, mark: Mark, value: Any) -> None:
        pass

    def take_gradient(self, storage: Storage) -> None:
        pass

    def hold_callers(self, storage: Storage) -> None:
        """For what was there before the run."""
        if type(x := storage.spec) is TensorSpec and storage not in self._held:
            self._hold(storage, _callers_buffer(x), -1, None)

    def note_free(self, storage: Storage) -> None:
        """For one that was freed after the step that made it had been followed."""
        if storage in self._held and storage.freed is not None:
            self._due[max(storage.freed, self.done)].append(storage)

    def advance(self) -> None:
        phases, due, held = self._phases, self._due, self._held
        steps, marks = self.run.steps[self.done :], iter(self.run.marks[self._marks :])
        when, mark, value = next(marks, _NO_MARK)
        accumulates = phases.node and phases.node.accumulates
        for at, step in enumerate([*steps, None], self.done):
            if at in due:
                for storage in self.in_order(due.pop(at)):
                    self._release(storage, held.pop(storage, ()), at)
            while mark and (when <= at or not step):
                self._marks += 1
                phases.take(at, mark, value)
                if mark is Mark.CONTEXT:
                    accumulates = phases.node and phases.node.accumulates
                else:
                    self._mark(at, mark, value)
                when, mark, value = next(marks, _NO_MARK)
            if not step:
                return
            self.done, operator = at + 1, step.operator
            if not (self._is_fused or (operator and operator.is_view and not (step.written or operator.is_composite))):
                self._step(step, at)
            if (accumulates or step.op == "gradient") and step.results:
                self.take_gradient(step.results[0].storage)
            elif not operator:
                for x in step.results:
                    if x.storage.is_callers:
                        self.hold_callers(x.storage)

    def _mark(self, at: int, mark: Mark, value: Any) -> None:
        self._finder.take(at, mark, value)
        if mark is Mark.RESIZE:
            self._resize(value[0], value[1], at, None)
        elif mark is Mark.FUSED:
            self._is_fused = value
        self.take_mark(mark, value)

    def _step(self, step: Step, at: int) -> None:
        for x in step.written:
            for spec in [spec for when, spec in x.storage.resized if when == at] if x.storage.resized else ():
                old = sum(each.buffer.size for each in self._held.get(x.storage, [])[:1])
                if not known(storage_bytes(spec) <= old):
                    self._resize(x.storage, maximum(storage_bytes(spec), old), at, step)
        plan = self._planner.plan(step, at, self._phases.context.target)
        aliases, shared = plan and plan.aliases, _UNSHARED
        if step.op in TESTS and (cases := self._finder.shared_cases(step, at)):
            aliases = {0: (0, cases), **(aliases or {})}
        if aliases:
            shared = {}
            for place, (operand, cases) in aliases.items():
                if (storage := step.results[place].storage).made == at:
                    shared[storage] = cases
                    self._share(storage, step.operands[operand].storage, cases)
        if plan:
            self._follow(plan, step, at, shared)
            return
        for x in step.results:
            if (storage := x.storage).made == at and not storage.is_callers:
                buffer = _buffer(x.spec)
                self._hold(storage, without_cases(buffer, shared[storage]) if storage in shared else buffer, at, step)

    def _follow(self, plan: Plan, step: Step, at: int, shared: dict[Storage, int]) -> None:
        if plan.notes:
            self.notes |= plan.notes
        ours: dict[int, Allocation] = {}
        context = self._phases.context
        for event in plan.events:
            if event < 0:
                self.free(ours[~event], ours[~event].buffer.cases, at)
                continue
            buffer = plan.buffers[event]
            if event in plan.results:
                storage = step.results[plan.results[event]].storage
                self._hold(storage, without_cases(buffer, shared[storage]) if storage in shared else buffer, at, step)
                continue
            if buffer.library:  # backward has its own thread
                key = buffer.library, buffer.device, context.stream_on(buffer.device), context.phase == BACKWARD
                if key in self._workspaces:
                    continue
                self._workspaces.add(key)
            ours[event] = Allocation(buffer, at, step, context, None)
            self.allocate(ours[event])

    def _hold(self, storage: Storage, buffer: Buffer, at: int, step: Step | None) -> None:
        """Allocates a buffer for as long as the storage lives."""
        held = self._holdings(storage)
        if buffer.cases:
            held.append(new := Allocation(buffer, at, step, self._phases.context, storage))
            self.allocate(new)

    def _share(self, storage: Storage, source: Storage, cases: int) -> None:
        self.share(storage, source, cases)
        held = self._holdings(storage)
        for each in self._held.get(source, ()):
            if each.holders is _UNSHARED:
                each.holders = {source: each.buffer.cases}
            if both := each.holders[source] & cases:
                each.holders[storage] = both
                held.append(each)

    def _holdings(self, storage: Storage) -> list[Allocation]:
        if (freed := storage.freed) is not None:
            self._due[freed if freed > self.done else self.done].append(storage)
        return self._held.setdefault(storage, [])

    def _release(self, storage: Storage, held: Iterable[Allocation], at: int) -> None:
        for each in held:
            if each.holders is _UNSHARED:
                self.free(each, each.buffer.cases, at)
                continue
            cases = each.holders.pop(storage)
            for others in each.holders.values():
                cases &= ~others
            if cases:
                self.free(each, cases, at)

    def _resize(self, storage: Storage, size: Size, at: int, step: Step | None) -> None:
        """The new memory is allocated before the old is freed."""
        if storage.freed is None or storage.freed > at:
            old = self._held.pop(storage, [])
            self._hold(storage, Buffer(size, storage.spec.device, storage.spec), at, step)
            self._release(storage, old, at)


@lru_cache(1 << 12)
def _buffer(x: TensorSpec) -> Buffer:
    return Buffer(storage_bytes(x), x.device, x)


@lru_cache(1 << 12)
def _callers_buffer(x: TensorSpec) -> Buffer:
    return Buffer(storage_bytes(x.replace(storage_offset=0) if x.storage_offset != 0 else x), x.device, x)


@lru_cache(1 << 12)
def without_cases(buffer: Buffer, cases: int) -> Buffer:
    return replace(buffer, cases=buffer.cases & ~cases)
