"""The condition under which values meet their annotations, as jaxtyping would judge them at known sizes."""

from __future__ import annotations

import itertools
import typing
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from types import NoneType
from typing import Any, NamedTuple

import torch

from meta_kernels.compat.tensors import without_torch_function
from meta_kernels.tensors.tensor import SpecTensor
from meta_kernels.testing.annotations import hints
from meta_kernels.testing.annotations.hints import Axis, Uncheckable, Unresolved
from symbolic import Cond, Size, eq, maximum
from symbolic.conditions import FALSE, all_of, any_of


class Use(NamedTuple):
    """The sizes that a tensor has for one word of its annotation."""

    axis: Axis
    sizes: Sequence[Size]


Reading = list[Use]  # of a value, under one alternative of each union


def condition(pairs: Sequence[tuple[Any, Any]], arguments: Mapping[str, Any], known: Mapping[str, Size]) -> Cond:
    """For the hints and the values of one call, whose axes share their names. Some names may be `known` already."""
    fixed = [Use(Axis(name, None, False, False), [size]) for name, size in known.items()]
    return any_of(all_of(_agreements(fixed + reading, arguments)) for reading in _jointly(pairs))


def summary(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        shape, dtype = _shape_and_dtype(value)
        return f"{str(dtype).removeprefix('torch.')}[{', '.join(map(str, shape))}]"
    if isinstance(value, (tuple, list)):
        return f"({', '.join(map(summary, value))})"
    return "None" if value is None else f"a {type(value).__name__}"


def _shape_and_dtype(x: torch.Tensor) -> tuple[Sequence[Size], torch.dtype]:
    if type(x) is SpecTensor:
        return x.spec.shape, x.spec.dtype
    with without_torch_function():
        return [hints.plain(size) for size in x.shape], x.dtype


def _jointly(pairs: Any) -> list[Reading]:
    each = [_readings(hint, value) for hint, value in pairs]
    return [[use for reading in chosen for use in reading] for chosen in itertools.product(*each)]


def _readings(hint: Any, value: Any) -> list[Reading]:
    """There are none if the value has the wrong structure, rank or dtype."""
    if not hints.has_arrays(hint):
        return [[]]
    if isinstance(hint, Unresolved):
        raise Uncheckable(f"the annotation `{hint.text}` cannot be read: {hint.error}")
    return [reading for each in hints.alternatives(hint) for reading in _readings_as(each, value)]


def _readings_as(hint: Any, value: Any) -> list[Reading]:
    origin, parts = typing.get_origin(hint) or hint, typing.get_args(hint)
    if hints.is_array(hint):
        if isinstance(value, torch.Tensor):
            return _tensor_readings(hint, value) if hints.is_tensor(hint) else []
        return [[]] if isinstance(value, hint) else []  # such as NumPy's, whose sizes are all known
    if not hints.has_arrays(hint):  # another member of a union
        is_decisive = isinstance(origin, type) and (isinstance(value, (torch.Tensor, NoneType)) or hint is NoneType)
        return [] if is_decisive and origin is not Any and origin not in type(value).__mro__ else [[]]
    if not isinstance(value, origin):
        return []
    if fields := hints.fields_of(hint):
        return _jointly([(part, getattr(value, name, None)) for name, part in fields.items()])
    if origin is tuple and parts[-1] is not ...:
        return _jointly(zip(parts, value, strict=True)) if len(parts) == len(value) else []
    if isinstance(value, Mapping):
        return _jointly([(parts[-1], item) for item in value.values()])
    if isinstance(value, Sequence):
        return _jointly([(parts[0], item) for item in value])
    raise Uncheckable(f"a {hints.describe(hint)} cannot be checked")


def _tensor_readings(array: Any, x: torch.Tensor) -> list[Reading]:
    (shape, dtype), axes = _shape_and_dtype(x), hints.axes_of(array)
    spare = len(shape) - sum(not axis.is_variadic for axis in axes)
    if spare < 0 or (spare and array.index_variadic is None) or not hints.admits(array, dtype):
        return []
    sizes = iter(shape)
    return [[Use(axis, list(itertools.islice(sizes, spare if axis.is_variadic else 1))) for axis in axes]]


def _agreements(reading: Reading, arguments: Mapping[str, Any]) -> Iterator[Any]:
    groups: dict[tuple[str, bool], list[Use]] = {}
    for use in reading:
        if use.axis.name:
            groups.setdefault((use.axis.name, use.axis.is_variadic), []).append(use)
    bound = {key: _bound(uses) for key, uses in groups.items()}

    def size_of(name: str) -> Size:
        if (name, False) not in bound:
            raise Uncheckable(f"a formula has the axis `{name}`, which no tensor has alone")
        return bound[name, False][0]

    for axis, sizes in reading:
        if axis.name:
            wanted = bound[axis.name, axis.is_variadic]
        elif axis.formula:
            wanted = [hints.evaluate(axis.formula, size_of, arguments)]
        else:
            continue
        if len(sizes) > len(wanted) or (len(sizes) < len(wanted) and not axis.may_broadcast):
            yield FALSE
        for size, other in zip(reversed(sizes), reversed(wanted), strict=False):
            yield any_of([eq(size, other), eq(size, 1)]) if axis.may_broadcast else eq(size, other)


def _bound(uses: list[Use]) -> Sequence[Size]:
    """What a name stands for: its first sizes that may not broadcast, or else all of its sizes broadcast together."""
    for axis, sizes in uses:
        if not axis.may_broadcast:
            return sizes
    columns = itertools.zip_longest(*[reversed(use.sizes) for use in uses], fillvalue=1)
    return [reduce(maximum, column) for column in columns][::-1]
