"""Generators of random numbers. They are written in C, so only their state shows that they were used."""

from __future__ import annotations

import random
import sys
from collections.abc import Iterator
from typing import Any

import torch

from meta_kernels.compat.tensors import without_dispatch_modes, without_torch_function
from meta_kernels.tracing.state.reach import is_alone

DRAWN = "a random number of Python's or NumPy's is taken to be the one that was drawn"

_PYTHONS: Any = random.random.__self__  # type: ignore[attr-defined]
_TORCHS = type(torch.default_generator)


class Generators:
    def __init__(self) -> None:
        self._states: dict[int, tuple[Any, Any]] = {}
        self._shared: list[Any] = []  # those that any thread may draw from
        self.has_drawn = False  # this thread has drawn from those, or seeded one
        self._is_pythons_patched = True
        numpy = sys.modules.get("numpy.random")
        self._kinds = {random.Random, _TORCHS, *((numpy.Generator, numpy.RandomState) if numpy else ())}

    def watch_shared(self) -> None:
        numpy = sys.modules.get("numpy.random")
        self._shared = [_PYTHONS, torch.default_generator, *([numpy.rand.__self__] if numpy else [])]
        self._states.update({id(each): (each, _state(each)) for each in self._shared})

    def watch(self, value: Any) -> None:
        if value is _PYTHONS:  # through `from random import random`, which a trace's patches miss
            self._is_pythons_patched = False
        elif type(value) in self._kinds:
            self._states.setdefault(id(value), (value, _state(value)))

    def is_pythons_untouched(self) -> bool:
        return bool(_state(_PYTHONS) == self._states[id(_PYTHONS)][1])

    def assumptions(self) -> Iterator[str]:
        unseen = [pair for pair in self._states.values() if pair[0] is not _PYTHONS or not self._is_pythons_patched]
        if any(type(each) is not _TORCHS and _differ(_state(each), state) for each, state in unseen):
            yield DRAWN

    def restore(self) -> None:
        is_ours = self.has_drawn or is_alone()
        for each, state in self._states.values():
            if is_ours or each not in self._shared:
                _set_state(each, state)


def _state(generator: Any) -> Any:
    if type(generator) is _TORCHS:
        with without_torch_function(), without_dispatch_modes():
            return generator.get_state()
    if type(generator) is random.Random:
        return generator.getstate()
    return generator.get_state(legacy=False) if hasattr(generator, "get_state") else generator.bit_generator.state


def _differ(a: Any, b: Any) -> bool:
    """NumPy's states are dicts with arrays in them."""
    if type(a) is dict:
        return any(_differ(a[key], b[key]) for key in a)
    return bool(a.tobytes() != b.tobytes() if hasattr(a, "tobytes") else a != b)


def _set_state(generator: Any, state: Any) -> None:
    if type(generator) is _TORCHS:
        generator.set_state(state)
    elif type(generator) is random.Random:
        generator.setstate(state)
    elif hasattr(generator, "set_state"):
        generator.set_state(state)
    else:
        generator.bit_generator.state = state
