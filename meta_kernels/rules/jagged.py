"""The two kernels on dense tensors with which jagged nested tensors are padded, and packed again."""

from __future__ import annotations

from collections.abc import Sequence

from meta_kernels.core import Shape, Size, TensorSpec, contiguous, require, require_equal, require_sizes, rule
from meta_kernels.core.checks import unknown_size
from meta_kernels.core.dtypes import BOOL, REAL, ByDevice


@rule("_jagged_to_padded_dense_forward", dtypes=ByDevice(cpu=REAL | BOOL, cuda=REAL))
def to_padded(values: TensorSpec, offsets: Sequence[TensorSpec], max_lengths: Shape, padding: float) -> TensorSpec:
    require(values.ndim > 0, "values must have at least one dimension")
    require_equal(len(max_lengths), len(offsets), "the numbers of max_lengths and of offsets")
    require_sizes(max_lengths)
    return contiguous(values, (_batch(values, offsets), *max_lengths, *values.shape[1:]))


@rule("_padded_dense_to_jagged_forward")
def from_padded(dense: TensorSpec, offsets: Sequence[TensorSpec], total: Size | None) -> TensorSpec:
    batch, inner = _batch(dense, offsets), len(offsets) + 1
    require(dense.ndim >= inner, "dense must have at least {} dimensions, but has {}", inner, dense.ndim)
    reason = "the offsets are for {} rows, but dense has {}"
    require(batch <= dense.shape[0], reason, batch, dense.shape[0], like=IndexError)
    rows = unknown_size(batch * dense.shape[1] if inner == 2 else None) if total is None else total
    require_sizes((rows,))
    return contiguous(dense, (rows, *dense.shape[inner:]))


def _batch(x: TensorSpec, offsets: Sequence[TensorSpec]) -> Size:
    most = 5 if x.is_cuda else 1
    require(0 < len(offsets) <= most, "there must be from 1 to {} tensors of offsets, but got {}", most, len(offsets))
    for each in offsets:
        require(each.ndim == 1, "offsets must have one dimension, but have {}", each.ndim)
    require(offsets[0].shape[0] > 0, "offsets cannot be empty")
    return offsets[0].shape[0] - 1
