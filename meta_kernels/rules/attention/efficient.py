"""Memory-efficient attention on CUDA. The kernel takes (batch, length, heads, width)."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from meta_kernels.core import (
    CPU,
    HALF,
    NO_KERNEL,
    ByDevice,
    Size,
    TensorSpec,
    all_of,
    ceil_div,
    contiguous,
    current_target,
    describe,
    eq,
    fail,
    implies,
    known,
    make,
    maximum,
    minimum,
    require,
    require_dtype,
    require_equal,
    require_shape,
    rule,
    same_dtype,
    scratch,
    sizes,
    view_of,
)
from meta_kernels.core.kernel_calls import KernelCall, at_least, rounded_up
from meta_kernels.core.kernel_limits import GRID_YZ, INT32_MAX, at_most, require_capability, whole_blocks
from meta_kernels.core.target import SINCE_2_14, SINCE_2_15
from meta_kernels.rules.attention.choice import EFFICIENT_DTYPES, head_alignment
from meta_kernels.rules.attention.operands import (
    BACKWARD,
    FORWARD,
    attention_flops,
    by_token,
    packed_batch,
    require_groups,
    require_unit_strides,
    seeds_anywhere,
    swap_heads,
)
from meta_kernels.rules.common import Maybe, require_contiguous, round_up

EFFICIENT = ByDevice(cpu=NO_KERNEL, cuda=EFFICIENT_DTYPES)

_MOST_BLOCKS = INT32_MAX if SINCE_2_15 else GRID_YZ  # for the batch, and for the heads
_LARGE_SHARED_MEMORY = 160 * 1024
_SPLIT_BLOCKS = 200  # the efficient kernel splits keys among blocks until there are this many


@rule("_scaled_dot_product_efficient_attention", dtypes=EFFICIENT)
def scaled_dot_product_efficient_attention(
    query: TensorSpec,
    key: TensorSpec,
    value: TensorSpec,
    attn_bias: Maybe,
    compute_log_sumexp: bool,
    dropout_p: float,
    is_causal: bool,
    scale: float | None,
) -> tuple[Maybe, ...]:
    query, key, value = swap_heads(query, "query"), swap_heads(key, "key"), swap_heads(value, "value")
    options = dropout_p, int(is_causal), compute_log_sumexp
    output, logsumexp, seed, offset, _, _ = efficient_attention_forward(
        query, key, value, attn_bias, None, None, None, None, *options, is_chunked=True
    )
    is_cut = not compute_log_sumexp and known(query.shape[0] > _MOST_BLOCKS)  # the pieces' empty ones are not joined
    return swap_heads(output), None if is_cut else logsumexp, seed, offset


@rule("_efficient_attention_forward", dtypes=EFFICIENT)
def efficient_attention_forward(
    query: TensorSpec,
    key: TensorSpec,
    value: TensorSpec,
    bias: Maybe,
    cu_seqlens_q: Maybe,
    cu_seqlens_k: Maybe,
    max_seqlen_q: Size | None,
    max_seqlen_k: Size | None,
    dropout_p: float,
    custom_mask_type: int,
    compute_log_sumexp: bool,
    scale: float | None = None,
    seqlen_k: Maybe = None,
    window_size: int | None = None,
    is_chunked: bool = False,
) -> tuple[TensorSpec, TensorSpec, TensorSpec, TensorSpec, Size, Size]:
    sequences = packed_batch(cu_seqlens_q, cu_seqlens_k)
    _check_operands(query, key, value, bias, sequences, custom_mask_type)
    longest = None if sequences is None else max_seqlen_q
    check_efficient_launch(query, key, value, dropout_p, is_chunked=is_chunked, longest=longest)
    if seqlen_k is not None:
        require_dtype(seqlen_k, torch.int32, "seqlen_k")
    batch, length, heads, _ = query.shape
    output = contiguous(query, (batch, length, heads, value.shape[3]))
    if sequences is not None:
        if max_seqlen_q is None:
            fail("max_seqlen_q is needed with cumulative lengths")
        batch, length = sequences, max_seqlen_q
        at_most(sequences, _MOST_BLOCKS, "the number of efficient attention's sequences")
    padded = round_up(length, 32) if compute_log_sumexp else 0
    logsumexp = contiguous(query, (batch, heads, padded), torch.float32)
    if max_seqlen_k is None:
        max_seqlen_k = key.shape[1] if sequences is None else 0
    # While a CUDA graph is being captured, the seed is always on the GPU.
    seed = make((), (), torch.int64, query.device if SINCE_2_14 and dropout_p == 0 else CPU)
    return output, logsumexp, seed, seed, length, max_seqlen_k


@rule("_scaled_dot_product_efficient_attention_backward", dtypes=EFFICIENT, devices=seeds_anywhere)
def scaled_dot_product_efficient_attention_backward(
    grad_out: TensorSpec,
    query: TensorSpec,
    key: TensorSpec,
    value: TensorSpec,
    attn_bias: Maybe,
    out: TensorSpec,
    logsumexp: TensorSpec,
    philox_seed: TensorSpec,
    philox_offset: TensorSpec,
    dropout_p: float,
    grad_input_mask: tuple[bool, ...],
    is_causal: bool,
    scale: float | None,
) -> tuple[Maybe, ...]:
    grad_out, query, key, value, out = map(swap_heads, (grad_out, query, key, value, out))
    _check_operands(query, key, value, attn_bias, None, int(is_causal))
    check_efficient_launch(query, key, value, dropout_p, is_chunked=True)
    _check_saved(grad_out, query, value, out, logsumexp)
    gradients = [swap_heads(contiguous(x)) for x in (query, key, value)]
    return *gradients, _bias_gradient(attn_bias) if grad_input_mask[3] else None


@rule("_efficient_attention_backward", dtypes=EFFICIENT, devices=seeds_anywhere)
def efficient_attention_backward(
    grad_out: TensorSpec,
    query: TensorSpec,
    key: TensorSpec,
    value: TensorSpec,
    bias: Maybe,
    out: TensorSpec,
    cu_seqlens_q: Maybe,
    cu_seqlens_k: Maybe,
    max_seqlen_q: Size,
    max_seqlen_k: Size,
    logsumexp: TensorSpec,
    dropout_p: float,
    philox_seed: TensorSpec,
    philox_offset: TensorSpec,
    custom_mask_type: int,
    bias_requires_grad: bool,
    scale: float | None,
    num_splits_key: int | None,
    window_size: int | None,
    shared_storage_dqdkdv: bool,
) -> tuple[Maybe, ...]:
    sequences = packed_batch(cu_seqlens_q, cu_seqlens_k)
    _check_operands(query, key, value, bias, sequences, custom_mask_type)
    check_efficient_launch(query, key, value, dropout_p, is_chunked=False)
    _check_saved(grad_out, query, value, out, logsumexp)
    if sequences is not None:
        for name, longest, x in (("max_seqlen_q", max_seqlen_q, query), ("max_seqlen_k", max_seqlen_k, key)):
            require((longest > 0) & (longest <= x.shape[1]), "{} must be from 1 to {}", name, x.shape[1])
    gradients = [contiguous(x) for x in (query, key, value)]
    if shared_storage_dqdkdv:
        require_shape(value, query.shape, "value, to share its gradient's storage,")
        stride = contiguous(query, (*query.shape[:2], 3, *query.shape[2:])).stride
        gradients = [view_of(gradients[0], query.shape, stride[:2] + stride[3:], at * stride[2]) for at in range(3)]
    return *gradients, _bias_gradient(bias) if bias_requires_grad else None


@rule("_fill_mem_eff_dropout_mask_", dtypes=ByDevice(cpu=NO_KERNEL, cuda=frozenset({torch.float32})))
def fill_dropout_mask(self: TensorSpec, *options: Any) -> TensorSpec:
    batch, heads, queries, _ = sizes(self, 4, "self")
    at_most(batch, INT32_MAX, "the mask's batch size")
    at_most(heads, GRID_YZ, "the mask's number of heads")
    at_most(queries, 1024, "the mask's number of queries, which have a thread each,")
    require_contiguous(self, "self")
    return self


def _bias_gradient(bias: Maybe) -> TensorSpec:
    """Its rows are padded to a multiple of 16."""
    if bias is None:
        fail("the gradient of the bias was asked for, but there is none")
    padded = contiguous(bias, (*bias.shape[:-1], round_up(bias.shape[-1], 16)))
    return view_of(padded, bias.shape, padded.stride)


def _check_operands(
    query: TensorSpec, key: TensorSpec, value: TensorSpec, bias: Maybe, sequences: Size | None, mask_type: int
) -> None:
    same_dtype(query, key, value, bias)
    batch, length, heads, width = sizes(query, 4, "query")
    _, key_length, key_heads, _ = sizes(key, 4, "key")
    if SINCE_2_14:
        require_groups(heads, key_heads, "key")
    require_shape(key, (batch, key_length, key_heads if SINCE_2_14 else heads, width), "key")
    require_shape(value, (batch, key_length, key_heads, sizes(value, 4, "value")[3]), "value")
    require_unit_strides(query=query, key=key, value=value)
    require(0 <= mask_type <= 2, "custom_mask_type must be 0, 1 or 2, but is {}", mask_type)
    if sequences is not None:
        require(eq(batch, 1), "packed sequences need a batch size of 1, but it is {}", batch)
    if bias is not None:
        require_shape(bias, (batch, heads, length, key_length), "the bias")
        require_unit_strides(bias=bias)
        alignment = head_alignment(bias.dtype)
        require_aligned(bias, "the bias", ())
        for size, stride in zip(bias.shape[:3], bias.stride, strict=False):
            reason = "the strides of the bias must be multiples of {}, but are {}"
            require((size <= 1) | eq(stride % alignment, 0), reason, alignment, bias.stride)


def check_efficient_launch(
    query: TensorSpec,
    key: TensorSpec,
    value: TensorSpec,
    dropout_p: float,
    *,
    is_chunked: bool,
    longest: Size | None = None,
) -> None:
    """`is_chunked` is for the op that cuts a large batch into several launches, which cannot share a seed.

    `longest` is the length of the longest query among packed sequences.
    """
    if query.dtype is torch.bfloat16:
        require_capability((8, 0), "efficient attention in bfloat16")
    if _has_only_aligned_kernels():
        for name, x in (("query", query), ("key", key)):
            require_aligned(x, name, x.stride[1:3])
    else:  # a kernel is picked by the pointers, and then checks the strides
        step = head_alignment(query.dtype)
        is_picked = all_of([eq(n % step, 0) for x in (query, key, value) for n in (x.storage_offset, x.shape[3])])
        is_aligned = all_of([eq(n % step, 0) for x in (query, key) for n in x.stride[1:3]])
        require(implies(is_picked, is_aligned), "the strides of query and key must be multiples of {}", step)
    if dropout_p or not is_chunked:
        at_most(query.shape[0], _MOST_BLOCKS, "efficient attention's batch size" + ", with dropout," * is_chunked)
    at_most(query.shape[2], _MOST_BLOCKS, "efficient attention's number of heads")
    at_most(
        query.shape[1] if longest is None else longest, whole_blocks(64), "the number of efficient attention's queries"
    )
    for x in (query, key, value):
        at_most(x.stride[1], INT32_MAX, "the stride of efficient attention's rows")
        at_most(x.stride[2], INT32_MAX, "the stride of efficient attention's heads")
    if SINCE_2_15:
        at_most(query.shape[2] * value.shape[3], INT32_MAX, "the stride of the rows of efficient attention's result")
    at_most(value.shape[3], 65_536, "efficient attention's width of a value")


def _has_only_aligned_kernels() -> bool:
    return current_target().capability >= (8, 0)


def require_aligned(x: TensorSpec, name: str, strides: tuple[Size, ...]) -> None:
    alignment = head_alignment(x.dtype)
    for step in (x.storage_offset, *strides):
        require(eq(step % alignment, 0), "the offset and strides of {} must be multiples of {}", name, alignment)


def _check_saved(
    grad_out: TensorSpec, query: TensorSpec, value: TensorSpec, out: TensorSpec, logsumexp: TensorSpec
) -> None:
    same_dtype(query, grad_out, out)
    for name, x in (("grad_out", grad_out), ("out", out)):
        require_shape(x, (*query.shape[:3], value.shape[3]), name)
    require_dtype(logsumexp, torch.float32, "logsumexp")
    require_equal(sizes(logsumexp, 3, "logsumexp")[1], query.shape[2], "the heads of logsumexp and query")


@scratch("_scaled_dot_product_efficient_attention.*")
def efficient_scratch(call: KernelCall, a: Any) -> None:
    call.results()
    if a.query.dtype in HALF:
        call.scratch(at_least(a.value.shape[-1], 129) * 4 * call.outputs[0].numel())


@scratch("_scaled_dot_product_efficient_attention_backward.*")
def efficient_backward_scratch(call: KernelCall, a: Any) -> None:
    (batch, heads, length, width), (*_, keys, value_width) = a.query.shape, a.value.shape
    gradient = call.packed(by_token(a.grad_out_))
    call.results(0, 1, 2)
    call.result_of_size(3, batch * heads * length * rounded_up(keys, 16) * a.query.dtype.itemsize)
    is_half, widest = a.query.dtype in HALF, maximum(width, value_width)
    if not is_half:  # each row's sum of output times gradient
        terms, sums = call.temporary(gradient), call.scratch(4 * batch * heads * length)
        call.scratch(4 * batch * heads * length)
        call.free(terms, sums)
    else:
        call.scratch(4 * batch * heads * length)
    rows, columns = _tile(call, widest, is_half)
    workspace = ceil_div(length, rows) * ceil_div(width, columns) * (4 * rows * columns + 16)
    if is_half and not known(widest <= columns):  # the gradients of keys and values do not fit in registers
        splits = minimum(ceil_div(keys, columns), maximum(_SPLIT_BLOCKS // (batch * heads), 1))
        workspace += 4 * splits * columns * (rounded_up(width, rows) + rounded_up(value_width, rows))
    call.scratch(batch * heads * workspace)


def _tile(call: KernelCall, width: Size, is_half: bool) -> tuple[int, int]:
    """The queries and keys that a block of the efficient kernel's backward takes."""
    if known(width <= 64):
        return 64, 64
    if call.target.shared_memory < _LARGE_SHARED_MEMORY:
        return 64, 64
    return (128, 128) if is_half and known(width <= 128) else (128, 64)


describe("_scaled_dot_product_efficient_attention", flops=partial(attention_flops, length_at=-2, products=FORWARD))
describe(
    "_scaled_dot_product_efficient_attention_backward", flops=partial(attention_flops, length_at=-2, products=BACKWARD)
)
describe("_efficient_attention_forward.*", flops=partial(attention_flops, length_at=-3, products=FORWARD))
describe("_efficient_attention_backward", flops=partial(attention_flops, length_at=-3, products=BACKWARD))
