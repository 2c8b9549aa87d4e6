"""torch's C++ FakeTensor: a plain `Tensor` with a dispatch key, `Fake`, whose one fallback kernel answers every op."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch._subclasses import fake_tensor

_C: Any = torch._C
_fake: Any = fake_tensor

Mode: Any = getattr(_fake, "CppFakeTensorMode", None)  # None before torch 2.16
mode_of: Callable[[torch.Tensor], Any] = getattr(_C, "_maybe_get_fake_mode", lambda tensor: None)


def _size_memo(name: str) -> property:
    return property(
        lambda state: _fake.maybe_get_sym_memo(state.tensor, name),
        lambda state, size: _fake.maybe_set_sym_memo(state.tensor, name, size),
    )


class State:
    """The attributes of a Python FakeTensor, for a C++ one."""

    __slots__ = ("fake_mode", "tensor")

    def __init__(self, tensor: torch.Tensor, mode: Any) -> None:
        self.tensor, self.fake_mode = tensor, mode

    fake_device = property(lambda state: _C._fake_device(state.tensor))
    dispatch_keys = property(lambda state: _C._get_fake_dispatch_keys(state.tensor))
    constant = property(lambda state: _C._get_fake_constant(state.tensor))
    item_memo = property(
        lambda state: _fake.maybe_get_item_memo(state.tensor),
        lambda state, value: _fake.maybe_set_item_memo(state.tensor, value),
    )
    nonzero_memo = _size_memo("nonzero_memo")
    unique_memo = _size_memo("unique_memo")
    unique_consecutive_memo = _size_memo("unique_consecutive_memo")


def is_default() -> bool:
    """Whether `FakeTensorMode()` now makes a mode of another class."""
    return type(_fake.FakeTensorMode.__new__(_fake.FakeTensorMode)) is not _fake.FakeTensorMode


def below_fake() -> Any:
    """As inside a Python mode's handler, an op on real tensors then runs for real."""
    return _C._ExcludeDispatchKeyGuard(_C.DispatchKeySet(_C.DispatchKey.Fake))
