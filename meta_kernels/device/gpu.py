"""`virtual_gpu`."""

from __future__ import annotations

import contextlib
import importlib
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import torch

from meta_kernels.compat import dispatcher, generators, sites
from meta_kernels.compat.patching import Rollback, globals_of
from meta_kernels.compat.threads import in_other_threads
from meta_kernels.core.errors import ShapeError, eager_class
from meta_kernels.core.scope import Assumption, Scope
from meta_kernels.core.spec import as_device
from meta_kernels.core.target import Target, find_target, target
from meta_kernels.costs.memory import default_capacity
from meta_kernels.costs.meter import Meter, Shortage
from meta_kernels.costs.opening import Opened
from meta_kernels.costs.units import format_bytes, parse_bytes
from meta_kernels.costs.usage import Usage
from meta_kernels.device import files, lanes, levels
from meta_kernels.device.opening import open_call
from meta_kernels.device.patches import classes
from meta_kernels.device.replay.blocks import Blocks
from meta_kernels.device.session import Session
from meta_kernels.device.threads import active
from meta_kernels.program.interpreter import for_real
from meta_kernels.program.steps import Step, Tensor
from meta_kernels.program.window import Window
from meta_kernels.report.rows import FileChange
from meta_kernels.tensors.tensor import CURRENT_GPU

_KEPT_STEPS = 1 << 12
_running: list[VirtualGPU] = []


class Machine(NamedTuple):
    """The arguments of `virtual_gpu`, checked."""

    card: Target
    gpus: int
    capacity: int

    @classmethod
    def of(cls, gpu: str | Target, *, count: int = 1, capacity: int | float | str | None = None) -> Machine:
        card = find_target(gpu)
        if type(count) is not int or count < 1:
            raise ValueError(f"count must be a positive int, but got {count!r}")
        return cls(card, count, default_capacity(card) if capacity is None else parse_bytes(capacity))


class VirtualGPU:
    """What `virtual_gpu` gives. It can still be asked after its block."""

    def __init__(self, session: ConcreteSession) -> None:
        self._session = session
        self.target: Target = session.scope.target
        self.capacity = session.capacity

    def memory(self, device: Any = None) -> Usage:
        """The peaks so far on a GPU, by default the fullest, and what held its memory then."""
        meter = self._session.meter()
        fullest = max(meter.cards, key=lambda gpu: meter.cards[gpu].allocator.most_reserved, default=0)
        if (place := as_device(fullest if device is None else device)).type != "cuda":
            raise ValueError(f"memory is counted on GPUs, but got {device!r}")
        return meter.usage(place)

    @property
    def assumptions(self) -> tuple[Assumption, ...]:
        """What was taken on trust, such as typical values, with the lines."""
        return self._session.scope.all_assumptions()

    @property
    def files(self) -> tuple[FileChange, ...]:
        """What the program would have written or deleted."""
        return self._session.log.files()


