"""`Session`: one run of a program on the virtual GPU. A front end overrides the methods at its end."""

from __future__ import annotations

from typing import Any

import torch

import meta_kernels.dispatch  # noqa: F401
from meta_kernels.compat import dispatcher
from meta_kernels.compat import tensors as compat
from meta_kernels.compat.patching import Rollback
from meta_kernels.core.errors import ShapeError
from meta_kernels.core.scope import Scope
from meta_kernels.core.spec import TensorSpec, make, with_grad
from meta_kernels.costs.opening import OpenCall
from meta_kernels.device.ops.layout_guards import UNKNOWN_LAYOUT
from meta_kernels.device.ops.mode import RecordingMode
from meta_kernels.device.state.holders import Holders
from meta_kernels.device.state.log import Log
from meta_kernels.device.state.modules import ModulePaths
from meta_kernels.device.state.stand_ins import StandIns
from meta_kernels.device.subclasses import Subclasses
from meta_kernels.program import contents
from meta_kernels.program.run import Run
from meta_kernels.program.steps import Tensor
from meta_kernels.tensors import sparse
from meta_kernels.tensors.sizes import SYMBOLIC_TYPES, to_torch
from meta_kernels.tensors.subclasses import is_subclassed
from meta_kernels.tensors.tensor import SpecTensor


class Session:
    """`is_silent` leaves it to the caller to say where in the program the run is."""

    def __init__(self, scope: Scope, open_call: OpenCall, *, is_silent: bool = False) -> None:
        self.scope, self.is_silent = scope, is_silent
        self.uses_cuda = False
        self.rollback = Rollback()  # it runs as the session ends
        run, real_tensors = Run(scope), dict[int, tuple[torch.Tensor, Any]]()
        self.holders = Holders(run, real_tensors)
        self.modules = ModulePaths(self.holders.note_parameter)
        self.log = Log(run, self.modules, open_call)
        self.subclasses = Subclasses(self)
        self.stand_ins = StandIns(self, real_tensors)
        self.to_spec_tensor = self.stand_ins.get
        self.mode = RecordingMode(self.log, self.to_spec_tensor)
        self.stream: Any = None  # the current CUDA stream, unless that is the default one
        self.cast_weights: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}  # autocast's cache, by the weight's id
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

    def close(self) -> None:
        """Lets go of the spec tensors."""
        self.log.run.has_ended = True
        self.holders.count_callers(self.stand_ins.device)
        self.holders.close()
        self.stand_ins.table.clear()
        self.cast_weights.clear()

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

    def will_change(self, value: Any, depth: int = 5) -> None:
        """The program is about to change a module or a container, or what lies `depth` levels inside it."""

    def will_call(self, module: torch.nn.Module) -> None:
        """The program is about to call the module."""
