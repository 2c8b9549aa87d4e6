"""The graph of a replayed call: a chain with a node for each moment at which eager hands an input a gradient.

Autograd itself so does all that follows, in eager's order: sums for tied weights, `.grad`, and hooks.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from functools import partial
from typing import Any, cast

import torch

from meta_kernels.compat import dispatcher
from meta_kernels.compat import replay as compat
from meta_kernels.compat import tensors as tensors_compat
from meta_kernels.compat.views import version_of
from meta_kernels.core.target import ambient_target
from meta_kernels.device.replay.events import Playback, RecordedStep
from meta_kernels.device.replay.inert import Refused
from meta_kernels.device.replay.links import link, new_token
from meta_kernels.device.replay.recomputation import Recomputation
from meta_kernels.device.replay.rehearsal import Given, Gradient, Rehearsal, Segment
from meta_kernels.device.state.frames import current_place
from meta_kernels.device.threads import active
from meta_kernels.program.steps import Storage
from meta_kernels.tensors.tensor import SpecTensor, StorageRef


class Graph:
    """What the graphs of a block's calls have in common."""

    def __init__(self, rehearse: Callable[[], Rehearsal], output: int) -> None:
        self._rehearse, self.output = rehearse, output
        self._spare: Rehearsal | None = rehearse()
        self.saved, self.targets, self.sums_late = self._spare.saved, self._spare.targets, self._spare.sums_late
        self.viewed = self._spare.viewed
        self._passes: dict[Any, tuple[list[Segment], list[set[int]]]] = {}

    def segments(self, gradient: SpecTensor, wheres: list[Any]) -> tuple[list[Segment], list[set[int]]]:
        """With the gradients that are needed after each."""
        incoming, keeps_graph = Given(gradient.spec, gradient.deferred_guards), compat.keeps_graph()
        key = incoming, keeps_graph, ambient_target(), compat.autocast()
        if key not in self._passes:
            rehearsal, self._spare = self._spare or self._rehearse(), None
            segments = rehearsal.backward(incoming, wheres, keeps_graph=keeps_graph)
            self._passes[key] = segments, _needed_later(segments)
        return self._passes[key]


def _needed_later(segments: list[Segment]) -> list[set[int]]:
    found, needed = [], set[int]()
    for segment in reversed(segments):
        given = {each.place for each in segment.gradients if each}
        found.append(given & needed)
        steps = [event for event in (*segment.before, *segment.after) if type(event) is RecordedStep]
        needed |= given.union(*[step.operands for step in steps])
    return found[::-1]


