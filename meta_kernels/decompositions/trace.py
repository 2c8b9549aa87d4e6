"""The batched trace of the array API, as the op `torch.ops.meta_kernels.linalg_trace`."""

from __future__ import annotations

import torch
from torch import Tensor

from meta_kernels.core import (
    COMPLEX32,
    STANDARD,
    WIDE_UNSIGNED,
    ByDevice,
    Out,
    TensorSpec,
    contiguous,
    is_integral,
    require,
    rule,
)

_TOO_FEW_DIMENSIONS = "A must have at least 2 dimensions, but has {}"
_OUTSIDE = "offset {} is outside A, whose matrices are {} by {}"
_SUMMABLE = ByDevice(cpu=STANDARD | WIDE_UNSIGNED, cuda=STANDARD | WIDE_UNSIGNED | COMPLEX32)


def linalg_trace(A: Tensor, *, offset: int = 0, out: Tensor | None = None) -> Tensor:
    """The sum of a diagonal of the last two dimensions: above the main one if `offset` > 0, below if < 0.

    Integers and bools sum to int64. `out` is resized, and may have any dtype that the result can be cast to.
    """
    op = torch.ops.meta_kernels.linalg_trace
    result: Tensor = op.default(A, offset=offset) if out is None else op.out(A, offset=offset, out=out)
    return result


def _trace(A: Tensor, *, offset: int = 0) -> Tensor:
    torch._check(A.ndim >= 2, lambda: "linalg_trace: " + _TOO_FEW_DIMENSIONS.format(A.ndim))
    rows, columns = A.shape[-2:]
    if offset:
        is_inside = offset < columns if offset > 0 else -offset < rows
        torch._check(is_inside, lambda: "linalg_trace: " + _OUTSIDE.format(offset, rows, columns))
    return A.diagonal(offset, -2, -1).sum(-1)


def _trace_out(A: Tensor, *, offset: int = 0, out: Tensor) -> Tensor:
    result = _trace(A, offset=offset)
    if out.device != A.device:
        raise RuntimeError(f"linalg_trace: A is on {A.device}, but out is on {out.device}")
    if not torch.can_cast(result.dtype, out.dtype):
        raise RuntimeError(f"linalg_trace: the result is {result.dtype}, and cannot be cast to out's {out.dtype}")
    if out.shape != result.shape:
        out.resize_(result.shape)
    return out.copy_(result)


# As a composite, the op gets its derivatives and its fake implementation from the ops that it calls.
_library = torch.library.Library("meta_kernels", "FRAGMENT")
_library.define("linalg_trace(Tensor A, *, int offset=0) -> Tensor")
_library.define("linalg_trace.out(Tensor A, *, int offset=0, Tensor(a!) out) -> Tensor(a!)")
for _key in ("CompositeImplicitAutograd", "FuncTorchBatchedDecomposition"):
    _library.impl("linalg_trace", _trace, _key)
    _library.impl("linalg_trace.out", _trace_out, _key)


@rule("meta_kernels::linalg_trace", dtypes=_SUMMABLE, out=Out(cast="safe"))
def _trace_rule(A: TensorSpec, offset: int) -> TensorSpec:
    require(A.ndim >= 2, _TOO_FEW_DIMENSIONS, A.ndim)
    *batch, rows, columns = A.shape
    if offset:
        require(offset < columns if offset > 0 else -offset < rows, _OUTSIDE, offset, rows, columns)
    return contiguous(A, batch, torch.int64 if is_integral(A.dtype) else A.dtype)
