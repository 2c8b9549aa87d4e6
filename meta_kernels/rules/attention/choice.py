"""Which kernel `scaled_dot_product_attention` runs on the CPU and on each GPU."""

from __future__ import annotations

from functools import lru_cache
from typing import Literal, NamedTuple, TypeAlias

import torch

from meta_kernels.core import (
    CPU,
    FLOAT,
    HALF,
    Size,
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
from meta_kernels.core.kernel_limits import GRID_YZ, is_at_most
from meta_kernels.core.target import SINCE_2_13, SINCE_2_14, SINCE_2_15, SINCE_2_16, Target
from meta_kernels.rules.common import Maybe
from meta_kernels.rules.views.axes import unsqueeze

Backend: TypeAlias = Literal["flash", "efficient", "cudnn", "math"]

MAX_FLASH_HEAD_SIZE = 256
EFFICIENT_DTYPES = HALF | {torch.float32}
_NUMBERS: dict[Backend, int] = {"math": 0, "flash": 1, "efficient": 2, "cudnn": 3}  # torch.nn.attention.SDPBackend
_USUAL_ORDER, _CUDNN_FIRST = (1, 2, 0, 3), (3, 1, 2, 0)
_PREFER_CUDNN = ((9, 0), (10, 0), (10, 3))
_FORESEEN = {"cudnn": SINCE_2_13 and "cuDNN", "flash": SINCE_2_15 and "flash"}


class _Call(NamedTuple):
    query: TensorSpec
    key: TensorSpec
    value: TensorSpec
    mask: Maybe
    dropout_p: float
    is_causal: bool
    gqa: bool
    gpu: Target


def attention_backend(
    query: TensorSpec,
    key: TensorSpec,
    value: TensorSpec,
    attn_mask: TensorSpec | None,
    dropout_p: float,
    is_causal: bool,
    enable_gqa: bool,
) -> Backend:
    """Eager's choice: the first of the enabled kernels that takes the operands. The math kernel takes everything."""
    call = _Call(query, key, value, attn_mask, dropout_p, is_causal, enable_gqa, current_target())
    enabled = _enabled_backends(call.gpu, query.is_cuda)
    fits = guard_layout if "math" in enabled else bool  # a guard that decides whether the call fails cannot be put off
    is_fusable = query.ndim == key.ndim == value.ndim == 4 and query.dtype is key.dtype is value.dtype
    for backend in enabled:
        if backend == "math":
            return backend
        is_fit = is_fusable and fits((_FITS[backend] if query.is_cuda else _fits_cpu)(call))
        if is_fit and _fits_grid(backend, query):
            return backend
    fail("none of the enabled kernels ({}) takes these operands", ", ".join(sorted(enabled)) or "none")


def can_use(
    backend: Backend, query: TensorSpec, key: TensorSpec, value: TensorSpec, p: float, is_causal: bool, gqa: bool
) -> Truth:
    """Whether one of CUDA's fused kernels is enabled, and takes these operands with no mask."""
    call = _Call(query, key, value, None, p, is_causal, gqa, current_target())
    return backend in _enabled_backends(call.gpu, True) and _FITS[backend](call)


@lru_cache(64)
def _enabled_backends(gpu: Target, is_cuda: bool) -> list[Backend]:
    """As `torch.nn.attention.sdpa_kernel` sets them, best first."""
    order = tuple([number for number in gpu.switches.attention_order if number in _USUAL_ORDER])
    if not is_cuda:
        order = (_NUMBERS["flash"], _NUMBERS["math"])
    elif order == _USUAL_ORDER and gpu.capability in _PREFER_CUDNN:  # torch swaps its default at the first call
        order = _CUDNN_FIRST
    names = [name for number in order for name in _NUMBERS if _NUMBERS[name] == number]
    return [name for name in names if getattr(gpu.switches, f"{name}_attention")]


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
    """On tensor cores the efficient kernel loads 16 bytes at a time. Before sm_80 they take no float32."""
    return 1 if dtype is torch.float32 and current_target().capability < (8, 0) else 16 // dtype.itemsize


def _fits_cpu(call: _Call) -> Truth:
    query, key, value = call[:3]
    if query.device is not CPU or query.dtype not in FLOAT or call.dropout_p > 0:
        return False
    conditions = _shared(query, key, value, call.gqa)
    conditions += [eq(query.shape[3], value.shape[3]), _has_unit_strides(query, key, value)]
    return all_of([*conditions, _takes_mask(call, all_of(conditions[:3]))])


def _fits_flash(call: _Call) -> Truth:
    query, key, value, mask = call[:4]
    if query.dtype not in HALF or mask is not None or call.gpu.capability < (8, 0):
        return False
    width = query.shape[3]
    conditions = [
        *_shared(query, key, value, call.gqa),
        eq(width, value.shape[3]),
        width <= MAX_FLASH_HEAD_SIZE,
        not call.is_causal or eq(query.shape[2], key.shape[2]),
        _has_unit_strides(query, key, value) | eq(width, 1),  # padding will copy it
    ]
    if _is_training(call) and has_little_shared_memory(call.gpu):
        conditions.append(fits_small_backward(width, call.dropout_p))
    return all_of(conditions)


def has_little_shared_memory(gpu: Target) -> bool:
    """Too little for flash attention's backward at some widths."""
    return gpu.shared_memory < 128 << 10


def fits_small_backward(width: Size, dropout_p: float) -> Truth:
    return (width <= 192) | (not dropout_p > 0 and width > 224)


def _fits_efficient(call: _Call) -> Truth:
    query, key, value, mask = call[:4]
    if query.dtype not in EFFICIENT_DTYPES or (query.dtype is torch.bfloat16 and call.gpu.capability < (8, 0)):
        return False
    conditions = [*_shared(query, key, value, call.gqa and SINCE_2_14), _has_unit_strides(query, key, value)]
    for width in (query.shape[3], value.shape[3]):
        conditions += [width > 0, eq(width % head_alignment(query.dtype), 0)]
    if SINCE_2_13 and call.gpu.capability >= (8, 0):
        for x in (query, key, value):
            step, strides = head_alignment(x.dtype), x.stride[:3] if SINCE_2_16 else ()
            conditions.append(eq(x.storage_offset % step, 0))
            conditions += [(size <= 1) | eq(stride % step, 0) for size, stride in zip(x.shape, strides, strict=False)]
    if mask is None:
        return all_of(conditions)
    if not mask.shape and guard_layout(all_of(conditions)):
        fail("attn_mask cannot be 0-dim", like=IndexError)
    return all_of([*conditions, bool(mask.shape) and eq(mask.stride[-1], 1)])


def _fits_cudnn(call: _Call) -> Truth:
    query, key, value, mask, dropout_p, _, gqa, gpu = call
    if query.dtype not in HALF or gpu.capability < (8, 0) or gpu.switches.determinism == 2:
        return False
    if SINCE_2_13 and dropout_p * 16 % 1:  # it draws four bits for each score
        return False
    if (takes_mask := _takes_mask(call, True)) is False:
        return False
    (batch, heads, length, width), value_width = query.shape, value.shape[3]
    refuses_decoding = gpu.release == (2, 14) and gpu.capability[0] == 10
    conditions = [
        takes_mask,
        mask is None or eq(mask.stride[-1], 1),
        _has_unit_strides(query, key, value),
        eq(batch, key.shape[0]) & eq(batch, value.shape[0]),
        *[eq(heads % n, 0) if gqa and n != 0 else eq(heads, n) for n in (key.shape[1], value.shape[1])],
        length > (1 if dropout_p or refuses_decoding else 0),
        key.shape[2] > 1,
        eq(width % 8, 0) & eq(value_width % 8, 0),
        _cudnn_takes_widths(call),
    ]
    return all_of(conditions)


def _cudnn_takes_widths(call: _Call) -> Truth:
    width, value_width, capability = call.query.shape[3], call.value.shape[3], call.gpu.capability
    is_narrow, is_latent = (width <= 128) & (value_width <= 128), eq(width, 192) & eq(value_width, 128)
    if not (capability == (9, 0) or (SINCE_2_14 and capability[0] == 10)):
        return is_narrow | (capability[0] == 10 and is_latent)
    if SINCE_2_14 and _is_training(call):
        return is_narrow | is_latent | (eq(width, 256) & eq(value_width, 256))
    return (width <= 256) & (value_width <= 256)


def _is_training(call: _Call) -> bool:
    return call.gpu.switches.is_grad_enabled and any(x.requires_grad for x in call[:3])


def _fits_grid(backend: Backend, query: TensorSpec) -> bool:
    """False where eager foresees that a kernel's grid is too large, and tries the next."""
    name = _FORESEEN.get(backend) if query.is_cuda else None
    return not name or (
        is_at_most(query.shape[0], GRID_YZ, f"{name} attention's batch size")
        and is_at_most(query.shape[1], GRID_YZ, f"{name} attention's number of heads")
    )


_FITS = {"flash": _fits_flash, "efficient": _fits_efficient, "cudnn": _fits_cudnn}


def _takes_mask(call: _Call, is_asked: Truth) -> Truth:
    """For the kernels that broadcast a mask themselves. Eager fails on one of rank 0 or 1, where it gets to ask."""
    query, key, _, mask = call[:4]
    if mask is None:
        return True
    if mask.ndim < 2 and not mask.requires_grad and guard_layout(is_asked):
        fail("attn_mask must have at least 2 dimensions, but has {}", mask.ndim, like=IndexError)
    if mask.requires_grad or mask.ndim not in (2, 4):
        return False
    scores = (*query.shape[:3], key.shape[2])[-mask.ndim :]
    return all_of([eq(n, full) | eq(n, 1) for n, full in zip(mask.shape, scores, strict=True) if n not in (1, full)])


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
