"""`Job`: what to run, on which machine, and for how long."""

from __future__ import annotations

from dataclasses import dataclass

from meta_kernels.core.target import Target

_GPUS_PER_NODE = 8


@dataclass(frozen=True)
class Job:
    program: str  # a path, or with `is_module` a dotted name
    arguments: tuple[str, ...]
    target: Target
    capacity: int  # the bytes that each GPU's allocator may reserve
    is_module: bool = False
    world_size: int | None = None
    named_ranks: tuple[int, ...] = ()
    gpus: int | None = None
    stop_after: int | None = None
    batches: int | None = None
    timeout: float | None = None
    keeps_snapshot: bool = False
    may_restart: bool = True  # which lets a worker replay the graphs of modules
    is_quiet: bool = False  # the script's output is dropped

    @property
    def ranks(self) -> list[int]:
        """Those that run: the first, the last, and the named ones."""
        return sorted({0, (self.world_size or 1) - 1, *self.named_ranks})

    @property
    def gpu_count(self) -> int:
        """On one node."""
        return self.gpus or min(self.world_size or 1, _GPUS_PER_NODE)
