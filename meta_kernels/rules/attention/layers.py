"""The fused inference paths of `nn.MultiheadAttention` and `nn.TransformerEncoderLayer`."""

from __future__ import annotations

from typing import Any, NoReturn

import torch

from meta_kernels.core import (
    FLOAT,
    Size,
    TensorSpec,
    apply,
    check_dtype,
    contiguous,
    definition,
    eq,
    fail,
    limits,
    preserving,
    product,
    require,
    require_equal,
    require_expandable,
    require_shape,
    rule,
    same_dtype,
    sizes,
    view_of,
)
from meta_kernels.rules.common import Maybe, limit_blas
from meta_kernels.rules.norms.layer import layer_norm


@rule("_transform_bias_rescale_qkv", dtypes=FLOAT)
def transform_bias_rescale_qkv(qkv: TensorSpec, qkv_bias: TensorSpec, num_heads: int) -> tuple[TensorSpec, ...]:
    """Three slices of one buffer."""
    batch, length, width = sizes(qkv, 3, "qkv")
    require(eq(width % 3, 0), "the width of qkv must be a multiple of 3, but is {}", width)
    require_shape(qkv_bias, (width,), "qkv_bias")
    same_dtype(qkv, qkv_bias)
    part = contiguous(qkv, (batch, num_heads, length, _head_width(width // 3, num_heads)))
    return tuple([view_of(part, part.shape, part.stride, at * batch * part.stride[0]) for at in range(3)])


@rule("_native_multi_head_attention")
def multi_head_attention(
    query: TensorSpec,
    key: TensorSpec,
    value: TensorSpec,
    embed_dim: int,
    num_head: int,
    qkv_weight: TensorSpec,
    qkv_bias: TensorSpec,
    proj_weight: TensorSpec,
    proj_bias: TensorSpec,
    mask: Maybe,
    need_weights: bool,
    average_attn_weights: bool,
    mask_type: int | None,
) -> tuple[TensorSpec, Maybe]:
    batch, length, width = sizes(query, 3, "query")
    require_equal(width, embed_dim, "the width of query and embed_dim")
    require_shape(key, query.shape, "key")
    require_shape(value, query.shape, "value")
    require_shape(qkv_weight, (3 * embed_dim, embed_dim), "qkv_weight")
    require_shape(qkv_bias, (3 * embed_dim,), "qkv_bias")
    _head_width(embed_dim, num_head)
    same_dtype(query, key, value, qkv_weight)
    if eq(batch * length * embed_dim, 0):
        return preserving(query), None
    check_dtype(same_dtype(query, qkv_bias), query.device, FLOAT)
    weights = contiguous(query, (batch, num_head, length, length))
    if mask is not None:
        apply("_masked_softmax", weights, contiguous(mask, mask.shape, torch.bool), 3, mask_type)
    output = _linear(query, proj_weight, proj_bias, "proj")
    if not need_weights:
        return output, None
    return output, contiguous(query, (batch, length, length)) if average_attn_weights else weights


@rule("_transformer_encoder_layer_fwd")
def transformer_encoder_layer(
    src: TensorSpec,
    embed_dim: int,
    num_heads: int,
    qkv_weight: TensorSpec,
    qkv_bias: TensorSpec,
    proj_weight: TensorSpec,
    proj_bias: TensorSpec,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    norm_weight_1: TensorSpec,
    norm_bias_1: TensorSpec,
    norm_weight_2: TensorSpec,
    norm_bias_2: TensorSpec,
    ffn_weight_1: TensorSpec,
    ffn_bias_1: TensorSpec,
    ffn_weight_2: TensorSpec,
    ffn_bias_2: TensorSpec,
    mask: Maybe,
    mask_type: int | None,
) -> TensorSpec:
    if 0 in src.shape:
        return preserving(src)
    projections = (qkv_weight, qkv_bias, proj_weight, proj_bias)
    x, _ = multi_head_attention(src, src, src, embed_dim, num_heads, *projections, mask, False, True, mask_type)
    require_shape(x, src.shape, "the result of attention")
    for weight, bias in ((norm_weight_1, norm_bias_1), (norm_weight_2, norm_bias_2)):
        x = layer_norm(x, (embed_dim,), weight, bias, eps, True)
    x = _linear(_linear(x, ffn_weight_1, ffn_bias_1, "ffn 1"), ffn_weight_2, ffn_bias_2, "ffn 2")
    require_shape(x, src.shape, "the result of the feed-forward block")
    return x


@rule("_triton_scaled_dot_attention", "_triton_multi_head_attention")
def triton_attention(*arguments: Any) -> NoReturn:
    fail("torch has no kernel for this op: it must be overridden in Python before use", like=NotImplementedError)


def _head_width(width: Size, heads: int) -> Size:
    require(heads > 0, "the number of heads must be positive, but is {}", heads)
    require(eq(width % heads, 0), "a width of {} cannot be split among {} heads", width, heads)
    return width // heads


def _linear(x: TensorSpec, weight: TensorSpec, bias: TensorSpec, name: str) -> TensorSpec:
    outputs, inputs = sizes(weight, 2, f"the {name} weight")
    require_equal(inputs, x.shape[2], f"the widths of the {name} weight and its input")
    require_expandable(bias.shape, (x.shape[0] * x.shape[1], outputs), f"the {name} bias")
    return contiguous(x, (*x.shape[:2], outputs), same_dtype(x, weight, bias))


@limits("_native_multi_head_attention")
def multi_head_limits(
    result: Any, query: TensorSpec, key: Any, value: Any, width: int, heads: int, *others: Any
) -> None:
    limit_blas(query.shape[0] * heads, product(query.shape[:2]))


@limits("_transformer_encoder_layer_fwd")
def encoder_layer_limits(result: TensorSpec, x: TensorSpec, width: int, heads: int, *others: Any) -> None:
    multi_head_limits(result, x, x, x, width, heads)


@definition("_native_multi_head_attention")
def self_attention_definition(
    query: Any, key: Any, value: Any, width: int, heads: int, weight: Any, bias: Any, *rest: Any
) -> tuple[Any, Any]:
    *projection, mask, needs_weights, averages_weights, _ = rest
    batch, length, _ = query.shape
    if query.spec.is_cuda and query.spec == key.spec and width // heads % 8 == 0 and not needs_weights:
        packed = torch.ops.aten.linear(query, weight, bias)
        if mask is None:
            parts = packed.view(batch, length, 3, heads, width // heads).permute(2, 0, 3, 1, 4).unbind()
            attended = torch.ops.aten.scaled_dot_product_attention(*parts)
            return torch.ops.aten.linear(attended.transpose(1, 2).reshape(batch, length, width), *projection), None
        del packed
    packed = query.matmul(weight.T)
    parts = packed.new_empty(3, batch * heads, length, width // heads)
    del packed
    scores = parts[0].bmm(parts[1].mT).view(batch, heads, length, length)
    if mask is not None:
        scores = torch.empty_like(scores)
    parts[0].baddbmm_(scores.flatten(0, 1), parts[2])
    scores = scores if needs_weights else None
    result = torch.ops.aten.linear(parts[0].clone().view(batch, length, width), *projection)
    return result, scores.sum(1) if scores is not None and averages_weights else scores


@definition("_transformer_encoder_layer_fwd")
def encoder_layer_definition(x: Any, width: int, heads: int, *rest: Any) -> Any:
    *attention, _, is_norm_first, _, _, _, _, _, up, up_bias, down, down_bias, mask, _ = rest

    def normed(y: Any, is_now: bool) -> Any:
        return torch.ops.aten.native_layer_norm(y, [width], None, None, 1.0)[0] if is_now else y

    y = normed(x, is_norm_first)
    y = self_attention_definition(y, y, y, width, heads, *attention, mask, False, False, None)[0]
    y = residual = normed(y, not is_norm_first)
    y = normed(y, is_norm_first)
    y = torch.ops.aten.linear(torch.ops.aten.linear(y, up, up_bias), down, down_bias)
    return normed(y.add_(residual), not is_norm_first)
