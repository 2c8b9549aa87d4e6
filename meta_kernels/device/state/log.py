"""Feeds a trace's ops to its run, each with the user's line, and names them when a report asks."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from meta_kernels.compat import costs, dispatcher
from meta_kernels.core.errors import Origin
from meta_kernels.costs.opening import OpenCall
from meta_kernels.device.state.frames import Place, current_place, origin_at
from meta_kernels.device.state.modules import ModulePaths
from meta_kernels.program.marks import BackwardNode, Mark
from meta_kernels.program.run import Run
from meta_kernels.program.steps import Step, Storage, Tensor
from meta_kernels.report.rows import FileChange, Row
from meta_kernels.tensors.tensor import SpecTensor, StorageRef, wrap

_KEPT_NODES = 1 << 15


class Leaf:
    """A real tensor that the run has a record of. One that only replays read never needs a stand-in."""

    __slots__ = ("is_inference", "real", "record", "requires_grad", "spec")

    deferred_guards: frozenset[Any] = frozenset()
    grad = None

    def __init__(self, real: torch.Tensor, record: Tensor) -> None:
        self.real, self.record, self.spec = real, record, record.spec
        self.requires_grad = real.requires_grad
        self.is_inference = real.is_inference()


class Log:
    """A step's place is the user's line and module, and for a real tensor its id."""

    def __init__(self, run: Run, modules: ModulePaths, open_call: OpenCall) -> None:
        self.run, self.modules, self.open_call = run, modules, open_call
        self.op: str | None = None  # the one being answered
        self._forward: dict[int, tuple[Place | None, str] | None] = {}  # by autograd's number for a node
        self._named: dict[str, Step] = {}
        self.context: tuple[BackwardNode | None, Any] = None, None  # the node and the target that were last marked
        self._number: int | None = -1  # of the node that ran then
        self._stood_for: tuple[int | None, BackwardNode | None] = None, None
        self.alive: set[Storage] = set()  # those whose tensors something still holds
        self.overlay: Any = None  # the program's view of the disk, unless that is the real one
        self.copies: list[Any] | None = None  # what `note_copy` is told, while a call is recorded
        self.reads = 0  # counts the values that were read with no step

    def where(self) -> tuple[Place | None, str]:
        """The user's line and module. For a backward op, those of the forward op that it differentiates."""
        number = dispatcher.running_backward_node()
        if number != self._number or self.run.scope.target is not self.context[1]:
            self._note_context(number)
        if number is not None and not self.modules.depth and (here := self._forward.get(number)):
            return here
        here = current_place(), self.modules.current
        self.place_last_node(here)
        return here

    def place_last_node(self, here: tuple[Place | None, str] | None) -> None:
        self._forward.setdefault(dispatcher.next_autograd_node() - 1, here)

    def forward_place(self) -> tuple[Place | None, str] | None:
        """That of the op which the running backward node differentiates."""
        return self._forward.get(dispatcher.running_backward_node() or 0)

    def _note_context(self, number: int | None) -> None:
        if self.run.is_concrete and self._number is not None and number != self._number:
            self._forward.pop(self._number, None)  # most nodes run once
        node = self._stood_for[1] if number == self._stood_for[0] else None
        if number is not None and node is None:
            node = BackwardNode(number, *costs.backward_node())
        self.enter(node, self.run.scope.target)
        self._number = number

    def enter(self, node: BackwardNode | None, target: Any) -> None:
        """Marks the context of the next step."""
        self._number = -1
        if node != self.context[0] or target is not self.context[1]:
            self.context = node, target
            self.run.mark(Mark.CONTEXT, self.context)

    def stand_for(self, node: BackwardNode, place: Any) -> None:
        """The running backward node is a replay's, and the sums that autograd makes for it are those of `node`."""
        number = dispatcher.running_backward_node() or 0
        self._stood_for, self._forward[number] = (number, node), place

    def origin(self, step: Step) -> Origin:
        return origin_at(step.place[0], step.op, step.place[1])

    def locate(self) -> Origin:
        place, module = self.where()
        return origin_at(place, self.op, module)

    def add_opaque(self, op: str, result: Any, inputs: Sequence[SpecTensor], outputs: Sequence[SpecTensor]) -> None:
        step = Step(op, (), {}, [x.record for x in inputs], result, self.where())
        self.bind(outputs, self.run.add_opaque(step).results, ())

    def add_leaf(self, kind: str, tensor: SpecTensor, values: Any = None) -> SpecTensor:
        self.bind([tensor], [self.run.add_leaf(kind, tensor.spec, (None, self.modules.current), values)], ())
        return tensor

    def bind(self, tensors: Sequence[SpecTensor], records: Sequence[Tensor], inputs: Sequence[SpecTensor]) -> None:
        """Gives each tensor its record, and the memory of the input whose storage that is on."""
        for x, record in zip(tensors, records, strict=True):
            x.owner, x.record = self, record
            memory, storage = x.memory, record.storage
            if memory.storage is not storage:
                for source in inputs if storage.made != record.step else ():
                    if source.memory.storage is storage:
                        x.memory = source.memory
                        break
                else:
                    if memory.storage is None:
                        memory.storage, memory.on_free = storage, self._free
                        self.alive.add(storage)
                    else:
                        x.memory = self.memory_for(storage)

    def tensor_for(self, record: Tensor, memory: StorageRef | None = None) -> SpecTensor:
        """`memory` is that of its base, if it is a view."""
        tensor = wrap(record.spec, memory or self.memory_for(record.storage))
        tensor.owner, tensor.record = self, record
        return tensor

    def memory_for(self, storage: Storage) -> StorageRef:
        self.alive.add(storage)
        return StorageRef(storage, self._free)

    def _free(self, storage: Storage) -> None:
        self.alive.discard(storage)
        if not self.run.has_ended:
            self.run.free(storage, len(self.run.steps))

    def files(self) -> tuple[FileChange, ...]:
        return self.overlay.changes() if self.overlay else ()

    def forget(self, end: int) -> None:
        self.run.forget(end)
        if len(self._forward) > 2 * _KEPT_NODES:
            self._forward = dict(list(self._forward.items())[-_KEPT_NODES:])

    def rows(self) -> list[Row]:
        rows: list[Row] = []
        counts: Counter[str] = Counter()
        self._named = {}
        for step in self.run.steps:
            op, (place, module, *identity) = step.op, step.place
            name = stem = self.modules.tensor_names.get(*identity or [-1]) or (op.split(".")[1] if "." in op else op)
            while name in self._named:
                counts[stem] += 1
                name = f"{stem}_{counts[stem]}"
            self._named[name] = step
            fed_by = tuple(dict.fromkeys(rows[x.step].name for x in step.operands if x.step < len(rows)))
            rows.append(Row(name, step.result, replace(origin_at(place, op, module), node=name), fed_by))
        return rows

    def module_calls(self) -> dict[str, tuple[str, Any]]:
        return self.modules.calls

    def inner_results(self) -> dict[Any, Any]:
        return {}

    def tensors(self, key: Any) -> Sequence[Tensor]:
        return self._named[key].results
