"""`x[...]`, where torch's C++ would pin a symbol, read a value, or lose track of the GPU."""

from __future__ import annotations

from typing import Any

import torch

from meta_kernels.core.dtypes import INTEGER
from meta_kernels.core.spec import CPU
from meta_kernels.device.functions.methods import from_data
from meta_kernels.device.functions.mode import FunctionMode, handles
from meta_kernels.tensors.sizes import SYMBOLIC_TYPES
from meta_kernels.tensors.tensor import SpecTensor, device_of
from symbolic import from_symint

_AS_THEY_ARE = frozenset({int, type(None), type(...)})


@handles(torch.Tensor.__getitem__, torch.Tensor.__setitem__, replayable=True)
def _index(mode: FunctionMode, func: Any, x: Any, key: Any, *value: Any) -> Any:
    """`__getitem__`, or with a value `__setitem__`."""
    if type(key) is int and key == 0 and not value and getattr(x, "first", None) is not None:
        (row := func(x, key)).record.stated = (from_symint(x.first),)
        return row
    is_sequence_of_parts = type(key) is list and not all(isinstance(item, (int, torch.SymInt)) for item in key)
    parts = key if type(key) is tuple else (key,)
    if not is_sequence_of_parts and not all(map(_is_plain, parts)):
        x, key = _select_symbols(x, [_prepared(mode, part) for part in parts])
    if (
        value
        and not isinstance(value[0], torch.Tensor)
        and (device_of(x) is not CPU or isinstance(value[0], SYMBOLIC_TYPES))
    ):
        value = (from_data(mode, torch.tensor, value[0], dtype=x.dtype),)
    return func(x, key, *value)


@handles(torch.narrow, torch.Tensor.narrow)
def _narrow(mode: FunctionMode, func: Any, x: Any, *args: Any, **options: Any) -> Any:
    """torch branches on the sign of a start that values decide."""
    if len(args) == 3 and type(args[0]) is int and -x.dim() <= args[0] < x.dim():
        dim, start, length = args[0], _prepared(mode, args[1]), args[2]
        if type(start) is torch.SymInt and not start.node.has_hint():
            torch._check(length <= x.shape[dim], lambda: f"length {length} exceeds the size {x.shape[dim]}")
            start = start % x.shape[dim]
        args = dim, start, length
    return func(x, *args, **options)


def _is_plain(part: Any) -> bool:
    if type(part) is slice:
        return type(part.stop) is not SpecTensor and type(part.start) is not SpecTensor
    return type(part) in _AS_THEY_ARE


def _prepared(mode: FunctionMode, part: Any) -> Any:
    if type(part) is slice:
        return slice(_prepared(mode, part.start), _prepared(mode, part.stop), part.step)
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
