"""What a run exchanges with other ranks."""

from __future__ import annotations

from dataclasses import dataclass

from meta_kernels.core.errors import Origin
from meta_kernels.core.spec import TensorSpec
from meta_kernels.program.run import Run
from meta_kernels.program.steps import Step
from meta_kernels.report.rows import Record
from meta_kernels.rules.process_groups import COLLECTIVES, Group
from meta_kernels.tensors.trees import flat
from symbolic import Size


@dataclass(frozen=True)
class Collective:
    """One call. `nbytes` is the size of the whole tensor: after it is gathered, or before it is scattered."""

    kind: str
    ranks: int | None  # in its group; None if a graph does not tell
    nbytes: Size
    origin: Origin

    def __str__(self) -> str:
        return f"{self.kind} of {self.nbytes} bytes" + ("" if self.ranks is None else f" over {self.ranks} ranks")


def collectives_of(record: Record) -> tuple[Collective, ...]:
    run = record.run
    found = [step for step in run.steps if step.operator and step.operator.op.name() in COLLECTIVES]
    return tuple(_described(run, step, record.origin(step)) for step in found)


def _described(run: Run, step: Step, origin: Origin) -> Collective:
    assert step.operator is not None
    kind, payload, _ = COLLECTIVES[step.operator.op.name()]
    named = step.operator.named(step.args, step.kwargs)
    ranks = next((x.size for x in named.values() if isinstance(x, Group)), named.get("group_size"))
    tensors = flat(step.result if payload is None else step.args[payload])
    nbytes = sum(x.nbytes for x in tensors if isinstance(x, TensorSpec))
    if kind in ("gather", "scatter") and ranks:  # only the root has the whole
        nbytes *= ranks
    return Collective(kind, ranks, run.scope.simplify(nbytes), origin)
