"""Arithmetic on two or three operands. One rule serves an op's Tensor and Scalar overloads."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch

from meta_kernels.core import (
    COMPLEX,
    COMPLEX32,
    CPU,
    FLOAT,
    FLOAT32_64,
    INTEGER,
    NO_KERNEL,
    NUMERIC,
    REAL,
    ByDevice,
    Out,
    Scalar,
    TensorSpec,
    check_dtype,
    contiguous,
    cpu_scalar,
    describe,
    dtype_name,
    eq,
    fail,
    is_integral,
    iterate,
    ne,
    numel,
    require,
    require_dtype,
    require_fits,
    result_type,
    rule,
    same_device,
    same_dtype,
    scalar_dtype,
    scratch,
    to_accumulator,
    to_complex,
    uses,
    write_in_place,
    write_out,
)
from meta_kernels.core.errors import UnsupportedOp
from meta_kernels.core.kernel_calls import KernelCall
from meta_kernels.core.operands import Arguments, Use
from meta_kernels.core.target import SINCE_2_14
from meta_kernels.rules.common import EXTENDED, SAFE, SAME
from meta_kernels.rules.pointwise.kernels import (
    BOOL_REFUSAL,
    EVERY_DTYPE,
    INEXACT,
    INEXACT_WITH_CUDA_COMPLEX32,
    ONE_CPU_SCALAR,
    Operand,
    allocated_like,
    binary,
    binary_floating,
    cast,
    computed_in,
    dtype_of,
    mapped,
    register,
    require_parameter_fits,
    value_of,
)
from symbolic import Expr

_MUL = ByDevice(cpu=EVERY_DTYPE, cuda=EXTENDED)
_POW = ByDevice(cpu=NUMERIC, cuda=NUMERIC | COMPLEX32)
_ADDCMUL = ByDevice(cpu=NUMERIC | COMPLEX32, cuda=NUMERIC)
_ON_CPU = ByDevice(cpu=EVERY_DTYPE, cuda=NO_KERNEL)
_ADD_RELU = FLOAT32_64 | INTEGER - {torch.uint8}

register(
    binary,
    [(_MUL, "mul.Tensor mul.Scalar"), (_POW, "pow.Tensor_Tensor"), (FLOAT, "hypot")],
    devices=ONE_CPU_SCALAR,
    out=SAFE,
)
register(
    binary,
    [(INEXACT_WITH_CUDA_COMPLEX32, "logaddexp"), (FLOAT, "logaddexp2 nextafter"), (INTEGER, "gcd lcm")],
    out=SAFE,
)
register(
    binary_floating,
    [
        (INEXACT_WITH_CUDA_COMPLEX32, "div.Tensor div.Scalar"),
        (FLOAT, "atan2 copysign.Tensor copysign.Scalar xlogy.Tensor xlogy.Scalar_Self xlogy.Scalar_Other"),
    ],
    devices=ONE_CPU_SCALAR,
    out=SAFE,
)


@rule("add.Tensor", "add.Scalar", devices=ONE_CPU_SCALAR, out=SAFE)
def add(self: Operand, other: Operand, alpha: Scalar = 1) -> TensorSpec:
    result = binary(EXTENDED, self, other)
    if type(alpha) is not int or alpha != 1:
        _check_alpha(alpha, result, result.dtype)
    return result


@rule("sub.Tensor", "sub.Scalar", devices=ONE_CPU_SCALAR, out=SAFE)
def sub(self: Operand, other: Operand, alpha: Scalar = 1) -> TensorSpec:
    if dtype_of(self) is torch.bool or dtype_of(other) is torch.bool:
        fail("bool operands cannot be subtracted; `^` and `~` work on masks", like=BOOL_REFUSAL)
    return add(self, other, -alpha if type(alpha) is int and alpha != 1 else alpha)


@rule("rsub.Tensor", "rsub.Scalar", devices=ONE_CPU_SCALAR)
def rsub(self: TensorSpec, other: Operand, alpha: Scalar) -> TensorSpec:
    return sub(other, self, alpha)


@rule("add.out", devices=ONE_CPU_SCALAR)
def add_out(self: Operand, other: Operand, alpha: Scalar, out: TensorSpec) -> TensorSpec:
    """CUDA casts as it writes, and so holds the kind of alpha against the dtype of `out`."""
    result = add(self, other)
    _check_alpha(alpha, result, (out if out.is_cuda else result).dtype)
    return write_out(out, result, SAFE)


@rule("sub.out", devices=ONE_CPU_SCALAR)
def sub_out(self: Operand, other: Operand, alpha: Scalar, out: TensorSpec) -> TensorSpec:
    sub(self, other)
    return add_out(self, other, -alpha if type(alpha) is int and alpha != 1 else alpha, out)


def _check_alpha(alpha: Scalar, result: TensorSpec, dtype: torch.dtype) -> None:
    kind = scalar_dtype(alpha)
    if (
        (kind is torch.bool and dtype is not torch.bool)
        or (kind is torch.float64 and is_integral(dtype))
        or (kind is torch.complex128 and not dtype.is_complex)
    ):
        fail("alpha cannot be {} when the result is {}", alpha, dtype_name(dtype))
    require_parameter_fits(alpha, result, "alpha")


@rule("_add_relu.Tensor", "_add_relu.Scalar", dtypes=_ON_CPU)
def add_relu(self: TensorSpec, other: Operand, alpha: Scalar) -> TensorSpec:
    require_dtype(self, _ADD_RELU, "self")
    result = binary(_ADD_RELU | {torch.uint8}, self, other)
    require_fits(alpha, result.dtype, "alpha")
    return result


@rule("_add_relu_.Tensor", "_add_relu_.Scalar", "_add_relu.out", dtypes=_ON_CPU)
def add_relu_into(self: TensorSpec, other: Operand, alpha: Scalar, out: TensorSpec | None = None) -> TensorSpec:
    result = add_relu(self, other, alpha)
    written = write_in_place(self, result, SAFE) if out is None else write_out(out, result, SAFE)
    if written.dtype is not result.dtype:
        raise UnsupportedOp("_add_relu into another dtype returns a temporary, and not the tensor that it was to write")
    return written


@rule(
    *("floor_divide", "floor_divide.Scalar", "fmod.Tensor", "fmod.Scalar"),
    *("remainder.Tensor", "remainder.Scalar", "remainder.Scalar_Tensor"),
    devices=ONE_CPU_SCALAR,
    out=SAFE,
)
def divide_rounding(self: Operand, other: Operand) -> TensorSpec:
    result = binary(REAL, self, other)
    divisor = value_of(other)
    if isinstance(divisor, (int, Expr)) and result.device is CPU and is_integral(result.dtype):
        if isinstance(divisor, int):
            divisor %= 256**result.dtype.itemsize  # it wraps round in the result's dtype
        require(ne(divisor, 0) | eq(numel(result), 0), "integer division by zero")
    return result


@rule("div.Tensor_mode", "div.Scalar_mode", devices=ONE_CPU_SCALAR, out=SAFE)
def div_mode(self: TensorSpec, other: Operand, rounding_mode: str | None) -> TensorSpec:
    if rounding_mode is None:
        return binary_floating(INEXACT_WITH_CUDA_COMPLEX32, self, other)
    if rounding_mode not in ("trunc", "floor"):
        fail("rounding_mode must be None, 'trunc' or 'floor', but is {!r}", rounding_mode)
    return divide_rounding(self, other)


@rule("pow.Tensor_Scalar", out=SAFE)
def pow_of_tensor(self: TensorSpec, exponent: Scalar) -> TensorSpec:
    if is_integral(self.dtype) and isinstance(exponent, (int, Expr)):
        require(exponent >= 0, "an integer cannot be raised to the negative power {}", exponent)
    result = mapped(cast(self, result_type(self, exponent)))
    if exponent not in (0, 1):  # these only fill and copy
        check_dtype(result.dtype, result.device, _POW)
        if result.is_cuda or result.dtype not in FLOAT32_64 | COMPLEX:
            require_fits(exponent, result.dtype, "the exponent")
    return result


@rule("square", out=SAFE)
def square(self: TensorSpec) -> TensorSpec:
    return pow_of_tensor(self, 2)


@rule("pow.Scalar")
def pow_of_number(self: Scalar, exponent: TensorSpec) -> TensorSpec:
    dtype = result_type(self, exponent)
    if not _only_fills(self):
        check_dtype(dtype, exponent.device, _POW)
    return contiguous(exponent, dtype=dtype)


@rule("pow.Scalar_out")
def pow_of_number_out(self: Scalar, exponent: TensorSpec, out: TensorSpec) -> TensorSpec:
    return write_out(out, pow_of_number(self, exponent), Out("any" if _only_fills(self) else "safe"))


def _only_fills(base: Scalar) -> bool:
    """Eager's short cut for a base of 1 does not take True for one."""
    return base == 1 and base is not True


