"""Sparse tensors in a trace: wrappers around the spec tensors of their indices and values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

import torch

from meta_kernels.compat import sparse as compat
from meta_kernels.compat.tensors import (
    mark_as_parameter,
    no_torch_function,
    without_dispatch_modes,
    without_torch_function,
)
from meta_kernels.core.checks import known
from meta_kernels.core.errors import UnsupportedOp, out_of_scope
from meta_kernels.core.spec import contiguous_strides
from meta_kernels.tensors.sizes import to_torch
from meta_kernels.tensors.tensor import device_of, disguised
from symbolic import Size, from_symint
from symbolic.conditions import Truth

OPS: dict[str, Callable[..., Any]] = {}  # by name, as "aten::mm"; each gets the op before its arguments
_LAYOUT = torch.ops.prim.layout.default


class Sparse(torch.Tensor):
    """The strides that it shows are those of a dense tensor of its shape."""

    LAYOUT: ClassVar[torch.layout]
    PARTS: ClassVar[tuple[str, ...]] = ("offsets", "stored_indices", "stored_values")

    offsets: Any  # where each row of CSR, or column of CSC, starts
    stored_indices: Any
    stored_values: Any
    is_ordered: Truth | None  # COO's flag `is_coalesced`; None where values decide it

    __torch_function__ = no_torch_function

    def __new__(cls, shape: Any, parts: dict[str, Any], is_ordered: Truth | None = True) -> Any:
        values, stride = parts["stored_values"], map(to_torch, contiguous_strides(tuple(map(from_symint, shape))))
        with without_torch_function():
            x = compat.wrapper(cls, shape, tuple(stride), cls.LAYOUT, values.dtype, disguised(device_of(values)))
        vars(x).update(parts, is_ordered=is_ordered)
        return x

    def __init__(self, *args: Any) -> None:
        pass

    @property
    def parts(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.PARTS}

    @property
    def count(self) -> Size:
        """Of its stored values."""
        return self.stored_indices.spec.shape[-1]  # type: ignore[no-any-return]

    @property
    def is_surely_ordered(self) -> bool:
        return self.is_ordered is not None and known(self.is_ordered)

    def with_values(self, values: Any, convert: Callable[[Any], Any] = torch.clone) -> Sparse:
        """Its other parts are copied, unless `convert` says otherwise."""
        parts = {name: values if name == "stored_values" else convert(x) for name, x in self.parts.items()}
        return type(self)(self.shape, parts, self.is_ordered)

    def become(self, other: Sparse) -> Sparse:
        """For an op that works in place."""
        vars(self).update(other.parts, is_ordered=other.is_ordered)
        return self

    def __tensor_flatten__(self) -> tuple[list[str], Any]:
        return list(self.PARTS), (type(self), self.is_ordered)

    @staticmethod
    def __tensor_unflatten__(parts: dict[str, Any], context: Any, shape: Any, stride: Any) -> Any:
        return context[0](shape, parts, context[1])

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        if op is _LAYOUT:
            return args[0].LAYOUT
        result = OPS[op.name()](op, *args, **(kwargs or {})) if op.name() in OPS else NotImplemented
        if result is NotImplemented:
            layouts = " and ".join(sorted(str(kind.LAYOUT) for kind in types if issubclass(kind, Sparse)))
            raise UnsupportedOp(f"{str(op).removesuffix('.default')} is not supported on these tensors of {layouts}")
        return result

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return f"{type(self).__name__}({list(self.shape)}, values={self.stored_values})"


class SparseCOO(Sparse):
    LAYOUT, PARTS = torch.sparse_coo, ("stored_indices", "stored_values")


class SparseCSR(Sparse):
    LAYOUT = torch.sparse_csr


class SparseCSC(Sparse):
    LAYOUT = torch.sparse_csc


CLASSES: dict[torch.layout, type[Sparse]] = {kind.LAYOUT: kind for kind in (SparseCOO, SparseCSR, SparseCSC)}


def is_real_sparse(value: Any) -> bool:
    if type(value) is not torch.Tensor and type(value) is not torch.nn.Parameter:
        return False
    with without_torch_function():
        return value.layout in CLASSES


def wrapped(real: torch.Tensor) -> Sparse:
    """A wrapper around a real tensor's own parts, which a trace can open as it does any other."""
    with without_torch_function(), without_dispatch_modes():
        if real.layout is not torch.sparse_coo and real.dim() != 2:
            raise out_of_scope(f"a tensor of {real.layout} that is no matrix")
        x = CLASSES[real.layout](real.shape, compat.parts_of(real), not real.is_sparse or real.is_coalesced())
        x.requires_grad = real.requires_grad
    if isinstance(real, torch.nn.Parameter):
        mark_as_parameter(x)
    return x
