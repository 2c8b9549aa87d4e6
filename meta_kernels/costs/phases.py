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
    node: BackwardNode | None = None
    start: int = 0  # the node's first step

    def stream_on(self, device: torch.device) -> Any:
        return self.streams.get(device) if self.streams else None

    @property
    def makes_activations(self) -> bool:
        """A backward pass that records a graph is recomputing a checkpoint, or preparing a second backward pass."""
        return self.phase == FORWARD or (self.phase == BACKWARD and self.target.switches.is_grad_enabled)


class Phases:
    """Takes a run's marks in order. `context` is that of the next step."""

    def __init__(self, target: Target) -> None:
        self.context = Context(FORWARD, target)
        self._optimizers = 0
        self._streams = self._callers_streams = None
        self._numbers: list[int] = []  # with `_history`: from which autograd node on those streams were current
        self._history: list[Any] = [None]

    def take(self, at: int, mark: Mark, value: Any) -> None:
        _, target, _, node, start = self.context
        if mark is Mark.CONTEXT:
            start = start if value[0] == node else at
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
            self.context = Context(BACKWARD, target, own, node, start)


def contexts(run: Run) -> list[Context]:
    """One for each step."""
    found: list[Context] = []
    phases = Phases(run.scope.target)
    for at, mark, value in run.marks:
        found += [phases.context] * (at - len(found))
        phases.take(at, mark, value)
    return found + [phases.context] * (len(run.steps) - len(found))