@rule("ldexp.Tensor", "ldexp.out", devices=ONE_CPU_SCALAR, out=SAFE)
def ldexp(self: TensorSpec, other: TensorSpec, out: TensorSpec | None = None) -> TensorSpec:
    """An integer exponent has a kernel of its own; any other gives `self * 2**other`."""
    if self.dtype.is_floating_point and is_integral(other.dtype):
        if not (SINCE_2_14 and out and out.dtype is not self.dtype):  # that is computed by a product
            same_device([("self", self), ("other", other)])
        check_dtype(self.dtype, self.device, FLOAT)
        if not self.is_cuda:
            check_dtype(other.dtype, self.device, INTEGER)
        result = iterate((self, other), self.dtype)
        if out is None:
            return allocated_like(self, result)
        return write_out(out, result, SAFE if out.is_cuda or SINCE_2_14 else SAME)
    if is_integral(self.dtype) or self.dtype is torch.float32:
        power = pow_of_number(2.0, other)
    else:
        power = binary(_POW, contiguous(self, ()), other)
    result = binary(_MUL, self, power)
    return result if out is None else write_out(out, result, SAFE)


@rule("addcmul", devices=cpu_scalar("tensor2"), out=SAFE)
def addcmul(self: TensorSpec, tensor1: TensorSpec, tensor2: TensorSpec, value: Scalar) -> TensorSpec:
    result = computed_in(result_type(self, tensor1, tensor2), _ADDCMUL, (self, tensor1, tensor2))
    _check_factor(value, result)
    return result