class Chain:
    """Only its nodes hold it, so it lets go of what was saved when eager's graph would."""

    def __init__(self, graph: Graph, playback: Playback, output: SpecTensor, again: Recomputation | None) -> None:
        """Call it without the function mode."""
        self._graph, self._playback, self._count = graph, playback, len(playback.records)
        tensors, get = playback.tensors, playback.session.to_spec_tensor
        self._segments: list[Segment] = []
        self._needed: list[set[int]] = []
        self._is_spent, self._end, self._places = False, 0, len(playback.wheres)
        for place in graph.saved:
            if place < len(tensors):
                x = get(tensors[place])
                # Only a view keeps the memory once the input is given other memory, as by `module.cpu()`.
                is_viewed = place in graph.viewed
                playback.holds[place] = x.memory if is_viewed else cast(StorageRef, weakref.proxy(x.memory))
                # A checkpoint holds its function, and not the tensors that the function's variables once named.
                playback.kept[place] = {place: again or x}
        self._again = again and weakref.ref(again)  # it lasts as long as the saved inputs, as a checkpoint's frame does
        self._states = {place: self._state_of(place) for place in graph.saved}
        playback.number = dispatcher.next_autograd_node()
        tokens, no_edge = list[Any](), new_token()
        for at in reversed(range(len(graph.targets))):
            inputs = [get(tensors[place]) for place in graph.targets[at]]
            tokens = [link(partial(self._segment, at), new_token(), no_edge, *inputs, *tokens)]
        link(self._begin, output, *tokens)
        playback.tensors = []

    def held(self) -> list[Storage]:
        storages = [self._playback.records[place].storage for place in self._playback.holds]
        return [each for each in storages if each.freed is None]

    def _state_of(self, place: int) -> Any:
        playback, record = self._playback, self._playback.records[place]
        if place not in playback.kept:
            return record.storage.version
        if type(x := playback.kept[place][place]) is SpecTensor:
            return version_of(x), x.spec, x.memory.storage, x.memory.nbytes
        if record.storage.freed is not None:
            return None
        now = record.now()
        return now.version, now.spec, now.storage, playback.holds[place].nbytes

    def _check_saved(self) -> None:
        """Eager refuses a saved tensor that has been written, and reads one that was given other memory."""
        holds = self._playback.holds
        if any(place in holds and self._state_of(place) != state for place, state in self._states.items()):
            self._give_up("what was saved has changed")

    def _give_up(self, reason: str) -> None:
        self._playback.session.blocks.give_up(reason)

    def _begin(self, gradient: Any) -> Any:
        """This node has no steps: autograd holds a node's gradient until it returns."""
        playback, session = self._playback, self._playback.session
        is_usual = active() is session and type(gradient) is SpecTensor and gradient.owner is session.log
        if not is_usual or self._is_spent or torch.is_grad_enabled() or not compat.is_whole_backward():
            self._give_up("the backward pass is no plain one")
        with tensors_compat.without_torch_function():
            self._check_saved()
        if compat.surroundings(session.mode) is None or compat.has_saved_tensor_hooks():
            self._give_up("a mode is on")
        here = current_place(), session.modules.current
        wheres = playback.wheres[: self._places]
        if again := self._again and self._again():
            if not again.is_alike(playback.records):
                self._give_up("a checkpoint would recompute something else")
            wheres += again.wheres(wheres, here[0])
        playback.wheres = [here] * (len(wheres) + 1) if session.modules.depth else [*wheres, here]
        try:
            self._segments, self._needed = self._graph.segments(gradient, playback.wheres)
        except Refused as refused:
            self._give_up(str(refused))
        self._is_spent = not compat.keeps_graph()
        playback.records[self._count :] = [gradient.record.now()]
        playback.holds[self._count], playback.kept[self._count] = gradient.memory, {self._count: gradient}
        return (None,)

    def _segment(self, at: int, _: Any) -> Any:
        playback, segment = self._playback, self._segments[at]
        log = playback.session.log
        between = [step.op for step in log.run.steps[self._end :]] if at else []
        if between[:1] == ["aten.add.Tensor"] and self._graph.sums_late[at - 1]:
            self._give_up("eager makes the sum for an input before one inside")
        with tensors_compat.without_torch_function(), playback.session.mode.lock:
            if between.count("aten.detach") < len(between):  # a hook may have run
                self._check_saved()
            playback.play(segment.before)
            made = {each: self._tensor(each, self._needed[at]) for each in dict.fromkeys(segment.gradients) if each}
            gradients = [each and made[each] for each in segment.gradients]  # a sum gives its terms the same one
            ballast: Any = new_token() if segment.terms else None
            if segment.terms:  # autograd drops a gradient that has no edge after it has added the others
                ballast.memories = list(map(playback.memory, segment.terms))
            playback.play(segment.after)
            log.stand_for(playback.node(segment.node), playback.wheres[segment.where])
        if self._again:  # its region of autocast has ended
            playback.session.blocks.drop_casts()
        self._end = len(log.run.steps)
        return (ballast, *gradients) if at + 1 == len(self._segments) else (ballast, *gradients, None)

    def _tensor(self, gradient: Gradient, needed: set[int]) -> SpecTensor:
        """Autograd copies a leaf's gradient that something else holds, so one that eager would hold is held."""
        playback, place = self._playback, gradient.place
        log, kept = playback.session.log, playback.kept.setdefault(gradient.storage, {})
        if (tensor := kept.pop(place, None)) is None:
            record, memory = playback.records[place], playback.memory(gradient.storage)
            if gradient.is_view and 1 in record.spec.shape:  # `running_sums` asks of those
                base = log.tensor_for(playback.records[gradient.storage], memory)
                tensor = playback.session.mode.view_of(base, record)
            else:
                tensor = log.tensor_for(record, memory)
            if gradient.guards:
                tensor.deferred_guards = gradient.guards
        if place in needed:
            kept[place] = tensor
        return tensor  # type: ignore[no-any-return]


def saved_by(node: Any) -> list[Storage]:
    """What a node holds for a replayed call."""
    chain = getattr(getattr(node, "work", None), "__self__", None)
    return chain.held() if type(chain) is Chain else []
