"""What CUDA's fast route, one multi-tensor kernel for all the members, needs of a call.

One unmet need sends the whole call down the slow route, which runs the ordinary op index by index.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from meta_kernels.core import (
    TensorSpec,
    Truth,
    all_of,
    dtype_name,
    eq,
    is_contiguous,
    is_plainly_dense,
    view_of,
)
from meta_kernels.core.ordering import is_static, nesting
from meta_kernels.rules.foreach.members import Member


class Need:
    """A condition of the fast route that is false, or that depends on symbols. `reason` formats `values`."""

    def __init__(self, condition: Truth, reason: str, *values: Any) -> None:
        self.condition, self.reason, self.values = condition, reason, values

    def __str__(self) -> str:
        return self.reason.format(*self.values)


def all_met(needs: Iterable[Need]) -> Truth:
    conditions = []
    for need in needs:
        if need.condition is False:
            return False
        conditions.append(need.condition)
    return all_of(conditions) if conditions else True


def on_cuda(members: Sequence[Member]) -> Iterator[Need]:
    """A CUDA tensor in any argument picks CUDA's entry point, which never asks where the lists are."""
    head = members[0]
    if not any(isinstance(value, TensorSpec) and value.is_cuda for value in head.arguments.values()):
        yield Need(False, "only CUDA has multi-tensor kernels, but {} is on {}", head.label(), head.first.device)


def alike(members: Sequence[Member], lists: Sequence[str], own_dtype: Sequence[str] = ()) -> Iterator[Need]:
    """The lists are dense, on one device and of one dtype, and have the same sizes and strides at each index.

    A list named in `own_dtype` needs only one dtype throughout itself.
    """
    head = members[0]
    for member in members:
        for name in lists:
            x = member.arguments[name]
            if x.device is not head.first.device:
                reason = "{} is on {}, but {} is on {}"
                yield Need(False, reason, member.label(name), x.device, head.label(), head.first.device)
            model = name if name in own_dtype else lists[0]
            if x.dtype is not (dtype := head.arguments[model].dtype):
                reason = "{} is {}, but {} is {}"
                yield Need(False, reason, member.label(name), dtype_name(x.dtype), head.label(model), dtype_name(dtype))
            if name != lists[0]:
                yield from same_layout(x, member.first, member.label(name), member.label())
            elif (condition := _is_dense(x)) is not True:
                yield Need(condition, "{} is not dense: it is {}", member.label(), x)


def same_layout(x: TensorSpec, model: TensorSpec, name: str, model_name: str) -> Iterator[Need]:
    if x.shape != model.shape:
        condition = x.ndim == model.ndim and all_of(map(eq, x.shape, model.shape))
        yield Need(condition, "{} has shape {}, but {} has {}", name, list(x.shape), model_name, list(model.shape))
    if x.stride != model.stride and x.ndim == model.ndim:
        steps = zip(model.shape, x.stride, model.stride, strict=True)
        condition = all_of([eq(size, 1) | eq(a, b) for size, a, b in steps])
        yield Need(condition, "{} has strides {}, but {} has {}", name, list(x.stride), model_name, list(model.stride))


def _is_dense(x: TensorSpec) -> Truth:
    """Without gaps or overlap, in any order of dimensions. A gap along a size that is 1 does not count."""
    if is_plainly_dense(x):
        return True
    if is_static(x.shape, x.stride):
        return False
    strided = nesting(x)
    if strided is None:  # only the sizes themselves can put these strides in order
        return is_plainly_dense(view_of(x, list(map(int, x.shape)), list(map(int, x.stride))))
    order = [*(dim for dim in range(x.ndim) if dim not in strided), *strided]
    return is_contiguous(view_of(x, [x.shape[dim] for dim in order], [x.stride[dim] for dim in order]))
