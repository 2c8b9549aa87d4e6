"""Holds a program's outputs against `returns`."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from meta_kernels.core.spec import TensorSpec
from meta_kernels.tensors.trees import leaves, map_tree
from symbolic import Cond, Dim, Expr, eq
from symbolic.conditions import FALSE, TRUE, all_of, implies
from symbolic.expr import symbols_of

_PLAIN = (int, float, str, Expr, Cond, torch.dtype, torch.device, type(None))


@dataclass(frozen=True)
class Expectation:
    """One part of the outputs, and the condition under which it is as expected."""

    place: str
    expected: Any
    actual: Any
    condition: Cond


def as_expected(returns: Any) -> Any:
    """Checks what the user gave. A real tensor stands for its spec."""

    def checked(leaf: Any) -> Any:
        if isinstance(leaf, torch.Tensor):
            return TensorSpec.from_tensor(leaf)
        if not isinstance(leaf, (TensorSpec, *_PLAIN)):
            raise TypeError(f"`returns` holds specs, sizes and None, in tuples, lists and dicts, but got {leaf!r}")
        return leaf

    return map_tree(checked, returns)


def dims_in(returns: Any) -> frozenset[Dim]:
    found = [symbols_of(x.shape) if isinstance(x, TensorSpec) else getattr(x, "symbols", ()) for x in leaves(returns)]
    return frozenset().union(*found)


def compare(expected: Any, actual: Any, place: str = "the output") -> Iterator[Expectation]:
    """The parts that are not plainly as expected. None expects nothing."""
    if expected is None:
        return
    wanted, found = _members(expected), _members(actual)
    if wanted is not None and found is not None and wanted.keys() == found.keys():
        stem = place.removeprefix("the ")
        for key in wanted:
            yield from compare(wanted[key], found[key], f"{stem}[{key!r}]")
    elif (condition := _agreement(expected, actual)) is not TRUE:
        yield Expectation(place, expected, actual, condition)


def _members(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    if isinstance(value, (list, tuple)):
        return dict(enumerate(value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def _agreement(expected: Any, actual: Any) -> Cond:
    if isinstance(actual, TensorSpec):
        if isinstance(expected, TensorSpec):
            if expected.dtype is not actual.dtype or expected.device != actual.device:
                return FALSE
            expected = expected.shape
        is_shape = isinstance(expected, (list, tuple)) and all(isinstance(n, (int, Expr | None)) for n in expected)
        if not is_shape or len(expected) != actual.ndim:
            return FALSE
        return all_of(eq(a, b) for a, b in zip(actual.shape, expected, strict=True) if b is not None)
    if isinstance(expected, (bool, Cond)) and isinstance(actual, (bool, Cond)):
        return implies(expected, actual) & implies(actual, expected)
    if isinstance(expected, (int, float, Expr)) and isinstance(actual, (int, float, Expr)):
        return (
            eq(actual, expected)
            if isinstance(actual, Expr) or isinstance(expected, Expr)
            else all_of([actual == expected])
        )
    return TRUE if isinstance(actual, _PLAIN) and actual == expected else FALSE
