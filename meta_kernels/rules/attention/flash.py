"""Flash attention on CUDA. The kernel takes (batch, length, heads, width), or packed (tokens, heads, width)."""

from __future__ import annotations

from functools import partial
from typing import Any, TypeAlias

import torch

from meta_kernels.core import (
    HALF,
    NO_KERNEL,
    ByDevice,
    Size,
    TensorSpec,
    all_of,
    contiguous,
    current_target,
    describe,
    eq,
    known,
    preserving,
    require,
    require_dtype,
    require_equal,
    require_shape,
    reshaped,
    rule,
    same_dtype,
    scratch,
    sizes,
)
from meta_kernels.core.errors import UnsupportedOp
from meta_kernels.core.kernel_calls import KernelCall, rounded_up
from meta_kernels.core.kernel_limits import GRID_YZ, INT32_MAX, at_most, require_capability, whole_blocks
from meta_kernels.core.ordering import is_static
from meta_kernels.rules.attention.choice import MAX_FLASH_HEAD_SIZE, fits_small_backward, has_little_shared_memory
from meta_kernels.rules.attention.operands import (
    BACKWARD,
    FORWARD,
    attention_flops,
    by_token,
    check_block_table,
    check_used_lengths,
    packed_batch,
    require_groups,
    require_unit_strides,
    seeds_anywhere,
    swap_heads,
)
from meta_kernels.rules.common import Maybe, round_up

Gradients: TypeAlias = tuple[TensorSpec, TensorSpec, TensorSpec]

FLASH = ByDevice(cpu=NO_KERNEL, cuda=HALF)


@rule("_scaled_dot_product_flash_attention", dtypes=FLASH)
def scaled_dot_product_flash_attention(
    query: TensorSpec,
    key: TensorSpec,
    value: TensorSpec,
    dropout_p: float,
    is_causal: bool,
    return_debug_mask: bool,
    scale: float | None,
) -> tuple[Any, ...]:
    query, key, value = swap_heads(query, "query"), swap_heads(key, "key"), swap_heads(value, "value")
    lengths = query.shape[1], key.shape[1]
    output, logsumexp, *rest = flash_attention_forward(
        query, key, value, None, None, *lengths, dropout_p, is_causal, return_debug_mask
    )
    return swap_heads(output), logsumexp, None, None, *lengths, *rest


@rule("_flash_attention_forward", dtypes=FLASH)
def flash_attention_forward(
    query: TensorSpec,
    key: TensorSpec,
    value: TensorSpec,
    cum_seq_q: Maybe,
    cum_seq_k: Maybe,
    max_q: Size,
    max_k: Size,
    dropout_p: float,
    is_causal: bool,
    return_debug_mask: bool,
    scale: float | None = None,
    window_size_left: Size | None = None,
    window_size_right: Size | None = None,
    seqused_k: Maybe = None,
    alibi_slopes: Maybe = None,
    block_table: Maybe = None,
    num_splits: int | None = None,
) -> tuple[TensorSpec, ...]:
    sequences = packed_batch(cum_seq_q, cum_seq_k)
    _check_operands(query, key, value, sequences, block_table)
    is_one_query = sequences is None and query.shape[1] == 1 and not dropout_p  # see `flash_output`
    launched = (key if is_one_query else query).shape[-2]
    check_flash_launch(query.shape[0] if sequences is None else sequences, launched, dropout_p)
    require(dropout_p > 0 or not return_debug_mask, "the debug mask needs dropout")
    require(alibi_slopes is None, "torch's build of the kernel has no ALiBi")
    heads = query.shape[-2]
    if sequences is None:
        batch, max_q, max_k = query.shape[0], query.shape[1], key.shape[1]
        logsumexp = contiguous(query, (batch, heads, max_q), torch.float32)
    else:
        batch, logsumexp = sequences, contiguous(query, (heads, query.shape[0]), torch.float32)
        check_used_lengths(seqused_k, batch)
    output = flash_output(query, key.shape[2], dropout_p) if sequences is None else preserving(query)
    debug_shape = (batch, heads, round_up(max_q, 128), round_up(max_k, 128)) if return_debug_mask else (0,)
    state, unused = contiguous(query, (2,), torch.uint64), contiguous(query, (), torch.uint64)
    return output, logsumexp, state, unused, contiguous(query, debug_shape)


def check_flash_launch(batch: Size, heads: Size, dropout_p: float) -> None:
    require_capability((8, 0), "flash attention")
    require(dropout_p < 1, "dropout_p must be below 1, but is {}", dropout_p)
    at_most(batch, GRID_YZ, "flash attention's batch size")
    at_most(heads, GRID_YZ, "flash attention's number of heads")


def limit_flash_lengths(queries: Size, keys: Size, sequences: Size | None = None) -> None:
    most = INT32_MAX - 128 * sequences if type(sequences) is int else whole_blocks(128)  # each is rounded up
    for length in (queries, keys):
        at_most(length, most, "the length of flash attention's sequences")


def require_aligned_rows(*operands: TensorSpec) -> None:
    """The kernel loads 16 bytes at a time, and eager does not check: a GPU ends with "misaligned address"."""
    for x in operands if current_target().is_named else ():
        rows = [(size <= 1) | eq(step % 8, 0) for size, step in zip(x.shape[:-1], x.stride, strict=False)]
        require(all_of([eq(x.storage_offset % 8, 0), *rows]), "flash attention needs rows aligned to 16 bytes")


