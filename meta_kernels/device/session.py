"""`Session`: one run of a program on the virtual GPU. A front end overrides the methods at its end."""

from __future__ import annotations

from typing import Any

import torch

import meta_kernels.dispatch  # noqa: F401
from meta_kernels.compat import dispatcher
from meta_kernels.compat import tensors as compat
from meta_kernels.compat.patching import Rollback
from meta_kernels.core.errors import ShapeError, UnsupportedOp
from meta_kernels.core.scope import Scope
from meta_kernels.core.spec import TensorSpec, make, with_grad
from meta_kernels.costs.meter import Meter
from meta_kernels.costs.opening import OpenCall
from meta_kernels.device.estimates import Estimates
from meta_kernels.device.host import Host
from meta_kernels.device.ops.layout_guards import UNKNOWN_LAYOUT
from meta_kernels.device.ops.mode import RecordingMode
from meta_kernels.device.state.arrays import SharedArrays
from meta_kernels.device.state.driver import Driver
from meta_kernels.device.state.holders import Holders
from meta_kernels.device.state.log import Log
from meta_kernels.device.state.modules import ModulePaths
from meta_kernels.device.state.node_order import NodeOrder
from meta_kernels.device.state.stand_ins import StandIns
from meta_kernels.device.subclasses import Subclasses
from meta_kernels.device.threads import Lane
from meta_kernels.program import contents
from meta_kernels.program.marks import Mark
from meta_kernels.program.run import Run
from meta_kernels.program.steps import Tensor
from meta_kernels.tensors import sparse
from meta_kernels.tensors.sizes import SYMBOLIC_TYPES, to_torch
from meta_kernels.tensors.subclasses import is_subclassed
from meta_kernels.tensors.tensor import SpecTensor, wrap
from symbolic import Undecided
from symbolic.evaluation import value_at
from symbolic.expr import Unknown


