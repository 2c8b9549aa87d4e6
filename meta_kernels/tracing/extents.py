"""Keeps what `core.extents` works out on the tensors of a trace, until their memory is written."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from meta_kernels.core import extents
from meta_kernels.core.checks import numel
from meta_kernels.core.extents import INDEX, Extent, Operand
from meta_kernels.core.operators import Operator
from meta_kernels.tensors import private
from meta_kernels.tensors.tensor import SpecTensor
from meta_kernels.tracing.constants import value_of


def arguments(operator: Operator, args: Any, kwargs: Any, adopt: Callable[[Any], SpecTensor]) -> extents.Arguments:
    def convert(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            x = adopt(value)
            return Operand(x.spec, partial(_extent, x))
        return value.node.value if type(value) is torch.SymInt else value

    return extents.by_name(operator, args, kwargs, convert)


def fill(x: SpecTensor, value: Any) -> SpecTensor:
    """Notes that every element of `x` is `value`."""
    if x.spec.dtype in INDEX:
        x.extent, x.extent_version = (value, value), x.memory.version
    return x


def only_value(x: Any) -> Any:
    """The size or condition that a tensor of one element holds, if that is known."""
    if type(x) is not SpecTensor or x.extent_version != x.memory.version or numel(x.spec) != 1:
        return None
    return x.extent[0] if x.extent[0] == x.extent[1] else None


def _extent(x: SpecTensor) -> Extent | None:
    if (values := value_of(x)) is not None:
        with private.without_torch_function(), private.without_dispatch_modes():
            flat = values.flatten().tolist()
        return (min(flat), max(flat)) if flat else None
    return x.extent if x.extent_version == x.memory.version else None
