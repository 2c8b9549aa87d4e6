"""Distances between the rows of matrices."""

from __future__ import annotations

import math
from typing import Any

import torch

from meta_kernels.core import (
    FLOAT,
    FLOAT32_64,
    Shape,
    Size,
    TensorSpec,
    broadcast_shapes,
    check_dtype,
    contiguous,
    definition,
    describe,
    guard_layout,
    is_contiguous,
    known,
    limits,
    ne,
    numel,
    preserving,
    product,
    require,
    require_dtype,
    require_equal,
    rule,
    same_dtype,
    scratch,
    sizes,
)
from meta_kernels.core.kernel_calls import KernelCall, tensor_arguments
from meta_kernels.core.kernel_limits import GRID_YZ, INT32_MAX, at_most
from meta_kernels.core.target import SINCE_2_15
from meta_kernels.rules.common import has_elements, limit_blas, require_contiguous
from meta_kernels.rules.linalg.matrices import matrices
from symbolic import eq

_AUTOMATIC, _BY_MATMUL, _DIRECT = range(3)  # `compute_mode`
_MOST_DIRECT_ROWS = 25


@rule("_cdist_forward", "cdist")
def cdist(x1: TensorSpec, x2: TensorSpec, p: float, compute_mode: int | None) -> TensorSpec:
    batch, rows, other_rows, columns = _pairing(x1, x2)
    require_dtype(x1, FLOAT, "x1")
    require_dtype(x2, FLOAT, "x2")
    _check_power(p)
    mode = compute_mode or _AUTOMATIC
    require(mode in (_AUTOMATIC, _BY_MATMUL, _DIRECT), "compute_mode must be 0, 1 or 2, but is {}", mode)
    if (x1.dtype is not x2.dtype or x1.dtype not in FLOAT32_64) and has_elements((*batch, rows, other_rows, columns)):
        same_dtype(x1, x2)
        is_large = (rows > _MOST_DIRECT_ROWS) | (other_rows > _MOST_DIRECT_ROWS)
        uses_matmul = p == 2 and mode != _DIRECT and (mode == _BY_MATMUL or is_large)
        require(uses_matmul, "half precision needs p=2 and the matmul route", like=NotImplementedError)
    return contiguous(x1, (*batch, rows, other_rows))


@rule("_cdist_backward")
def cdist_backward(grad: TensorSpec, x1: TensorSpec, x2: TensorSpec, p: float, cdist: TensorSpec) -> TensorSpec:
    batch, rows, other_rows, columns = _pairing(x1, x2)
    if not guard_layout(has_elements((*batch, rows, other_rows, columns))):
        return preserving(x1)
    check_dtype(same_dtype(x1, x2, grad, cdist), x1.device, FLOAT32_64)
    return contiguous(x1, (*batch, rows, columns))


@rule("_euclidean_dist")
def euclidean_dist(x1: TensorSpec, x2: TensorSpec) -> TensorSpec:
    batch, rows, other_rows, _ = _pairing(x1, x2)
    require_dtype(x1, FLOAT, "x1")
    return contiguous(x1, (*batch, rows, other_rows), same_dtype(x1, x2))


@rule("_pdist_forward")
def pdist_forward(self: TensorSpec, p: float) -> TensorSpec:
    require_contiguous(self, "the input")
    return _pair_distances(self)


@rule("pdist")
def pdist(self: TensorSpec, p: float) -> TensorSpec:
    require_dtype(self, FLOAT, "the input")
    _check_power(p)
    return _pair_distances(self)


@rule("_pdist_backward")
def pdist_backward(grad: TensorSpec, self: TensorSpec, p: float, pdist: TensorSpec) -> TensorSpec:
    require(is_contiguous(self) & is_contiguous(pdist), "the input and its distances must be contiguous")
    (pairs,) = _pair_distances(self).shape
    require(sizes(grad, 1, "grad")[0] >= pairs, "grad needs an entry for each of the {} pairs", pairs)
    return contiguous(self, None, same_dtype(self, grad, pdist))


