"""What the bodies of `cond` and of loops must agree on, where values choose the path."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from meta_kernels.core.checks import fail, known, require, unknown_size
from meta_kernels.core.layout import dense, view_of
from meta_kernels.core.ordering import nesting
from meta_kernels.core.spec import TensorSpec
from symbolic import Expr, eq, maximum
from symbolic.bounds import bounds


def either(a: Any, b: Any) -> Any:
    if isinstance(a, (list, tuple)):
        require(len(a) == len(b), "the branches return {} and {} results", len(a), len(b))
        return tuple(map(either, a, b))
    if not isinstance(a, TensorSpec) or not isinstance(b, TensorSpec):
        if isinstance(a, (int, Expr)) and isinstance(b, (int, Expr)) and not known(eq(a, b)):
            low = min(bounds(a)[0], bounds(b)[0])
            return unknown_size(maximum(a, b), None if low == float("-inf") else int(low))
        return a
    if (a.ndim, a.dtype, a.device) != (b.ndim, b.dtype, b.device):
        fail("the branches return {} and {}, which differ in rank, dtype or device", a, b)
    shape = either(a.shape, b.shape)
    if shape != a.shape and (order := nesting(a)) == nesting(b) and len(order or ()) == a.ndim:
        return dense(a, shape, order)  # type: ignore[arg-type]
    return view_of(a, shape, either(a.stride, b.stride), either(a.storage_offset, b.storage_offset))


def require_steady(before: Sequence[Any], after: Sequence[Any]) -> None:
    require(len(before) == len(after), "the body takes {} carried values, but returns {}", len(before), len(after))
    for old, new in zip(before, after, strict=True):
        if isinstance(old, TensorSpec):
            reason = "a carried tensor must keep its shape, dtype and device, but {} becomes {}"
            require((old.ndim, old.dtype, old.device) == (new.ndim, new.dtype, new.device), reason, old, new)
            for a, b in zip(old.shape, new.shape, strict=True):
                require(eq(a, b), reason, old, new)


def require_one_element(x: TensorSpec, name: str) -> None:
    for size in x.shape:
        require(eq(size, 1), "{} must have one element, but is {}", name, x)
