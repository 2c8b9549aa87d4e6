"""Checks that the ops which take indices share."""

from __future__ import annotations

import torch

from meta_kernels.core import (
    FLOAT8,
    WIDE_UNSIGNED,
    ByDevice,
    Shape,
    Size,
    require,
)
from meta_kernels.rules.common import EXTENDED, is_empty

ANY_DTYPE = frozenset(value for value in vars(torch).values() if isinstance(value, torch.dtype))
READABLE = ByDevice(cpu=EXTENDED | FLOAT8 | WIDE_UNSIGNED, cuda=EXTENDED | FLOAT8)


def require_indexable(size: Size, picked: Shape, like: type[Exception] = IndexError) -> None:
    """No index is in range for a size of 0, so then the elements `picked` must be none."""
    if type(size) is not int or size == 0:
        require((size > 0) | is_empty(picked), "any index is out of bounds for a dimension of size 0", like=like)
