"""`Usage`: the memory of a run at given sizes, and what holds it at the peak."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from meta_kernels.core.errors import Origin
from meta_kernels.core.plans import Buffer
from meta_kernels.core.spec import TensorSpec
from meta_kernels.costs.phases import Context
from meta_kernels.costs.units import format_bytes
from meta_kernels.program.marks import ACTIVATIONS, PARAMETERS, TEMPORARIES, Holder
from meta_kernels.program.steps import Storage

_SHOWN = 5


class Held(NamedTuple):
    """A storage that is alive at the peak, or a kernel's scratch."""

    nbytes: int
    kind: str
    name: str  # of the parameter that it is or belongs to, or else of the op that made it
    spec: TensorSpec | None
    module: str | None
    origin: Origin

    def __str__(self) -> str:
        what = " ".join(
            str(part)
            for part in (
                self.name,
                self.spec and self.spec.replace(device="cpu", shape=self.spec.shape, requires_grad=False),
            )
            if part
        )
        where = f", in {self.module}" if self.module and not self.name.startswith(self.module) else ""
        return f"{format_bytes(self.nbytes):>11}  {what} ({self.kind}{where})"


def kind_of(storage: Storage | None, holder: Holder | None, context: Context | None) -> str:
    """`context` is that of the step that allocated it, or None for a tensor of the caller's."""
    if holder:
        return holder.kind
    return ACTIVATIONS if storage and (context is None or context.makes_activations) else TEMPORARIES


def held(
    nbytes: int, kind: str, buffer: Buffer, storage: Storage | None, holder: Holder | None, origin: Origin
) -> Held:
    if holder and holder.name:  # such as `layer.weight`, or `layer.weight.grad`
        module = ".".join(holder.name.split(".")[: -1 if holder.kind == PARAMETERS else -2])
        return Held(nbytes, kind, holder.name, buffer.spec, module or None, origin)
    name = f"{buffer.library}'s workspace" if buffer.library else f"{'' if storage else 'scratch of '}{origin.op}"
    return Held(nbytes, kind, name, buffer.spec, origin.module, origin)


@dataclass(frozen=True, repr=False)
class Usage:
    """The three peaks of `torch.cuda.memory_stats`, in bytes. The rest describes the moment when most is requested."""

    requested: int
    allocated: int
    reserved: int
    phase: str  # "forward", "backward" or "optimizer"
    by_kind: dict[str, int] = field(hash=False)
    step: int = field(compare=False)
    _origin: Callable[[], Origin] = field(compare=False)
    _tensors: Callable[[], tuple[Held, ...]] = field(compare=False)

    @cached_property
    def origin(self) -> Origin:
        return self._origin()

    @cached_property
    def tensors(self) -> tuple[Held, ...]:
        """The largest first."""
        return self._tensors()

    def __repr__(self) -> str:
        peaks = ", ".join(
            f"{format_bytes(getattr(self, name))} {name}" for name in ("requested", "allocated", "reserved")
        )
        where = "the optimizer's step" if self.phase == "optimizer" else f"the {self.phase} pass"
        place = f", at {self.origin}" if self.origin.file or self.origin.module else ""
        lines = [peaks, f"  peak in {where}: {self.origin.op or 'the inputs'}{place}"]
        lines += [f"  {format_bytes(count):>11}  {kind}" for kind, count in self.by_kind.items() if count]
        if self.tensors:
            lines += ["  largest:", *[f"  {held}" for held in self.tensors[:_SHOWN]]]
        return "\n".join(lines)
