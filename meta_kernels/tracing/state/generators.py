"""Notices draws from generators that are written in C, and so cannot be patched, by the change in their state."""

from __future__ import annotations

import pickle
import random
import sys
from collections.abc import Iterable
from types import BuiltinMethodType
from typing import Any

DRAWN = "a random number of Python's or NumPy's is taken to be the one that was drawn"


class Generators:
    def __init__(self) -> None:
        self._states: dict[int, tuple[Any, Any]] = {}
        numpy = sys.modules.get("numpy.random")
        self._kinds = {BuiltinMethodType, *((numpy.Generator, numpy.RandomState) if numpy else ())}
        self.watch([numpy.rand.__self__] if numpy else [])

    def watch(self, values: Iterable[Any]) -> None:
        """Takes the generators among the values, and those of methods such as `from random import random` gives."""
        for value in [value for value in values if type(value) in self._kinds]:
            owner = value.__self__ if type(value) is BuiltinMethodType else value
            if (owner is value or type(owner) is random.Random) and id(owner) not in self._states:
                self._states[id(owner)] = owner, _state(owner)

    def have_drawn(self) -> bool:
        return any(_state(owner) != state for owner, state in self._states.values())


def _state(generator: Any) -> Any:
    if type(generator) is random.Random:
        return generator.getstate()
    return pickle.dumps(
        generator.get_state(legacy=False) if hasattr(generator, "get_state") else generator.bit_generator.state
    )
