"""Where each step of a run stands: in the forward pass, the backward pass or an optimizer, and on which stream."""

from __future__ import annotations

from bisect import bisect_right
from typing import Any, NamedTuple

import torch

from meta_kernels.core.target import Target
from meta_kernels.program.marks import BackwardNode, Mark
from meta_kernels.program.run import Run

FORWARD, BACKWARD, OPTIMIZER = "forward", "backward", "optimizer"


class Context(NamedTuple):
    phase: str
    target: Target
    streams: Any = None  # the current one of each device that is not on its default

    def stream_on(self, device: torch.device) -> Any:
        return self.streams.get(device) if self.streams else None

    @property
    def makes_activations(self) -> bool:
        """A backward pass that records a graph is recomputing a checkpoint, or preparing a second backward pass."""
        return self.phase == FORWARD or (self.phase == BACKWARD and self.target.switches.is_grad_enabled)


class Phases:
    """Takes a run's marks in order, and describes the next step. Most backward nodes share one `context`."""

    def __init__(self, target: Target) -> None:
        self.context = Context(FORWARD, target)
        self.node: BackwardNode | None = None
        self.start = 0  # the node's first step
        self._optimizers = 0
        self._streams = self._callers_streams = None
        self._numbers: list[int] = []  # with `_history`: from which autograd node on those streams were current
        self._history: list[Any] = [None]

    def take(self, at: int, mark: Mark, value: Any) -> None:
        node, target = self.node, self.context.target
        if mark is Mark.CONTEXT:
            if value[0] != node:
                self.node, self.start = value[0], at
            if node and self.node and value[1] is target and not self._numbers:
                return
            node, target = value
        elif mark is Mark.OPTIMIZER:
            self._optimizers += 1 if value else -1
        elif mark is Mark.STREAM:
            self._streams, number, is_in_backward = value
            if not is_in_backward:
                self._callers_streams = self._streams
                self._numbers.append(number)
                self._history.append(self._streams)
        else:
            return
        streams = self._streams
        if node is None:
            is_updating = self._optimizers and not target.switches.is_grad_enabled  # and not running its closure
            self.context = Context(OPTIMIZER if is_updating else FORWARD, target, streams)
        else:  # a node runs on the stream of its forward op, unless a hook chooses another
            own = (
                self._history[bisect_right(self._numbers, node.number)] if streams is self._callers_streams else streams
            )
            self.context = Context(BACKWARD, target, own)


class Position(NamedTuple):
    """Where one step stands."""

    context: Context
    node: BackwardNode | None
    start: int  # the node's first step


def positions(run: Run) -> list[Position]:
    """One for each step, and one for what follows the last."""
    found: list[Position] = []
    phases = Phases(run.scope.target)
    for at, mark, value in [*run.marks, (len(run.steps) + 1, None, None)]:
        if at > len(found):
            found += [Position(phases.context, phases.node, phases.start)] * (at - len(found))
        if mark:
            phases.take(at, mark, value)
    return found
