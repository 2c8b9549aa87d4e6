"""One running trace: its log, its dispatch mode, and the spec tensors that stand in for real ones."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from functools import lru_cache
from typing import Any

import torch

import meta_kernels.dispatch  # noqa: F401
from meta_kernels.compat import dispatcher
from meta_kernels.compat import tensors as compat
from meta_kernels.compat.patching import Replacement, Rollback
from meta_kernels.core.errors import ShapeError, UnsupportedOp
from meta_kernels.core.scope import Scope
from meta_kernels.core.spec import CPU, TensorSpec, make, unrecorded_spec, with_grad
from meta_kernels.program import constants
from meta_kernels.program.run import Run
from meta_kernels.program.steps import Tensor
from meta_kernels.tensors import sparse
from meta_kernels.tensors.fallbacks import as_refusal
from meta_kernels.tensors.sizes import SYMBOLIC_TYPES, to_torch
from meta_kernels.tensors.subclasses import is_subclassed
from meta_kernels.tensors.tensor import Memory, SpecTensor, revealed, wrap
from meta_kernels.tensors.trees import leaves
from meta_kernels.tracing.ops.layout_guards import UNKNOWN_LAYOUT
from meta_kernels.tracing.ops.mode import RecordingMode
from meta_kernels.tracing.source.handlers import may_be_caught
from meta_kernels.tracing.state import errors, leaks
from meta_kernels.tracing.state.frames import is_raised_by_torch, place_of_error
from meta_kernels.tracing.state.holders import Holders
from meta_kernels.tracing.state.log import Leaf, Log
from meta_kernels.tracing.state.modules import ModulePaths
from meta_kernels.tracing.state.moves import Moves
from meta_kernels.tracing.state.undo_log import UndoLog
from meta_kernels.tracing.subclasses import Subclasses
from meta_kernels.tracing.values.chooser import Chooser

_PLAIN = (torch.Tensor, torch.nn.Parameter)
_STRIDED, _Parameter = torch.strided, torch.nn.Parameter


@lru_cache(1 << 12)
def _moved(spec: TensorSpec, device: torch.device) -> TensorSpec:
    return make(spec.shape, spec.stride, spec.dtype, device, spec.storage_offset, spec.is_conj, spec.is_neg)


def _set_requires_grad(tensor: SpecTensor, requires_grad: bool) -> None:
    """An inference tensor may have the flag, but gets it only in inference mode."""
    if requires_grad and tensor.memory.is_inference:
        with torch.inference_mode():
            tensor.requires_grad = True
    elif requires_grad:
        tensor.requires_grad = True


class Tracer:
    """`is_silent` leaves it to the caller to say where in the program the run is."""

    def __init__(self, scope: Scope, device: torch.device | None = None, *, is_silent: bool = False) -> None:
        self.scope, self.device, self.is_silent = scope, device, is_silent
        self.uses_cuda = device is not None and device.type == "cuda"
        self.rollback = Rollback()  # it runs once the user's objects are put back
        self.subclasses = Subclasses(self)
        self._stand_ins: dict[int, tuple[torch.Tensor, Any]] = {}  # or a `Leaf`, until one is needed
        run = Run(scope)
        self.holders = Holders(run, self._stand_ins)
        self.modules = ModulePaths(self.holders.note_parameter)
        self.undo_log = UndoLog()
        self.stream: Any = None  # the current CUDA stream, unless that is the default one
        self.cast_weights: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}  # autocast's cache, by the weight's id
        self.log = Log(run, self.modules)
        self.mode = RecordingMode(self.log, self.to_spec_tensor)
        self.chooser: Chooser | None = None
        self.moves = None if device is None else Moves(device)
        self.modules.on_new_tree = self.moves.move if self.moves else None
        self.reads: dict[Any, Any] = {}  # the symbols that were read, by tensor
        self.own_errors: list[Exception] = []  # each `Undecided` or `UnsupportedOp` that was made

    def follow_program(self) -> None:
        """Lets the scope ask what the traced code would do with a value, or with an exception."""
        self.scope.chooser = self.chooser = Chooser(self.log.run, self._original)
        self.scope.is_caught = may_be_caught

    def _original(self, identity: int) -> torch.Tensor | None:
        return self._stand_ins[identity][0] if identity in self._stand_ins else None

    def wrap_input(self, value: Any) -> Any:
        """An input, as the traced code gets it."""
        if is_subclassed(value) or sparse.is_real_sparse(value):
            return self.to_spec_tensor(value, "input")
        if type(value) is torch.Tensor:
            with compat.without_torch_function(), compat.without_dispatch_modes():
                values = constants.copy_if_small(constants.readable(value))
                return self._input(TensorSpec.from_tensor(value), values, value.is_inference())
        if type(value) is not TensorSpec:
            self.undo_log.keep(value)
            return to_torch(value)
        with compat.without_torch_function():
            return self._input(value, None, torch.is_inference_mode_enabled())

    def unwrap_output(self, value: Any) -> Any:
        """An output, as the report holds it."""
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

    def to_spec_tensor(self, tensor: Any, kind: str | None = None) -> Any:
        """What stands in for a tensor from outside this trace, which is itself never used or changed.

        `kind` is its name in the log, if its class does not tell.
        """
        if type(tensor) is SpecTensor and tensor.owner is self.log:
            return tensor
        if type(tensor) is Leaf:
            tensor = tensor.real
        found = self._stand_ins.get(id(tensor))
        if found is None:
            if dispatcher.is_transformed(tensor) or dispatcher.is_batched_gradient(tensor):  # it wraps a stand-in
                return tensor
            if type(tensor) in _PLAIN:
                adopt = self._adopt_sparse if sparse.is_real_sparse(tensor) else self.adopt_plain
            else:
                adopt = self.subclasses.adopt if is_subclassed(tensor) else self.adopt_plain
            if (stand_in := adopt(tensor, kind)) is tensor:
                return tensor
            found = self._stand_ins[id(tensor)] = (tensor, stand_in)
        elif type(found[1]) is Leaf:
            found = self._stand_ins[id(tensor)] = (tensor, self._wrap_leaf(found[1]))
        return found[1]

    def leaf_or_stand_in(self, tensor: torch.Tensor) -> Any:
        """For a real tensor of torch's own class that is only read. Call it without the function mode."""
        found = self._stand_ins.get(id(tensor))
        if found is not None:
            return found[1]
        if tensor.layout is not _STRIDED or tensor.is_nested or not tensor.is_leaf or tensor.grad is not None:
            return None
        if dispatcher.is_transformed(tensor) or dispatcher.is_batched_gradient(tensor):
            return None
        leaf = Leaf(tensor, self._record(tensor, unrecorded_spec(tensor), None))
        self._stand_ins[id(tensor)] = (tensor, leaf)
        return leaf

    def _adopt_sparse(self, tensor: torch.Tensor, kind: str | None) -> Any:
        wrapper, names = sparse.wrapped(tensor), self.modules.tensor_names
        if id(tensor) in names:
            names[id(wrapper)] = names[id(tensor)]
        if self.moves and id(tensor) in self.moves.buffers:
            self.moves.buffers.add(id(wrapper))
        return self.to_spec_tensor(wrapper, kind)

    def substitute(self, tensor: torch.Tensor, make: Callable[[], SpecTensor]) -> None:
        """Says what stands in for a tensor from outside, unless something does already."""
        if id(tensor) not in self._stand_ins:
            self._stand_ins[id(tensor)] = (tensor, make())

    def adopt_plain(self, tensor: torch.Tensor, kind: str | None) -> SpecTensor:
        with compat.without_torch_function(), compat.without_dispatch_modes():
            if isinstance(tensor, SpecTensor):  # from a trace around this one
                self.scope.declare(spec := tensor.spec)
            else:  # a lazy parameter refuses to tell its shape, but its data does
                spec = TensorSpec.from_tensor(tensor if type(tensor) in _PLAIN else tensor.data)
            return self._wrap_leaf(Leaf(tensor, self._record(tensor, with_grad(spec, False), kind)))

    def _record(self, tensor: torch.Tensor, spec: TensorSpec, kind: str | None) -> Tensor:
        identity, values = id(tensor), None
        if kind is None:
            kind = "parameter" if type(tensor) is _Parameter or isinstance(tensor, _Parameter) else "constant"
        is_moved = self.moves is not None and (kind == "parameter" or identity in self.moves.buffers)
        if is_moved or spec.device is not CPU:
            spec = _moved(spec, self.device if is_moved else revealed(tensor.device))
            self.uses_cuda |= spec.is_cuda
        if kind == "constant" and not torch.nn.parameter.is_lazy(tensor):
            values = constants.readable(tensor)
        is_buffer = values is tensor and identity in self.modules.tensor_names
        return self.log.run.add_leaf(kind, spec, (None, self.modules.current, identity), values, is_buffer)

    def _wrap_leaf(self, leaf: Leaf) -> SpecTensor:
        tensor, memory = leaf.real, self.log.memory_for(leaf.record.storage)
        memory.is_inference = leaf.is_inference
        with compat.without_torch_function(), compat.without_dispatch_modes():
            stand_in = wrap(leaf.spec, memory)
            stand_in.owner, stand_in.record = self.log, leaf.record
            _set_requires_grad(stand_in, leaf.requires_grad)
            if isinstance(tensor, _Parameter):
                compat.mark_as_parameter(stand_in)
            if leaf.requires_grad and tensor.is_leaf:
                self.undo_log.keep_grad(tensor)
                if (grad := tensor.grad) is not None and sparse.is_real_sparse(grad):
                    stand_in.grad = self.to_spec_tensor(grad, "gradient")
                elif grad is not None:
                    stand_in.grad = self.log.add_leaf("gradient", wrap(stand_in.spec))
        return stand_in

    def _input(self, spec: TensorSpec, values: Any, is_inference: bool) -> SpecTensor:
        """Call it without the function mode."""
        self.uses_cuda |= spec.is_cuda
        memory = Memory()
        memory.is_inference = is_inference
        tensor = wrap(with_grad(spec, False) if spec.requires_grad else spec, memory)
        _set_requires_grad(tensor, spec.requires_grad)
        return self.log.add_leaf("input", tensor, values)

    def close(self, outputs: Any, *, has_failed: bool) -> None:
        """Lets go of the spec tensors, and looks for any that the user's objects have kept."""
        self.log.run.has_ended = True
        self.holders.count_callers(self.device)
        self.holders.close()
        self._stand_ins.clear()
        self.cast_weights.clear()
        self.own_errors.clear()
        self.scope.chooser = self.chooser = None
        # An error's traceback holds its tensors rightly, as does an object that is returned, such as a module.
        if not has_failed and not any(hasattr(x, "__dict__") for x in leaves(outputs)):
            leaks.evict(self.log)

    def diagnose(self, raised: Exception) -> Exception:
        """The exception to raise for one that ended the trace. torch's own refusals become `ShapeError`s."""
        error = errors.swallowed(self.own_errors) or errors.as_ours(raised)
        if error is raised and is_raised_by_torch(raised) and not errors.is_wrong_call_of_handler(raised):
            error = as_refusal(raised)
        if isinstance(error, ShapeError):
            error.origin = error.origin or place_of_error(raised, self.modules.path_of(raised))
        elif isinstance(error, UnsupportedOp):
            error.add_note(f"  at {place_of_error(raised, self.modules.path_of(raised))}")
        return error


# The trace that this thread is running, for hooks that torch calls from anywhere.
ACTIVE: ContextVar[Tracer | None] = ContextVar("tracer", default=None)


def running() -> Tracer:
    """For code that only a trace can reach."""
    tracer = ACTIVE.get()
    assert tracer is not None
    return tracer


def while_tracing(replacement: Callable[..., Any]) -> Replacement:
    """`replacement` gets the tracer and the original before the call's own arguments."""

    def replace(original: Callable[..., Any]) -> Callable[..., Any]:
        def patched(*args: Any, **kwargs: Any) -> Any:
            tracer = ACTIVE.get()
            return original(*args, **kwargs) if tracer is None else replacement(tracer, original, *args, **kwargs)

        patched.__name__ = getattr(original, "__name__", "patched")  # code may replace it in turn, by this name
        return patched

    return replace
