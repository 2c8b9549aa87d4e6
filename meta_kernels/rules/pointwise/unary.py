"""Functions of one tensor."""

from __future__ import annotations

from typing import Any

import torch

from meta_kernels.core import (
    BOOL,
    COMPLEX,
    COMPLEX32,
    FLOAT,
    FLOAT8,
    FLOAT32_64,
    INTEGER,
    NUMERIC,
    REAL,
    STANDARD,
    WIDE_UNSIGNED,
    Aliasing,
    ByDevice,
    Dtypes,
    Out,
    Size,
    TensorSpec,
    any_device,
    check_dtype,
    contiguous,
    describe,
    fail,
    is_integral,
    iterate,
    make,
    preserving,
    require,
    require_dtype,
    rule,
    same_dtype,
    scratch,
    to_floating,
    to_real,
    write_in_place,
    write_out,
)
from meta_kernels.core.kernel_calls import KernelCall
from meta_kernels.core.target import SINCE_2_14
from meta_kernels.rules.common import ANY, EXTENDED, ORDERED, SAFE, SAME, refuse_complex
from meta_kernels.rules.pointwise.kernels import (
    BOOL_REFUSAL,
    EVERY_DTYPE,
    INEXACT,
    INEXACT_WITH_CUDA_COMPLEX32,
    binary_floating,
    mapped,
    predicate,
    register,
    unary,
    unary_floating,
)

_ABS = ByDevice(cpu=NUMERIC | COMPLEX32 | FLOAT8, cuda=EXTENDED)
_ANGLE = ByDevice(cpu=INEXACT, cuda=(FLOAT if SINCE_2_14 else FLOAT32_64) | COMPLEX | COMPLEX32)
_ISINF = ByDevice(cpu=EXTENDED | WIDE_UNSIGNED | {torch.float8_e5m2}, cuda=EXTENDED | WIDE_UNSIGNED)
_COPIED = Out("safe", "contiguous")  # computed apart, and then copied to `out`

register(
    unary,
    [
        (REAL | WIDE_UNSIGNED, "ceil floor round trunc"),
        (FLOAT, "frac round.decimals"),
        (EXTENDED, "sgn"),
        (ORDERED, "sign"),
        (INTEGER | BOOL, "bitwise_not"),
    ],
    out=SAME,
)
register(
    unary_floating,
    [
        (INEXACT_WITH_CUDA_COMPLEX32, "sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"),
        (INEXACT_WITH_CUDA_COMPLEX32, "exp log sqrt rsqrt sigmoid"),
        (INEXACT, "exp2 expm1 log2 log10 log1p reciprocal sinc"),
        (FLOAT, "erf erfc erfinv lgamma digamma i0 logit"),
    ],
    out=SAFE,
)


@rule("neg", out=SAME)
def neg(self: TensorSpec) -> TensorSpec:
    if self.dtype is torch.bool:
        fail("a bool tensor cannot be negated; `~` inverts a mask", like=BOOL_REFUSAL)
    return unary(EXTENDED, self)


@rule("abs")
def abs_(self: TensorSpec) -> TensorSpec:
    check_dtype(self.dtype, self.device, _ABS)
    return preserving(self, to_real(self.dtype)) if self.dtype.is_complex else mapped(self)


@rule("angle")
def angle(self: TensorSpec) -> TensorSpec:
    result = unary_floating(_ANGLE, self)
    return contiguous(self, dtype=to_real(self.dtype)) if self.dtype.is_complex else result


@rule("abs.out", devices=any_device)
def abs_out(self: TensorSpec, out: TensorSpec) -> TensorSpec:
    return _write_real(unary(_ABS, self), out, SAME)


@rule("angle.out", devices=any_device)
def angle_out(self: TensorSpec, out: TensorSpec) -> TensorSpec:
    return _write_real(unary_floating(_ANGLE, self), out, SAFE)


def _write_real(result: TensorSpec, out: TensorSpec, policy: Out) -> TensorSpec:
    """The kernels leave a real value in a complex tensor; a real `out` gets a copy of it, on any device."""
    if result.dtype.is_complex and not out.dtype.is_complex:
        return write_out(out, contiguous(out, result.shape, to_real(result.dtype)), _COPIED)
    return write_out(out, result, policy)


@rule("_conj_physical", dtypes=EXTENDED, out=SAME)
def conj_physical(self: TensorSpec) -> TensorSpec:
    return preserving(self)


@rule("conj_physical.out")
def conj_physical_out(self: TensorSpec, out: TensorSpec) -> TensorSpec:
    return write_out(out, unary(EXTENDED, self), SAME)


