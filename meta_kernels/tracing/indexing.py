"""`x[...]`, where torch's C++ would pin a symbol, read a value, or lose track of the GPU."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch

from meta_kernels.core.dtypes import INTEGER
from meta_kernels.core.spec import CPU
from meta_kernels.tensors.sizes import SYMBOLIC_TYPES
from meta_kernels.tensors.tensor import SpecTensor
from meta_kernels.tracing.methods import device_of, from_data

if TYPE_CHECKING:
    from meta_kernels.tracing.functions import FunctionMode

_AS_THEY_ARE = frozenset({int, slice, type(None), type(...)})


def index(mode: FunctionMode, func: Any, x: Any, key: Any, *value: Any) -> Any:
    """`__getitem__`, or with a value `__setitem__`."""
    is_sequence_of_parts = type(key) is list and not all(isinstance(item, (int, torch.SymInt)) for item in key)
    parts = key if type(key) is tuple else (key,)
    if not is_sequence_of_parts and not _AS_THEY_ARE.issuperset(map(type, parts)):
        x, key = _select_symbols(x, [_prepared(mode, part) for part in parts])
    if (
        value
        and not isinstance(value[0], torch.Tensor)
        and (device_of(x) is not CPU or isinstance(value[0], SYMBOLIC_TYPES))
    ):
        value = (from_data(mode, torch.tensor, value[0], dtype=x.dtype),)
    return func(x, key, *value)


def _prepared(mode: FunctionMode, part: Any) -> Any:
    if isinstance(part, (list, range, tuple)):
        return from_data(mode, torch.tensor, part, dtype=None if len(part) else torch.int64)
    is_integer = type(part) is SpecTensor and not part.spec.shape and part.dtype in INTEGER - {torch.uint8}
    return part.item() if is_integer else part


def _select_symbols(x: Any, parts: list[Any]) -> tuple[Any, tuple[Any, ...]]:
    def width(part: Any) -> int:
        if isinstance(part, torch.Tensor) and part.dtype in (torch.bool, torch.uint8):
            return part.dim()
        return 0 if part is None or part is ... or isinstance(part, bool) else 1

    spare, dim, rest = x.dim() - sum(map(width, parts)), 0, []
    for part in parts:
        if isinstance(part, torch.SymInt):
            x = x.select(dim, part)
        else:
            dim += spare if part is ... else width(part)
            rest.append(part)
    return x, tuple(rest)
