"""Where each step of a run stands: in the forward pass, the backward pass or an optimizer, and on which stream."""

from __future__ import annotations

from bisect import bisect_right
from typing import Any, NamedTuple

from meta_kernels.core.target import Target
from meta_kernels.program.marks import BackwardNode, Mark
from meta_kernels.program.run import Run

FORWARD, BACKWARD, OPTIMIZER = "forward", "backward", "optimizer"


class Context(NamedTuple):
    phase: str
    target: Target
    stream: Any = None  # None is the default one
    node: BackwardNode | None = None
    start: int = 0  # the node's first step

    @property
    def makes_activations(self) -> bool:
        """A backward pass that records a graph is recomputing a checkpoint, or preparing a second backward pass."""
        return self.phase == FORWARD or (self.phase == BACKWARD and self.target.switches.is_grad_enabled)


def contexts(run: Run) -> list[Context]:
    """One for each step, and one for what follows the last."""
    found: list[Context] = []
    context = Context(FORWARD, run.scope.target)
    node, target, start, optimizers = None, context.target, 0, 0
    stream = callers_stream = None
    numbers: list[int] = []  # with `streams`: from which node on each stream was current
    streams: list[Any] = [None]
    for at, mark, value in run.marks:
        found += [context] * (min(at, len(run.steps)) - len(found))
        if mark is Mark.CONTEXT:
            start = start if value[0] == node else len(found)
            node, target = value
        elif mark is Mark.OPTIMIZER:
            optimizers += 1 if value else -1
        elif mark is Mark.STREAM:
            stream, number, is_in_backward = value
            if not is_in_backward:
                callers_stream = stream
                numbers.append(number)
                streams.append(stream)
        if node is None:
            is_updating = optimizers and not target.switches.is_grad_enabled  # and not running its closure
            context = Context(OPTIMIZER if is_updating else FORWARD, target, stream)
        else:  # a node runs on the stream of its forward op, unless a hook chooses another
            own = streams[bisect_right(numbers, node.number)] if stream is callers_stream else stream
            context = Context(BACKWARD, target, own, node, start)
    return found + [context] * (len(run.steps) + 1 - len(found))