def _pairing(x1: TensorSpec, x2: TensorSpec) -> tuple[Shape, Size, Size, Size]:
    """The batch shape, the rows of each, and the columns of both."""
    batch, rows, columns = matrices(x1, "x1")
    other_batch, other_rows, other_columns = matrices(x2, "x2")
    columns = require_equal(columns, other_columns, "the columns of x1 and x2")
    return broadcast_shapes(batch, other_batch), rows, other_rows, columns


def _pair_distances(x: TensorSpec) -> TensorSpec:
    rows, columns = sizes(x, 2)
    if x.dtype not in FLOAT32_64 and (rows > 1) & ne(columns, 0):
        check_dtype(x.dtype, x.device, FLOAT32_64)
    return contiguous(x, (rows * (rows - 1) // 2,))


def _check_power(p: float) -> None:
    if isinstance(p, (int, float)):
        require(p >= 0, "p cannot be negative, but is {}", p)


@limits("_euclidean_dist")
def euclidean_limits(result: TensorSpec, x1: TensorSpec, x2: TensorSpec) -> None:
    rows = product(x1.shape[:-1]) if x2.ndim == 2 else x1.shape[-2]
    limit_blas(product(result.shape[:-2]), rows, x2.shape[-2], x1.shape[-1] + 2)


@limits("cdist _cdist_forward")
def cdist_limits(result: TensorSpec, x1: TensorSpec, x2: TensorSpec, p: float, compute_mode: int | None) -> None:
    """Before 2.15 the direct kernel has a block for each distance. By default it gets p=2 only for up to 25 rows."""
    rows, others = result.shape[-2:]
    by_matmul = p == 2 and compute_mode != 2 and (compute_mode == 1 or (rows > 25) | (others > 25))
    if by_matmul is not True and not SINCE_2_15:
        at_most(numel(result), INT32_MAX, "the number of distances that cdist computes directly", unless=by_matmul)
    if by_matmul is not False:
        euclidean_limits(result, x1, x2)


@limits("pdist _pdist_forward")
def pdist_limits(result: TensorSpec, x: TensorSpec, p: float) -> None:
    if not SINCE_2_15:
        at_most(x.shape[0], 65_536, "the rows of pdist, which has a block for each pair,")


@limits("_pdist_backward")
def pdist_backward_limits(result: TensorSpec, grad: TensorSpec, x: TensorSpec, p: float, distances: TensorSpec) -> None:
    if p != 0:
        at_most(x.shape[1], 512 * GRID_YZ, "the columns of pdist's backward")


@definition("_euclidean_dist")
def euclidean_distances_definition(a: Any, b: Any) -> Any:
    """One product of the points, each extended by its squared norm and a 1."""
    norms = [x.pow(2).sum(-1, True) for x in (a, b)]
    ones = [torch.ones_like(norm) for norm in norms]
    left, right = torch.cat([a.mul(-2), norms[0], ones[0]], -1), torch.cat([b, ones[1], norms[1]], -1)
    return left.matmul(right.mT)


describe("pdist cdist", autocast="float32")


@scratch("_cdist_forward.* cdist")
def cdist_scratch(call: KernelCall, a: Any) -> None:
    """It makes each operand contiguous over the whole batch."""
    for x in (a.x1, a.x2):
        _whole_batch(call, x, _pairing(a.x1, a.x2)[0])


@scratch("_cdist_backward.*")
def cdist_backward_scratch(call: KernelCall, a: Any) -> None:
    """It writes each pair's gradient, and then sums them."""
    batch, rows, other_rows, columns = _pairing(a.x1, a.x2)
    for x in tensor_arguments(a):
        _whole_batch(call, x, batch)
    call.results()
    call.scratch(math.prod((*batch, rows, other_rows, columns)) * a.x1.dtype.itemsize)


@scratch("_pdist_backward.*")
def pdist_backward_scratch(call: KernelCall, a: Any) -> None:
    call.results()
    call.scratch((a.self.shape[0] - 1) * a.self.nbytes if a.p != 0 else 0)


def _whole_batch(call: KernelCall, x: TensorSpec, batch: Shape) -> None:
    if known(eq(math.prod(batch), math.prod(x.shape[:-2]))):
        call.contiguous(x)
    else:
        call.temporary(contiguous(x, (*batch, *x.shape[-2:])))
