"""`Block`: one call of a module, as it was recorded. It is replayed for any equal call."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch

from meta_kernels.compat import tensors as compat
from meta_kernels.compat.views import is_view, version_of
from meta_kernels.device.replay.backward import Chain, Graph
from meta_kernels.device.replay.events import Playback, RecordedStep, Recorder
from meta_kernels.device.replay.inert import ATOMS, Refused
from meta_kernels.device.replay.recomputation import Recomputation, checkpoint_rehearsal
from meta_kernels.device.replay.rehearsal import Given, Rehearsal, Script
from meta_kernels.device.replay.tape import Tape
from meta_kernels.device.session import Session
from meta_kernels.device.state.frames import Place
from meta_kernels.tensors.sizes import SYMBOLIC_TYPES
from meta_kernels.tensors.tensor import FIELDS, SpecTensor

_OF_EVERY_RESULT = FIELDS - {"first", "original", "_is_param"}
# From a footprint's values and the new tensors by place, to a part of the result.
Builder = Callable[[list[Any], dict[int, Any]], Any]


class InnerCall(NamedTuple):
    """Of a module inside the block. The first is the block's own."""

    slot: int  # of the module, in the footprint
    caller: int


class Output(NamedTuple):
    place: int
    storage: int
    guards: frozenset[Any]
    is_view: bool
    version: int
    requires_grad: bool


class Recorded(NamedTuple):
    """What a call has left, beside its tape."""

    inputs: list[Given]
    calls: list[InnerCall]
    results: dict[int, Any]  # the specs that each inner call returned, in the order of their ends
    entry: Place | None  # the line that made the call
    result: Any
    slots: dict[int, int]  # of the footprint's objects, by id
    growth: int  # the most by which it can raise the reserved memory