class Session:
    """`is_silent` leaves it to the caller to say where in the program the run is."""

    def __init__(self, scope: Scope, open_call: OpenCall, *, is_silent: bool = False) -> None:
        self.scope, self.is_silent = scope, is_silent
        self.rollback = Rollback()  # it runs as the session ends
        run, real_tensors = Run(scope), dict[int, tuple[torch.Tensor, Any]]()
        self.holders = Holders(run, real_tensors)
        self.modules = ModulePaths(self.holders.note_parameter)
        self.log = Log(run, self.modules, open_call)
        self.subclasses = Subclasses(self)
        self.stand_ins = StandIns(self, real_tensors)
        self.to_spec_tensor = self.stand_ins.get
        self.driver, self.host = Driver(self.log), Host(self)
        self.estimates = Estimates(run, lambda value: value)
        self.mode = RecordingMode(self.log, self.to_spec_tensor, self.driver, self.host)
        self.lanes: set[Lane] = set()
        self.capacity: int | None = None  # of each GPU's allocator, if the program can run out of memory
        self.is_followed = False  # each call ends in `after_call`
        self.arrays, self.node_order = SharedArrays(self), NodeOrder()
        self.saved: dict[str, Any] = {}  # the symbolic sizes that checkpoints refer to
        self._followed = 0  # steps
        self._last_streams: Any = None
        self._meter: Meter | None = None
        self._has_run_out = False
        self.cast_weights: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}  # autocast's cache, by the weight's id
        self.blocks: Any = None  # a `replay.Blocks`, where calls of modules may be replayed
        self.custom_functions: dict[type, type] = {}  # see `functions.custom`
        self.reads: dict[Any, Any] = {}  # the symbols that were read, by tensor

    def wrap_input(self, value: Any) -> Any:
        """An input, as the program gets it."""
        if is_subclassed(value) or sparse.is_real_sparse(value):
            return self.to_spec_tensor(value, "input")
        if type(value) is torch.Tensor:
            with compat.without_torch_function(), compat.without_dispatch_modes():
                values = contents.readable(value) if value.numel() <= contents.SMALL and value.is_cpu else None
                return self.stand_ins.new_input(TensorSpec.from_tensor(value), values, value.is_inference())
        if type(value) is not TensorSpec:
            self.will_change(value)
            return to_torch(value)
        with compat.without_torch_function():
            return self.stand_ins.new_input(value, None, torch.is_inference_mode_enabled())

    def unwrap_output(self, value: Any) -> Any:
        """An output, as a report holds it."""
        if isinstance(value, SYMBOLIC_TYPES):
            return value.node.value
        if not isinstance(value, torch.Tensor):
            return value
        tensor = self.to_spec_tensor(dispatcher.unwrapped(value))
        if type(tensor) is not SpecTensor:
            return self.subclasses.describe(tensor)
        self.mode.commit_guards(tensor)
        spec = with_grad(tensor.spec, tensor.requires_grad)
        if UNKNOWN_LAYOUT in tensor.deferred_guards:
            *stride, offset = [self.scope.unknown(0, None) for _ in range(spec.ndim + 1)]
            return make(spec.shape, tuple(stride), spec.dtype, spec.device, offset, requires_grad=spec.requires_grad)
        return spec

    def operand(self, value: Any) -> Any:
        """An argument of a function that no mode sees."""
        return self.to_spec_tensor(value) if isinstance(value, torch.Tensor) and not self.host.keeps(value) else value

    def new_tensor(self, op: str, spec: TensorSpec, values: torch.Tensor | None = None) -> SpecTensor:
        """One that comes from elsewhere in the middle of the run, such as from a file."""
        with self.mode.lock, compat.without_torch_function():
            self.log.add_opaque(op, spec, [], [tensor := wrap(spec)])
        if values is not None:
            tensor.record.storage.contents = contents.held(values)
        return tensor

    def real(self, x: torch.Tensor) -> torch.Tensor:
        """For code that reads memory."""
        if (values := x if type(x) is not SpecTensor else contents.value_of(x)) is None:
            raise UnsupportedOp(f"the values of {x} are needed, and it has none")
        return values

    def count_reads(self) -> tuple[int, int, int]:
        """It changes whenever an answer depends on values, or something is taken on trust about them."""
        return self.log.reads, self.scope.value_reads, self.scope.times_assumed

    def note_streams(self, streams: Any) -> None:
        """They are the current ones of the thread that makes the next call."""
        if streams is not self._last_streams:
            self._last_streams = streams
            is_in_backward = dispatcher.running_backward_node() is not None
            self.log.run.mark(Mark.STREAM, (streams, dispatcher.next_autograd_node(), is_in_backward))

    def follow_calls(self) -> None:
        """From now on, the driver sees each step."""
        if not self.is_followed:
            self.is_followed, self._followed = True, len(self.log.run.steps)

    def after_call(self) -> None:
        """Between two calls of torch's API, the steps so far are final."""
        self.follow_steps()

    def follow_steps(self) -> None:
        if not self.is_followed:
            return
        steps = self.log.run.steps
        start, self._followed = self._followed, len(steps)
        try:
            for step in steps[start:]:
                self.driver.follow(step)
        except ShapeError as error:
            error.origin = error.origin or self.log.origin(step)
            raise self.as_in_eager(error) from None

    def skip_following(self) -> None:
        """The driver is not to see the steps since the last call, as eager has one kernel for them."""
        self._followed = len(self.log.run.steps)

    def meter(self) -> Meter:
        """The allocator, up to date. Its counts are no formulas, so this pins the sizes that they depend on."""
        run, meter, self._meter = self.log.run, self._meter, None  # one that raises is dropped
        self.holders.count_callers(self.stand_ins.device)
        if meter and self._has_run_out:  # a new meter would fail at that step again
            for storage in run.callers(meter.done):
                meter.hold_callers(storage)
        elif meter is None or not meter.holds_all(run.callers(meter.done)):  # those were there from the start
            meter = Meter(run, self.log.open_call, self.log.origin, self._pinned, self.capacity)
            for storage in run.callers():
                meter.hold_callers(storage)
        shortage, self._meter = meter.catch_up(), meter
        if shortage:
            self._has_run_out = True
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return meter

    def _pinned(self, size: Any) -> int:
        size = self.scope.simplify(size)
        if type(size) is not int and any(type(symbol) is Unknown for symbol in size.symbols):
            raise Undecided(f"the memory in use depends on a tensor's values, at {self.scope.describe_place()}")
        return (
            size
            if type(size) is int
            else value_at(size, {dim: self.scope.pin(dim) for dim in sorted(size.symbols, key=str)})
        )

    def close(self) -> None:
        """Lets go of the spec tensors."""
        self.log.run.has_ended = True
        self.holders.count_callers(self.stand_ins.device)
        self.holders.close()
        self.stand_ins.table.clear()
        self.stand_ins.aliases.clear()
        self.arrays.clear()
        self.cast_weights.clear()
        self.custom_functions.clear()
        self._meter = None
        if self.blocks:
            self.blocks.close()

    def worst_growth(self) -> int:
        """As the `Meter`'s, where the program can run out of memory."""
        return 0

    def has_room(self, nbytes: int) -> bool:
        return self.capacity is None

    def truth(self, condition: Any) -> bool:
        """The program tests a tensor's value, and this is the condition on the symbol for it."""
        return bool(condition)

    def number(self, symbol: Any) -> Any:
        """What `item` gives for a size, a condition or a float that values decide."""
        return symbol

    def array(self, x: Tensor) -> torch.Tensor | None:
        """A real tensor to make a NumPy array of, where the values are not known."""
        return None

    def as_in_eager(self, error: ShapeError) -> Exception:
        """The exception that the program gets."""
        return error

    def will_change(self, value: Any, *, is_deep: bool = True) -> None:
        """The program is about to change an object, or if `is_deep` anything that it holds."""

    def is_reachable(self, value: Any) -> bool:
        """Whether the program is known to hold an object from before the run."""
        return False

    def holds_int_in(self, numbers: range) -> bool:
        """Whether the program is known to hold one of these from before the run."""
        return False

    def will_write(self, real: torch.Tensor) -> None:
        """Code on the host is about to write a real tensor."""

    def meet(self, group: tuple[int, ...], what: str, value: Any, waits: bool) -> dict[int, Any] | None:
        """This rank calls a collective. If other ranks run too and it `waits`, this gives each one's value."""
        return None

    def note_math_attention(self, specs: Any) -> None:
        """No fused kernel takes this query, key, value and mask."""

    def note_doubt(self, reason: str) -> None:
        """The program could tell that it is not on a card, though no shape would differ."""

    def note_saved(self, *, is_known: bool) -> None:
        """The program has serialized a spec tensor, as a record of ours with or without its values."""

    def note_draw(self) -> None:
        """A loader has drawn from torch's generator."""

    def note_built(self, module: torch.nn.Module) -> None:
        """The program has made the module, or a copy."""

    def will_call(self, module: torch.nn.Module) -> None:
        """The program is about to call the module."""
