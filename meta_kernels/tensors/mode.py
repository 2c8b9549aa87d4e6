"""The dispatch mode that answers every op on spec-backed tensors from the rules."""

from __future__ import annotations

import math
from typing import Any

import torch

from meta_kernels.compat import tensors as compat
from meta_kernels.compat.ops import run_composite
from meta_kernels.core.operators import Operator, operator_for
from meta_kernels.core.scope import Scope
from meta_kernels.core.spec import TensorSpec
from meta_kernels.tensors.sizes import SYMBOLIC_TYPES, to_torch
from meta_kernels.tensors.subclasses import spec_of
from meta_kernels.tensors.tensor import SpecTensor, StorageRef, disguised, respecify, revealed, wrap

_PLAIN = frozenset({int, bool, float, type(None), str, torch.dtype, torch.memory_format, torch.layout})


class SpecMode(compat.DispatchMode):
    """`opens_composites` runs torch's definition even of those with a rule, which shows what they alias."""

    def __init__(self, scope: Scope, *, opens_composites: bool = False) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.scope, self.opens_composites = scope, opens_composites

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        operator, kwargs = operator_for(op), kwargs or {}
        if operator.is_query:
            return answer_query(operator, args[0].spec)
        if self.opens_composites and operator.is_composite:
            with self:
                return run_composite(op, args, kwargs)
        tensors: list[SpecTensor] = []
        specs, named = (
            self.to_specs(args, tensors),
            dict(zip(kwargs, self.to_specs(kwargs.values(), tensors), strict=True)),
        )
        return self.to_tensors(operator, operator(self.scope, specs, named), args, kwargs, tensors)

    def to_spec_tensor(self, tensor: torch.Tensor) -> SpecTensor:
        """The stand-in for a real tensor."""
        with compat.without_torch_function():
            return wrap(TensorSpec.from_tensor(tensor))

    def to_specs(self, values: Any, tensors: list[SpecTensor]) -> list[Any]:
        """Arguments as rules take them. Adds each tensor to `tensors`."""
        specs = []
        for value in values:
            kind = type(value)
            if kind is SpecTensor:
                tensors.append(value)
                value = value.spec
            elif kind in _PLAIN:
                pass
            elif kind is list or kind is tuple or kind is torch.Size:
                value = tuple(self.to_specs(value, tensors))
            elif kind in SYMBOLIC_TYPES:
                value = value.node.value
            elif kind is compat.device:
                value = revealed(value)
            elif isinstance(value, torch.Tensor):
                tensors.append(value if isinstance(value, SpecTensor) else self.to_spec_tensor(value))
                value = spec_of(tensors[-1])
            specs.append(value)
        return specs

    def to_tensors(self, operator: Operator, result: Any, args: Any, kwargs: Any, tensors: list[SpecTensor]) -> Any:
        """A rule's results as the op returns them: new tensors, views of the first, or the ones it wrote."""
        if not operator.signature.returned_writes:
            return from_specs(result, tensors[0].memory if operator.is_view else None)
        results = list(result) if operator.signature.returns > 1 else [result]
        written = dict(
            zip(dict(operator.signature.returned_writes), operator.written_tensors(args, kwargs, result), strict=True)
        )
        for index, spec in enumerate(results):
            if index not in written:
                results[index] = from_specs(spec)
                continue
            results[index] = tensor = written[index][0]
            if isinstance(tensor, SpecTensor) and tensor.spec != spec and self.scope.simplify(tensor.spec) != spec:
                respecify(tensor, spec)
        return tuple(results) if operator.signature.returns > 1 else results[0]


def answer_query(operator: Operator, x: TensorSpec) -> Any:
    """C++ that was not written for symbols asks for plain ints, which pins them."""
    if operator.name in ("aten.size", "aten.stride"):
        return [int(size) for size in (x.shape if operator.name == "aten.size" else x.stride)]
    return int(x.storage_offset) if operator.name == "aten.storage_offset" else math.prod(map(int, x.shape))


def from_specs(value: Any, memory: StorageRef | None = None) -> Any:
    """Arguments or results as torch takes them."""
    if type(value) is TensorSpec:
        return wrap(value, memory)
    if type(value) is tuple or type(value) is list:
        return type(value)([from_specs(item, memory) for item in value])
    return disguised(value) if type(value) is compat.device else to_torch(value)
