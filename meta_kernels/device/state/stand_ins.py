"""The spec tensors that stand in for real ones, which are themselves never used or changed."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import torch

from meta_kernels.compat import dispatcher
from meta_kernels.compat import tensors as compat
from meta_kernels.compat.history import carry_version, is_freed, shared_storage
from meta_kernels.compat.views import is_view
from meta_kernels.core.errors import UnsupportedOp
from meta_kernels.core.spec import CPU, TensorSpec, make, storage_bytes, unrecorded_spec, with_grad
from meta_kernels.device.state import history
from meta_kernels.device.state.aliases import Aliases
from meta_kernels.device.state.log import Leaf
from meta_kernels.program import contents
from meta_kernels.program.steps import Tensor
from meta_kernels.tensors import sparse
from meta_kernels.tensors.subclasses import is_subclassed
from meta_kernels.tensors.tensor import SpecTensor, StorageRef, revealed, wrap

if TYPE_CHECKING:
    from meta_kernels.device.session import Session

_PLAIN = (torch.Tensor, torch.nn.Parameter)
_NO_GUARDS: frozenset[Any] = frozenset()
_STRIDED, _Parameter = torch.strided, torch.nn.Parameter


class StandIns:
    """`table` has each real tensor that was met, by its id, with its stand-in, or a `Leaf` until one is needed."""

    def __init__(self, session: Session, table: dict[int, tuple[torch.Tensor, Any]]) -> None:
        self._session, self._log, self._modules, self.table = session, session.log, session.modules, table
        self.device: torch.device | None = None  # where parameters and the `moved` buffers are taken to be
        self.moved: set[int] = set()
        self.aliases = Aliases(self._log)

    def get(self, tensor: Any, kind: str | None = None) -> Any:
        """What stands in for a tensor from outside. `kind` is its name in the log, if its class does not tell."""
        if type(tensor) is SpecTensor and tensor.owner is self._log:
            return tensor
        if type(tensor) is Leaf:
            tensor = tensor.real
        found = self.table.get(id(tensor))
        if found is None:
            if dispatcher.is_transformed(tensor) or dispatcher.is_batched_gradient(tensor):  # it wraps a stand-in
                return tensor
            if self._log.run.is_concrete and type(tensor) in _PLAIN and self._may_borrow(tensor):
                return self._session.host.borrow(tensor)
            if type(tensor) in _PLAIN:
                adopt = self._adopt_sparse if sparse.is_real_sparse(tensor) else self.adopt_plain
            else:
                adopt = self._session.subclasses.adopt if is_subclassed(tensor) else self.adopt_plain
            if (stand_in := adopt(tensor, kind)) is tensor:
                return tensor
            found = self.table[id(tensor)] = (tensor, stand_in)
        elif type(found[1]) is Leaf:
            with compat.without_torch_function(), compat.without_dispatch_modes():
                found = self.table[id(tensor)] = (tensor, self._wrap_leaf(found[1]))
        return found[1]

    def _may_borrow(self, tensor: torch.Tensor) -> bool:
        with compat.without_torch_function():
            return tensor.layout is _STRIDED and not tensor.is_nested and self._session.host.keeps(tensor)

    def peek(self, tensor: Any) -> tuple[Any, ...] | None:
        """A plain tensor's storage, and all that a call can tell of it. Call it without the function mode.

        A real tensor that the run has not met stays so, and has its id for a storage.
        """
        x = tensor
        if type(x) is not SpecTensor or x.owner is not self._log:
            if (found := self.table.get(id(x))) is None:
                return self._peek_real(x) if self._is_plain_leaf(x) else None
            if type(x := found[1]) is Leaf:
                return x.record.storage, x.spec, _NO_GUARDS, x.requires_grad, True, x.is_inference, False
        if type(x) is not SpecTensor or x.first is not None or x.memory.nbytes is not None:
            return None
        is_parameter, is_leaf = x is tensor and x.__class__ is _Parameter, x.is_leaf and not is_view(x)
        return (
            x.memory.storage,
            x.spec,
            x.deferred_guards,
            x.requires_grad,
            is_leaf,
            x.memory.is_inference,
            is_parameter,
        )

    def _peek_real(self, x: torch.Tensor) -> tuple[Any, ...]:
        return (
            id(x),
            self._placed(x, unrecorded_spec(x), _kind(x)),
            _NO_GUARDS,
            x.requires_grad,
            True,
            x.is_inference(),
            False,
        )

    def _is_plain_leaf(self, tensor: torch.Tensor) -> bool:
        if type(tensor) not in _PLAIN or tensor.layout is not _STRIDED or tensor.is_nested or not tensor.is_leaf:
            return False
        if self._log.run.is_concrete and self._session.host.keeps(tensor):  # it is borrowed
            return False
        return not (dispatcher.is_transformed(tensor) or dispatcher.is_batched_gradient(tensor) or self._shared(tensor))

    def leaf_or_stand_in(self, tensor: torch.Tensor, spec: TensorSpec) -> Any:
        """For one of which `peek` has given that spec. Call it without the function mode."""
        if type(tensor) is SpecTensor and tensor.owner is self._log:
            return tensor
        if (found := self.table.get(id(tensor))) is not None:
            return found[1]
        if tensor.grad is not None:
            return self.get(tensor)
        leaf = Leaf(tensor, self._record(tensor, spec, None))
        self.table[id(tensor)] = (tensor, leaf)
        return leaf

    def original(self, identity: int) -> torch.Tensor | None:
        return self.table[identity][0] if identity in self.table else None

    def substitute(self, tensor: torch.Tensor, make: Callable[[], SpecTensor]) -> None:
        """Says what stands in for a tensor from outside, unless something does already."""
        if id(tensor) not in self.table:
            self.table[id(tensor)] = (tensor, make())

    def note_part(self, whole: torch.Tensor, part: torch.Tensor, suffix: str = "") -> None:
        """The part is named and moved as the whole is."""
        names = self._modules.tensor_names
        if id(whole) in names:
            names.setdefault(id(part), names[id(whole)] + suffix)
        if id(whole) in self.moved:
            self.moved.add(id(part))

    def adopt_plain(self, tensor: torch.Tensor, kind: str | None) -> SpecTensor:
        with compat.without_torch_function(), compat.without_dispatch_modes(), dispatcher.without_transforms():
            if isinstance(tensor, SpecTensor):  # from a session around this one
                self._session.scope.declare(spec := tensor.spec)
            elif storage := self._shared(tensor):
                kind = kind or _kind(tensor)
                stand_in = self.aliases.stand_in(tensor, storage, lambda x, spec: self._record(x, spec, kind))
                return self._carry(tensor, stand_in, tensor.requires_grad)
            elif type(tensor) in _PLAIN and tensor.layout is _STRIDED and not tensor.is_nested:
                spec = unrecorded_spec(tensor)
            else:  # a lazy parameter refuses to tell its shape, but its data does
                spec = TensorSpec.from_tensor(tensor if type(tensor) in _PLAIN else tensor.data)
            return self._wrap_leaf(Leaf(tensor, self._record(tensor, with_grad(spec, False), kind)))

    def new_input(self, spec: TensorSpec, values: Any, is_inference: bool) -> SpecTensor:
        """Call it without the function mode."""
        self._session.driver.is_used |= spec.is_cuda
        memory = StorageRef()
        memory.is_inference = is_inference
        tensor = wrap(with_grad(spec, False) if spec.requires_grad else spec, memory)
        _set_requires_grad(tensor, spec.requires_grad)
        return self._log.add_leaf("input", tensor, values)

    def _adopt_sparse(self, tensor: torch.Tensor, kind: str | None) -> Any:
        self.note_part(tensor, wrapper := sparse.wrapped(tensor))
        return self.get(wrapper, kind)

    def _is_moved(self, tensor: torch.Tensor, kind: str) -> bool:
        return self.device is not None and (kind == "parameter" or id(tensor) in self.moved)

    def _shared(self, tensor: torch.Tensor) -> int | None:
        """The identity of a storage that it shares, or that was freed. `module.to` would give each tensor its own."""
        if type(tensor) not in _PLAIN or tensor.layout is not _STRIDED or tensor.is_nested:
            return None
        if self._is_moved(tensor, _kind(tensor)) or tensor.is_conj() or tensor.is_neg() or tensor.is_quantized:
            return None
        storage, size = shared_storage(tensor), tensor.untyped_storage().nbytes()
        if not size:
            return (storage or id(tensor)) if is_freed(tensor) else None
        if (storage or size != tensor.nbytes) and size < storage_bytes(spec := unrecorded_spec(tensor)):
            raise UnsupportedOp(f"{spec} does not fit its storage, which was resized to {size} bytes before the run")
        return storage if tensor.numel() else None

    def _is_held(self, grad: torch.Tensor) -> bool:
        """Whether the program can get at a gradient's memory in another way than by `grad`."""
        return self._session.is_reachable(grad) or bool(self._shared(grad))

    def _placed(self, tensor: torch.Tensor, spec: TensorSpec, kind: str) -> TensorSpec:
        if self._is_moved(tensor, kind):
            return _moved(spec, self.device)
        return spec if spec.device is CPU else _moved(spec, revealed(tensor.device))

    def _record(self, tensor: torch.Tensor, spec: TensorSpec, kind: str | None) -> Tensor:
        identity, values, kind = id(tensor), None, kind or _kind(tensor)
        spec = self._placed(tensor, spec, kind)
        self._session.driver.is_used |= spec.is_cuda
        if kind == "constant" and not torch.nn.parameter.is_lazy(tensor):
            values = contents.readable(tensor)
        is_buffer = values is tensor and identity in self._modules.tensor_names
        is_lent = values is tensor and spec.device is CPU and not tensor.untyped_storage().resizable()  # as to NumPy
        place = None, self._modules.current, identity
        record = self._log.run.add_leaf(kind, spec, place, values, is_buffer and not is_lent)
        if is_lent:
            self._session.arrays.add(record, tensor)
        return record

    def _wrap_leaf(self, leaf: Leaf) -> SpecTensor:
        """Call it without the modes."""
        tensor, memory = leaf.real, self._log.memory_for(leaf.record.storage)
        memory.is_inference = leaf.is_inference
        stand_in = wrap(leaf.spec, memory)
        carry_version(tensor, stand_in)
        stand_in.owner, stand_in.record = self._log, leaf.record
        return self._carry(tensor, stand_in, leaf.requires_grad)

    def _carry(self, tensor: torch.Tensor, stand_in: SpecTensor, requires_grad: bool) -> SpecTensor:
        """Gives the stand-in all that the tensor has beside its memory."""
        stand_in.original = tensor
        if isinstance(tensor, _Parameter):
            compat.mark_as_parameter(stand_in)
        if type(tensor) in _PLAIN and stand_in.spec.device is CPU and tensor.layout is _STRIDED:
            stand_in.memory.is_shared = tensor.is_shared()
        if not requires_grad:
            return stand_in
        if tensor.is_leaf or type(tensor) is not torch.Tensor:
            _set_requires_grad(stand_in, True)
            if type(tensor) in _PLAIN and (dtype := tensor.grad_dtype) is not stand_in.spec.dtype:
                stand_in.grad_dtype = dtype
        else:
            history.carry_graph(tensor, stand_in, self.get)
        if type(tensor) in _PLAIN:
            history.carry_hooks(tensor, stand_in, self._session.will_change)
        if tensor.retains_grad:
            stand_in.retain_grad()
        if tensor.is_leaf or tensor.retains_grad:
            self._session.rollback.add(_restore_grad, tensor, grad := tensor.grad)
            is_own = self.device is not None or not (grad is None or self._is_held(grad))
            if grad is not None and (sparse.is_real_sparse(grad) or not is_own):
                stand_in.grad = self.get(grad, "gradient")
            elif grad is not None:  # the table would keep it from being freed
                stand_in.grad = self._log.add_leaf("gradient", wrap(stand_in.spec))
        return stand_in


def _kind(tensor: torch.Tensor) -> str:
    return "parameter" if type(tensor) is _Parameter or isinstance(tensor, _Parameter) else "constant"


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


def _restore_grad(tensor: torch.Tensor, grad: torch.Tensor | None) -> None:
    """C++ that no function mode sees may have handed autograd the real tensor."""
    with compat.without_torch_function():
        if tensor.grad is not grad:
            tensor.grad = grad
