"""`scaled_dot_product_attention`, its math kernel, and the CPU's flash kernel."""

from __future__ import annotations

from functools import partial
from typing import Any, NoReturn

import torch

from meta_kernels.core import (
    FLOAT,
    NO_KERNEL,
    ByDevice,
    Shape,
    TensorSpec,
    Truth,
    all_of,
    broadcast_shapes,
    check_dtype,
    contiguous,
    cpu_scalar,
    dense,
    describe,
    dtype_name,
    eq,
    fail,
    known,
    limits,
    negate,
    preserving,
    product,
    refuse_devices,
    replaced,
    require,
    require_dtype,
    require_equal,
    require_expandable,
    require_shape,
    rule,
    same_dtype,
    sizes,
    suggested,
    to_accumulator,
    view_of,
)
from meta_kernels.core.kernel_limits import at_most, whole_blocks
from meta_kernels.core.target import SINCE_2_14
from meta_kernels.rules.attention.choice import as_batch_of_one, attention_backend, head_alignment
from meta_kernels.rules.attention.cudnn import scaled_dot_product_cudnn_attention
from meta_kernels.rules.attention.efficient import check_efficient_launch
from meta_kernels.rules.attention.flash import (
    check_flash_launch,
    flash_output,
    limit_flash_lengths,
    require_aligned_rows,
)
from meta_kernels.rules.attention.operands import (
    BACKWARD,
    FORWARD,
    SWAP_HEADS,
    attention_flops,
    require_groups,
    swap_heads,
)
from meta_kernels.rules.common import limit_blas, round_up

_CPU_ONLY = ByDevice(cpu=FLOAT, cuda=NO_KERNEL)


@rule("scaled_dot_product_attention", devices=cpu_scalar("attn_mask"))
def scaled_dot_product_attention(
    query: TensorSpec,
    key: TensorSpec,
    value: TensorSpec,
    attn_mask: TensorSpec | None,
    dropout_p: float,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
) -> TensorSpec:
    dtype = same_dtype(query, key, value)
    for name, x in (("query", query), ("key", key), ("value", value)):
        require(len(x.shape) >= 2, "{} must have at least 2 dimensions, but has {}", name, len(x.shape))
    if attn_mask is not None and attn_mask.dtype not in (torch.bool, torch.float32, dtype):
        fail("attn_mask must be bool, float32 or of the query's dtype, but is {}", dtype_name(attn_mask.dtype))
    require(not (SINCE_2_14 and is_causal) or attn_mask is None, "attn_mask cannot be given with is_causal")
    if 0 in value.shape or query.shape[-2] == 0:
        return contiguous(query, (*query.shape[:-1], value.shape[-1]))
    if batched := as_batch_of_one(query, key, value, attn_mask):
        output = scaled_dot_product_attention(*batched, dropout_p, is_causal, scale, enable_gqa)
        return view_of(output, output.shape[1:], output.stride[1:])
    backend = attention_backend(query, key, value, attn_mask, dropout_p, is_causal, enable_gqa)
    if backend == "math":
        return contiguous(query, _math_shape(query, key, value, attn_mask, dropout_p, is_causal, enable_gqa))
    if not query.is_cuda:
        _check_cpu_lengths(key, value, attn_mask)
        return preserving(query)
    require_equal(key.shape[2], value.shape[2], "the lengths of key and value")
    if backend == "flash":
        if known(eq(query.shape[3] % 8, 0)):  # or else padding copies them
            require_aligned_rows(query, key, value)
        return _padded_flash_output(query, key, dropout_p)
    if backend == "cudnn":
        if attn_mask is not None and not attn_mask.is_cuda:
            refuse_devices(("query", query), ("attn_mask", attn_mask))
        return scaled_dot_product_cudnn_attention(query, key, value, attn_mask, False, dropout_p)[0]  # type: ignore[no-any-return]
    check_efficient_launch(swap_heads(query), swap_heads(key), swap_heads(value), dropout_p, is_chunked=True)
    if attn_mask is not None:
        require_expandable(attn_mask.shape, (*query.shape[:3], key.shape[2]), "attn_mask")
        if attn_mask.dtype is not torch.bool:
            same_dtype(query, attn_mask)
            if not known(is_aligned := eq(attn_mask.storage_offset % head_alignment(dtype), 0)):
                require(
                    is_aligned | negate(has_aligned_rows(attn_mask)), "attn_mask must start on a multiple of 16 bytes"
                )
    return dense(query, (*query.shape[:3], value.shape[3]), SWAP_HEADS)


def has_aligned_rows(mask: TensorSpec) -> Truth:
    """Eager pads any other mask for the efficient kernel."""
    return all_of([eq(mask.stride[-1], 1), *[eq(step % 8, 0) for step in mask.stride[:-1]]])


def _padded_flash_output(query: TensorSpec, key: TensorSpec, dropout_p: float) -> TensorSpec:
    """The kernel needs a width that is a multiple of 8, so eager pads the operands and slices the result."""
    width = query.shape[3]
    padded = query if eq(width % 8, 0) else suggested(query, (*query.shape[:3], round_up(width, 8)))
    check_flash_launch(query.shape[0], (key if query.shape[2] == 1 and not dropout_p else query).shape[1], dropout_p)
    limit_flash_lengths(query.shape[2], key.shape[2])
    output = swap_heads(flash_output(swap_heads(padded), key.shape[1], dropout_p))
    return output if padded is query else view_of(output, query.shape, output.stride)


