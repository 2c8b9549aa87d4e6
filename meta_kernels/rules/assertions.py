"""Run-time assertions, and other ops that are called for their effect."""

from __future__ import annotations

from typing import Any

import torch

from meta_kernels.core import (
    CPU,
    STANDARD,
    Aliasing,
    Scalar,
    Shape,
    Size,
    TensorSpec,
    check_dtype,
    describe,
    eq,
    ne,
    preserving,
    require,
    require_shape,
    rule,
)
from meta_kernels.rules.common import require_one_element
from meta_kernels.rules.creation.filled import empty
from symbolic import Cond, Expr


def _require_cpu(device: torch.device) -> None:
    require(device.type != "cuda", "there is no cuda kernel", like=NotImplementedError)


@rule("_assert_async", "_assert_async.msg")
def assert_async(self: TensorSpec, assert_msg: str = "") -> None:
    require_one_element(self)
    if self.is_cuda:
        check_dtype(self.dtype, self.device, STANDARD)


@rule("_assert_scalar")
def assert_scalar(self: Any, assert_msg: str) -> None:
    require(self if isinstance(self, Cond) else ne(self, 0) if isinstance(self, Expr) else bool(self), "{}", assert_msg)


@rule("sym_constrain_range")
def constrain_range(size: Any, low: Size | None, high: Size | None) -> None:
    size = int(size) if isinstance(size, float) else size
    if low is not None:
        require(size >= low, "{} must be at least {}", size, low)
    if high is not None:
        require(size <= high, "{} must be at most {}", size, high)


@rule("sym_constrain_range_for_size")
def constrain_size(size: Scalar, low: Size | None, high: Size | None) -> None:
    require(high is None or high > 2, "max must be above 2, but is {}", high)
    constrain_range(size, 0 if low is None else low, high)


@rule("_assert_tensor_metadata")
def assert_tensor_metadata(
    a: TensorSpec,
    size: Shape | None,
    stride: Shape | None,
    dtype: torch.dtype | None,
    device: torch.device | None,
    layout: torch.layout | None,
) -> None:
    if size is not None:
        require_shape(a, size, "the tensor")
    if stride is not None:
        reason = "the tensor must have strides {}, but has {}"
        require(len(stride) == a.ndim, reason, stride, a.stride)
        for wanted, step in zip(stride, a.stride, strict=True):
            require(eq(wanted, step), reason, stride, a.stride)
    require(dtype is None or dtype is a.dtype, "the tensor must be {}, but is {}", dtype, a.dtype)
    # Eager lets a meta tensor stand for any device, and "cuda", which arrives as cuda:0, for any GPU.
    is_any = device is None or a.device.type == "meta" or (a.is_cuda and device.type == "cuda" and device.index == 0)
    require(is_any or device is a.device, "the tensor must be on {}, but is on {}", device, a.device)


@rule("_make_dep_token")
def make_dep_token(*options: Any) -> TensorSpec:
    token = empty((), *options)
    _require_cpu(token.device)
    return token


@rule("_functional_assert_async.msg")
def functional_assert_async(self: TensorSpec, assert_msg: str, dep_token: TensorSpec) -> TensorSpec:
    _require_cpu(self.device)
    assert_async(self)
    return preserving(dep_token)


@rule("_functional_assert_scalar")
def functional_assert_scalar(self: Scalar, assert_msg: str, dep_token: TensorSpec) -> TensorSpec:
    assert_scalar(self, assert_msg)
    return preserving(dep_token)


@rule("_functional_sym_constrain_range")
def functional_constrain_range(size: Scalar, low: Size | None, high: Size | None, dep_token: TensorSpec) -> TensorSpec:
    constrain_range(size, low, high)
    return preserving(dep_token)


@rule("_functional_sym_constrain_range_for_size")
def functional_constrain_size(size: Scalar, low: Size | None, high: Size | None, dep_token: TensorSpec) -> TensorSpec:
    constrain_size(size, low, high)
    return preserving(dep_token)


@rule("_print")
def print_text(s: str) -> None:
    return None


@rule("record_stream")
def record_stream(self: TensorSpec, s: Any) -> None:
    require(self.device is not CPU, "there is no cpu kernel", like=NotImplementedError)


@rule("_foobar")
def foobar(self: TensorSpec, *flags: bool) -> TensorSpec:
    _require_cpu(self.device)
    return self


describe("_foobar.*", aliasing=Aliasing.VIEW)
