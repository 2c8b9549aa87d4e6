"""What one call asks of the allocator, in order."""

from __future__ import annotations

from dataclasses import dataclass, field

import torch

from meta_kernels.core.cases import ALWAYS
from meta_kernels.core.spec import TensorSpec
from symbolic import Size


@dataclass(eq=False, slots=True)
class Buffer:
    """Equal calls share theirs, so one is never changed, and it is compared by identity."""

    size: Size
    device: torch.device
    spec: TensorSpec | None = None
    cases: int = ALWAYS  # those in which it exists
    library: str | None = None  # set for a workspace, which a thread gets once for each stream and keeps
    allowance: Size = 0  # bytes that are not counted, and that a fit must leave free


@dataclass
class Plan:
    """An event is `n` to allocate the buffer of that index, and `~n` to free it. Results' buffers are not freed."""

    buffers: list[Buffer] = field(default_factory=list)
    events: list[int] = field(default_factory=list)
    results: dict[int, int] = field(default_factory=dict)  # by buffer: the place of the result that lives in it
    aliases: dict[int, tuple[int, int]] = field(default_factory=dict)  # by result: an operand that it is, and when
    notes: dict[str, None] = field(default_factory=dict)  # what is left out

    def allocate(self, buffer: Buffer) -> int:
        index = len(self.buffers)
        self.events.append(index)
        self.buffers.append(buffer)
        return index
