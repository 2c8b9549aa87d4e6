"""Embedding tables."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from meta_kernels.core import (
    COMPLEX,
    COMPLEX32,
    FLOAT,
    INDEX,
    ByDevice,
    Size,
    TensorSpec,
    check_dtype,
    contiguous,
    describe,
    eq,
    known,
    limits,
    minimum,
    negate,
    numel,
    preserving,
    require,
    require_dtype,
    require_sizes,
    rule,
    scratch,
    sizes,
    uses,
)
from meta_kernels.core.kernel_calls import KernelCall, at_least
from meta_kernels.core.kernel_limits import at_most, whole_blocks
from meta_kernels.core.operands import Arguments, Use
from meta_kernels.rules.common import EXTENDED
from meta_kernels.rules.indexing.shared import require_indexable, sort_indices
from meta_kernels.rules.reductions.common import limit_sorted
from meta_kernels.rules.reductions.staging import accumulator_bytes

_UNSORTED = 3072  # the most indices whose gradients are added without sorting them
_ROWS_A_THREAD = 10


@rule("embedding")
def embedding(
    weight: TensorSpec, indices: TensorSpec, padding_idx: Size, scale_grad_by_freq: bool, sparse: bool
) -> TensorSpec:
    rows, width = sizes(weight, 2, "weight")
    require_dtype(indices, INDEX, "indices")
    require_indexable(rows, indices.shape, RuntimeError)
    return contiguous(weight, (*indices.shape, width))


@rule("embedding_dense_backward", dtypes=ByDevice(cpu=EXTENDED, cuda=FLOAT))
def embedding_dense_backward(
    grad_output: TensorSpec, indices: TensorSpec, num_weights: Size, padding_idx: Size, scale_grad_by_freq: bool
) -> TensorSpec:
    require_dtype(indices, INDEX, "indices")
    require(bool(grad_output.shape), "grad_output cannot be 0-dim", like=IndexError)
    width = grad_output.shape[-1]
    if grad_output.shape[:-1] != indices.shape:
        require(eq(numel(grad_output), numel(indices) * width), "grad_output must have one row for each index")
    require_sizes((num_weights,))
    return contiguous(grad_output, (num_weights, width))


@rule("embedding_renorm")
def embedding_renorm(self: TensorSpec, indices: TensorSpec, max_norm: float, norm_type: float) -> TensorSpec:
    rows, _ = sizes(self, 2, "self")
    require_dtype(indices, INDEX, "indices")
    require_indexable(rows, indices.shape)
    if 0 not in indices.shape:
        check_dtype(self.dtype, self.device, ByDevice(cpu=FLOAT | COMPLEX | COMPLEX32, cuda=FLOAT))
    return preserving(self)


@limits("embedding_renorm embedding_dense_backward")
def sort_indices_limits(result: TensorSpec, x: TensorSpec, indices: TensorSpec, *options: Any) -> None:
    limit_sorted(numel(indices), "the number of indices")


@limits("embedding_dense_backward")
def embedding_backward_limits(result: TensorSpec, grad: TensorSpec, indices: TensorSpec, *options: Any) -> None:
    is_sorted = options[2] or numel(indices) > 3072
    at_most(result.shape[1], whole_blocks(32), "the width of an embedding", unless=negate(is_sorted))


@scratch("embedding.*")
def embedding_scratch(call: KernelCall, a: Any) -> None:
    call.contiguous(a.indices)


@scratch("embedding_dense_backward.*")
def embedding_backward_scratch(call: KernelCall, a: Any) -> None:
    call.contiguous(a.indices)
    call.contiguous(a.grad_output)
    is_sorted = 1 if a.scale_grad_by_freq else at_least(a.indices.numel(), _UNSORTED + 1)
    sum_by_row(call, a.indices, a.num_weights, is_sorted)


def sum_by_row(call: KernelCall, indices: TensorSpec, rows: Size, is_sorted: Size) -> None:
    """Sorts the indices, and sums each run of equal ones in parts."""
    count, result = is_sorted * indices.numel(), call.outputs[0]
    sort_indices(call, count, indices.dtype.itemsize)
    call.results()
    call.scratch(count * indices.dtype.itemsize)
    parts = indices.numel() // _ROWS_A_THREAD + minimum(indices.numel(), rows)
    if not known(rows <= 4 * call.target.processors):  # a small table is summed atomically
        call.scratch(is_sorted * parts * result.shape[1] * accumulator_bytes(result.dtype))


@uses("embedding_renorm.*")
def renormed_uses(named: Arguments) -> Iterator[Use]:
    size = named["self"].spec.shape[0]
    yield Use(named["indices"], size, -size, IndexError)


@uses("embedding.*")
def embedding_uses(named: Arguments) -> Iterator[Use]:
    yield Use(named["indices"], named["weight"].spec.shape[0], like=IndexError)


describe("embedding embedding_dense_backward", strides="ignored")
