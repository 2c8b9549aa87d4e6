"""The ops that a trace has run. Rows are plain tuples until a report asks for steps."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import Any

from meta_kernels.core.errors import Origin
from meta_kernels.report.steps import Step
from meta_kernels.tensors.tensor import SpecTensor, Storage
from meta_kernels.tracing import hooks
from meta_kernels.tracing.frames import Place, current_place, origin_at
from meta_kernels.tracing.modules import ModulePaths

_OUR_FRAMES = 5  # current_place, where, add, the step that adds, and the kernel that torch called


class Log:
    def __init__(self, modules: ModulePaths) -> None:
        self.modules = modules
        self.op: str | None = None  # the one being answered
        self.is_silent = False  # under `propagate`, the node is the place
        # op, result, rows that fed it, storages of its results, place, module, and the id of a real tensor
        self.rows: list[tuple[str, Any, list[int], list[Storage], Place | None, str, int | None]] = []
        self._forward: dict[int, tuple[Place | None, str]] = {}  # by autograd's number for a node
        self._index: dict[str, int] = {}

    def where(self, depth: int = 2) -> tuple[Place | None, str]:
        """The user's line and module. For a backward op, those of the forward op that it differentiates."""
        number = hooks.running_backward_node()
        if number is not None and number in self._forward and not self.modules.depth:
            return self._forward[number]
        here = current_place(depth), self.modules.current
        self._forward.setdefault(hooks.next_autograd_node() - 1, here)
        return here

    def locate(self) -> Origin:
        place, module = self.where()
        return origin_at(place, self.op, module)

    def add(self, op: str, result: Any, inputs: list[SpecTensor], storages: list[Storage]) -> int:
        self.rows.append((op, result, [x.step for x in inputs], storages, *self.where(_OUR_FRAMES), None))
        return len(self.rows) - 1

    def add_leaf(self, kind: str, identity: int | None, tensor: SpecTensor) -> int:
        self.rows.append((kind, tensor.spec, [], [tensor.memory], None, self.modules.current, identity))
        return len(self.rows) - 1

    def steps(self) -> list[Step]:
        steps: list[Step] = []
        counts: Counter[str] = Counter()
        for op, result, inputs, _, place, module, identity in self.rows:
            stem = self.modules.tensor_names.get(identity) or (op.split(".")[1] if "." in op else op)  # type: ignore[arg-type]
            name = stem
            while name in self._index and self._index[name] != len(steps):
                counts[stem] += 1
                name = f"{stem}_{counts[stem]}"
            self._index[name] = len(steps)
            fed_by = tuple(dict.fromkeys(steps[row].name for row in inputs if 0 <= row < len(steps)))
            steps.append(Step(name, result, replace(origin_at(place, op, module), node=name), fed_by))
        return steps

    def aliases(self, a: str, b: str) -> bool:
        return not set(self.rows[self._index[a]][3]).isdisjoint(self.rows[self._index[b]][3])
