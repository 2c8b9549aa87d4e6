"""`Blocks`: decides of each call of a module whether it is replayed, recorded, or just made."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

from torch.nn import Module

from meta_kernels.compat import dispatcher
from meta_kernels.compat import replay as compat
from meta_kernels.compat import tensors as tensors_compat
from meta_kernels.core.target import ambient_target
from meta_kernels.device.replay import watch
from meta_kernels.device.replay.block import Block
from meta_kernels.device.replay.casts import Casts
from meta_kernels.device.replay.families import Families, Family
from meta_kernels.device.replay.footprint import Footprint
from meta_kernels.device.replay.inert import Refused
from meta_kernels.device.replay.recording import Recording, Roots, describe
from meta_kernels.device.session import Session
from meta_kernels.device.state.frames import Place, current_place, is_users
from meta_kernels.device.threads import THREAD
from meta_kernels.tensors.tensor import CURRENT_GPU

_KEPT = 8  # footprints of a family, and blocks of each


class NeedsLongWay(BaseException):
    """The program needs the real graph or casts of a call that was replayed, so the run starts again."""


class Blocks:
    """`may_restart` if whoever runs the session will run it again, without that, after a `NeedsLongWay`."""

    def __init__(self, session: Session, *, may_restart: bool) -> None:
        self._session, self._may_restart = session, may_restart
        self.has_graphs = self.has_given_up = False
        self.counts: Counter[str] = Counter()  # of the replays, and of each reason for a refusal
        self.casts, self._families = Casts(session.log.run), Families()
        self._recording: Recording | None = None

    def caller(self, module: Module) -> Callable[..., Any] | None:
        """What is to make the module's call, from `(forward, module, args, kwargs)`, unless it goes the long way."""
        if recording := self._recording:
            return recording.call_inner if THREAD.lane.function_mode.tape else None
        family = self._families.worth_trying(module)
        return family and partial(self._call, family)

    def _call(self, family: Family, forward: Callable[..., Any], module: Module, args: Any, kwargs: Any) -> Any:
        roots, entry, matching = (module, args, kwargs), current_place(), None
        if (context := self._context(entry)) is None:
            return forward(module, *args, **kwargs)
        with tensors_compat.without_torch_function(), self._session.mode.lock:
            for footprint, blocks in family.known:
                if (values := footprint.match(roots)) is None:
                    continue
                found = describe(self._session, footprint, values)
                if found and (block := blocks.get((context, *found[1]))) and self._applies(block, found[0]):
                    family.note_replay()
                    return self._replay(block, values, [values[slot] for slot in footprint.tensors], entry)
                matching, values = matching or footprint, None
        if family.credit < 1:
            return forward(module, *args, **kwargs)
        family.credit -= 1
        return self._record(family, forward, roots, matching, context, entry)

    def _context(self, entry: Place | None) -> Any:
        """All that a call depends on beside its footprint and its tensors, or None if it must go the long way."""
        session, scope = self._session, self._session.scope
        if scope.deferred is not None or scope.is_trying_decomposition or session.arrays or not watch.can_watch():
            return None
        if dispatcher.running_backward_node() is not None or "add" in vars(session.log.run):
            return None
        surroundings, devices = compat.surroundings(session.mode), compat.default_devices(THREAD.lane.function_mode)
        if surroundings is None or devices is None:
            return None
        is_in_program = entry is not None and is_users(entry[0])
        return surroundings, *devices, ambient_target(), CURRENT_GPU.index, len(scope.views), is_in_program

    def _applies(self, block: Block, storages: list[Any]) -> bool:
        for each in map(storages.__getitem__, block.written):
            if type(each) is not int and (each.may_be or each.may_hold or each.guards):
                return False
        if not block.casts:
            return True
        is_cast = self.casts.has_any(map(storages.__getitem__, block.casts))
        self.check()
        return not is_cast

    def _replay(self, block: Block, values: list[Any], tensors: list[Any], entry: Place | None) -> Any:
        self.counts["replayed"] += 1
        self.has_graphs |= block.has_graph
        result, casts = block.replay(values, tensors, entry)
        if casts:
            self.casts.add(casts)
        return result

    def _record(
        self, family: Family, forward: Any, roots: Roots, footprint: Footprint | None, context: Any, entry: Place | None
    ) -> Any:
        module, args, kwargs = roots
        variant = family.classes, module.training, *map(type, args), *kwargs
        try:
            recording = Recording(self._session, roots, variant, footprint)
        except Refused as refused:
            self.counts[str(refused)] += 1
            recording = None
        if recording is None:
            family.credit -= 1
            return forward(module, *args, **kwargs)
        family.credit += recording.is_first
        try:
            try:
                self._recording = recording
                result = recording.run(forward)
            finally:
                self._recording = None
            if self._context(entry) != context:
                raise Refused("it changes torch's switches")
            block = recording.block(result, entry, may_restart=self._may_restart)
            _keep(family, recording.footprint, (context, *recording.inputs), block)
        except Refused as refused:
            self.counts[str(refused)] += 1
        finally:
            recording.close()
        return result

    def give_up(self, reason: str) -> NoReturn:
        self.counts[reason] += 1
        self.has_given_up = True
        raise NeedsLongWay

    def check(self) -> None:
        """Raises `NeedsLongWay` if the run is not eager's, as when the program has caught that."""
        if self.casts.has_missed:
            self.give_up("a cast is needed again")
        if self.has_given_up:
            raise NeedsLongWay

    def drop_casts(self) -> None:
        """Call it as autocast's cache is cleared, and as the run ends."""
        self.casts.clear()
        self.check()


def _keep(family: Family, footprint: Footprint, key: Any, block: Block) -> None:
    blocks = dict(family.known).get(footprint)
    if blocks is None:
        family.known = [(footprint, blocks := {}), *family.known[: _KEPT - 1]]
    if len(blocks) >= _KEPT:
        del blocks[next(iter(blocks))]
    blocks[key] = block
