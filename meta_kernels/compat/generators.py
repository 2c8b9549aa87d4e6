"""CUDA generators without a driver."""

from __future__ import annotations

from typing import Any
from weakref import WeakValueDictionary

import torch

from meta_kernels.compat.tensors import plain_kernels, without_torch_function

# By the C++ object, since the dispatcher hands a mode a new Python one.
_placed: WeakValueDictionary[int, _Placed] = WeakValueDictionary()


class _Placed(torch.Generator):
    """Its state is a seed and an offset, as a GPU's is."""

    device: Any = None

    def get_state(self) -> torch.Tensor:
        with plain_kernels(), without_torch_function():
            return torch.tensor(
                [*self.initial_seed().to_bytes(8, "little"), *bytes(8)], dtype=torch.uint8, device="cpu"
            )

    def set_state(self, new_state: torch.Tensor) -> Any:
        if new_state.dtype is not torch.uint8 or new_state.device.type != "cpu":
            raise TypeError("RNG state must be a torch.ByteTensor")
        if new_state.numel() not in (8, 16):
            raise RuntimeError("RNG state is wrong size")
        return self.manual_seed(int.from_bytes(new_state.tolist()[:8], "little"))

    def get_offset(self) -> int:
        return 0

    def set_offset(self, offset: int) -> Any:
        return self

    def graphsafe_get_state(self) -> Any:
        return self

    def graphsafe_set_state(self, new_state: torch.Generator) -> Any:
        return self.manual_seed(new_state.initial_seed())

    def clone_state(self) -> Any:
        return stand_in(self.device).manual_seed(self.initial_seed())


def stand_in(device: torch.device) -> torch.Generator:
    """A CPU generator that says that it is on `device`."""
    generator: Any = _Placed()
    generator.device, _placed[generator._cdata] = device, generator
    return generator  # type: ignore[no-any-return]


def device_of(generator: Any) -> torch.device:
    return _placed.get(generator._cdata, generator).device  # type: ignore[no-any-return]
