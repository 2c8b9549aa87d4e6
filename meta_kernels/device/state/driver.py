"""What CUDA's driver and runtime would keep for a process."""

from __future__ import annotations

import warnings
from collections import Counter
from typing import Any

import torch

from meta_kernels.compat import generators
from meta_kernels.core.checks import fail
from meta_kernels.core.errors import Origin, ShapeError
from meta_kernels.core.operators import Operator
from meta_kernels.core.spec import CPU, TensorSpec, as_device
from meta_kernels.core.target import ambient_target
from meta_kernels.device.state.log import Log
from meta_kernels.program.steps import Step

_FIRST_SEED = 67_280_421_310_721  # torch's default
_COPIES = ("aten._to_copy", "aten.copy_")
_INDEXING = ("aten.index.Tensor", "aten.index_put_", "aten.index_put")


class Driver:
    def __init__(self, log: Log) -> None:
        self._log = log
        self.count: int | None = None  # of GPUs; with None, there are as many as the program names
        self.named = 1
        self.is_used = False
        self.is_in_bad_fork = False  # CUDA was in use when this process was forked
        self.sync_debug_mode = 0
        self.capture: Any = None  # the graph that is being captured
        self.capture_stream: Any = None
        self.backend: str | None = None  # that the program asked of `init_process_group`
        self.owns_groups = False
        self.fractions: dict[torch.device, float] = {}
        self.waits: Counter[Origin] = Counter()  # how often each line has waited for the GPU
        self.ticks = self.streams = self.ranges = 0  # counts of the events, streams and open NVTX ranges
        self._last: torch.device | None = None  # the GPU of the last result, which need not be checked again
        self._seed = _FIRST_SEED
        self._generators: dict[int, torch.Generator] = {}

    @property
    def is_visible(self) -> bool:
        """Whether the program is told that there is a GPU."""
        return self.is_used or ambient_target().is_named

    def use(self, index: int) -> torch.device:
        if self.is_in_bad_fork:
            raise _refused("Cannot re-initialize CUDA in forked subprocess", "; use the 'spawn' start method")
        if index < 0 or (self.count is not None and index >= self.count):
            raise _refused("CUDA error: invalid device ordinal", f" {index}; there are {self.count} GPUs")
        self.is_used, self.named = True, max(self.named, index + 1)
        return as_device(index)

    def generator(self, index: int) -> torch.Generator:
        if index not in self._generators:
            self._generators[index] = generators.stand_in(as_device(index)).manual_seed(self._seed)
        return self._generators[index]

    def seed_all(self, seed: int) -> None:
        """Also those of GPUs that the program has not named yet."""
        self._seed = seed
        for generator in self._generators.values():
            generator.manual_seed(seed)

    def generator_of(self, step: Step) -> torch.Generator | None:
        """The one that a random op draws from, if that is on a GPU."""
        device = (step.results or step.operands)[0].spec.device
        return (step.named().get("generator") or self.generator(device.index)) if device.type == "cuda" else None

    def note_draw(self, step: Step) -> None:
        if (generator := self.generator_of(step)) is not None:
            generators.advance(generator)

    def has_started(self) -> bool:
        """A trace tells the driver of its steps only once it must."""
        run = self._log.run
        steps = () if run.is_concrete else run.steps
        return self.is_used or any(getattr(x.spec, "is_cuda", False) for step in steps for x in step.results)

    def wait(self, origin: Origin | None = None, *, is_explicit: bool = False) -> None:
        """The program waits for the GPU here. `is_explicit` if it asked to."""
        if self.capture:
            self.capture.is_spoilt = True
            raise _refused("CUDA error: operation not permitted when stream is capturing", ", as it waits for the GPU")
        if self.sync_debug_mode and not is_explicit:
            if self.sync_debug_mode == 2:
                raise _refused("called a synchronizing CUDA operation")
            warnings.warn("called a synchronizing CUDA operation", stacklevel=2)
        if self._log.run.is_concrete:
            self.waits[origin or self._log.locate()] += 1

    def check_read(self, x: Any) -> None:
        """For a read that may be answered with no step, from what is known already."""
        if (self.capture or self.sync_debug_mode == 2) and x.is_cuda:
            self.wait()

    def note_read(self, step: Step) -> None:
        """For a step whose result, or what it writes, depends on values in a way that the CPU must know."""
        operator: Operator = step.operator  # type: ignore[assignment]
        tensors = step.operands
        if "index_put" in step.op:  # a mask and one number from the CPU make a `masked_fill_`
            tensors = tensors[1:-1] if tensors[-1].spec.is_cuda else []
        elif operator.asks_library:
            return
        if any(x.spec.is_cuda for x in tensors):
            self.wait(self._log.origin(step))

    def follow(self, step: Step) -> None:
        for x in step.results:
            if (device := x.spec.device) is not CPU and (device is not self._last or self.is_in_bad_fork):
                self._last = self.use(device.index) if x.spec.is_cuda else None
        if (operator := step.operator) is None:
            return
        may_wait = operator.info.waits or (step.op in _INDEXING and _has_host_indices(step))
        if step.op in _COPIES and _changes_side(step.operands[-1].spec, step.results[0].spec):
            self._follow_transfer(step, *sorted((step.operands[-1], step.results[0]), key=lambda x: x.spec.is_cuda))
        elif may_wait and step.operands[0].spec.is_cuda:
            self.wait(self._log.origin(step))
        if self.capture:
            self.capture.follow(step)

    def _follow_transfer(self, step: Step, host: Any, gpu: Any) -> None:
        if host.spec.device is not CPU or 0 in gpu.spec.shape:
            return
        if not step.named().get("non_blocking"):
            self.wait(self._log.origin(step))
        elif step.op == "aten._to_copy" and host is step.results[0]:
            host.storage.is_pinned = True
        elif self.capture and not host.storage.is_pinned:
            fail("a copy between the CPU and CUDA can be captured only if the CPU's tensor is pinned")


def _refused(eager_start: str, rest: str = "") -> ShapeError:
    error = ShapeError(eager_start + rest)
    error.eager_start = eager_start
    return error


def _changes_side(source: TensorSpec, copy: TensorSpec) -> bool:
    return source.device is not copy.device and source.is_cuda != copy.is_cuda


def _has_host_indices(step: Step) -> bool:
    return any(x and x.spec.device is CPU and x.spec.shape for x in step.named()["indices"])
