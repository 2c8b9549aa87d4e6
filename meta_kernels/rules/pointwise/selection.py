"""Ops that pick each element from one of their operands: extrema, clamps, `where` and `masked_fill`."""

from __future__ import annotations

import math
from typing import Any

import torch

from meta_kernels.core import (
    CPU,
    HALF,
    REAL,
    Scalar,
    TensorSpec,
    any_device,
    broadcast_shapes,
    check_dtype,
    common_device,
    contiguous,
    describe,
    fail,
    is_integral,
    iterate,
    make,
    maximum,
    minimum,
    refuse_devices,
    require,
    require_dtype,
    require_expandable,
    require_fits,
    result_type,
    rule,
    same_device,
    same_dtype,
    scratch,
    sizes,
    write_out,
)
from meta_kernels.core.kernel_calls import KernelCall
from meta_kernels.core.target import SINCE_2_15
from meta_kernels.rules.common import EXTENDED, ORDERED, SAFE, SAME, refuse_complex
from meta_kernels.rules.pointwise.kernels import (
    EVERY_DTYPE,
    ONE_CPU_SCALAR,
    Operand,
    binary,
    cast,
    computed_in,
    mapped,
    require_parameter_fits,
)

_CONDITIONS = frozenset({torch.bool, torch.uint8})


@rule("maximum", "minimum", "fmax", "fmin", devices=ONE_CPU_SCALAR, out=SAFE)
def extremum(self: TensorSpec, other: TensorSpec) -> TensorSpec:
    refuse_complex(self, other)
    return binary(ORDERED, self, other)


@rule("heaviside", devices=ONE_CPU_SCALAR, out=SAME)
def heaviside(self: TensorSpec, values: TensorSpec) -> TensorSpec:
    same_dtype(self, values)
    return extremum(self, values)


@rule("clamp", out=SAME)
def clamp(self: TensorSpec, low: Scalar | None, high: Scalar | None) -> TensorSpec:
    given = [bound for bound in (low, high) if bound is not None]
    if not given:
        fail("at least one of min and max must be given")
    dtype = self.dtype if self.dtype.is_floating_point else result_type(self, *given)
    result = mapped(cast(self, dtype))
    if not any(isinstance(bound, float) and math.isnan(bound) for bound in given) or dtype.is_complex:  # NaN only fills
        check_dtype(dtype, self.device, REAL)
        require_bounds_fit(low, high, result)
    return result


def require_bounds_fit(low: Any, high: Any, result: TensorSpec) -> None:
    """Since 2.15 a bound may lie outside an integer dtype's range, on the side where it changes nothing."""
    if SINCE_2_15 and is_integral(result.dtype) and result.dtype is not torch.int64:
        ends = torch.iinfo(result.dtype)
        low = None if low is None else maximum(low, ends.min)
        high = None if high is None else minimum(high, ends.max)
        require(high is None or ends.min < 0 or high >= 0, "max cannot be negative for uint8, but is {}", high)
    for bound in (low, high):
        require_parameter_fits(bound, result, "the bound")


@rule("clamp_min", out=SAME)
def clamp_min(self: TensorSpec, low: Scalar) -> TensorSpec:
    return clamp(self, _real_bound(low), None)


@rule("clamp_max", out=SAME)
def clamp_max(self: TensorSpec, high: Scalar) -> TensorSpec:
    return clamp(self, None, _real_bound(high))


def _real_bound(bound: Scalar) -> Scalar:
    require(not isinstance(bound, complex), "the bound cannot be complex", like=NotImplementedError)
    return bound


@rule("clamp.Tensor", "clamp_min.Tensor", "clamp_max.Tensor", out=SAFE)
def clamp_by_tensors(self: TensorSpec, *bounds: TensorSpec | None) -> TensorSpec:
    operands = [x for x in (self, *bounds) if x is not None]
    if len(operands) == 1:
        fail("at least one of min and max must be given")
    return computed_in(result_type(*operands), ORDERED if len(operands) == 2 else REAL, operands)


@rule("clamp_min.Tensor_out", "clamp_max.Tensor_out", devices=ONE_CPU_SCALAR)
def clamp_by_tensor_out(self: TensorSpec, bound: TensorSpec, out: TensorSpec) -> TensorSpec:
    """Unlike the functional form, it takes a CPU scalar."""
    return write_out(out, clamp_by_tensors(self, bound), SAFE)


@rule("where.self", devices=any_device, out=SAME)
def where(condition: TensorSpec, self: TensorSpec, other: TensorSpec) -> TensorSpec:
    if not condition.device is self.device is other.device:
        named = {"condition": condition, "self": self, "other": other}
        device = common_device(condition, self, other)
        moved = {name: x if x.shape else make((), (), x.dtype, device) for name, x in named.items()}
        same_device(list(moved.items()))
        condition, self, other = moved.values()
    require_dtype(condition, _CONDITIONS, "condition")
    dtype = check_dtype(result_type(self, other), self.device, EVERY_DTYPE)
    return iterate((cast(condition, torch.bool), cast(self, dtype), cast(other, dtype)), dtype)


@rule("where.ScalarSelf", "where.ScalarOther", "where.Scalar", devices=any_device)
def where_with_numbers(condition: TensorSpec, self: Operand, other: Operand) -> TensorSpec:
    """A number becomes a 0-dim tensor of the result's dtype."""
    dtype = result_type(self, other)
    device = next(x.device for x in (self, other, condition) if isinstance(x, TensorSpec))

    def as_tensor(x: Operand) -> TensorSpec:
        if isinstance(x, TensorSpec):
            return x
        if not (device is CPU and dtype in HALF and not isinstance(x, complex)):  # where it overflows to infinity
            require_fits(x, dtype)
        return make((), (), dtype, device)

    return where(condition, as_tensor(self), as_tensor(other))


@rule("masked_fill.Scalar", "masked_fill.Tensor", devices=any_device)
def masked_fill(self: TensorSpec, mask: TensorSpec, value: TensorSpec | Scalar) -> TensorSpec:
    _check_fill(self, mask, value)
    return contiguous(self, broadcast_shapes(self.shape, mask.shape))


@rule("masked_fill_.Scalar", "masked_fill_.Tensor", devices=any_device)
def masked_fill_in_place(self: TensorSpec, mask: TensorSpec, value: TensorSpec | Scalar) -> TensorSpec:
    """Unlike other in-place ops, it only warns about an expanded `self`."""
    _check_fill(self, mask, value)
    require_expandable(mask.shape, self.shape, "mask")
    return self


def _check_fill(self: TensorSpec, mask: TensorSpec, value: TensorSpec | Scalar) -> None:
    if mask.device is not self.device:
        refuse_devices(("self", self), ("mask", mask))
    require_dtype(mask, torch.bool, "mask")
    check_dtype(self.dtype, self.device, EXTENDED)
    if isinstance(value, TensorSpec):
        sizes(value, 0, "value")
        if self.device is CPU and value.is_cuda:
            refuse_devices(("self", self), ("value", value))
    else:
        require_fits(value, self.dtype)


@scratch("where.*")
def where_scratch(call: KernelCall, a: Any) -> None:
    for x in (getattr(a, "self", None), getattr(a, "other", None)):
        if type(x) is TensorSpec:
            call.cast(x, call.outputs[0].dtype)


describe("masked_fill.* where.*", overlap="elementwise", sampled="mask")
describe("maximum minimum", sampled="bound")
