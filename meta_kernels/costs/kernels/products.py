"""Matrix products."""

from __future__ import annotations

import math
from typing import Any

from meta_kernels.core.checks import known
from meta_kernels.core.spec import TensorSpec
from meta_kernels.costs.kernels.calls import Call, model
from symbolic import Size, eq


def is_blas_matrix(x: TensorSpec) -> bool:
    """Its rows or its columns are dense, and do not overlap."""
    (rows, columns), (down, across) = x.shape[-2:], x.stride[-2:]
    if known(eq(rows, 1) | eq(columns, 1)) and known((eq(rows, 1) | eq(down, 1)) & (eq(columns, 1) | eq(across, 1))):
        return True
    return (known(eq(across, 1)) and known(down >= columns)) or (known(eq(down, 1)) and known(across >= rows))


@model("mm addmm addmm_ _addmm_activation bmm baddbmm baddbmm_ addbmm addbmm_ _int_mm")
@model("_scaled_mm _scaled_mm_v2 _scaled_addmm _scaled_addmm_")
def product(call: Call, a: Any) -> None:
    call.results()
    first = 1 if "add" in call.name else 0
    for x in [x for x in vars(a).values() if type(x) is TensorSpec][first : first + 2][::-1]:
        call.copy_unless(is_blas_matrix, x)
    call.cublas()


@model("mv addmv addmv_ dot vdot")
def vector_product(call: Call, a: Any) -> None:
    call.results()
    call.cublas()


@model("_trilinear")
def trilinear(call: Call, a: Any) -> None:
    """For each index of one dimension it contracts two operands, and then the third."""
    call.results()
    call.scratch(trilinear_products(a)[1] * a.i1.dtype.itemsize)
    call.cublas()


def trilinear_products(a: Any) -> tuple[Size, Size]:
    """The number of terms in all its sums, and the elements of what the first two operands make at each index."""
    rank = a.i1.ndim + len(a.expand1)
    sizes: list[dict[int, Size]] = [
        dict(zip([dim for dim in range(rank) if dim not in missing], x.shape, strict=True))
        for x, missing in ((a.i1, a.expand1), (a.i2, a.expand2), (a.i3, a.expand3))
    ]
    pair = sizes[0] | sizes[1]
    kept = {dim: size for dim, size in pair.items() if dim not in a.sumdim or dim in sizes[2]}
    terms = math.prod(pair.values()) + math.prod((kept | sizes[2]).values())
    return terms, math.prod(size for dim, size in kept.items() if dim != a.unroll_dim)


@model("_grouped_mm _scaled_grouped_mm _scaled_grouped_mm_v2")
def grouped_product(call: Call, a: Any) -> None:
    call.results()
    if call.name.startswith("aten._grouped_mm") and call.target.capability[0] not in (9, 10):  # one product a group
        call.cublas()
