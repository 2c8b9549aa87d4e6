"""autocast keeps a weight's cast until its region ends. Its cache lacks those of replayed calls, so they are here."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from meta_kernels.program.run import Run
from meta_kernels.program.steps import Storage
from meta_kernels.tensors.tensor import StorageRef

Cast = tuple[Any, StorageRef]  # the weight, which the cast's graph keeps, and the cast's memory


class Casts:
    def __init__(self, run: Run) -> None:
        self._run, self._scanned = run, 0
        self._held: dict[Storage, Cast | None] = {}  # by weight; None for one that went the long way
        self.has_missed = False  # a call has cast a weight again, where eager would have found it in the cache

    def has_any(self, weights: Iterable[Any]) -> bool:
        self._scan()
        return not self._held.keys().isdisjoint(weights)

    def add(self, casts: dict[Storage, Cast]) -> None:
        """Those of the call that was just replayed, after `has_any`."""
        self._held.update(casts)
        self._scanned = len(self._run.steps)

    def clear(self) -> None:
        if any(self._held.values()):
            self._scan()
        self._held, self._scanned = {}, len(self._run.steps)

    def catch_up(self) -> None:
        """Call it before the run forgets its steps."""
        self._scan()
        self._held = {weight: cast for weight, cast in self._held.items() if cast or weight.freed is None}

    def _scan(self) -> None:
        for step in self._run.steps[self._scanned :]:
            if step.op == "aten._to_copy" and self._held.setdefault(step.operands[0].storage, None) is not None:
                self.has_missed = True
        self._scanned = len(self._run.steps)
