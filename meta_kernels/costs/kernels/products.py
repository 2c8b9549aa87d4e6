"""Matrix products."""

from __future__ import annotations

from typing import Any

from meta_kernels.core.checks import known
from meta_kernels.core.spec import TensorSpec
from meta_kernels.costs.kernels.calls import Call, model
from symbolic import eq


def is_blas_matrix(x: TensorSpec) -> bool:
    """Its rows or its columns are dense, and do not overlap."""
    (rows, columns), (down, across) = x.shape[-2:], x.stride[-2:]
    if known(eq(rows, 1) | eq(columns, 1)) and known((eq(rows, 1) | eq(down, 1)) & (eq(columns, 1) | eq(across, 1))):
        return True
    return (known(eq(across, 1)) and known(down >= columns)) or (known(eq(down, 1)) and known(across >= rows))


@model("mm addmm addmm_ _addmm_activation bmm baddbmm baddbmm_ addbmm addbmm_ _int_mm _scaled_mm _scaled_mm_v2")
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


@model("_grouped_mm _scaled_grouped_mm _scaled_grouped_mm_v2")
def grouped_product(call: Call, a: Any) -> None:
    call.results()
    if call.name.startswith("aten._grouped_mm") and call.target.capability[0] not in (9, 10):  # one product a group
        call.cublas()
