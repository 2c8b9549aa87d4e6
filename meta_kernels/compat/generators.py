"""CUDA generators without a driver."""

from __future__ import annotations

from typing import Any
from weakref import WeakValueDictionary

import torch

from meta_kernels.compat.tensors import plain_kernels, without_torch_function

_STEP = 4  # Philox gives four numbers at a time
# By the C++ object, since the dispatcher hands a mode a new Python one.
_placed: WeakValueDictionary[int, _Placed] = WeakValueDictionary()


class _Placed(torch.Generator):
    """Its state is a seed and an offset, as a GPU's is."""

    device: Any = None
    _offset = 0

    def manual_seed(self, seed: int) -> Any:
        self._offset = 0
        return super().manual_seed(seed)

    def seed(self) -> int:
        self._offset = 0
        return super().seed()

    def get_state(self) -> torch.Tensor:
        data = self.initial_seed().to_bytes(8, "little") + self._offset.to_bytes(8, "little")
        with plain_kernels(), without_torch_function():
            return torch.tensor(list(data), dtype=torch.uint8, device="cpu")

    def set_state(self, new_state: torch.Tensor) -> Any:
        if type(new_state) is not torch.Tensor:
            return self._read_state(new_state)
        with plain_kernels(), without_torch_function():  # or it would become a part of the run
            return self._read_state(new_state)

    def _read_state(self, new_state: torch.Tensor) -> Any:
        if new_state.dtype is not torch.uint8 or new_state.device.type != "cpu":
            raise TypeError("RNG state must be a torch.ByteTensor")
        if new_state.numel() not in (8, 16):
            raise RuntimeError("RNG state is wrong size")
        data = new_state.tolist()
        return self.manual_seed(int.from_bytes(data[:8], "little")).set_offset(int.from_bytes(data[8:], "little"))

    def get_offset(self) -> int:
        return self._offset

    def set_offset(self, offset: int) -> Any:
        if offset % _STEP:
            raise RuntimeError("offset must be a multiple of 4")
        self._offset = offset
        return self

    def graphsafe_get_state(self) -> Any:
        return self

    def graphsafe_set_state(self, new_state: torch.Generator) -> Any:
        return self.manual_seed(new_state.initial_seed()).set_offset(new_state.get_offset())

    def clone_state(self) -> Any:
        return stand_in(self.device).graphsafe_set_state(self)

    def __reduce__(self) -> Any:
        return stand_in, (self.device,), (self.initial_seed(), self._offset)

    def __setstate__(self, state: Any) -> None:
        self.manual_seed(state[0]).set_offset(state[1])


def advance(generator: Any) -> None:
    """For a draw on a GPU. A real one moves the offset further for a large tensor."""
    if placed := _placed.get(generator._cdata):
        placed._offset += _STEP


def seed_for_draw(generator: Any) -> int:
    """It follows from the state, so a restored state repeats its draws."""
    placed = _placed[generator._cdata]
    return hash((placed.initial_seed(), placed._offset)) % 2**32


def stand_in(device: torch.device) -> torch.Generator:
    """A CPU generator that says that it is on `device`."""
    generator: Any = _Placed()
    generator.device, _placed[generator._cdata] = device, generator
    return generator  # type: ignore[no-any-return]


def is_stand_in(generator: Any) -> bool:
    return getattr(generator, "_cdata", None) in _placed


def device_of(generator: Any) -> torch.device:
    return _placed.get(generator._cdata, generator).device  # type: ignore[no-any-return]
