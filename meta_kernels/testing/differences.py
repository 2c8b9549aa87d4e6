"""Compares a rule's result with the real kernel's."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from meta_kernels.core.spec import TensorSpec
from meta_kernels.tensors.trees import leaves
from symbolic import Cond, Expr, Size
from symbolic.bounds import bounds
from symbolic.evaluation import substitute
from symbolic.floats import OpaqueFloat


def difference(want: Any, got: Any, sizes: Mapping[str, int], every_stride: bool = False) -> str | None:
    """The first way in which two results differ. Strides of size-1 dimensions count if `every_stride`."""
    want, got = ([] if result is None else leaves(result) for result in (want, got))
    if len(want) != len(got):
        return "outputs"
    for w, g in zip(want, got, strict=True):
        if not (isinstance(w, TensorSpec) and isinstance(g, TensorSpec)):
            if not _admits(g, w, sizes):
                return "value"
        elif w.ndim != g.ndim or not all(_admits(n, m, sizes) for n, m in zip(g.shape, w.shape, strict=True)):
            return "shape"
        elif (w.dtype, w.device, w.is_conj, w.is_neg) != (g.dtype, g.device, g.is_conj, g.is_neg):
            return "dtype, device or bits"
        elif 0 not in w.shape:
            actual: dict[Any, Size] = {n: m for n, m in zip(g.shape, w.shape, strict=True) if isinstance(n, Expr)}
            is_exact = every_stride and not actual
            for size, a, b in zip(
                (*w.shape, 2), (*w.stride, w.storage_offset), (*g.stride, g.storage_offset), strict=True
            ):
                if (size > 1 or is_exact) and not _admits(substitute(b, actual), a, sizes):
                    return "stride or offset"
    return None


def _admits(ours: Any, actual: Any, sizes: Mapping[str, int]) -> bool:
    """Whether eager's value is ours, or is within the bounds of our value-dependent one."""
    if isinstance(ours, Expr):
        limit = getattr(ours, "limit", None)
        if isinstance(limit, Expr):
            limit = substitute(limit, {dim: sizes[dim.name] for dim in limit.symbols if dim.name in sizes})
        return bool(bounds(ours)[0] <= actual <= min(bounds(ours)[1], bounds(ours if limit is None else limit)[1]))
    if isinstance(ours, (Cond, OpaqueFloat)):
        return isinstance(actual, bool if isinstance(ours, Cond) else (float, complex))
    return bool(ours == actual)
