"""A checkpointed call saves only its inputs, and makes its calls again in the backward pass."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import torch

from meta_kernels.compat import checkpoint, dispatcher
from meta_kernels.compat import replay as compat
from meta_kernels.compat import tensors as tensors_compat
from meta_kernels.compat.views import version_of
from meta_kernels.core.target import ambient_target
from meta_kernels.device.replay.footprint import Footprint, Roots, describe
from meta_kernels.device.replay.inert import Refused
from meta_kernels.device.replay.rehearsal import Rehearsal, Script, where_of_step
from meta_kernels.device.replay.tape import Tape
from meta_kernels.device.session import Session
from meta_kernels.device.state.frames import Place
from meta_kernels.tensors.tensor import CURRENT_GPU


class Recomputation:
    """Of one replayed call. It holds what the checkpoint's frame would. Make it without the function mode."""

    def __init__(
        self, session: Session, roots: Roots, footprint: Footprint, inputs: list[Any], entry: Place | None
    ) -> None:
        self._session, self._roots, self._footprint, self._inputs = session, roots, footprint, inputs
        self._entry, self._before = entry, self._state()

    def is_alike(self, records: list[Any]) -> bool:
        """Whether the function would do now what it did then, on the tensors with which `records` begin.

        In an open region of autocast, it would find casts.
        """
        if compat.is_in_autocast() or self._session.modules.depth:
            return False
        with tensors_compat.without_torch_function(), torch.enable_grad():
            if self._state() != self._before or (values := self._footprint.match(self._roots)) is None:
                return False
            found = describe(self._session, self._footprint, values)
        if found is None or found[1] != self._inputs:
            return False
        return all(x is None or x.storage is storage for x, storage in zip(records, found[0], strict=False))

    def wheres(self, forward: list[Any], here: Place | None) -> list[Any]:
        """For its steps, which count from the end. With no line of the program's inside, they have the backward's."""
        return [(here if place == self._entry else place, module) for place, module in reversed(forward)]

    def _state(self) -> Any:
        """The checkpoint itself restores autocast and the generators, and checks its tensors' versions."""
        versions = [version_of(x) for x in self._roots[1] if isinstance(x, torch.Tensor)]
        return ambient_target(), dispatcher.default_device(), CURRENT_GPU.index, versions


def checkpoint_rehearsal(tape: Tape, written: list[int], casts: Collection[int]) -> Callable[..., Rehearsal]:
    """`written` are the inputs that the call writes, and `casts` those whose casts autocast keeps."""
    if written or any(step.op == "aten.detach" for call in tape.calls for step in call.steps):
        raise Refused("a checkpoint writes an input, or keeps memory without its graph")
    starts, dropped = [call.start for call in tape.calls], defaultdict[int, list[int]](list)
    for record in [x for call in tape.calls for x in call.results if x]:
        if record.storage.freed is not None:
            dropped[bisect_left(starts, record.storage.freed)].append(tape.recorder.place(record))
    return partial(_CheckpointRehearsal, list(tape.used), casts, dropped)


class _CheckpointRehearsal(Rehearsal):
    """`dropped` has, by call, the tensors that the program has let go of before it."""

    def __init__(self, used: list[int], casts: Collection[int], dropped: dict[int, list[int]], *args: Any) -> None:
        self._used, self._casts, self._dropped = used, casts, dropped
        self._has_run = False
        super().__init__(*args)

    def _output(self, script: Script, tensors: dict[int, Any]) -> Any:
        with torch.enable_grad():
            return checkpoint.plain(partial(self._function, script, {place: tensors[place] for place in self._used}))

    def _function(self, script: Script, inputs: dict[int, Any]) -> Any:
        if not self._has_run:
            self._has_run = True
            return self._make_all(script, dict(inputs), is_again=False)
        recorder = self._recorder
        recorder.catch_up(where_of_step)
        try:
            recorder.notes_draws = False
            with compat.keeping_autocast(), tensors_compat.with_torch_function():
                return self._make_all(script, inputs | self._leaves(inputs), is_again=True)
        finally:
            self._session.modules.depth = 0
            recorder.catch_up(where_of_step)
            recorder.notes_draws = True

    def _leaves(self, inputs: dict[int, Any]) -> dict[int, Any]:
        """Autocast keeps only the casts of leaves."""
        log = self._session.log
        with tensors_compat.without_torch_function():
            return {at: log.tensor_for(inputs[at].record, inputs[at].memory).requires_grad_() for at in self._casts}

    def _make_all(self, script: Script, tensors: dict[int, Any], *, is_again: bool) -> Any:
        for at, (call, where) in enumerate(zip(script.calls, script.wheres(), strict=True)):
            for place in self._dropped.get(at, ()):
                tensors.pop(place, None)
            self._session.modules.depth = int(is_again and call.module > 0)  # or else a step has its node's place
            self._make(call, -2 - where if is_again else where, script.place, tensors)
        return tensors[script.output]
