"""`Blocks`: decides of each call of a module whether it is replayed, recorded, or just made."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn
from weakref import WeakKeyDictionary

import torch
from torch.nn import Module

from meta_kernels.compat import dispatcher, sites
from meta_kernels.compat import replay as compat
from meta_kernels.compat import tensors as tensors_compat
from meta_kernels.core.target import ambient_target
from meta_kernels.device.replay import watch
from meta_kernels.device.replay.block import Block, InnerCall
from meta_kernels.device.replay.footprint import Footprint
from meta_kernels.device.replay.inert import Refused
from meta_kernels.device.replay.rehearsal import Given
from meta_kernels.device.replay.tape import Tape
from meta_kernels.device.session import Session
from meta_kernels.device.state.frames import current_place, is_users
from meta_kernels.device.state.modules import specs_in
from meta_kernels.device.threads import THREAD
from meta_kernels.tensors.tensor import CURRENT_GPU, FIELDS

_TWINS = 3  # a module is worth recording if it has so many equals, or is called so often
_SMALLEST = 3  # steps
_KEPT = 8  # footprints of a family, and blocks of each
_REPLAYS_PER_RECORDING = 4  # about what a recording costs, in calls that go the long way
_PLAIN_LAYERS = "torch.nn.modules."
# The lines that the last watched call of each class ran. They only spare a watch: every recording checks them.
_LINES: WeakKeyDictionary[type, dict[Any, watch.Lines]] = WeakKeyDictionary()


class NeedsLongWay(BaseException):
    """The program needs the real graph or casts of a call that was replayed, so the run starts again."""


class Family:
    """Modules of one class, whose tensors have the same shapes."""

    def __init__(self, classes: int, *, is_small: bool) -> None:
        self.classes, self.is_small = classes, is_small  # the first is a hash of those in a member's tree
        self.members = 0
        self.holds_twins = False
        self.credit = 0.0  # recordings that it may still make
        self.known: list[tuple[Footprint, dict[Any, Block]]] = []


class Blocks:
    """`may_restart` if whoever runs the session will run it again, without that, after a `NeedsLongWay`."""

    def __init__(self, session: Session, *, may_restart: bool) -> None:
        self._session, self._may_restart = session, may_restart
        self.has_graphs = self.has_given_up = False
        self.counts: Counter[str] = Counter()  # of the replays, and of each reason for a refusal
        self._families: dict[int, Family] = {}  # by the module's id, which another may take: a footprint decides
        self._shapes: dict[Any, Family] = {}
        self._calls: Counter[int] = Counter()
        self._inner: Callable[..., Any] | None = None  # while a call is recorded: what makes those inside it
        self._casts: dict[Any, Any] = {}  # by a weight's storage: its cast, or None for one in autocast's own cache
        self._scanned = 0  # the steps that have been searched for casts

    def caller(self, module: Module) -> Callable[..., Any] | None:
        """What is to make the module's call, from `(forward, module, args, kwargs)`, unless it goes the long way."""
        if self._inner:
            return self._inner if THREAD.lane.function_mode.tape else None
        family = self._families.get(id(module)) or self._classify(module)
        if family.is_small:
            return None
        self._calls[id(module)] += 1
        if self._calls[id(module)] == _TWINS and not family.holds_twins:
            family.credit = max(family.credit, 0) + 2
        return self._call if family.known or family.credit >= 1 else None

    def _classify(self, root: Module) -> Family:
        def family_of(module: Module) -> Family:
            if id(module) not in self._families:
                self._families[id(module)] = Family(0, is_small=True)  # a module may hold its parent
                parameters, _, children = sites.members_of(module)
                inner = [family_of(each) for each in children.values() if each is not None]
                shapes = [getattr(each, "shape", None) for each in parameters.values() if type(each) in _SHAPED]
                if (key := (type(module), *inner, *shapes)) not in self._shapes:
                    is_small = not inner and type(module).__module__.startswith(_PLAIN_LAYERS)
                    self._shapes[key] = Family(hash((type(module), *[x.classes for x in inner])), is_small=is_small)
                family = self._families[id(module)] = self._shapes[key]
                family.members += 1
                family.credit += 3 * (family.members == _TWINS)
                found.append((family, inner))
            return self._families[id(module)]

        found: list[tuple[Family, list[Family]]] = []
        with tensors_compat.without_torch_function():
            family_of(root)
        for family, inner in found:
            family.holds_twins = any(
                x.holds_twins or (x.members > 2 * family.members and not x.is_small) for x in inner
            )
        return self._families[id(root)]

    def _call(self, forward: Callable[..., Any], module: Module, args: Any, kwargs: Any) -> Any:
        family, roots, entry = self._families[id(module)], (module, args, kwargs), current_place()
        if (context := self._context(entry)) is None:
            return forward(module, *args, **kwargs)
        with tensors_compat.without_torch_function(), self._session.mode.lock:
            found = None
            for footprint, blocks in family.known:
                if (values := footprint.match(roots)) is None:
                    continue
                tensors = [values[slot] for slot in footprint.tensors]
                if (inputs := self._describe(tensors, footprint)) is None:
                    found = False
                    break
                block = blocks.get((context, *inputs))
                if block and self._applies(block, tensors):
                    family.credit += 1 / _REPLAYS_PER_RECORDING
                    return self._replay(block, values, tensors, entry)
                found = found or (footprint, blocks)
            values = tensors = None
        if found is False or family.credit < 1:
            return forward(module, *args, **kwargs)
        family.credit -= 1
        return self._record(partial(forward, module, *args, **kwargs), roots, found, context, entry)

    def _context(self, entry: Any) -> Any:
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

    def _describe(self, tensors: list[Any], footprint: Footprint) -> list[Any] | None:
        """None unless all are plain tensors on storages of their own, with no attribute that the lines name."""
        described, storages, names = [], set(), footprint.names - FIELDS
        for tensor in tensors:
            if not names.isdisjoint(vars(tensor)) or (found := self._session.stand_ins.peek(tensor)) is None:
                return None
            storages.add(found[0])
            described.append(found[1:])
        return described if len(storages) == len(tensors) else None

    def _applies(self, block: Block, tensors: list[Any]) -> bool:
        peek = self._session.stand_ins.peek
        written = [peek(tensors[place])[0] for place in block.written]
        if any(type(each) is not int and (each.may_be or each.may_hold or each.guards) for each in written):
            return False
        if not block.casts:
            return True
        self._scan_casts()
        return self._casts.keys().isdisjoint([peek(tensors[place])[0] for place in block.casts])

    def _replay(self, block: Block, values: list[Any], tensors: list[Any], entry: Any) -> Any:
        self.counts["replayed"] += 1
        self.has_graphs = self.has_graphs or block.is_provisional
        result, casts = block.replay(values, tensors, entry)
        if casts:
            self._casts |= casts
            self._scanned = len(self._session.log.run.steps)
        return result

    def _record(self, work: Callable[[], Any], roots: Any, found: Any, context: Any, entry: Any) -> Any:
        """The footprint must be taken before the call, by the lines that an earlier one ran."""
        session, module, watcher = self._session, roots[0], watch.Watch()
        family, known = self._families[id(module)], _LINES.setdefault(type(module), {})
        lines = known.get(variant := (family.classes, module.training, *map(type, roots[1]), *roots[2]))
        try:
            with tensors_compat.without_torch_function():
                footprint, blocks = found or (Footprint(roots, lines or watch.Lines()), {})
                if (values := footprint.match(roots)) is None:
                    raise Refused("its state changes as it is read")
                tensors = [values[slot] for slot in footprint.tensors]
                if (inputs := self._describe(tensors, footprint)) is None:
                    raise Refused("one of its tensors is not plain")
        except Refused as refused:
            self.counts[str(refused)] += 1
            family.credit -= 1
            known.pop(variant, None)
            return work()
        slots, mode, scope = footprint.slots_by_id(values), THREAD.lane.function_mode, session.scope
        tape, calls, results = Tape(session, tensors, mode.on_stand_ins), [InnerCall(0, 0)], dict[int, Any]()

        def inner(forward: Callable[..., Any], module: Module, args: Any, kwargs: Any) -> Any:
            outer, tape.module = tape.module, len(calls)
            calls.append(InnerCall(slots.get(id(module), -1), outer))
            try:
                result = watch.enter(partial(forward, module, *args, **kwargs))
                results[tape.module] = specs_in(result)
                return result
            finally:
                tape.module = outer

        before = session.log.reads, scope.value_reads, scope.times_assumed
        try:
            self._inner, mode.tape = inner, tape
            result = watcher.run(work)
        finally:
            self._inner = mode.tape = session.log.copies = None
            used, tape.used = tape.used, {}  # the tape is in a cycle
        try:
            if not watcher.lines.codes:
                raise Refused("another thread is watching")
            known[variant] = watcher.lines
            family.credit += lines is None
            footprint.check(watcher.lines)
            tape.finish()
            if before != (session.log.reads, scope.value_reads, scope.times_assumed):
                raise Refused("it depends on values")
            with tensors_compat.without_torch_function():
                is_unchanged = footprint.is_unchanged(roots, values) and self._describe(tensors, footprint) == inputs
            if not is_unchanged or self._context(entry) != context:
                raise Refused("it changes what it is given")
            if len(results) + 1 != len(calls) or any(call.slot < 0 for call in calls):
                raise Refused("it calls a module that it has made, or that fails")
            block = Block(session, tape, [Given(*each[:3]) for each in inputs], calls, results, entry)
            if block.size < _SMALLEST:
                family.is_small = True
                raise Refused("it is too small")
            if not self._may_restart and (tape.casts or any(x.requires_grad for x in _made(result))):
                raise Refused("the run could not start again")
            block.finish(tape, used, result, slots)
        except Refused as refused:
            self.counts[str(refused)] += 1
            return result
        if not found:
            family.known = [(footprint, blocks), *family.known[: _KEPT - 1]]
        if len(blocks) >= _KEPT:
            del blocks[next(iter(blocks))]
        blocks[(context, *inputs)] = block
        return result

    def _scan_casts(self) -> None:
        """autocast's cache lacks the casts of replayed calls, and a replay cannot use those that it has."""
        steps = self._session.log.run.steps
        for step in steps[self._scanned :]:
            if step.op == "aten._to_copy" and self._casts.setdefault(step.operands[0].storage, None) is not None:
                self.give_up("a cast is used again")
        self._scanned = len(steps)

    def drop_casts(self) -> None:
        """Call it as autocast's cache is cleared, and as the run ends."""
        if any(self._casts.values()):
            self._scan_casts()
        self._casts, self._scanned = {}, len(self._session.log.run.steps)

    def give_up(self, reason: str) -> NoReturn:
        self.counts[reason] += 1
        self.has_given_up = True
        raise NeedsLongWay

    def close(self) -> None:
        """Raises `NeedsLongWay` if the program has caught that."""
        self.drop_casts()
        if self.has_given_up:
            raise NeedsLongWay


_SHAPED = (torch.nn.Parameter, torch.Tensor)


def _made(result: Any) -> list[Any]:
    from meta_kernels.tensors.trees import leaves

    with tensors_compat.without_torch_function():
        return [x for x in leaves(result) if isinstance(x, torch.Tensor)]
