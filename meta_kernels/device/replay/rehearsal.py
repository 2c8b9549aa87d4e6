"""Makes a module's calls again in a session of their own, to see what its graph saves and what its backward does.

The real call cannot tell: the first layer's backward runs last.
"""

from __future__ import annotations

import contextlib
import heapq
import sys
from collections import Counter
from collections.abc import Callable
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import torch

from meta_kernels.compat import costs, dispatcher, graphs
from meta_kernels.compat import replay as compat
from meta_kernels.compat import tensors as tensors_compat
from meta_kernels.compat.patching import Rollback, with_rollback
from meta_kernels.compat.views import is_view
from meta_kernels.core.errors import ShapeError, UnsupportedOp
from meta_kernels.core.spec import TensorSpec
from meta_kernels.core.target import ambient_target, restored
from meta_kernels.device import lanes
from meta_kernels.device.replay.events import Event, RecordedStep, Recorder, as_fraction
from meta_kernels.device.replay.inert import Refused
from meta_kernels.device.replay.links import link, new_token
from meta_kernels.device.replay.tape import Call
from meta_kernels.device.session import Session
from meta_kernels.device.state.frames import origin_at
from meta_kernels.program.marks import BackwardNode
from meta_kernels.program.steps import Step, Tensor
from meta_kernels.tensors.tensor import SpecTensor
from meta_kernels.tensors.trees import flat
from symbolic import Undecided


class Given(NamedTuple):
    """What a rehearsal needs of a tensor."""

    spec: TensorSpec
    guards: frozenset[Any]
    requires_grad: bool = False


class Script(NamedTuple):
    """A recorded call that has one output with a gradient."""

    inputs: list[Given]
    calls: list[Call]
    place: Callable[[Tensor], int]  # of a record among the calls' arguments and results
    steps: list[RecordedStep]
    output: int

    def wheres(self) -> list[int]:
        """The number of each call's place in the program."""
        ends = accumulate([len(call.steps) for call in self.calls])
        return [self.steps[end - 1].where for end in ends]


class Gradient(NamedTuple):
    """One that a node hands to an input."""

    place: int
    storage: int
    guards: frozenset[Any]
    is_view: bool


class Segment(NamedTuple):
    """The nodes up to one that has gradients for the inputs."""

    before: list[Event]
    gradients: list[Gradient | None]
    after: list[Event]  # its sums for the nodes inside, and what it lets go of
    terms: list[int]  # the storages of the gradients that those sums add, which autograd holds until it has made all
    node: BackwardNode
    where: int


