"""Real values for small tensors that are computed from constants, which constructors and optimizers read."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

from meta_kernels.core.operators import Operator
from meta_kernels.core.spec import CPU, TensorSpec
from meta_kernels.tensors import private
from meta_kernels.tensors.sizes import SYMBOLIC_TYPES
from meta_kernels.tensors.tensor import SpecTensor

MAX_ELEMENTS = 256


class NotConstant(Exception):
    pass


def copy_if_small(tensor: torch.Tensor) -> torch.Tensor | None:
    if isinstance(tensor, SpecTensor):
        tensor = value_of(tensor)  # type: ignore[assignment]
    if type(tensor) is not torch.Tensor or tensor.numel() > MAX_ELEMENTS:
        return None
    if tensor.numel() and not tensor.untyped_storage().nbytes():  # freed, or torch's own alias of a stand-in
        return None
    return (tensor.detach() if tensor.requires_grad else tensor).clone()


def value_of(tensor: torch.Tensor) -> torch.Tensor | None:
    return tensor.constant if type(tensor) is SpecTensor and tensor.memory.is_known else None


def compute(operator: Operator, args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> Any:
    """The op's real result on its inputs' values, on the CPU. Raises `NotConstant` if that is not cheap and certain."""
    if not operator.is_deterministic or not _is_small(result):
        raise NotConstant
    real_args, real_kwargs = _real(args), {name: _real(value) for name, value in kwargs.items()}
    if real_kwargs.get("pin_memory"):
        real_kwargs["pin_memory"] = False
    try:
        with private.without_torch_function(), private.without_dispatch_modes():
            return operator.op(*real_args, **real_kwargs)
    except (RuntimeError, IndexError, ValueError):  # such as an op with no CPU kernel for the dtype
        raise NotConstant from None


def _is_small(result: Any) -> bool:
    if isinstance(result, (list, tuple)):
        return all(map(_is_small, result))
    if type(result) is not TensorSpec:
        return True
    # A size that values decide is no larger than the small inputs allow.
    return (
        result.device.type != "meta" and math.prod([n if type(n) is int else 1 for n in result.shape]) <= MAX_ELEMENTS
    )


def _real(value: Any) -> Any:
    if isinstance(value, SpecTensor):
        if (constant := value_of(value)) is None:
            raise NotConstant
        return constant
    if isinstance(value, (list, tuple)):
        return [_real(item) for item in value]
    if isinstance(value, SYMBOLIC_TYPES) or (
        isinstance(value, torch.Tensor) and (value.numel() > MAX_ELEMENTS or value.is_meta)
    ):
        raise NotConstant
    if isinstance(value, torch.Tensor):
        return value.detach().clone()
    return CPU if isinstance(value, private.device) else value