def flash_output(query: TensorSpec, key_heads: Size, dropout_p: float) -> TensorSpec:
    batch, length, heads, width = query.shape
    if length != 1 or heads == key_heads or dropout_p or not is_static((*query.shape, key_heads), query.stride):
        return preserving(query)
    # For one query the kernel treats each group of heads as a sequence, and reshapes back.
    grouped = swap_heads(reshaped(query, (batch, key_heads, heads // key_heads, width)))
    return reshaped(swap_heads(preserving(grouped)), query.shape)


@rule("_flash_attention_forward_no_dropout_inplace", dtypes=FLASH)
def flash_attention_forward_in_place(out: TensorSpec, query: TensorSpec, *arguments: Any) -> TensorSpec:
    dropout_p = arguments[6]
    require(dropout_p == 0, "dropout_p must be 0, but is {}", dropout_p)
    logsumexp = flash_attention_forward(query, *arguments)[1]
    same_dtype(out, query)
    require_shape(out, query.shape, "out")
    require_unit_strides(out=out)
    return logsumexp


@rule("_scaled_dot_product_flash_attention_backward", dtypes=FLASH, devices=seeds_anywhere)
def scaled_dot_product_flash_attention_backward(
    grad_out: TensorSpec, query: TensorSpec, key: TensorSpec, value: TensorSpec, out: TensorSpec, *arguments: Any
) -> tuple[TensorSpec, ...]:
    grad_out, query, key, value, out = map(swap_heads, (grad_out, query, key, value, out))
    return tuple(map(swap_heads, flash_attention_backward(grad_out, query, key, value, out, *arguments)))


@rule("_flash_attention_backward", dtypes=FLASH)
def flash_attention_backward(
    grad_out: TensorSpec,
    query: TensorSpec,
    key: TensorSpec,
    value: TensorSpec,
    out: TensorSpec,
    logsumexp: TensorSpec,
    cum_seq_q: Maybe,
    cum_seq_k: Maybe,
    max_q: Size,
    max_k: Size,
    dropout_p: float,
    *options: Any,
) -> Gradients:
    if any(grad_logsumexp is not None for grad_logsumexp in options[6:]):
        raise UnsupportedOp("only FlashAttention 4 takes grad_logsumexp, and it has no rule")
    sequences, width = packed_batch(cum_seq_q, cum_seq_k), query.shape[-1:]
    _check_operands(query, key, value, sequences, None)
    check_flash_launch(query.shape[0] if sequences is None else sequences, query.shape[-2], 0)
    if has_little_shared_memory(current_target()):
        reason = "this GPU has too little shared memory for flash attention's backward at a width of {}"
        require(fits_small_backward(width[0], dropout_p), reason, *width)
    same_dtype(query, grad_out, out)
    require_shape(grad_out, query.shape, "grad_out")
    require_shape(out, query.shape, "out")
    require_dtype(logsumexp, torch.float32, "logsumexp")
    return preserving(query), preserving(key), preserving(value)


def _check_operands(
    query: TensorSpec, key: TensorSpec, value: TensorSpec, sequences: Size | None, block_table: Maybe
) -> None:
    same_dtype(query, key, value)
    is_paged = sequences is not None and block_table is not None
    *_, heads, width = sizes(query, 4 if sequences is None else 3, "query")
    *_, key_heads, key_width = sizes(key, 4 if sequences is None or is_paged else 3, "key")
    require_shape(value, key.shape, "value")
    require_unit_strides(query=query, key=key, value=value)
    require_groups(heads, key_heads, "key")
    limit_flash_lengths(query.shape[-3], key.shape[-3], sequences)
    if type(heads) is int and type(key_heads) is int and key_heads:  # a lone query's heads become its sequence
        at_most(heads // key_heads, whole_blocks(128), "the number of flash attention's heads for each of the key's")
    require_aligned_rows(query, key, value)
    width = require_equal(width, key_width, "the widths of query and key")
    reason = "the width must be a multiple of 8 up to {}, but is {}"
    require(eq(width % 8, 0) & (width <= MAX_FLASH_HEAD_SIZE), reason, MAX_FLASH_HEAD_SIZE, width)
    if sequences is None:
        require_equal(query.shape[0], key.shape[0], "batch sizes")
    elif block_table is not None:
        check_block_table(block_table, sequences)
        require(eq(key.shape[1] % 256, 0), "the page size must be a multiple of 256, but is {}", key.shape[1])


@scratch("_scaled_dot_product_flash_attention_backward.*")
def flash_backward_scratch(call: KernelCall, a: Any) -> None:
    batch, heads, length, width = a.query.shape
    call.contiguous(by_token(a.grad_out))
    call.contiguous(by_token(a.out))
    call.results()
    rows = batch * heads * rounded_up(length, 128)
    call.scratch(4 * rows)
    call.scratch(4 * rows * rounded_up(width, 32 if known(width <= 128) else 64))  # the query's gradient, in float32
    if a.key.shape[1] != heads:
        for _ in "kv":
            call.temporary(a.key.replace(shape=(batch, heads, *a.key.shape[2:])))


describe("_scaled_dot_product_flash_attention", autocast="lower")
describe("_scaled_dot_product_flash_attention.*", flops=partial(attention_flops, length_at=-2, products=FORWARD))
describe(
    "_scaled_dot_product_flash_attention_backward", flops=partial(attention_flops, length_at=-2, products=BACKWARD)
)
describe(
    "_flash_attention_forward.* _flash_attention_forward_no_dropout_inplace",
    flops=partial(attention_flops, length_at=-3, products=FORWARD),
)
describe("_flash_attention_backward", flops=partial(attention_flops, length_at=-3, products=BACKWARD))