class Rehearsal:
    """It raises `Refused` where it differs from the real call, and can run its backward once."""

    def __init__(self, outer: Session, script: Script) -> None:
        self._session = Session(outer.scope, outer.log.open_call, is_silent=True)
        self._session.mode.memo = outer.mode.memo
        self._recorder = Recorder(self._session, len(script.inputs))
        self._sources: dict[Any, int] = {}  # the inputs, by their nodes
        self._incoming: Given | None = None
        self.viewed: set[int] = set()  # the inputs of which the graph saves a view, and not just the tensor itself
        self._root = self._run(partial(self._forward, script))
        self.saved = sorted(self._recorder.alive.values())  # storages
        with tensors_compat.without_torch_function():
            nodes = _in_order(self._root.grad_fn)
        self._nodes = [node for node in nodes[1:] if node not in self._sources and node.next_functions]
        if not self._nodes:
            raise Refused("its output has no history")
        self.targets: list[list[int]] = []  # by segment: the inputs that get a gradient
        self.sums_late: list[bool] = []  # by segment: it adds to a gradient inside after it has handed one out
        arrived: set[Any] = set()
        for node in self._nodes:
            targets, is_late = [], False
            for edge in node.next_functions:
                if edge[0] in self._sources:
                    targets.append(self._sources[edge[0]])
                elif edge[0] is not None:
                    if not edge[0].next_functions:
                        raise Refused("it makes a leaf that has a gradient")
                    is_late = is_late or (bool(targets) and edge in arrived)
                    arrived.add(edge)
            if targets:
                self.targets.append(targets)
                self.sums_late.append(is_late)

    def _run(self, work: Callable[[], Any]) -> Any:
        scope = self._session.scope

        def entered(rollback: Rollback) -> Any:
            for name in ("target", "locate", "refusal"):
                rollback.add(setattr, scope, name, getattr(scope, name))
            lanes.enter(self._session, rollback, is_host=False)
            return work()

        before = scope.value_reads, len(scope.assumptions)
        try:
            with graphs.without_modes(), compat.keeping_autocast():
                result = with_rollback(entered)
        except (RuntimeError, ShapeError, UnsupportedOp, Undecided) as error:
            raise Refused(f"its rehearsal has failed: {error}") from None
        if before != (scope.value_reads, len(scope.assumptions)):
            raise Refused("its rehearsal depends on values")
        return result

    def _forward(self, script: Script) -> Any:
        session, recorder, tensors = self._session, self._recorder, dict[int, Any]()
        session.scope.refusal = Refused("its rehearsal needs a condition that the call did not")
        with torch.enable_grad():
            for place, given in enumerate(script.inputs):
                tensors[place] = x = self._new(given)
                recorder.name(x.record, place)
                if given.requires_grad:  # autocast would keep a leaf's cast, and autograd the leaf
                    with tensors_compat.without_torch_function():
                        self._sources[link(lambda _: (None,), x, new_token().requires_grad_()).grad_fn] = place
                del x
        recorder.skip()
        inputs = list(tensors.values())
        alone = _count_holders(inputs)
        output = self._output(script, tensors)
        with torch.enable_grad(), tensors_compat.without_torch_function():
            root = link(self._feed, new_token(), output)
        del output
        tensors.clear()
        self.viewed = {place for place, count in enumerate(_count_holders(inputs)) if count > alone[place]}
        inputs.clear()
        recorder.catch_up(where_of_step)
        if [event for event in recorder.events if type(event) is RecordedStep] != script.steps:
            raise Refused("its rehearsal has other steps")
        return root

    def _output(self, script: Script, tensors: dict[int, Any]) -> Any:
        for call, where in zip(script.calls, script.wheres(), strict=True):
            self._make(call, where, script.place, tensors)
        return tensors[script.output]

    def _make(self, call: Call, where: int, place: Callable[[Tensor], int], tensors: dict[int, Any]) -> None:
        """Adds the call's results to `tensors`."""
        compat.set_autocast(call.autocast)
        try:
            self._session.modules.current = str(where)
            with contextlib.nullcontext() if call.target is ambient_target() else restored(call.target):
                named = {name: _filled(value, place, tensors) for name, value in call.kwargs.items()}
                made = call.func(*_filled(call.args, place, tensors), **named)
        finally:
            self._session.modules.current = ""
        tensors.update((place(record), x) for record, x in zip(call.results, flat([made]), strict=True) if record)

    def _new(self, given: Given) -> SpecTensor:
        with tensors_compat.without_torch_function():
            tensor = self._session.stand_ins.new_input(given.spec, None, False)
        tensor.deferred_guards = given.guards
        return tensor

    def _feed(self, _: Any) -> tuple[SpecTensor]:
        """As a root of the pass, the gradient would be held to its end."""
        assert self._incoming is not None
        gradient = self._new(self._incoming)
        self._recorder.add(gradient.record)
        self._recorder.skip()
        return (gradient,)

    def backward(self, incoming: Given, wheres: list[Any], *, keeps_graph: bool) -> list[Segment]:
        """`wheres` are those of the call that needs it first, to which the conditions that it meets belong."""
        self._incoming, recorder, log = incoming, self._recorder, self._session.log
        segments: list[Segment] = []
        start, first_step, shared = len(recorder.records), len(log.run.steps), set[int]()

        def hand_out(slots: list[int], gradients: Any, _: Any) -> Any:
            recorder.catch_up(where_of_step)
            with tensors_compat.without_torch_function():
                given = [None if gradients[at] is None else self._gradient(gradients[at]) for at in slots]
            shared.update(each.storage for each in given if each)
            node = as_fraction(BackwardNode(dispatcher.running_backward_node() or 0, *costs.backward_node()))
            segments.append(Segment(recorder.events, given, [], [], node, _where_of(log.forward_place())))
            recorder.events = segments[-1].after
            return tuple(None if at in slots else each for at, each in enumerate(gradients))

        def end_segment(_: Any = None) -> None:
            sums = recorder.catch_up(where_of_step)
            segments[-1].terms.extend(recorder.storages[step.operands[-1].storage] for step in sums)
            recorder.events = []

        def locate() -> Any:
            place, module = wheres[_where_of(log.where())]
            return origin_at(place, log.op, module)

        def run() -> None:
            self._session.scope.locate = locate
            with tensors_compat.without_torch_function():
                torch.autograd.backward(self._root, new_token(), retain_graph=keeps_graph)
            end_segment()

        recorder.events, is_after = [], False
        for node in self._nodes:
            if is_after:
                node.register_prehook(end_segment)
            slots = [at for at, (following, _) in enumerate(node.next_functions) if following in self._sources]
            if is_after := bool(slots):
                node.register_hook(partial(hand_out, slots))
        self._run(run)
        if any(place >= start for place in recorder.alive.values()) or len(segments) != len(self.targets):
            raise Refused("its backward keeps a tensor")
        self._check_sums(first_step, {start, *shared})
        return segments

    def _gradient(self, tensor: Any) -> Gradient:
        if type(tensor) is not SpecTensor:
            raise Refused("a gradient is no plain tensor")
        place, storage = self._recorder.place(tensor.record), self._recorder.storages[tensor.record.storage]
        return Gradient(place, storage, tensor.deferred_guards, is_view(tensor))

    def _check_sums(self, start: int, shared: set[int]) -> None:
        """The strides of a sum can hang on whether anything else holds its first term: see `running_sums`."""
        for step in self._session.log.run.steps[start:]:
            if step.op == "aten.add.Tensor" and self._recorder.storages[step.operands[0].storage] in shared:
                assert step.operator is not None
                if self._session.mode.answer_specs(step.operator, step.args, step.kwargs, [])[0] != step.result:
                    raise Refused("the layout of a sum depends on who holds a gradient")