def _math_shape(
    query: TensorSpec,
    key: TensorSpec,
    value: TensorSpec,
    mask: TensorSpec | None,
    dropout_p: float,
    is_causal: bool,
    enable_gqa: bool,
) -> Shape:
    require(not is_causal or mask is None, "attn_mask cannot be given with is_causal")
    key_shape, value_shape = key.shape, value.shape
    if enable_gqa:
        key_shape, value_shape = _with_heads_of(query, key, "key"), _with_heads_of(query, value, "value")
    require_equal(query.shape[-1], key_shape[-1], "the widths of query and key")
    batch = broadcast_shapes(query.shape[:-2], key_shape[:-2])
    if mask is not None:
        require_expandable(mask.shape, (*batch, query.shape[-2], key_shape[-2]), "attn_mask")
    check_dtype(query.dtype, query.device, FLOAT)
    require(dropout_p <= 1, "dropout_p cannot be above 1, but is {}", dropout_p)
    require_equal(key_shape[-2], value_shape[-2], "the lengths of key and value")
    return (*broadcast_shapes(batch, value_shape[:-2]), query.shape[-2], value_shape[-1])


def _with_heads_of(query: TensorSpec, x: TensorSpec, name: str) -> Shape:
    require(min(len(query.shape), len(x.shape)) >= 3, "enable_gqa needs a dimension of heads", like=IndexError)
    require_groups(query.shape[-3], x.shape[-3], name)
    return replaced(x.shape, len(x.shape) - 3, query.shape[-3])


@rule("_scaled_dot_product_flash_attention_for_cpu", dtypes=_CPU_ONLY)
def flash_attention_for_cpu(
    query: TensorSpec,
    key: TensorSpec,
    value: TensorSpec,
    dropout_p: float,
    is_causal: bool,
    attn_mask: TensorSpec | None,
    scale: float | None,
) -> tuple[TensorSpec, TensorSpec]:
    _check_cpu_flash(query, key, value, attn_mask)
    require(dropout_p == 0, "the CPU kernel has no dropout, but dropout_p is {}", dropout_p)
    return preserving(query), dense(query, query.shape[:3], (0, 2, 1), to_accumulator(query.dtype))


@rule("_scaled_dot_product_flash_attention_for_cpu_backward", dtypes=_CPU_ONLY)
def flash_attention_for_cpu_backward(
    grad_out: TensorSpec,
    query: TensorSpec,
    key: TensorSpec,
    value: TensorSpec,
    out: TensorSpec,
    logsumexp: TensorSpec,
    dropout_p: float,
    is_causal: bool,
    attn_mask: TensorSpec | None,
    scale: float | None,
) -> tuple[TensorSpec, TensorSpec, TensorSpec]:
    _check_cpu_flash(query, key, value, attn_mask)
    same_dtype(query, grad_out, out)
    require_shape(grad_out, query.shape, "grad_out")
    require_shape(out, query.shape, "out")
    require_shape(logsumexp, query.shape[:3], "logsumexp")
    require_dtype(logsumexp, to_accumulator(query.dtype), "logsumexp")
    return dense(query, query.shape, SWAP_HEADS), dense(key, key.shape, SWAP_HEADS), dense(key, value.shape, SWAP_HEADS)


def _check_cpu_flash(query: TensorSpec, key: TensorSpec, value: TensorSpec, mask: TensorSpec | None) -> None:
    batch, heads, length, width = sizes(query, 4, "query")
    dtype = same_dtype(query, key, value)
    for name, x in (("key", key), ("value", value)):
        own_batch, own_heads, _, own_width = sizes(x, 4, name)
        require_equal(own_batch, batch, "batch sizes")
        require_equal(own_width, width, "head sizes")
        if own_heads != heads:
            _with_heads_of(query, x, name)
    _check_cpu_lengths(key, value, mask)
    if mask is not None:
        require(mask.dtype in (dtype, torch.float32), "attn_mask must be float32 or of the query's dtype")
        require(len(mask.shape) in (2, 4), "attn_mask must have rank 2 or 4, but has rank {}", len(mask.shape))
        require_expandable(mask.shape, (batch, heads, length, key.shape[2]), "attn_mask")


def _check_cpu_lengths(key: TensorSpec, value: TensorSpec, mask: TensorSpec | None) -> None:
    """The kernel checks nothing, and reads as many keys as there are values."""
    keys, values = key.shape[2], value.shape[2]
    if keys != values:
        require(values <= keys, "there are {} values, but only {} keys", values, keys)
        if mask is not None:
            require_expandable(mask.shape[-1:], (values,), "a row of attn_mask")


@rule("_scaled_dot_product_fused_attention_overrideable", "_scaled_dot_product_fused_attention_overrideable_backward")
def overrideable_attention(*arguments: Any) -> NoReturn:
    fail("the op is a hook for other backends, and has no CPU or CUDA kernel", like=NotImplementedError)


@limits("scaled_dot_product_attention")
def attention_limits(result: Any, query: TensorSpec, key: TensorSpec, value: TensorSpec, *options: Any) -> None:
    """These bind only the math kernel, as the others have tighter ones."""
    limit_blas(product(query.shape[:-2]), *query.shape[-2:], value.shape[-1])
    at_most(key.shape[-2], whole_blocks(1024), "the number of keys")


describe("scaled_dot_product_attention", autocast="lower")
describe("_scaled_dot_product_flash_attention_for_cpu", flops=partial(attention_flops, length_at=-2, products=FORWARD))
describe(
    "_scaled_dot_product_flash_attention_for_cpu_backward",
    flops=partial(attention_flops, length_at=-2, products=BACKWARD),
)
