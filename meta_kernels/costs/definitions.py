"""The ops whose kernels only call other ops, each as a function that makes the same calls."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

from meta_kernels.compat.costs import has_own_kernel
from meta_kernels.compat.ops import DispatchKey, run_kernel
from meta_kernels.core.operators import Operator

Definition = Callable[..., Any]


@lru_cache(1 << 12)
def definition_of(operator: Operator | None) -> Definition | None:
    if operator is not None and operator.is_composite and not has_own_kernel(operator.op):
        return partial(run_kernel, operator.op, DispatchKey.CompositeImplicitAutograd)
    return None
