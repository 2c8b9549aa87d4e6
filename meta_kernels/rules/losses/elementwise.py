"""Losses that compare each element with its own target."""

from __future__ import annotations


from meta_kernels.core import (
    FLOAT,
    Out,
    TensorSpec,
    all_of,
    broadcast_shapes,
    check_dtype,
    contiguous,
    eq,
    iterate,
    result_type,
    rule,
    same_dtype,
)
from meta_kernels.rules.losses.reduction import NONE


@rule("mse_loss", out=Out("safe"))
def mse_loss(self: TensorSpec, target: TensorSpec, reduction: int) -> TensorSpec:
    dtype = check_dtype(result_type(self, target), self.device, FLOAT)
    if reduction != NONE:
        broadcast_shapes(self.shape, target.shape)
        return contiguous(self, (), dtype)
    return iterate((self, target), dtype, dtype)


@rule("mse_loss_backward", dtypes=FLOAT)
def mse_loss_backward(
    grad_output: TensorSpec, self: TensorSpec, target: TensorSpec, reduction: int, delta: float = 1.0
) -> TensorSpec:
    same_dtype(self, target, grad_output)
    return _iterated_into(contiguous(self), self, target, grad_output)


def _iterated_into(output: TensorSpec, *operands: TensorSpec) -> TensorSpec:
    """The output that eager has allocated, unless the operands broadcast beyond it and it is made anew."""
    shape = broadcast_shapes(*[x.shape for x in operands])
    if shape == output.shape or (len(shape) == len(output.shape) and all_of(map(eq, shape, output.shape))):
        return output
    return iterate(operands, output.dtype)