@rule("addcdiv", out=SAFE)
def addcdiv(self: TensorSpec, tensor1: TensorSpec, tensor2: TensorSpec, value: Scalar) -> TensorSpec:
    if is_integral(tensor1.dtype) and is_integral(tensor2.dtype):
        fail("tensor1 and tensor2 cannot both be integers")
    result = computed_in(result_type(self, tensor1, tensor2), INEXACT, (self, tensor1, tensor2))
    _check_factor(value, result)
    return result


def _check_factor(value: Scalar, result: TensorSpec) -> None:
    is_widened = result.is_cuda and is_integral(result.dtype)
    require_fits(value, torch.int64 if is_widened else to_accumulator(result.dtype), "value")


@rule("lerp.Scalar", out=SAFE)
def lerp_by_number(self: TensorSpec, end: TensorSpec, weight: Scalar) -> TensorSpec:
    require_fits(weight, to_accumulator(same_dtype(self, end)), "weight")
    return binary(INEXACT_WITH_CUDA_COMPLEX32, self, end)


@rule("lerp.Tensor", devices=cpu_scalar("weight"))
def lerp(self: TensorSpec, end: TensorSpec, weight: TensorSpec) -> TensorSpec:
    same_dtype(self, end, weight if weight.shape else None)
    return computed_in(result_type(self, end, weight), INEXACT_WITH_CUDA_COMPLEX32, (self, end, weight))


@rule("lerp.Tensor_out", devices=cpu_scalar("weight"))
def lerp_out(self: TensorSpec, end: TensorSpec, weight: TensorSpec, out: TensorSpec) -> TensorSpec:
    return write_out(out, lerp(self, end, weight), SAME if weight.shape else SAFE)


@rule("complex", out=SAME)
def complex_(real: TensorSpec, imag: TensorSpec) -> TensorSpec:
    require_dtype(real, FLOAT32_64 | {torch.float16}, "each operand")
    return iterate((real, imag), to_complex(same_dtype(real, imag)))


@rule("polar", out=SAME)
def polar(abs: TensorSpec, angle: TensorSpec) -> TensorSpec:
    result = complex_(abs, angle)
    check_dtype(abs.dtype, abs.device, FLOAT if SINCE_2_14 else FLOAT32_64)
    return result


@uses("floor_divide.* remainder.* fmod.*")
@uses("div.Tensor_mode div.Scalar_mode div.out_mode div.Scalar_mode_out div_.Tensor_mode div_.Scalar_mode")
def divisor_uses(named: Arguments) -> Iterator[Use]:
    """A GPU gives some number."""
    a, b = named["self"], named["other"]
    is_whole = type(a) is int or (
        hasattr(a, "spec") and not (a.spec.dtype.is_floating_point or a.spec.dtype.is_complex)
    )
    specs = [x.spec for x in (a, b) if hasattr(x, "spec")]
    if is_whole and named.get("rounding_mode", "") is not None and not any(spec.is_cuda for spec in specs):
        yield Use(b, None, None, shapes=tuple([spec.shape for spec in specs]), what="divisor", is_divisor=True)


describe("pow.Tensor_Scalar pow.Scalar", autocast="float32")
describe("addcdiv addcmul", autocast="widest")
describe("add.Tensor add.Scalar add.out add.Scalar_out", sampled="mask")
describe("floor_divide.*", overlap="elementwise")


@scratch("ldexp.*")
def ldexp_scratch(call: KernelCall, a: Any) -> None:
    call.temporary(a.other, call.outputs[0].dtype)  # the powers of two
