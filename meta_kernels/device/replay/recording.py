"""Makes a module's call the long way, under a watch and a tape, and sees whether a `Block` can stand for it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from torch.nn import Module

from meta_kernels.compat import tensors as compat
from meta_kernels.device.replay import watch
from meta_kernels.device.replay.block import Block, InnerCall, Recorded
from meta_kernels.device.replay.footprint import Footprint, Roots, describe
from meta_kernels.device.replay.inert import Refused
from meta_kernels.device.replay.rehearsal import Given
from meta_kernels.device.replay.tape import Tape
from meta_kernels.device.session import Session
from meta_kernels.device.state.frames import Place
from meta_kernels.device.state.modules import specs_in
from meta_kernels.device.threads import THREAD

_VARIANTS, _FOOTPRINTS = 128, 4
# By a kind of call: the lines that the last one ran, and the footprints that have served. They last for the process,
# and only spare work, since every recording checks its lines against its footprint.
_KNOWN: dict[Any, tuple[watch.Lines, list[Footprint]]] = {}


class Recording:
    """A footprint is taken before the call, so by the lines that an earlier one ran. Raises `Refused`.

    It knows the footprint's objects by id and holds none, since the call may drop one and so free its memory.
    """

    def __init__(self, session: Session, roots: Roots, variant: Any, footprint: Footprint | None) -> None:
        self._session, self._roots, self._variant, self._watch = session, roots, variant, watch.Watch()
        self.is_first = variant not in _KNOWN
        with compat.without_torch_function():
            self.footprint, values = self._matching([footprint] if footprint else [])
            if (found := describe(session, self.footprint, values)) is None:
                raise Refused("one of its tensors is not plain")
        (self._storages, self.inputs), self._slots = found, self.footprint.slots_by_id(values)
        self._growth = session.worst_growth()
        self._calls, self._results = [InnerCall(0, 0)], dict[int, Any]()
        self._tape = Tape(session, self._tensors(values), THREAD.lane.function_mode.on_stand_ins)
        self._reads = session.count_reads()

    def _tensors(self, values: list[Any]) -> list[Any]:
        return [values[slot] for slot in self.footprint.tensors]

    def _matching(self, first: list[Footprint]) -> tuple[Footprint, list[Any]]:
        lines, footprints = _KNOWN.get(self._variant) or (watch.Lines(), [])
        for footprint in first + footprints:
            if (values := footprint.match(self._roots)) is not None:
                return footprint, values
        try:
            footprint = Footprint(self._roots, lines)
        except Refused:
            _KNOWN.pop(self._variant, None)  # the next call may take another path
            raise
        if (values := footprint.match(self._roots)) is None:
            raise Refused("its state changes as it is read")
        return footprint, values

    def run(self, forward: Callable[..., Any]) -> Any:
        mode, (module, args, kwargs) = THREAD.lane.function_mode, self._roots
        try:
            mode.tape = self._tape
            return self._watch.run(partial(forward, module, *args, **kwargs))
        finally:
            mode.tape = None

    def call_inner(self, forward: Callable[..., Any], module: Module, args: Any, kwargs: Any) -> Any:
        tape = self._tape
        outer, tape.module = tape.module, len(self._calls)
        self._calls.append(InnerCall(self._slots.get(id(module), -1), outer))
        try:
            result = watch.enter(partial(forward, module, *args, **kwargs))
            self._results[tape.module] = specs_in(result)
            return result
        finally:
            tape.module = outer

    def block(self, result: Any, entry: Place | None, *, allows: Callable[..., bool], is_checkpointed: bool) -> Block:
        self._check_lines()
        if self._watch.has_warned:
            raise Refused("it warns")
        if self._reads != self._session.count_reads():
            raise Refused("it depends on values")
        with compat.without_torch_function():
            if (values := self.footprint.match(self._roots)) is None or not self._is_unchanged(values):
                raise Refused("it changes what it is given")
        if len(self._results) + 1 != len(self._calls) or any(call.slot < 0 for call in self._calls):
            raise Refused("it calls a module that it has made, or that fails")
        inputs, growth = [Given(*each[:3]) for each in self.inputs], self._session.worst_growth() - self._growth
        call = Recorded(inputs, self._calls, self._results, entry, result, self._slots, growth)
        self._tape.take_inputs(self._tensors(values))
        return Block(self._session, self._tape, call, allows=allows, is_checkpointed=is_checkpointed)

    def _is_unchanged(self, values: list[Any]) -> bool:
        """A new tensor may have a freed one's id, but not its storage. A real one has a storage once it is used."""
        found = describe(self._session, self.footprint, values)
        if found is None or found[1] != self.inputs or self.footprint.slots_by_id(values) != self._slots:
            return False
        return all(type(old) is int or old is new for old, new in zip(self._storages, found[0], strict=True))

    def _check_lines(self) -> None:
        lines = self._watch.lines
        if not lines.codes:
            raise Refused("its lines are not known")
        others = [each for each in _KNOWN.pop(self._variant, (lines, []))[1] if each is not self.footprint]
        if len(_KNOWN) >= _VARIANTS:
            _KNOWN.clear()
        _KNOWN[self._variant] = lines, others
        self.footprint.check(lines)
        others[:] = [self.footprint, *others[: _FOOTPRINTS - 1]]

    def close(self) -> None:
        self._tape.close()
