"""Statements whose sides may meet again, such as `if x.isnan().any(): x = x.nan_to_num()`.

A run learns nothing from such a statement's answers, and forgets the values that it leaves. So if the statement ends
alike on each side, what follows in the run holds for all of them. `testing.merges` compares the endings.
"""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Iterator
from types import FrameType
from typing import Any

import torch

from meta_kernels.compat import dispatcher
from meta_kernels.compat import tensors as compat
from meta_kernels.core.scope import depends_on_values
from meta_kernels.device.threads import running
from meta_kernels.program.marks import Mark
from meta_kernels.program.run import Run
from meta_kernels.program.steps import Step, Storage, Tensor
from meta_kernels.program.values.indices import reads_indices
from meta_kernels.program.values.recipes import lineage
from meta_kernels.tensors.tensor import FIELDS, SpecTensor
from meta_kernels.tensors.trees import flat
from meta_kernels.tracing.source.effects import CONSTANTS, Effects, effects_of_test
from meta_kernels.tracing.source.syntax import UNKNOWN, frame_names, is_own_frame
from meta_kernels.tracing.values.plans import Answer, BranchPlan, Fork, Kind

_MOST_APART = 3  # passes through a statement that end unlike, after which no other is tried


class Forks:
    """Fills in `plan.forks`."""

    def __init__(self, run: Run, plan: BranchPlan) -> None:
        self._run, self._plan = run, plan
        self._open: Fork | None = None
        self._nested = 0  # the choices so far that were not the first of their fork
        self._passes: Counter[Any] = Counter()
        self._apart = Counter(site for site, _ in plan.apart or ())
        self._shared: list[tuple[Fork, SpecTensor, Storage, Any]] = []  # left on memory that others may hold
        self._with_graphs: list[Fork] = []
        self._last_writes: dict[Storage, int] = {}
        self._forgotten: dict[Storage, Fork] = {}

    def takes(self, frame: FrameType) -> bool:
        """Whether the test that the frame is making belongs to a fork. It may open one."""
        if self._open is None and (effects := effects_of_test(frame)) is not None:
            with compat.without_torch_function():  # a side that changes these may do so only the first time
                kinds = [(x.dtype, x.requires_grad) for x in effects.given]
            site, session = (frame.f_code.co_filename, effects.lines[0], *kinds), running()
            self._passes[site] += 1
            name = site, self._passes[site]
            is_alone = len(session.lanes) == 1 and not dispatcher.has_other_modes(session.mode)
            if is_alone and name not in (self._plan.apart or ()) and self._apart[site] < _MOST_APART:
                if not self._plan.forks:
                    session.rollback.add(self._finish)
                self._follow(Fork(name, len(self._plan.made), len(self._run.steps)), frame, effects)
        self._run.scope.value_reads += self._open is not None  # with no fact learnt, nothing else shows the test
        return self._open is not None

    def routed(self) -> Answer | None:
        """What the plan's route says of the next choice."""
        count = len(self._plan.made)
        first = count if self._open is None else self._open.first_choice
        return self._plan.route.get((first - self._nested, count - first))

    def _follow(self, fork: Fork, frame: FrameType, effects: Effects) -> None:
        scope, outer, local = self._run.scope, sys.gettrace(), frame.f_trace
        counts = len(scope.requirements), len(scope.guards)
        is_foreseen = True

        def on_call(callee: FrameType, event: str, arg: Any) -> None:
            nonlocal is_foreseen  # a hook or a logger's handler is not in the statement's source
            is_foreseen &= not is_own_frame(callee) or callee.f_code in effects.calls

        def on_step(frame: FrameType, event: str, arg: Any) -> None:
            if event == "opcode" or (event == "line" and frame.f_lineno in effects.lines):
                return
            sys.settrace(outer)
            frame.f_trace, self._open = local, None
            fork.choices, fork.end = self._plan.made[fork.first_choice :], len(self._run.steps)
            self._nested += len(fork.choices) - 1
            learnt = scope.requirements[counts[0] :] + scope.guards[counts[1] :]
            is_plain = is_foreseen and all(choice.kind is Kind.BRANCH for choice in fork.choices)
            if is_plain and event != "exception" and not any(depends_on_values(c.condition) for c in learnt):
                names = frame_names(frame, is_traced=True)
                self._close(fork, (*[names.get(name, UNKNOWN) for name in effects.assigned], arg), effects.written)

        self._open = fork
        self._plan.forks.append(fork)
        frame.f_trace = on_step
        sys.settrace(on_call)

    def _close(self, fork: Fork, left: tuple[Any, ...], written: list[SpecTensor]) -> None:
        steps, targets = self._run.steps[fork.start :], {x.record.storage for x in written}
        changed = {x.storage for step in steps for x in step.written if x.storage.made < fork.start}
        if changed - targets or any(step.operator and step.operator.info.rebinds for step in steps):
            return
        tensors = [x for x in flat(left) if type(x) is SpecTensor]
        storages = [x.record.storage for x in tensors]
        fork.ending, fork.has_tensors, fork.is_apart = _described((left, tuple(written))), bool(tensors), False
        for x, storage in zip(tensors, storages, strict=True):
            if storage.made < fork.start or storage.may_be or storages.count(storage) > 1:
                self._shared.append((fork, x, storage, _described(x)))
        with compat.without_torch_function():
            self._with_graphs += [fork] if any(x.requires_grad for x in (*tensors, *written)) else []
        self._last_writes |= dict.fromkeys(targets, fork.start)  # another side may write them
        for storage in {*storages, *targets}:
            self._forgotten[storage] = fork
            storage.write()

    def _finish(self) -> None:
        for fork in self._told_apart():
            fork.is_apart = True
        self._shared.clear()

    def _told_apart(self) -> Iterator[Fork]:
        """The forks whose sides the rest of the run could tell apart, by what their endings do not show."""
        run, last_writes = self._run, self._last_writes
        yield from self._plan.forks if run.frees is not None else ()  # the program reads how much memory it uses
        backward = max([at for at, mark, value in run.marks if mark is Mark.CONTEXT and value[0]], default=-1)
        yield from [fork for fork in self._with_graphs if backward >= fork.start]
        for at, step in enumerate(run.steps):
            last_writes |= {x.storage: max(at, last_writes.get(x.storage, at)) for x in step.written}
        for fork, x, storage, then in self._shared:
            if _described(x) != then or any(last_writes.get(each, -1) >= fork.end for each in _aliases(storage)):
                yield fork
        # An index that could not be checked is taken on trust, though the forgotten values might have shown its fault.
        trusted = {(each.origin.file, each.origin.line) for each in run.scope.assumptions}
        indices = [x for step in run.steps if step.place[0] in trusted for x in _indices(step)]
        for source in lineage(run.steps, indices, set()):
            if source.version and source.storage in self._forgotten:
                yield self._forgotten[source.storage]


def _aliases(storage: Storage) -> set[Storage]:
    return {each for source in (storage, *storage.may_be) for each in (source, *source.may_hold)}


def _indices(step: Step) -> list[Tensor]:
    operator: Any = step.operator
    uses = operator.info.uses(step.named()) if operator and reads_indices(operator) else ()
    return [use.x for use in uses if type(use.x) is Tensor]


def _described(value: Any) -> Any:
    """Equal for what ops cannot tell apart. A symbol for a value is of one run, so it equals none of another."""
    kind = type(value)
    if kind in (tuple, torch.Size):
        return kind, *map(_described, value)
    if kind is SpecTensor and vars(value).keys() <= FIELDS and value.original is None:
        with compat.without_torch_function():
            autograd = value.requires_grad, value.is_leaf, value.is_inference(), value.__class__
        return value.spec, autograd, {getattr(guard, "condition", guard) for guard in value.deferred_guards}
    if kind is torch.SymInt:
        return int, value.node.value
    if kind is int:
        return int, value
    return (kind, repr(value)) if kind in CONSTANTS else value if value is UNKNOWN else object()
