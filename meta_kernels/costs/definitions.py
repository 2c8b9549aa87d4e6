"""The ops whose kernels only call other ops, each as a function that makes such calls in the same order."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from meta_kernels.compat import dispatcher
from meta_kernels.compat.costs import has_own_kernel
from meta_kernels.compat.ops import run_composite
from meta_kernels.core.operators import Operator

Definition = Callable[..., Any]


@lru_cache(1 << 12)
def definition_of(operator: Operator | None) -> Definition | None:
    if operator is None or not operator.signature.returns:
        return None
    if own := operator.info.definition:
        return lambda *args, **kwargs: own(*dispatcher.with_defaults(operator.op, args, kwargs))
    if operator.is_composite and not has_own_kernel(operator.op):
        return lambda *args, **kwargs: run_composite(operator.op, args, kwargs)
    return None
