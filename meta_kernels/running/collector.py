"""Python's cycle collector under a script. The run's own records set it off far more often than eager would."""

from __future__ import annotations

import gc
from collections.abc import Callable
from typing import Any

from meta_kernels.compat.patching import Change, Patch
from meta_kernels.device.session import Session
from meta_kernels.program.steps import Storage

EARLY = "tensors in reference cycles are taken to be collected soon; Python may keep them for hundreds of steps"
_SELDOM = 10  # our records would have each few steps end in a full collection, where eager has next to none


class Collector:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.has_freed = False  # memory on a GPU, in a collection that the script did not ask for
        self._has_frozen = self._is_asked = False
        self._frees = 0  # as the last collection began

    def changes(self) -> list[Change]:
        return [Patch(gc, "collect", self._asked), lambda rollback: gc.callbacks.append(self._on_collection)]

    def spare_imports(self) -> None:
        """Call it as the script builds a module. What is older than the first is mostly its imports, and stays."""
        if not self._has_frozen:
            self._has_frozen = True
            gc.freeze()
            young, middle, old = gc.get_threshold()
            gc.set_threshold(young, middle, old * _SELDOM)

    def _asked(self, original: Callable[..., int]) -> Callable[..., int]:
        def collect(*args: Any, **kwargs: Any) -> int:
            gc.unfreeze()
            try:
                self._is_asked = True
                return original(*args, **kwargs)
            finally:
                self._is_asked = False

        return collect

    def _on_collection(self, phase: str, info: Any) -> None:
        frees: list[Storage] = self._session.log.run.frees or []
        if phase == "start":
            self._frees = len(frees)
        elif not self._is_asked and any(storage.spec.is_cuda for storage in frees[self._frees :]):
            self.has_freed = True
