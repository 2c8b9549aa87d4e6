"""Comparisons, and logical and bitwise ops."""

from __future__ import annotations

import torch

from meta_kernels.core import (
    BOOL,
    INTEGER,
    STANDARD,
    WIDE_UNSIGNED,
    ByDevice,
    TensorSpec,
    cpu_scalar,
    describe,
    rule,
    to_complex,
    write_out,
)
from meta_kernels.rules.common import ANY, ORDERED, SAFE
from meta_kernels.rules.pointwise.kernels import EVERY_DTYPE, ONE_CPU_SCALAR, binary, predicate, register

_BITS = ByDevice(cpu=INTEGER | BOOL | WIDE_UNSIGNED, cuda=INTEGER | BOOL)

register(
    predicate,
    [
        (EVERY_DTYPE | {to_complex(torch.bfloat16)}, "eq.Tensor eq.Scalar ne.Tensor ne.Scalar"),
        (ORDERED, "lt.Tensor lt.Scalar le.Tensor le.Scalar gt.Tensor gt.Scalar ge.Tensor ge.Scalar"),
    ],
    devices=ONE_CPU_SCALAR,
    out=ANY,
)
# These allocate the result on the device of `self`.
register(predicate, [(STANDARD, "logical_and logical_or logical_xor")], devices=cpu_scalar("other"), out=ANY)
register(
    binary,
    [
        (_BITS, "bitwise_and.Tensor bitwise_and.Scalar bitwise_and.Scalar_Tensor __and__.Tensor __and__.Scalar"),
        (_BITS, "bitwise_or.Tensor bitwise_or.Scalar bitwise_or.Scalar_Tensor __or__.Tensor __or__.Scalar"),
        (_BITS, "bitwise_xor.Tensor bitwise_xor.Scalar bitwise_xor.Scalar_Tensor __xor__.Tensor __xor__.Scalar"),
        (INTEGER, "bitwise_left_shift.Tensor bitwise_left_shift.Tensor_Scalar bitwise_left_shift.Scalar_Tensor"),
        (INTEGER, "bitwise_right_shift.Tensor bitwise_right_shift.Tensor_Scalar bitwise_right_shift.Scalar_Tensor"),
        (INTEGER, "__lshift__.Tensor __lshift__.Scalar __rshift__.Tensor __rshift__.Scalar"),
    ],
    devices=ONE_CPU_SCALAR,
    out=SAFE,
)


@rule("logical_and.out", "logical_or.out", "logical_xor.out", devices=ONE_CPU_SCALAR)
def logical_out(self: TensorSpec, other: TensorSpec, out: TensorSpec) -> TensorSpec:
    return write_out(out, predicate(STANDARD, self, other), ANY)


describe("__iand__.* __ilshift__.* __ior__.* __irshift__.* __ixor__.*", overlap="elementwise")
