"""A stretch of a run as events, in which tensors go by their place: first the inputs, then each step's results.

A storage goes by the place of its first tensor.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

from meta_kernels.core.operators import Operator
from meta_kernels.core.target import Target
from meta_kernels.device.replay.inert import Refused
from meta_kernels.device.session import Session
from meta_kernels.program import copies
from meta_kernels.program.marks import BackwardNode, Mark
from meta_kernels.program.steps import Step, Storage, Tensor
from meta_kernels.tensors.tensor import StorageRef

_FREE, _NOTE, _STEP = range(3)  # the order of what happens at one place in a run


class RecordedStep(NamedTuple):
    operator: Operator
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    result: Any
    operands: list[int]
    where: int  # among the playback's `wheres`


# A step, a storage to let go of, or anything else, which is called with the playback.
Event = RecordedStep | int | Callable[["Playback"], None]


def _is_replayable(step: Step) -> bool:
    """Whether it follows from specs, and changes no tensor's layout."""
    if (operator := step.operator) is None or not operator.is_memoisable or operator.aliases_by_definition:
        return False
    if operator.reads_values and not operator.asks_library:
        return False
    return not (step.written and (operator.is_inplace_view or operator.info.rebinds))


class Playback:
    """One call that is replayed. It holds the storages that its graph would."""

    __slots__ = ("holds", "kept", "number", "paths", "records", "session", "tensors", "wheres")

    def __init__(self, session: Session, tensors: list[Any], paths: list[str], wheres: list[Any]) -> None:
        self.session, self.tensors, self.paths, self.wheres = session, tensors, paths, wheres
        self.records: list[Any] = [None] * len(tensors)
        self.holds: dict[int, StorageRef] = {}  # the storages that others may hold too
        self.kept: dict[int, dict[int, Any]] = {}  # by storage: saved inputs, and gradients that have a tensor
        self.number = 0  # of its first autograd node

    def play(self, events: Sequence[Event]) -> None:
        records, wheres, holds, run = self.records, self.wheres, self.holds, self.session.log.run
        add, record = run.add, records.__getitem__
        event: Any
        for event in events:
            if type(event) is RecordedStep:
                operator, args, kwargs, result, operands, where = event
                records += add(Step(operator, args, kwargs, list(map(record, operands)), result, wheres[where])).results
            elif type(event) is not int:
                event(self)
            elif event in holds:
                self.kept.pop(event, None)
                del holds[event]
            else:
                run.free(records[event].storage, len(run.steps))

    def memory(self, place: int) -> StorageRef:
        if place not in self.holds:
            self.holds[place] = self.session.log.memory_for(self.records[place].storage)
        return self.holds[place]

    def node(self, node: BackwardNode) -> BackwardNode:
        """The recorded node's number is a fraction, which keeps this call's nodes in its own place among all."""
        return BackwardNode(self.number + node[0], node[1], node[2])


def _enter(node: BackwardNode | None, target: Target, playback: Playback) -> None:
    playback.session.log.enter(node and playback.node(node), target)


def _mark(mark: Mark, place: int | None, playback: Playback) -> None:
    playback.session.log.run.mark(mark, None if place is None else playback.records[place].storage)


def _note_copy(result: int, source: int, guards: Any, is_watched: bool, playback: Playback) -> None:
    copies.note(playback.records[result].storage, playback.records[source].storage, guards, is_watched=is_watched)


def _note_draw(playback: Playback) -> None:
    playback.session.driver.note_draw(playback.session.log.run.steps[-1])


class Recorder:
    """Follows a session's run from now on. It raises `Refused`."""

    def __init__(self, session: Session, inputs: int) -> None:
        self._log, self._run = session.log, session.log.run
        self.events: list[Event] = []
        self.records: list[Any] = [None] * inputs
        self.storages: dict[Storage, int] = {}
        self.alive: dict[Storage, int] = {}
        self.linked: set[Storage] = set()  # those that may be copies, and their sources
        self.notes_draws = True  # a checkpoint takes back those of its recomputation
        self._places: dict[Tensor, int] = {}
        self._left_out: set[int] = set()
        self._noted: list[tuple[int, int, Any]] = []
        self._context: Any = None if self._log.context[0] else self._log.context  # until a step needs it
        self.skip()

    def skip(self) -> None:
        """What has happened since it last looked is no part of the record."""
        self._steps, self._marks = len(self._run.steps), len(self._run.marks)
        self._log.copies = []

    def note(self, event: Event, start: int, count: int) -> None:
        """The event stands for so many steps from `start` on."""
        self._left_out.update(range(start, start + count))
        self._noted.append((start, _NOTE, event))

    def name(self, record: Tensor, place: int) -> None:
        self.records[place] = record
        self._places.setdefault(record.first or record, place)
        if record.storage not in self.storages:
            self.storages[record.storage] = self.alive[record.storage] = place

    def add(self, record: Tensor) -> int:
        self.records.append(None)
        self.name(record, place := len(self.records) - 1)
        return place

    def place(self, record: Tensor | None) -> int:
        if record is None or (place := self._places.get(record.first or record)) is None:
            raise Refused("it uses a tensor from elsewhere")
        return place

    def catch_up(self, where_of: Callable[[Step], int]) -> list[Step]:
        """Takes what has happened since it last looked, and returns the steps. `where_of` numbers their places."""
        run, found, self._noted = self._run, self._noted, []
        steps = {at: x for at, x in enumerate(run.steps[self._steps :], self._steps) if at not in self._left_out}
        start, marks = next(iter(steps), None), run.marks[self._marks :]
        found += [(at, _STEP, self._step(step, where_of(step))) for at, step in steps.items()]
        for at, mark, value in marks:
            found.append((at, _NOTE, self._mark(mark, value)))
        for at, result, source, *rest in self._log.copies or ():
            self.linked |= {result.storage, source.storage}
            found.append((at, _NOTE, partial(_note_copy, self.place(result), self.place(source), *rest)))
        for storage in sorted([each for each in self.alive if each.freed is not None], key=attrgetter("freed_after")):
            found.append((storage.freed or 0, _FREE, self.alive.pop(storage)))
        if self._context and start is not None and (start, Mark.CONTEXT) not in [each[:2] for each in marks]:
            found.append((start, _NOTE, partial(_enter, *self._context)))
        for _, kind, event in sorted(found, key=itemgetter(0, 1)):
            self.events.append(event)
            if kind == _STEP and event.operator.is_seeded and self.notes_draws:
                self.events.append(_note_draw)
        self._context = None if steps else self._context
        self.skip()
        return list(steps.values())

    def _step(self, step: Step, where: int) -> RecordedStep:
        if not _is_replayable(step) or (operator := step.operator) is None:
            raise Refused(f"it has a step {step.op}")
        operands = list(map(self.place, step.operands))
        for record in step.results:
            self.add(record)
        return RecordedStep(operator, step.args, step.kwargs, step.result, operands, where)

    def _mark(self, mark: Mark, value: Any) -> Event:
        if mark is Mark.CONTEXT:
            return partial(_enter, value[0] and as_fraction(value[0]), value[1])
        if mark is Mark.BROADCAST_SUM or (mark is Mark.BIAS and value in self.storages):
            return partial(_mark, mark, self.storages.get(value))
        raise Refused(f"it leaves the mark {mark.name}")


def as_fraction(node: BackwardNode) -> BackwardNode:
    """No graph has 2**20 nodes in one module."""
    return node._replace(number=node.number % (1 << 20) / (1 << 20))
