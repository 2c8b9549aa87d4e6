"""Why attention fell back to the math kernel, which keeps a score for each pair of positions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from meta_kernels.core.dtypes import HALF
from meta_kernels.core.target import current_target
from meta_kernels.rules.attention.choice import EFFICIENT_DTYPES, head_alignment


def why_math(specs: Sequence[Any]) -> str:
    """For the query, key, value and mask of a call that no fused kernel takes."""
    query, key, value, mask = specs
    gpu, dtype = current_target(), str(query.dtype).removeprefix("torch.")
    if not (gpu.switches.flash_attention or gpu.switches.efficient_attention):
        return "the fused kernels are switched off"
    if ranks := [x.ndim for x in (query, key, value) if x.ndim != 4]:
        return f"the fused kernels take 4 dimensions, and an operand has {ranks[0]}"
    if query.dtype not in EFFICIENT_DTYPES or (query.dtype is torch.bfloat16 and gpu.capability < (8, 0)):
        return f"no fused kernel takes {dtype} on this GPU"
    if any(x.stride[-1] != 1 for x in (query, key, value, mask) if x is not None and x.ndim):
        return "the last dimension of an operand or of the mask is not contiguous"
    if not query.shape[0] == key.shape[0] == value.shape[0]:
        return "the batch sizes differ, and the fused kernels do not broadcast them"
    no_flash = dtype if query.dtype not in HALF else "mask" if mask is not None else "such operands"
    if query.shape[1] != key.shape[1]:
        return (
            f"the query has {query.shape[1]} heads and the key {key.shape[1]}, and flash attention takes no {no_flash}"
        )
    step = head_alignment(query.dtype)
    if widths := [x.shape[3] for x in (query, value) if x.shape[3] % step]:
        return f"the head size {widths[0]} is no multiple of {step}, and flash attention takes no {no_flash}"
    if not gpu.switches.efficient_attention:
        return f"the efficient kernel is switched off, and flash attention takes no {no_flash}"
    return "no enabled fused kernel takes operands of these sizes and this alignment"
