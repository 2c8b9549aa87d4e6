"""Embeddings, and writes through indices."""

from __future__ import annotations

from typing import Any

import torch

from meta_kernels.core.checks import known, product
from meta_kernels.core.iterator import broadcast_shapes
from meta_kernels.core.spec import TensorSpec
from meta_kernels.costs.kernels.calls import Call, at_least, model
from meta_kernels.costs.kernels.reductions import accumulator_bytes, radix_sort
from symbolic import Size, minimum

_UNSORTED = 3072  # the most indices whose gradients are added without sorting them
_ROWS_A_THREAD = 10


@model("embedding")
def embedding(call: Call, a: Any) -> None:
    call.contiguous(a.indices)


@model("embedding_dense_backward")
def embedding_backward(call: Call, a: Any) -> None:
    call.contiguous(a.indices)
    call.contiguous(a.grad_output)
    is_sorted = 1 if a.scale_grad_by_freq else at_least(a.indices.numel(), _UNSORTED + 1)
    _sum_by_row(call, a.indices, a.num_weights, is_sorted)


@model("_embedding_bag_backward _embedding_bag_dense_backward")
def embedding_bag_backward(call: Call, a: Any) -> None:
    call.contiguous(a.grad)
    if a.mode != 2:  # "max" adds atomically
        _sum_by_row(call, a.indices, a.num_weights, 1)


def _sum_by_row(call: Call, indices: TensorSpec, rows: Size, is_sorted: Size) -> None:
    """Sorts the indices, and sums each run of equal ones in parts."""
    count, result = is_sorted * indices.numel(), call.outputs[0]
    _sort_indices(call, count, indices.dtype.itemsize)
    call.results()
    call.scratch(count * indices.dtype.itemsize)
    parts = indices.numel() // _ROWS_A_THREAD + minimum(indices.numel(), rows)
    if not known(rows <= 4 * call.target.processors):  # a small table is summed atomically
        call.scratch(is_sorted * parts * result.shape[1] * accumulator_bytes(result.dtype))


def _sort_indices(call: Call, count: Size, itemsize: int) -> None:
    call.scratch(count * itemsize)
    call.scratch(count * itemsize)
    places = call.scratch(count * itemsize)
    radix_sort(call, count, itemsize)
    call.free(places)


@model("scatter_reduce scatter_reduce_")
def scatter_reduce(call: Call, a: Any) -> None:
    call.results()
    if a.reduce == "mean":  # it counts what each place is given
        call.temporary(a.src)
        call.temporary(a.self)
        call.temporary(a.self, torch.bool)


@model("index_put index_put_ _index_put_impl_ _unsafe_index_put")
def index_put(call: Call, a: Any) -> None:
    """To accumulate, it sorts one index that counts through all the indexed dimensions."""
    call.results()
    given = [x for x in a.indices if x is not None]
    if a.accumulate and given and not any(x.dtype.itemsize == 1 for x in given):
        count = product(broadcast_shapes(*[x.shape for x in given]))
        call.contiguous(a.self)
        call.scratch(8 * count)
        call.contiguous(a.values)
        _sort_indices(call, count, 8)
