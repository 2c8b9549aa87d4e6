"""`Blocks`: decides of each call of a module whether it is replayed, recorded, or just made."""

from __future__ import annotations

import operator
import threading
import warnings
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import torch
from torch.nn import Module

from meta_kernels.compat import dispatcher
from meta_kernels.compat import replay as compat
from meta_kernels.compat import tensors as tensors_compat
from meta_kernels.core.target import ambient_target
from meta_kernels.device.replay import watch
from meta_kernels.device.replay.block import Block
from meta_kernels.device.replay.casts import Casts
from meta_kernels.device.replay.families import Families, Family
from meta_kernels.device.replay.footprint import Footprint, OtherLines, Roots, describe
from meta_kernels.device.replay.inert import Refused
from meta_kernels.device.replay.recomputation import Recomputation
from meta_kernels.device.replay.recording import Recording
from meta_kernels.device.session import Session
from meta_kernels.device.state.frames import Place, current_place, is_users
from meta_kernels.device.threads import THREAD
from meta_kernels.tensors.tensor import CURRENT_GPU

_KEPT = 8  # footprints of a family, and blocks of each
_RETRY_AFTER, _MOST_REFUSALS = 16, 1024
_REFUSALS: dict[Any, int] = {}  # by a kind of call: how many in a row have not been recorded, in this process


class NeedsLongWay(BaseException):
    """The program needs the real graph or casts of a call that was replayed, so the run starts again."""


