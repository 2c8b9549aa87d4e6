"""Reads and sets the settings of torch that change what an op returns."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch

_C: Any = torch._C


class Switches(NamedTuple):
    default_dtype: torch.dtype
    is_grad_enabled: bool
    threads: int
    math_attention: bool
    flash_attention: bool
    efficient_attention: bool
    cudnn_attention: bool
    attention_order: tuple[int, ...]  # values of `torch.nn.attention.SDPBackend`
    cudnn: bool
    determinism: int  # as `torch.get_deterministic_debug_mode`: 0 is off, 1 warns and 2 refuses


def read() -> tuple[Any, ...]:
    """The fields of `Switches` as they are now. A trace asks before every op, so this goes straight to C++."""
    return (
        _C.get_default_dtype(),
        _C.is_grad_enabled(),
        _C.get_num_threads(),
        _C._get_math_sdp_enabled(),
        _C._get_flash_sdp_enabled(),
        _C._get_mem_efficient_sdp_enabled(),
        _C._get_cudnn_sdp_enabled(),
        tuple(_C._get_sdp_priority_order()),
        _C._get_cudnn_enabled(),
        2 - _C._get_deterministic_algorithms_warn_only() if _C._get_deterministic_algorithms() else 0,
    )


_SETTERS: tuple[Callable[[Any], Any], ...] = (
    torch.set_default_dtype,
    _C._set_grad_enabled,
    torch.set_num_threads,
    _C._set_sdp_use_math,
    _C._set_sdp_use_flash,
    _C._set_sdp_use_mem_efficient,
    _C._set_sdp_use_cudnn,
    _C._set_sdp_priority_order,
    _C._set_cudnn_enabled,
    torch.set_deterministic_debug_mode,
)


@contextmanager
def applied(switches: Switches) -> Iterator[None]:
    """Sets torch up that way for a while. Most switches hold for all threads, so only those that differ are set."""
    with ExitStack() as stack:
        for set_to, now, wanted in zip(_SETTERS, read(), switches, strict=True):
            if now != wanted:
                stack.callback(set_to, now)
                set_to(wanted)
        yield
