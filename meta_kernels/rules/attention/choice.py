"""Which kernel `scaled_dot_product_attention` runs on the CPU and on an sm_80 GPU."""

from __future__ import annotations

from typing import Literal, TypeAlias, get_args

import torch

from meta_kernels.core import (
    CPU,
    FLOAT,
    HALF,
    TensorSpec,
    Truth,
    all_of,
    current_target,
    eq,
    fail,
    guard_layout,
    ne,
    rule,
)
from meta_kernels.core.errors import UnsupportedOp
from meta_kernels.core.target import SINCE_2_14
from meta_kernels.rules.common import Maybe
from meta_kernels.rules.views.axes import unsqueeze

Backend: TypeAlias = Literal["flash", "efficient", "cudnn", "math"]

MAX_FLASH_HEAD_SIZE = 256
EFFICIENT_DTYPES = HALF | {torch.float32}
_NUMBERS = {"math": 0, "flash": 1, "efficient": 2, "cudnn": 3}  # torch.nn.attention.SDPBackend


def attention_backend(
    query: TensorSpec,
    key: TensorSpec,
    value: TensorSpec,
    attn_mask: TensorSpec | None,
    dropout_p: float,
    is_causal: bool,
    enable_gqa: bool,
) -> Backend:
    """Eager's choice among the enabled kernels. On sm_80 cuDNN ranks below the math kernel, which takes everything."""
    enabled, dtype = _enabled_backends(), query.dtype
    fits = guard_layout if "math" in enabled else bool  # a guard that decides whether the call fails cannot be put off
    if len(query.shape) == len(key.shape) == len(value.shape) == 4 and dtype is key.dtype is value.dtype:
        if query.device is CPU and "flash" in enabled and dtype in FLOAT and not dropout_p > 0:
            if fits(_fits_cpu(query, key, value, attn_mask, enable_gqa)):
                return "flash"
        elif query.is_cuda:
            may_flash = "flash" in enabled and dtype in HALF and attn_mask is None
            if may_flash and fits(_fits_flash(query, key, value, is_causal, enable_gqa)):
                return "flash"
            may_be_efficient = "efficient" in enabled and dtype in EFFICIENT_DTYPES
            if may_be_efficient and fits(_fits_efficient(query, key, value, attn_mask, enable_gqa)):
                return "efficient"
    if "math" not in enabled:
        if query.is_cuda and "cudnn" in enabled:
            raise UnsupportedOp("only cuDNN could take this attention call, and what it accepts is not known")
        fail("none of the enabled kernels ({}) takes these operands", ", ".join(sorted(enabled)) or "none")
    return "math"


def _enabled_backends() -> frozenset[Backend]:
    """As `torch.nn.attention.sdpa_kernel` sets them."""
    switches = current_target().switches
    return frozenset([name for name in get_args(Backend) if getattr(switches, f"{name}_attention")])


@rule("_fused_sdp_choice")
def fused_sdp_choice(
    query: TensorSpec,
    key: TensorSpec,
    value: TensorSpec,
    attn_mask: TensorSpec | None,
    dropout_p: float,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
) -> int:
    operands = as_batch_of_one(query, key, value, attn_mask) or (query, key, value, attn_mask)
    return _NUMBERS[attention_backend(*operands, dropout_p, is_causal, enable_gqa)]


def as_batch_of_one(
    query: TensorSpec, key: TensorSpec, value: TensorSpec, mask: Maybe
) -> tuple[TensorSpec, TensorSpec, TensorSpec, Maybe] | None:
    """Since 2.14, operands without a batch are given one, so that a fused kernel can take them."""
    if not (SINCE_2_14 and query.ndim == key.ndim == value.ndim == 3):
        return None
    while mask is not None and mask.ndim < 4:
        mask = unsqueeze(mask, 0)
    return unsqueeze(query, 0), unsqueeze(key, 0), unsqueeze(value, 0), mask


def head_alignment(dtype: torch.dtype) -> int:
    """The efficient kernel loads 16 bytes at a time."""
    return 16 // dtype.itemsize


def _fits_cpu(query: TensorSpec, key: TensorSpec, value: TensorSpec, mask: TensorSpec | None, gqa: bool) -> Truth:
    width = query.shape[3]
    conditions = [*_shared(query, key, value, gqa), eq(width, value.shape[3]), _has_unit_strides(query, key, value)]
    if mask is not None:
        if len(mask.shape) < 2 and not mask.requires_grad and guard_layout(all_of(conditions[:3])):
            fail("attn_mask must have at least 2 dimensions, but has {}", len(mask.shape), like=IndexError)
        if mask.requires_grad or len(mask.shape) not in (2, 4):
            return False
        scores = (*query.shape[:3], key.shape[2])[-len(mask.shape) :]
        conditions += [eq(n, full) | eq(n, 1) for n, full in zip(mask.shape, scores, strict=True) if n not in (1, full)]
    return all_of(conditions)


def _fits_flash(query: TensorSpec, key: TensorSpec, value: TensorSpec, is_causal: bool, gqa: bool) -> Truth:
    width = query.shape[3]
    return all_of(
        [
            *_shared(query, key, value, gqa),
            eq(width, value.shape[3]),
            width <= MAX_FLASH_HEAD_SIZE,
            not is_causal or eq(query.shape[2], key.shape[2]),
            _has_unit_strides(query, key, value) | eq(width, 1),  # padding will copy it
        ]
    )


def _fits_efficient(query: TensorSpec, key: TensorSpec, value: TensorSpec, mask: TensorSpec | None, gqa: bool) -> Truth:
    conditions = [*_shared(query, key, value, gqa and SINCE_2_14), _has_unit_strides(query, key, value)]
    for width in (query.shape[3], value.shape[3]):
        conditions += [width > 0, eq(width % head_alignment(query.dtype), 0)]
    if mask is None:
        return all_of(conditions)
    if not mask.shape and guard_layout(all_of(conditions)):
        fail("attn_mask cannot be 0-dim", like=IndexError)
    return all_of([*conditions, bool(mask.shape) and eq(mask.stride[-1], 1)])


def _shared(query: TensorSpec, key: TensorSpec, value: TensorSpec, gqa: bool) -> list[Truth]:
    """What every fused kernel asks. The first three are about batches and heads."""
    batch, heads, length, width = query.shape
    key_batch, key_heads, key_length, key_width = key.shape
    heads_fit = eq(heads % key_heads, 0) if gqa and key_heads != 0 else eq(heads, key_heads)
    return [
        eq(batch, key_batch) & eq(batch, value.shape[0]),
        eq(key_heads, value.shape[1]),
        heads_fit | (eq(key_heads, 1) & (heads > 0)) if SINCE_2_14 else heads_fit,
        eq(width, key_width),
        ne(length, 0),
        ne(key_length, 0),
    ]


def _has_unit_strides(query: TensorSpec, key: TensorSpec, value: TensorSpec) -> Truth:
    return eq(query.stride[3], 1) & eq(key.stride[3], 1) & eq(value.stride[3], 1)