class Blocks:
    """`may_restart` if whoever runs the session will run it again, without that, after a `NeedsLongWay`.

    Only then is a call replayed that leaves a graph, or casts in autocast's cache.
    """

    def __init__(self, session: Session, *, may_restart: bool) -> None:
        self._session, self.may_restart, self._thread = session, may_restart, threading.get_ident()
        self.on_give_up: Callable[[], None] = lambda: None
        self.counts: Counter[str] = Counter()  # of the replays, and of each reason for a refusal
        self.casts, self.families = Casts(session.log.run), Families()
        self._has_graphs = self._has_given_up = False
        self._needs_graphs = self._needs_casts = False  # the program is known to need the real ones
        self._under_autocast: set[int] = set()  # the modules that were called in this region
        self._recording: Recording | None = None

    def caller(self, module: Module) -> Callable[..., Any] | None:
        """What is to make the module's call, from `(forward, module, args, kwargs)`, unless it goes the long way."""
        if threading.get_ident() != self._thread:
            return None
        if self._recording:
            return self._recording.call_inner
        family = self.families.worth_trying(module)
        return partial(self._call, family) if family else None

    def checkpointed(self, function: Any) -> Any:
        """What a plain `checkpoint` is to call in place of the function."""
        if threading.get_ident() != self._thread or self._recording or compat.has_saved_tensor_hooks():
            return function
        if not torch.is_grad_enabled() or not (family := self.families.worth_trying_checkpoint(function)):
            return function
        return lambda *args, **kwargs: self._call(family, operator.call, function, args, kwargs)

    def _call(self, family: Family, forward: Callable[..., Any], module: Any, args: Any, kwargs: Any) -> Any:
        if family.has_weights and (torch.is_autocast_enabled("cuda") or torch.is_autocast_enabled("cpu")):
            self._needs_casts |= id(module) in self._under_autocast
            self._under_autocast.add(id(module))
        session, roots, entry, matching = self._session, (module, args, kwargs), current_place(), None
        if (context := self._context(family, entry)) is None:
            return forward(module, *args, **kwargs)
        with tensors_compat.without_torch_function(), session.mode.lock:
            for footprint, blocks in family.known:
                if (values := footprint.match(roots)) is None:
                    continue
                found = describe(session, footprint, values)
                if found and (block := _find(blocks, (context, found[1]))):
                    if self._applies(block, found[0]):
                        family.note_replay()
                        again = None
                        if family.is_checkpointed:
                            again = Recomputation(session, roots, footprint, found[1], entry)
                        return self._replay(block, values, [values[slot] for slot in footprint.tensors], entry, again)
                    context = values = None
                    break
                matching, values = matching or footprint, None
        if context is None or family.credit < 1 or (torch.is_grad_enabled() and not self._allows(graph=True)):
            return forward(module, *args, **kwargs)
        family.credit -= 1
        return self._record(family, forward, roots, matching, context, entry)

    def _allows(self, *, graph: bool, casts: bool = False) -> bool:
        if (graph or casts) and not self.may_restart:
            return False
        return not ((graph and self._needs_graphs) or (casts and self._needs_casts))

    def _context(self, family: Family, entry: Place | None) -> Any:
        """All that a call depends on beside its footprint and its tensors, or None if it must go the long way."""
        session, scope = self._session, self._session.scope
        if scope.deferred is not None or scope.is_trying_decomposition or not watch.can_watch():
            return None
        if dispatcher.running_backward_node() is not None or "add" in vars(session.log.run):
            return None
        if session.driver.capture or session.driver.sync_debug_mode or THREAD.lane.depth:
            return None
        if compat.has_saved_tensor_hooks() != family.is_checkpointed:
            return None
        surroundings, devices = compat.surroundings(session.mode), compat.default_devices(THREAD.lane.function_mode)
        if surroundings is None or devices is None:
            return None
        is_in_program = entry is not None and is_users(entry[0])
        gpus = CURRENT_GPU.index, *(THREAD.lane.streams or {}).values()
        return surroundings, *devices, ambient_target(), gpus, len(scope.views), is_in_program, *warnings.filters

    def _applies(self, block: Block, storages: list[Any]) -> bool:
        """Where memory may run out, the error must come from the op that meets it.

        A write to an input that may be a copy needs guards. A weight whose cast is cached is not cast again.
        """
        if not (self._allows(graph=block.has_graph, casts=bool(block.casts)) and self._session.has_room(block.growth)):
            return False
        for each in map(storages.__getitem__, block.written):
            if type(each) is not int and (each.may_be or each.may_hold or each.guards):
                return False
        if not block.casts:
            return True
        is_cast = self.casts.has_any(map(storages.__getitem__, block.casts))
        self.check()
        return not is_cast

    def _replay(
        self, block: Block, values: list[Any], tensors: list[Any], entry: Place | None, again: Recomputation | None
    ) -> Any:
        self.counts["replayed"] += 1
        self._has_graphs |= block.has_graph
        if self._session.is_followed:
            self._session.note_streams(THREAD.lane.streams)
        result, casts = block.replay(values, tensors, entry, again)
        if casts:
            self.casts.add(casts)
        if self._session.is_followed:
            self._session.after_call()
        return result

    def _record(
        self, family: Family, forward: Any, roots: Roots, footprint: Footprint | None, context: Any, entry: Place | None
    ) -> Any:
        module, args, kwargs = roots
        is_training = getattr(module, "training", None)
        variant = family.classes, is_training, torch.is_grad_enabled(), *map(id, map(type, args)), *kwargs
        if (refusals := _REFUSALS.get(variant, 0)) > 1 and refusals % _RETRY_AFTER:
            family.credit, _REFUSALS[variant] = 0, refusals + 1
            return forward(module, *args, **kwargs)
        try:
            recording = Recording(self._session, roots, variant, footprint)
        except Refused as refused:
            self._note_refusal(variant, refused)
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
            if self._context(family, entry) != context:
                raise Refused("it changes torch's switches")
            block = recording.block(result, entry, allows=self._allows, is_checkpointed=family.is_checkpointed)
            _keep(family, recording.footprint, (context, recording.inputs), block)
            _REFUSALS.pop(variant, None)
        except Refused as refused:
            self._note_refusal(variant, refused)
        finally:
            recording.close()
        return result

    def _note_refusal(self, variant: Any, refused: Refused) -> None:
        self.counts[str(refused)] += 1
        if len(_REFUSALS) >= _MOST_REFUSALS:
            _REFUSALS.clear()
        _REFUSALS[variant] = _REFUSALS.get(variant, 0) + (type(refused) is not OtherLines)

    def note_use_of_graph(self, *, is_seen: bool) -> None:
        """The program does more with a graph than a plain backward pass. `is_seen` if it looks at the nodes."""
        self._needs_graphs = True
        if is_seen and self._has_graphs:
            self.give_up("the program looks at the graph")

    def give_up(self, reason: str) -> NoReturn:
        self.counts[reason] += 1
        self._has_given_up = True
        self.on_give_up()
        raise NeedsLongWay

    def check(self) -> None:
        """Raises `NeedsLongWay` if the run is not eager's, as when the program has caught that."""
        if self.casts.has_missed:
            self.give_up("a cast is needed again")
        if self._has_given_up:
            raise NeedsLongWay

    def drop_casts(self) -> None:
        """Call it as autocast's cache is cleared, and as the run ends."""
        if threading.get_ident() != self._thread:
            return
        self._under_autocast.clear()
        self.casts.clear()
        self.check()

    def close(self) -> None:
        self.casts, self.families = Casts(self._session.log.run), Families()


def _find(blocks: list[tuple[Any, Block]], key: Any) -> Block | None:
    """Equal keys are mostly of the same objects, so to compare them is quicker than to hash one."""
    return next((block for known, block in blocks if known == key), None)


def _keep(family: Family, footprint: Footprint, key: Any, block: Block) -> None:
    if not family.known:
        family.note_first_block()
    blocks = dict(family.known).get(footprint)
    if blocks is None:
        family.known = [(footprint, blocks := []), *family.known[: _KEPT - 1]]
    blocks[:] = [(key, block), *blocks[: _KEPT - 1]]
