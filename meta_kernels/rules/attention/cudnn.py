"""cuDNN's attention. It takes (batch, heads, length, width), or packed (tokens, heads, width)."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from meta_kernels.core import (
    Size,
    TensorSpec,
    contiguous,
    dense,
    describe,
    eq,
    preserving,
    product,
    require,
    require_equal,
    require_expandable,
    require_shape,
    rule,
    same_dtype,
    scratch,
    sizes,
    view_of,
)
from meta_kernels.core.kernel_calls import KernelCall
from meta_kernels.core.kernel_limits import require_capability
from meta_kernels.core.ordering import nesting
from meta_kernels.core.target import SINCE_2_14
from meta_kernels.rules.attention.flash import FLASH
from meta_kernels.rules.attention.operands import (
    BACKWARD,
    FORWARD,
    attention_flops,
    check_block_table,
    check_used_lengths,
    packed_batch,
    require_groups,
    require_unit_strides,
)
from meta_kernels.rules.common import Maybe, is_power_of_two, require_multiple


@rule("_scaled_dot_product_cudnn_attention", dtypes=FLASH)
def scaled_dot_product_cudnn_attention(
    query: TensorSpec, key: TensorSpec, value: TensorSpec, attn_bias: Maybe, *options: Any
) -> tuple[Any, ...]:
    lengths = sizes(query, 4, "query")[2], sizes(key, 4, "key")[2]
    return cudnn_attention_forward(query, key, value, attn_bias, None, None, *lengths, *options)


@rule("_cudnn_attention_forward", dtypes=FLASH)
def cudnn_attention_forward(
    query: TensorSpec,
    key: TensorSpec,
    value: TensorSpec,
    attn_bias: Maybe,
    cum_seq_q: Maybe,
    cum_seq_k: Maybe,
    max_q: Size,
    max_k: Size,
    compute_log_sumexp: bool,
    dropout_p: float,
    is_causal: bool = False,
    return_debug_mask: bool = False,
    scale: float | None = None,
    seqused_k: Maybe = None,
    block_table: Maybe = None,
) -> tuple[Any, ...]:
    require(dropout_p < 1, "dropout_p must be below 1, but is {}", dropout_p)
    sequences = packed_batch(cum_seq_q, cum_seq_k if block_table is None else cum_seq_q)
    if sequences is None:
        require(seqused_k is None and block_table is None, "seqused_k and block_table need packed sequences")
    else:
        check_used_lengths(seqused_k, sequences)
        if block_table is not None:
            require(seqused_k is not None, "block_table needs seqused_k")
            check_block_table(block_table, sequences)
            key, value = _page(key, "key"), _page(value, "value")
    _check_operands(query, key, value, attn_bias, sequences)
    if sequences is None:
        output = _in_order_of(query, value.shape[3])
        logsumexp = contiguous(query, (*query.shape[:3], 1), torch.float32)
    else:
        output = contiguous(query, (*query.shape[:2], value.shape[2]))
        tokens, heads, _ = query.shape
        logsumexp = contiguous(query, (heads, tokens) if SINCE_2_14 else (tokens, heads, 1), torch.float32)
    seed = contiguous(query, (), torch.int64)
    return output, logsumexp if compute_log_sumexp else None, cum_seq_q, cum_seq_k, max_q, max_k, seed, seed, None


@rule("_cudnn_attention_forward_no_dropout_inplace", dtypes=FLASH)
def cudnn_attention_forward_in_place(
    out: TensorSpec, query: TensorSpec, key: TensorSpec, value: TensorSpec, *arguments: Any
) -> Any:
    *lengths, is_causal, scale, seqused_k, block_table = arguments
    options: list[Any] = [*lengths, True, 0.0, is_causal, False, scale, seqused_k, block_table]
    results = cudnn_attention_forward(query, key, value, None, *options)
    same_dtype(out, query)
    require_shape(out, results[0].shape, "out")
    require_unit_strides(out=out)
    for step in (out.storage_offset, *out.stride[:2]):
        require_multiple(step, 8, "the offset of each row of out")
    return results[1]


@rule("_scaled_dot_product_cudnn_attention_backward", "_cudnn_attention_backward", dtypes=FLASH)
def cudnn_attention_backward(
    grad_out: TensorSpec,
    query: TensorSpec,
    key: TensorSpec,
    value: TensorSpec,
    out: TensorSpec,
    logsumexp: TensorSpec,
    philox_seed: TensorSpec,
    philox_offset: TensorSpec,
    attn_bias: Maybe,
    cum_seq_q: Maybe,
    cum_seq_k: Maybe,
    *options: Any,
) -> tuple[TensorSpec, TensorSpec, TensorSpec]:
    _check_operands(query, key, value, attn_bias, packed_batch(cum_seq_q, cum_seq_k))
    same_dtype(query, grad_out, out)
    for name, x in (("grad_out", grad_out), ("out", out)):
        require_shape(x, (*query.shape[:-1], value.shape[-1]), name)
    return preserving(query), preserving(key), preserving(value)


def _page(x: TensorSpec, name: str) -> TensorSpec:
    """One page of a cache, which is laid out as packed sequences are."""
    _, length, *_ = sizes(x, 4, name)
    require(is_power_of_two(length), "the page size must be a power of two, but is {}", length)
    return view_of(x, x.shape[1:], x.stride[1:])


def _in_order_of(query: TensorSpec, width: Size) -> TensorSpec:
    """A dense result of another width. Dimensions that are expanded in the query go outermost."""
    if eq(width, query.shape[3]):
        return preserving(query)
    stride = query.stride
    strided = nesting(query) or sorted([dim for dim in range(4) if stride[dim] != 0], key=stride.__getitem__)[::-1]
    expanded = [dim for dim in (3, 2, 1, 0) if dim not in strided]
    return dense(query, (*query.shape[:3], width), (*expanded, *strided))


def _check_operands(query: TensorSpec, key: TensorSpec, value: TensorSpec, bias: Maybe, sequences: Size | None) -> None:
    require_capability((8, 0), "cuDNN attention")
    same_dtype(query, key, value)
    for name, x in (("query", query), ("key", key), ("value", value)):
        width = sizes(x, 4 if sequences is None else 3, name)[-1]
        require(eq(width % 8, 0), "the width of {} must be a multiple of 8, but is {}", name, width)
        require_groups(query.shape[1], x.shape[1], name)
    require_unit_strides(query=query, key=key, value=value)
    require_equal(query.shape[-1], key.shape[-1], "the widths of query and key")
    require_equal(key.shape[0], value.shape[0], "the leading sizes of key and value")
    if sequences is None:
        require_equal(query.shape[0], key.shape[0], "batch sizes")
        require_equal(key.shape[2], value.shape[2], "the lengths of key and value")
        if bias is not None:
            require(2 <= len(bias.shape) <= 4, "attn_bias must have rank 2 to 4, but has rank {}", len(bias.shape))
            heads = query.shape[1] if len(bias.shape) == 4 else 1
            require_expandable(bias.shape, (query.shape[0], heads, query.shape[2], key.shape[2]), "attn_bias")


@scratch("_scaled_dot_product_cudnn_attention.*")
def cudnn_scratch(call: KernelCall, a: Any) -> None:
    call.results()
    call.briefly(256)


@scratch("_scaled_dot_product_cudnn_attention_backward.*")
def cudnn_backward_scratch(call: KernelCall, a: Any) -> None:
    """The workspace holds the query's gradient and a sum for each row in float32, and every head's key gradients."""
    call.results()
    if a.grad_out.stride != a.out.stride:
        call.temporary(a.grad_out)
    batch, heads, _, width = a.query.shape
    workspace = 256 + 4 * product(a.query.shape[:3]) * (width + 1)
    if a.key.shape[1] != heads:
        workspace += batch * heads * a.key.shape[2] * (width + a.value.shape[3]) * a.key.dtype.itemsize
    call.scratch(workspace)


describe(
    """
    _scaled_dot_product_cudnn_attention _cudnn_attention_forward.* _cudnn_attention_forward_no_dropout_inplace
""",
    flops=partial(attention_flops, length_at=-2, products=FORWARD),
)
describe(
    "_scaled_dot_product_cudnn_attention_backward _cudnn_attention_backward",
    flops=partial(attention_flops, length_at=-2, products=BACKWARD),
)