@rule("conj_physical_")
def conj_physical_in_place(self: TensorSpec) -> TensorSpec:
    return write_in_place(self, self) if self.dtype.is_complex else self


@rule("nan_to_num", dtypes=STANDARD | WIDE_UNSIGNED)
def nan_to_num(self: TensorSpec, nan: float | None, posinf: float | None, neginf: float | None) -> TensorSpec:
    return preserving(self)


@rule("nan_to_num.out", dtypes=STANDARD | WIDE_UNSIGNED)
def nan_to_num_out(
    self: TensorSpec, nan: float | None, posinf: float | None, neginf: float | None, out: TensorSpec
) -> TensorSpec:
    same_dtype(self, out)
    return write_out(out, contiguous(self)) if is_integral(self.dtype) else write_out(out, mapped(self), SAME)


@rule("rad2deg", "deg2rad")
def convert_angle(self: TensorSpec) -> TensorSpec:
    refuse_complex(self)
    return preserving(self, check_dtype(to_floating(self.dtype), self.device, FLOAT))


@rule("rad2deg.out", "deg2rad.out")
def convert_angle_out(self: TensorSpec, out: TensorSpec) -> TensorSpec:
    refuse_complex(self)
    return write_out(out, binary_floating(FLOAT, self, 1.0), SAFE)


@rule("polygamma", out=SAFE)
def polygamma(n: Size, self: TensorSpec) -> TensorSpec:
    require(n >= 0, "n cannot be negative, but is {}", n)
    return unary_floating(FLOAT, self)


@rule("polygamma_")
def polygamma_in_place(self: TensorSpec, n: Size) -> TensorSpec:
    return write_in_place(self, polygamma(n, self))


@rule("mvlgamma", out=_COPIED)
def mvlgamma(self: TensorSpec, p: Size) -> TensorSpec:
    if self.dtype is torch.bool:
        fail("self cannot be bool")
    require(p >= 1, "p must be at least 1, but is {}", p)
    return contiguous(self, dtype=check_dtype(to_floating(self.dtype), self.device, FLOAT))


@rule("frexp.Tensor")
def frexp(self: TensorSpec) -> tuple[TensorSpec, TensorSpec]:
    require_dtype(self, FLOAT, "self")
    return preserving(self), preserving(self, torch.int32)


@rule("frexp.Tensor_out")
def frexp_out(self: TensorSpec, mantissa: TensorSpec, exponent: TensorSpec) -> tuple[TensorSpec, TensorSpec]:
    """An output that is not resized comes before the input in choosing the other's layout."""
    require_dtype(self, FLOAT, "self")
    outs = ((mantissa, self.dtype), (exponent, torch.int32))
    kept = [out for out, dtype in outs if write_out(out, iterate((self,), dtype), SAME) is out]
    mantissa, exponent = [write_out(out, iterate((*kept, self), dtype), SAME) for out, dtype in outs]
    return mantissa, exponent


@rule("logical_not", dtypes=STANDARD, out=ANY)
def logical_not(self: TensorSpec) -> TensorSpec:
    return iterate((self,), torch.bool)


@rule("isnan", dtypes=EVERY_DTYPE)
def isnan(self: TensorSpec) -> TensorSpec:
    return iterate((self,), torch.bool)


@rule("isinf", dtypes=_ISINF)
def isinf(self: TensorSpec) -> TensorSpec:
    if is_integral(self.dtype):
        return preserving(self, torch.bool)
    if self.dtype.is_complex:  # the real part is tested first, and is a view with gaps
        self = make(self.shape, tuple([2 * step for step in self.stride]), to_real(self.dtype), self.device)
    return predicate(EVERY_DTYPE, mapped(self), 0.0)  # abs(self) == inf


def _test_sign(dtypes: Dtypes, self: TensorSpec) -> TensorSpec:
    refuse_complex(self)
    check_dtype(self.dtype, self.device, dtypes)
    return iterate((self,), torch.bool)


register(_test_sign, [(ORDERED | WIDE_UNSIGNED, "signbit isposinf isneginf")], out=SAME)


describe("conj_physical.*", aliasing=Aliasing.BY_DEFINITION)


@scratch("mvlgamma.*")
def mvlgamma_scratch(call: KernelCall, a: Any) -> None:
    call.scratch(a.p * call.outputs[0].nbytes)


@scratch("isinf.*")
def isinf_scratch(call: KernelCall, a: Any) -> None:
    if a.self.dtype.is_floating_point:  # its absolute values
        call.temporary(a.self)