def _count_holders(tensors: list[SpecTensor]) -> list[int]:
    """Each tensor on a storage adds one."""
    return [sys.getrefcount(x.memory) for x in tensors]


def _filled(value: Any, place: Callable[[Tensor], int], tensors: dict[int, Any]) -> Any:
    kind = type(value)
    if kind is Tensor:
        return tensors[place(value)]
    return kind([_filled(each, place, tensors) for each in value]) if kind is tuple or kind is list else value


def _where_of(place: Any) -> int:
    """A rehearsal has the number of a place for the name of its module. The last place is the backward call's."""
    return int(place[1] or -1) if place else -1


def where_of_step(step: Step) -> int:
    return _where_of(step.place)


def _in_order(root: Any) -> list[Any]:
    """Of the nodes whose gradients are complete, autograd runs the latest."""
    waits, pending = Counter[Any](), [root]
    while pending:
        for node, _ in pending.pop().next_functions:
            if node is not None:
                waits[node] += 1
                pending += [node] * (waits[node] == 1)
    order, ready = [], [(0, 0, root)]
    while ready:
        order.append(heapq.heappop(ready)[2])
        for node, _ in order[-1].next_functions:
            waits[node] -= 1
            if node is not None and not waits[node]:
                heapq.heappush(ready, (-compat.number_of(node), id(node), node))
    return order
