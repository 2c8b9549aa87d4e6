"""Reads the settings of torch that change what an op returns."""

from __future__ import annotations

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
    )