class ConcreteSession(Session):
    """A session without symbols, which keeps only its last steps, and in which a GPU can run out of memory."""

    meter_class = Meter

    def __init__(self, scope: Scope, count: int, capacity: int) -> None:
        super().__init__(scope, open_call)
        self.capacity, self.driver.count, self.mode.estimates = capacity, count, self.estimates
        self.shortage: Shortage | None = None  # the last time that memory ran out
        run = self.log.run
        run.is_concrete, run.steps, run.marks = True, Window(), Window()  # type: ignore[assignment]
        run.flow.sample, run.flow.seed = self.estimates.sample, self._seed
        self._allocator = self.meter_class(run, _open_plainly, self.log.origin, self._pinned, capacity)
        self._forgotten = 0
        self._main: Any = None  # the script, once it sees eager's classes
        self._met: WeakValueDictionary[int, torch.nn.Module] = WeakValueDictionary()
        self.blocks = Blocks(self, may_restart=False)
        self.follow_calls()

    def meter(self) -> Meter:
        with self.mode.lock:
            if shortage := self._allocator.catch_up():
                self.shortage = shortage
                raise torch.OutOfMemoryError(self._describe(shortage))
        return self._allocator

    def after_call(self) -> None:
        run = self.log.run
        if self._allocator.done == len(run.steps):
            return
        super().after_call()
        if (main := sys.modules.get("__main__")) is not self._main:  # a script may start inside the session
            classes.show_in(main, self.rollback)
            self._main = main if "type" in globals_of(main) else None  # or else it may yet import torch
        self.meter()
        end = len(run.steps) - _KEPT_STEPS
        if end > self._forgotten + _KEPT_STEPS and not any(lane.depth for lane in list(self.lanes)):
            self.estimates.catch_up(end)
            if self.blocks:
                self.blocks.casts.catch_up()
            self.log.forget(end)
            self._forgotten = end

    def worst_growth(self) -> int:
        return self._allocator.worst_growth()

    def has_room(self, nbytes: int) -> bool:
        return self._allocator.has_room(nbytes)

    def array(self, x: Tensor) -> torch.Tensor:
        values, is_typical = self.estimates.values(x)
        if is_typical:
            self.estimates.note_read()
        return values

    def as_in_eager(self, error: ShapeError) -> Exception:
        """Every `ShapeError` is a `RuntimeError`, which a clause of the program's may wrongly catch."""
        kind = eager_class(error)
        return error.in_eager or (error if issubclass(kind, RuntimeError) else kind(str(error)))

    def will_change(self, value: Any, *, is_deep: bool = True) -> None:
        """A module from before the block gets its own tensors back, as those on the GPU end with it."""
        if isinstance(value, torch.nn.Module) and id(value) not in self._met:
            self._met[id(value)] = value
            for members in sites.members_of(value)[:2]:
                self.rollback.add(members.update, dict(members))

    def note_built(self, module: torch.nn.Module) -> None:
        self._met[id(module)] = module

    def _seed(self, step: Step) -> int:
        """A draw moves its generator on, so the same seed gives the same values."""
        if (own := self.driver.generator_of(step)) is not None:
            return generators.seed_for_draw(own)
        with for_real():
            return int(torch.randint(1 << 32, (), generator=step.named().get("generator"), device="cpu"))

    def _describe(self, shortage: Shortage) -> str:
        usage, gpu = shortage.usage, shortage.request.buffer.device
        allowed = self._allocator.card(gpu).allocator.capacity or 0
        return (
            f"CUDA out of memory. Tried to allocate {format_bytes(shortage.size)}. GPU {gpu.index} lets PyTorch "
            f"reserve {format_bytes(allowed)}, of which {format_bytes(usage.allocated)} is allocated, "
            f"and {format_bytes(usage.reserved - usage.allocated)} is reserved but unallocated."
        )


def _open_plainly(*call: Any) -> Opened | None:
    """The allocator runs the definitions of some ops, and a call may end inside a vmap or a grad."""
    with dispatcher.without_transforms():
        return open_call(*call)


@contextlib.contextmanager
def virtual_gpu(
    gpu: str | Target = "A100", *, count: int = 1, capacity: int | float | str | None = None
) -> Iterator[VirtualGPU]:
    """Inside it the whole process has `count` such GPUs, on which tensors have no data. The disk stays as it is.

    capacity: what the allocator of each may reserve; by default its memory, less the CUDA context.
    """
    card, count, room = Machine.of(gpu, count=count, capacity=capacity)
    with target(card), Scope() as scope, running_on(ConcreteSession(scope, count, room)) as machine:
        yield machine


@contextlib.contextmanager
def running_on(session: ConcreteSession, *, has_own_files: bool = True) -> Iterator[VirtualGPU]:
    """Call it inside the session's scope and target."""
    if _running or active():
        raise RuntimeError("a virtual GPU is the whole process's, and this one is on one already")
    importlib.import_module("torch._dynamo")  # every optimizer does, and that would have to lift the patches
    rollback = Rollback()
    try:
        rollback.add(_running.clear)
        _running.append(VirtualGPU(session))
        rollback.add(session.close)
        if has_own_files:
            files.use(session, rollback)
        levels.start(session, rollback, lambda: None)
        classes.show_eager_classes(session.rollback)
        CURRENT_GPU.index = 0
        join = lanes.joiner(session)
        in_other_threads(lambda: join(Rollback()), rollback)
        yield _running[0]
    finally:
        rollback.run()
