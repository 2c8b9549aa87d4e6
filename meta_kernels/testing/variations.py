"""Seeded variations of a call: other layouts, dtypes and sizes. Real tensors keep their layouts and sizes."""

from __future__ import annotations

from collections.abc import Mapping
from random import Random
from typing import Any, TypeVar

import torch

from meta_kernels.core.ordering import dense_strides
from meta_kernels.core.spec import TensorSpec
from meta_kernels.testing.calls import Call, dense, spec_of
from symbolic import Dim, Size

_C = TypeVar("_C", bound=Call)

DTYPES = (
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64, torch.complex128),
)


def order_of(x: TensorSpec) -> tuple[int, ...]:
    return tuple(sorted(range(x.ndim), key=lambda dim: -x.stride[dim]))


def with_shape(x: TensorSpec, shape: Any) -> TensorSpec:
    """Dense, with its dimensions in the same order."""
    return dense(*shape, dtype=x.dtype, order=order_of(x), device=x.device)


def cast(x: Any, dtype: torch.dtype) -> Any:
    return (
        TensorSpec(x.shape, dtype, x.device, x.stride, x.storage_offset) if isinstance(x, TensorSpec) else x.to(dtype)
    )


def layouts(call: _C, rng: Random, count: int) -> list[_C]:
    def relaid(x: Any) -> Any:
        if not isinstance(x, TensorSpec) or rng.random() < 0.25:
            return x
        is_channels_last = x.ndim in (4, 5) and rng.random() < 0.5
        order = (0, *range(2, x.ndim), 1) if is_channels_last else tuple(rng.sample(range(x.ndim), x.ndim))
        step, offset = (2, 3) if rng.random() < 0.3 else (1, 0)
        return TensorSpec(x.shape, x.dtype, x.device, [step * s for s in dense_strides(x.shape, order)], offset)

    return [call.with_tensors(map(relaid, call.tensors)) for _ in range(count)]


def dtypes(call: _C, rng: Random, count: int) -> list[_C]:
    tensors = call.tensors
    if any(0 in x.shape for x in tensors):  # many kernels return before they look at an empty tensor's dtype
        return []
    varied = [[cast(x, dtype) if x.dtype == tensors[0].dtype else x for x in tensors] for dtype in DTYPES]
    for _ in range(count if len(tensors) > 1 else 0):
        pick, dtype = rng.randrange(len(tensors)), rng.choice(DTYPES)
        varied.append(
            [cast(x, dtype) if at == pick and isinstance(x, TensorSpec) else x for at, x in enumerate(tensors)]
        )
    return list(map(call.with_tensors, varied))


def free_sizes(call: Call) -> list[int]:
    """The sizes above 1 that no real tensor has."""
    fixed = {n for x in call.tensors if not isinstance(x, TensorSpec) for n in x.shape}
    return sorted({n for x in call.tensors for n in x.shape if n > 1} - fixed)


def moved(call: _C, move: Mapping[Any, Size], axis: int | None = None) -> _C:
    """With sizes replaced by value: everywhere, or only along an axis that is counted from the end."""

    def shape(x: TensorSpec) -> list[Size]:
        return [move.get(n, n) if axis in (None, dim - x.ndim) else n for dim, n in enumerate(x.shape)]

    return call.with_tensors(with_shape(x, shape(x)) if isinstance(x, TensorSpec) else x for x in call.tensors)


def resized(call: _C) -> tuple[list[Any], list[tuple[dict[str, int], _C]]]:
    """The call's tensors with a symbol for each free size, and (sizes, call) at its own sizes and then at others."""
    sizes = free_sizes(call)
    same = {n: n for n in sizes}
    moves = [same, {n: 2 * n for n in sizes}, dict.fromkeys(sizes, 1)]
    moves += [same | {n: value} for n in sizes[:5] for value in (1, n + 1, 2 * n + 3)]
    symbolic = moved(call, {n: Dim(f"n{n}") for n in sizes})
    probes = [({f"n{n}": size for n, size in move.items()}, moved(call, move)) for move in moves]
    return list(map(spec_of, symbolic.tensors)), probes
