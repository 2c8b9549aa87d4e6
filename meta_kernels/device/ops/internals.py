"""Ops that torch calls for its own workings, whose answers need more than specs. Each may return `NotImplemented`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from meta_kernels.compat.ops import find
from meta_kernels.core.operators import operator_for
from meta_kernels.core.spec import CPU, contiguous_strides, make, storage_span
from meta_kernels.device.state.log import Log
from meta_kernels.device.threads import running
from meta_kernels.program import contents, values
from meta_kernels.tensors.sizes import to_torch
from meta_kernels.tensors.tensor import SpecTensor, wrap

aten = torch.ops.aten


def _zero_tangent(log: Log, size: Any, **options: Any) -> Any:
    """Allocates a real zero tangent for a Python number, since forward AD reads its data."""
    return NotImplemented if size or options.get("device") != CPU else aten.zeros(size, **options)


def _tangents_like(log: Log, tangent: Any, primal: Any, *, self_num_batch_dims: int = 0) -> Any:
    """Each tangent of a batch has a storage as large as the primal's."""
    if not self_num_batch_dims or type(primal) is not SpecTensor or type(tangent) is not SpecTensor:
        return NotImplemented
    x, base = primal.spec, primal.record.storage.spec
    storage = base.storage_offset + storage_span(base)
    batch = tangent.spec.shape[:self_num_batch_dims]
    stride = (*[step * storage for step in contiguous_strides(batch)], *x.stride)
    result = wrap(make(batch + x.shape, stride, x.dtype, x.device, x.storage_offset))
    log.add_opaque("aten._new_zeros_with_same_feature_meta", result.spec, [tangent, primal], [result])
    return result


def _copy_onto_itself(log: Log, x: Any, source: Any, non_blocking: bool = False) -> Any:
    """Eager returns at once, before it would refuse to write an expanded tensor."""
    is_same = type(x) is type(source) is SpecTensor and x.memory is source.memory and x.spec == source.spec
    return x if is_same and 0 in x.spec.stride else NotImplemented


def _item(log: Log, x: Any) -> Any:
    log.reads += 1
    value = None if contents.value_of(x) is not None else values.only_value(log.run, getattr(x, "record", None))
    return NotImplemented if value is None else to_torch(value)


def _size_statistics(log: Log, x: Any, *args: Any) -> Any:
    """A fused observer's first call by rows resizes four of its arguments, which its results do not show."""
    statistics, axis, is_per_row = args[2:6], args[9], any(args[10:11])
    if is_per_row and type(statistics[0]) is SpecTensor and 0 in statistics[0].spec.shape and axis < x.ndim:
        for each in statistics:
            running().mode.run(operator_for(aten.resize_.default), (each, [x.shape[axis]]), {})
    return NotImplemented


# By the op's id, as an overload hashes in Python.
ANSWERS: dict[int, Callable[..., Any]] = {
    id(find("aten::_fused_moving_avg_obs_fq_helper")): _size_statistics,
    id(aten._has_same_storage_numel.default): lambda log, a, b: True,  # so forward mode need not copy a tangent
    id(aten._efficientzerotensor.default): _zero_tangent,
    id(aten._new_zeros_with_same_feature_meta.default): _tangents_like,
    id(aten.copy_.default): _copy_onto_itself,
    id(aten._local_scalar_dense.default): _item,
    id(aten.is_pinned.default): lambda log, x, *_: (
        x.record.storage.is_pinned if type(x) is SpecTensor else NotImplemented
    ),
}
