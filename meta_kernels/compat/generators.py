"""CUDA generators without a driver."""

from __future__ import annotations

from typing import Any
from weakref import WeakValueDictionary

import torch

# By the C++ object, since the dispatcher hands a mode a new Python one.
_placed: WeakValueDictionary[int, _Placed] = WeakValueDictionary()


class _Placed(torch.Generator):
    device: Any = None


def stand_in(device: torch.device) -> torch.Generator:
    """A CPU generator that says that it is on `device`."""
    generator: Any = _Placed()
    generator.device, _placed[generator._cdata] = device, generator
    return generator  # type: ignore[no-any-return]


def device_of(generator: Any) -> torch.device:
    return _placed.get(generator._cdata, generator).device  # type: ignore[no-any-return]
