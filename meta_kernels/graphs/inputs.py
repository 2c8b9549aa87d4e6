"""A graph's inputs, as the walk takes them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch

from meta_kernels.core.ordering import is_static
from meta_kernels.core.scope import Scope
from meta_kernels.core.spec import TensorSpec
from symbolic import from_symint


def declared(scope: Scope, inputs: Iterable[Any]) -> list[Any]:
    """Real tensors become specs, and the scope learns of every dimension."""
    specs = []
    seen: dict[TensorSpec, TensorSpec] = {}  # a model has few distinct parameters, and one object compares fastest
    for value in inputs:
        if type(value) is TensorSpec:
            if (twin := seen.get(value)) is not None:
                specs.append(twin)
                continue
            seen[value] = value
            if not is_static(value.shape, (*value.stride, value.storage_offset)):
                scope.declare(value)
        elif isinstance(value, torch.Tensor):
            (value,) = declared(scope, [TensorSpec.from_tensor(value)])
        elif isinstance(value, (list, tuple)):
            value = declared(scope, value)
        else:
            value = from_symint(value) if isinstance(value, (torch.SymInt, torch.SymBool)) else value
            scope.declare(value)
        specs.append(value)
    return specs
