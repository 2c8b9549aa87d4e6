"""Ops that torch calls for its own workings, whose answers need more than specs. Each may return `NotImplemented`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

from meta_kernels.core.spec import CPU, contiguous_strides, make
from meta_kernels.tensors import private
from meta_kernels.tensors.sizes import to_torch
from meta_kernels.tensors.tensor import SpecTensor, wrap
from meta_kernels.tracing import extents

if TYPE_CHECKING:
    from meta_kernels.tracing.recording import RecordingMode

aten = torch.ops.aten


def _zero_tangent(mode: RecordingMode, size: Any, **options: Any) -> Any:
    """That of a Python number must be real, since C++ reads it."""
    return NotImplemented if size or options.get("device") != CPU else aten.zeros(size, **options)


def _tangents_like(mode: RecordingMode, tangent: Any, primal: Any, *, self_num_batch_dims: int = 0) -> Any:
    """Each has a storage as large as the primal's, which here is known from its base."""
    if not self_num_batch_dims or type(primal) is not SpecTensor or type(tangent) is not SpecTensor:
        return NotImplemented
    x, base = primal.spec, getattr(private.base_of(primal), "spec", primal.spec)
    storage = base.storage_offset + 1 + sum((n - 1) * step for n, step in zip(base.shape, base.stride, strict=True))
    batch = tangent.spec.shape[:self_num_batch_dims]
    stride = (*[step * storage for step in contiguous_strides(batch)], *x.stride)
    result = wrap(make(batch + x.shape, stride, x.dtype, x.device, x.storage_offset))
    step = mode.log.add("aten._new_zeros_with_same_feature_meta", result.spec, [tangent, primal], [result.memory])
    return mode.made(result, step)


def _item(mode: RecordingMode, x: Any) -> Any:
    value = extents.only_value(x)
    return NotImplemented if value is None else to_torch(value)


# By the op's id, as an overload hashes in Python.
ANSWERS: dict[int, Callable[..., Any]] = {
    id(aten.lift_fresh.default): lambda mode, x: mode.adopt(x),  # what `torch.tensor` built
    id(aten._has_same_storage_numel.default): lambda mode, a, b: True,  # so forward mode need not copy a tangent
    id(aten._efficientzerotensor.default): _zero_tangent,
    id(aten._new_zeros_with_same_feature_meta.default): _tangents_like,
    id(aten._local_scalar_dense.default): _item,
}