class Block:
    """Raises `Refused` for a call that a replay would not equal."""

    def __init__(
        self, session: Session, tape: Tape, call: Recorded, *, allows: Callable[..., bool], is_checkpointed: bool
    ) -> None:
        self._wheres = [(None if place == call.entry else place, module) for place, module in tape.finish()]
        self._session, self._inputs, self._calls, self._results = session, call.inputs, call.calls, call.results
        self._events, self._follows_node = tape.recorder.events, tape.follows_node
        self.growth = call.growth
        self._outputs: dict[int, Output] = {}
        self._graph: Graph | None = None
        self._hides_view = False  # the output that has a gradient is a view of a tensor inside
        with compat.without_torch_function():
            self._build = self._builder(call.result, call.slots, tape.recorder)
            self.written, self.casts = self._written(tape), tape.casts()
            rises = {place: (version_of(x) or 0) - tape.versions[place] for place, x in tape.used.items()}
        self._rises = {place: rise for place, rise in rises.items() if rise}  # of the inputs' versions
        recorder, count, outputs = tape.recorder, len(call.inputs), self._outputs.values()
        storages = [each.storage for each in outputs if not each.is_view]
        if len(set(storages)) < len(storages) or min(storages, default=count) < count:
            raise Refused("an output shares memory that autograd does not know of")
        kept = {*self.casts.values(), *[each.storage for each in outputs]}
        differentiable = [each.place for each in outputs if each.requires_grad]
        if not allows(graph=bool(differentiable), casts=bool(self.casts)):
            raise Refused("the program may need its real graph or casts")
        if len(differentiable) > 1:
            raise Refused("it has several outputs with a gradient")
        if differentiable:
            steps = [event for event in self._events if type(event) is RecordedStep]
            script = Script(call.inputs, tape.calls, recorder.place, steps, differentiable[0])
            rehearse = checkpoint_rehearsal(tape, self.written, self.casts) if is_checkpointed else Rehearsal
            self._graph = Graph(partial(rehearse, session, script), differentiable[0])
            kept.update(self._graph.saved)
            if is_checkpointed and self._graph.viewed:
                raise Refused("an input outlives its checkpoint")
        if not all(place < count for place in kept.symmetric_difference(recorder.alive.values())):
            raise Refused("something else keeps one of its tensors")
        reached = set[int]().union(*self._graph.targets) if self._graph else set()
        if any(call.inputs[place].requires_grad for place in kept - reached if place < count):
            raise Refused("it keeps an input's memory without its graph")

    @property
    def has_graph(self) -> bool:
        return self._graph is not None

    def _written(self, tape: Tape) -> list[int]:
        """The inputs that it writes."""
        storages = {x.storage for call in tape.calls for step in call.steps for x in step.written}
        if any(each in tape.recorder.linked or each.resized for each in storages):
            raise Refused("it writes what may be a copy")
        written = [place for place in map(tape.recorder.storages.__getitem__, storages) if place < len(self._inputs)]
        if any(tape.used[place].requires_grad for place in written):
            raise Refused("it writes an input that has a gradient")
        return written

    def _builder(self, value: Any, slots: dict[int, int], recorder: Recorder) -> Builder:
        kind = type(value)
        if kind in ATOMS or kind in SYMBOLIC_TYPES or kind is torch.Size:
            return lambda values, made: value
        if (slot := slots.get(id(value))) is not None:
            return lambda values, made: values[slot]
        if kind is SpecTensor:
            place = self._add_output(value, recorder)
            return lambda values, made: made[place]
        if kind is dict and ATOMS.issuperset(map(type, value)):
            named = {key: self._builder(each, slots, recorder) for key, each in value.items()}
            return lambda values, made: {key: build(values, made) for key, build in named.items()}
        if kind is not tuple and kind is not list:
            raise Refused(f"it returns a {kind.__name__}")
        members = [self._builder(each, slots, recorder) for each in value]
        return lambda values, made: kind([build(values, made) for build in members])

    def _add_output(self, x: SpecTensor, recorder: Recorder) -> int:
        place, is_inference = recorder.place(x.record), x.memory.is_inference
        storage = recorder.storages[x.record.storage]
        is_tracked = is_view(x) or (is_inference and storage != place)
        if place < len(self._inputs) or (x.requires_grad and x.is_leaf):
            raise Refused("an output is a leaf")
        if is_tracked and torch.is_grad_enabled():  # only the op that made it could tell autograd of a view
            if not x.requires_grad:
                raise Refused("an output is a view")
            self._hides_view, is_tracked = True, False
        if not vars(x).keys() <= _OF_EVERY_RESULT or is_inference != torch.is_inference_mode_enabled():
            raise Refused("an output is no ordinary tensor")
        if x.requires_grad and not torch.is_grad_enabled():
            raise Refused("an output has a gradient, though grad mode is off")
        version = 0 if storage < len(self._inputs) else version_of(x) or 0
        self._outputs[place] = Output(place, storage, x.deferred_guards, is_tracked, version, x.requires_grad)
        return place

    def replay(
        self, values: list[Any], tensors: list[Any], entry: Place | None, again: Recomputation | None
    ) -> tuple[Any, dict[Any, Any]]:
        """The result, and the casts that autocast would keep. Call it without the function mode."""
        session = self._session
        paths = session.modules.replay_calls([(values[slot], caller) for slot, caller in self._calls], self._results)
        wheres = [(place or entry, paths[call]) for place, call in self._wheres]
        playback = Playback(session, tensors, paths, wheres)
        if self._follows_node:
            session.log.place_last_node(wheres[0])
        elif self.casts:  # they have nodes even with grad mode off, so no later step follows that node either
            session.log.place_last_node(None)
        playback.play(self._events)
        for place, rise in self._rises.items():
            torch.autograd.graph.increment_version([session.to_spec_tensor(tensors[place])] * rise)
        bases: dict[int, Any] = {}
        made = {each.place: self._output(each, playback, bases) for each in self._outputs.values()}
        casts = {playback.records[at].storage: (tensors[at], playback.memory(cast)) for at, cast in self.casts.items()}
        if graph := self._graph:
            playback.holds = {place: playback.memory(place) for place in graph.saved if place >= len(tensors)}
            Chain(graph, playback, made[graph.output], again)
            made[graph.output].memory.hides_view = self._hides_view
            session.log.place_last_node(session.log.run.steps[-1].place)  # the output's hooks run there
        return self._build(values, made), casts

    def _output(self, output: Output, playback: Playback, bases: dict[int, Any]) -> SpecTensor:
        session, storage = self._session, output.storage
        if storage < len(playback.tensors):
            base = session.to_spec_tensor(playback.tensors[storage])
        elif (base := bases.get(storage)) is None:
            first = output.place if not output.is_view else storage
            base = bases[storage] = session.log.tensor_for(playback.records[first].now(), playback.memory(storage))
            if output.version:
                torch.autograd.graph.increment_version([base] * output.version)
        tensor = session.mode.view_of(base, playback.records[output.place].now()) if output.is_view else base
        if output.guards:
            tensor.deferred_guards = output.guards
        return tensor
