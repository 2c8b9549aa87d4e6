"""Instances of tensor subclasses on their way into a trace, and out of it."""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING, Any

import torch

from meta_kernels.compat import distributed, jagged
from meta_kernels.compat import subclasses as compat
from meta_kernels.compat.features import Feature
from meta_kernels.compat.subclasses import Kind
from meta_kernels.compat.tensors import mark_as_parameter, without_dispatch_modes, without_torch_function
from meta_kernels.core.spec import SubclassSpec, TensorSpec, make, with_grad
from meta_kernels.tensors.subclasses import (
    cannot_open,
    inner_tensors,
    is_wrapper,
    spec_of,
    spec_tensors_in,
    twin_of,
    wear,
)
from meta_kernels.tensors.tensor import revealed
from symbolic import Size, from_symint

if TYPE_CHECKING:
    from meta_kernels.device.session import Session

SERVED_BY: dict[str, Feature] = {}  # by the package of a class of torch's: the patches that its instances need
_MADE_BY = "_meta_kernels_trace"


class Subclasses:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._mark = object()
        self._ragged: dict[int, Size] = {}

    def is_own(self, tensor: torch.Tensor) -> bool:
        """Whether it was made in this trace."""
        log = self._session.log
        return vars(tensor).get(_MADE_BY) is self._mark or any(x.owner is log for x in spec_tensors_in(tensor))

    def claim(self, wrapper: torch.Tensor) -> None:
        """Marks a wrapper that this trace has made. A weak reference would stop `swap_tensors`."""
        for package, feature in SERVED_BY.items():
            if type(wrapper).__module__.startswith(package):
                feature.require()
        vars(wrapper)[_MADE_BY] = self._mark

    def adopt(self, tensor: Any, kind: str | None = None) -> Any:
        """An instance of the same class over spec tensors. `kind` names them in the log."""
        if self.is_own(tensor):
            return tensor
        kind = kind or ("parameter" if isinstance(tensor, torch.nn.Parameter) else None)
        if is_wrapper(tensor):
            return self._adopt_wrapper(tensor, kind)
        stand_in = self._session.stand_ins.adopt_plain(tensor, kind)
        attributes = {name: copy.copy(x) if type(x) in (list, dict, set) else x for name, x in vars(tensor).items()}
        worn = wear(stand_in, type(tensor))
        worn.__dict__ = attributes | vars(worn)
        return worn

    def _adopt_wrapper(self, tensor: Any, kind: str | None) -> Any:
        session = self._session
        if not compat.can_open(tensor):
            raise cannot_open(type(tensor), "give it __tensor_flatten__ and __tensor_unflatten__")
        with without_torch_function():
            with without_dispatch_modes():
                members, context = compat.opened(tensor)
                layout = tensor.size(), tensor.stride()
            for name, inner in members.items():
                if isinstance(inner, torch.Tensor):
                    session.stand_ins.note_part(tensor, inner, f".{name}")
                    members[name] = session.to_spec_tensor(inner, kind)
            with session.mode, torch.no_grad():
                stand_in = type(tensor).__tensor_unflatten__(members, context, *layout)
                self.claim(stand_in)
                stand_in.requires_grad = tensor.requires_grad
                if tensor.requires_grad and tensor.is_leaf and tensor.grad is not None:
                    stand_in.grad = session.to_spec_tensor(tensor.grad, "gradient")
            if isinstance(tensor, torch.nn.Parameter):
                mark_as_parameter(stand_in)
        return stand_in

    def describe(self, tensor: Any) -> TensorSpec:
        """The spec of a result."""
        session = self._session
        with without_torch_function():
            requires_grad = tensor.requires_grad
            if (twin := twin_of(tensor)) is not None:
                outer = with_grad(session.unwrap_output(twin), requires_grad)
                is_plain = compat.kind_of(tensor.__class__) is Kind.PLAIN
                return outer if is_plain else SubclassSpec(outer, type(tensor), {})
            inner = {name: session.unwrap_output(x) for name, x in inner_tensors(tensor).items()}
            outer = with_grad(self._jagged_spec(tensor) if tensor.is_nested else spec_of(tensor), requires_grad)
        if distributed.is_pending(tensor):  # the wrapper only puts off the wait for a collective
            return with_grad(*inner.values(), requires_grad)
        return SubclassSpec(outer, type(tensor), inner, distributed.placements_of(tensor))

    def _jagged_spec(self, tensor: Any) -> TensorSpec:
        """The ragged size differs from row to row, so it is a symbol that depends on values."""

        def convert(size: Any) -> Any:
            if not jagged.is_nested_int(size):
                return from_symint(size)
            which, factor = jagged.nested_int_parts(size)
            if which not in self._ragged:
                self._ragged[which] = self._session.scope.unknown(0, from_symint(jagged.total_rows(tensor)))
            return self._ragged[which] * from_symint(factor)

        shape, stride = (tuple(map(convert, sizes)) for sizes in jagged.layout_of(tensor))
        return make(shape, stride, tensor.dtype, revealed(tensor.device), from_symint(tensor.storage_offset()))
