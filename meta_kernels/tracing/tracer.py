"""One running trace: its modes, its log, and the stand-ins for real tensors."""

from __future__ import annotations

import contextlib
from typing import Any

import torch

import meta_kernels.dispatch  # noqa: F401
from meta_kernels.core.errors import ShapeError, UnsupportedOp
from meta_kernels.core.scope import Scope
from meta_kernels.core.spec import CPU, TensorSpec, make, with_grad
from meta_kernels.tensors import private
from meta_kernels.tensors.fallbacks import as_refusal
from meta_kernels.tensors.sizes import SYMBOLIC_TYPES, to_torch
from meta_kernels.tensors.tensor import SpecTensor, revealed, wrap
from meta_kernels.tracing import composites, constants, hooks, patches
from meta_kernels.tracing.active import ACTIVE
from meta_kernels.tracing.doubts import UNKNOWN_LAYOUT
from meta_kernels.tracing.frames import is_raised_by_torch, place_of_error
from meta_kernels.tracing.functions import FunctionMode
from meta_kernels.tracing.journal import Journal
from meta_kernels.tracing.log import Log
from meta_kernels.tracing.modules import ModulePaths
from meta_kernels.tracing.recording import RecordingMode

_PLAIN = (torch.Tensor, torch.nn.Parameter)


def _spec_of_subclass(tensor: torch.Tensor) -> TensorSpec:
    """A lazy parameter refuses to tell its shape, but its data does."""
    return with_grad(TensorSpec.from_tensor(tensor.data), tensor.requires_grad)


def _restore_defaults(dtype: torch.dtype, device: torch.device | None) -> None:
    if torch.get_default_dtype() is not dtype:
        torch.set_default_dtype(dtype)
    if hooks.chosen_default_device() != device:
        torch.set_default_device(device)


class Tracer:
    """Inside `with tracer:`, this thread's torch calls are answered from the rules, under `scope`."""

    def __init__(self, scope: Scope, device: torch.device | None = None) -> None:
        self.scope, self.device = scope, device
        self.uses_cuda = device is not None and device.type == "cuda"
        self.modules = ModulePaths()
        self.journal = Journal()
        self.log = Log(self.modules)
        self.mode = RecordingMode(self)
        self._twins: dict[int, tuple[torch.Tensor, SpecTensor]] = {}
        self._entered: list[contextlib.ExitStack] = []

    def __enter__(self) -> Tracer:
        with contextlib.ExitStack() as stack:
            stack.enter_context(patches.applied())
            stack.callback(self.journal.restore)
            stack.callback(torch.set_grad_enabled, torch.is_grad_enabled())
            stack.callback(ACTIVE.reset, ACTIVE.set(self))
            if not self.log.is_silent:
                stack.callback(setattr, self.scope, "locate", self.scope.locate)
                self.scope.locate = self.log.locate
            stack.enter_context(composites.intercepted())
            stack.enter_context(self.mode)
            stack.enter_context(FunctionMode(self))
            stack.callback(_restore_defaults, torch.get_default_dtype(), hooks.chosen_default_device())
            self._entered.append(stack.pop_all())
        return self

    def __exit__(self, *exception: Any) -> None:
        self._entered.pop().__exit__(*exception)

    def admit(self, value: Any) -> Any:
        """An input, as the traced code gets it."""
        if type(value) is not TensorSpec:
            self.journal.keep(value)
            return to_torch(value)
        with private.without_torch_function():
            return self._leaf(value, "input", None)

    def release(self, value: Any) -> Any:
        """An output, as the report holds it."""
        if isinstance(value, SYMBOLIC_TYPES):
            return value.node.value
        if not isinstance(value, torch.Tensor):
            return value
        tensor = self.twin(hooks.unwrapped(value))
        self.mode.settle(tensor)
        spec = with_grad(tensor.spec, tensor.requires_grad)
        if UNKNOWN_LAYOUT in tensor.doubts:
            *stride, offset = [self.scope.unknown(0, None) for _ in range(spec.ndim + 1)]
            return make(spec.shape, tuple(stride), spec.dtype, spec.device, offset, requires_grad=spec.requires_grad)
        return spec

    def twin(self, tensor: torch.Tensor) -> Any:
        """What stands in for a tensor from outside this trace, which is itself never used or changed."""
        if type(tensor) is SpecTensor and tensor.owner is self.log:
            return tensor
        found = self._twins.get(id(tensor))
        if found is None:
            if hooks.is_transformed(tensor) or hooks.is_batched_gradient(tensor):  # it wraps a stand-in
                return tensor
            found = self._twins[id(tensor)] = (tensor, self._adopt(tensor))
        return found[1]

    def _adopt(self, tensor: torch.Tensor) -> SpecTensor:
        with private.without_torch_function(), private.without_dispatch_modes():
            if isinstance(tensor, SpecTensor):  # from a trace around this one
                spec = with_grad(tensor.spec, tensor.requires_grad)
                self.scope.declare(spec)
            else:
                spec = TensorSpec.from_tensor(tensor) if type(tensor) in _PLAIN else _spec_of_subclass(tensor)
            is_parameter = isinstance(tensor, torch.nn.Parameter)
            is_moved = self.device is not None and (is_parameter or id(tensor) in self.modules.tensor_names)
            if is_moved or spec.device.type == "meta":
                device = self.device if is_moved else revealed(tensor.device)
                layout = (spec.storage_offset, spec.is_conj, spec.is_neg, spec.requires_grad)
                spec = make(spec.shape, spec.stride, spec.dtype, device, *layout)  # type: ignore[arg-type]
            twin = self._leaf(spec, "parameter" if is_parameter else "constant", id(tensor))
            if is_parameter:
                twin._is_param = True
            elif tensor.device == CPU and not torch.nn.parameter.is_lazy(tensor):
                twin.constant = constants.copy_if_small(tensor)
            if spec.requires_grad and tensor.is_leaf:
                self.journal.keep_grad(tensor)
                if tensor.grad is not None:
                    twin.grad = self.mode.made(wrap(twin.spec), twin.step)
        return twin

    def _leaf(self, spec: TensorSpec, kind: str, identity: int | None) -> SpecTensor:
        """Call it without the function mode."""
        self.uses_cuda |= spec.is_cuda
        tensor = wrap(with_grad(spec, False) if spec.requires_grad else spec)
        tensor.requires_grad = spec.requires_grad
        return self.mode.made(tensor, self.log.add_leaf(kind, identity, tensor))

    def diagnose(self, raised: Exception) -> Exception:
        """The exception to raise for one that ended the trace. torch's own refusals become `ShapeError`s."""
        error = as_refusal(raised) if is_raised_by_torch(raised) else raised
        if isinstance(error, ShapeError):
            error.origin = error.origin or place_of_error(raised, self.modules.path_of(raised))
        elif isinstance(error, UnsupportedOp):
            error.add_note(f"  at {place_of_error(raised, self.modules.path_of(raised))}")
        return error
