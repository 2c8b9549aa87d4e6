"""The ops whose kernels only call other ops, each as a function that makes such calls in the same order."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import torch

from meta_kernels.compat import dispatcher
from meta_kernels.compat.costs import has_own_kernel
from meta_kernels.compat.ops import run_composite
from meta_kernels.core.operators import Operator

aten = torch.ops.aten
Definition = Callable[..., Any]


@lru_cache(1 << 12)
def definition_of(operator: Operator | None) -> Definition | None:
    if operator is None or not operator.signature.returns:
        return None
    if own := _DEFINITIONS.get(operator.name):
        return lambda *args, **kwargs: own(*dispatcher.with_defaults(operator.op, args, kwargs))
    if operator.is_composite and not has_own_kernel(operator.op):
        return lambda *args, **kwargs: run_composite(operator.op, args, kwargs)
    return None


def _euclidean_distances(a: Any, b: Any) -> Any:
    """One product of the points, each extended by its squared norm and a 1."""
    norms = [x.pow(2).sum(-1, True) for x in (a, b)]
    ones = [torch.ones_like(norm) for norm in norms]
    left, right = torch.cat([a.mul(-2), norms[0], ones[0]], -1), torch.cat([b, ones[1], norms[1]], -1)
    return left.matmul(right.mT)


def _self_attention(
    query: Any, key: Any, value: Any, width: int, heads: int, weight: Any, bias: Any, *rest: Any
) -> tuple[Any, Any]:
    *projection, mask, needs_weights, averages_weights, _ = rest
    batch, length, _ = query.shape
    if query.spec.is_cuda and query.spec == key.spec and width // heads % 8 == 0 and not needs_weights:
        packed = aten.linear(query, weight, bias)
        if mask is None:
            parts = packed.view(batch, length, 3, heads, width // heads).permute(2, 0, 3, 1, 4).unbind()
            attended = aten.scaled_dot_product_attention(*parts)
            return aten.linear(attended.transpose(1, 2).reshape(batch, length, width), *projection), None
        del packed
    packed = query.matmul(weight.T)
    parts = packed.new_empty(3, batch * heads, length, width // heads)
    del packed
    scores = parts[0].bmm(parts[1].mT).view(batch, heads, length, length)
    if mask is not None:
        scores = torch.empty_like(scores)
    parts[0].baddbmm_(scores.flatten(0, 1), parts[2])
    scores = scores if needs_weights else None
    result = aten.linear(parts[0].clone().view(batch, length, width), *projection)
    return result, scores.sum(1) if scores is not None and averages_weights else scores


def _encoder_layer(x: Any, width: int, heads: int, *rest: Any) -> Any:
    *attention, _, is_norm_first, _, _, _, _, _, up, up_bias, down, down_bias, mask, _ = rest

    def normed(y: Any, is_now: bool) -> Any:
        return aten.native_layer_norm(y, [width], None, None, 1.0)[0] if is_now else y

    y = normed(x, is_norm_first)
    y = _self_attention(y, y, y, width, heads, *attention, mask, False, False, None)[0]
    y = residual = normed(y, not is_norm_first)
    y = normed(y, is_norm_first)
    y = aten.linear(aten.linear(y, up, up_bias), down, down_bias)
    return normed(y.add_(residual), not is_norm_first)


def _one_hot(x: Any, classes: Any) -> Any:
    """torch compares with a range only where it sees a subclass or a mode."""
    return x.new_zeros(*x.shape, classes) if classes != -1 else run_composite(aten.one_hot.default, (x,), {})


_DEFINITIONS: dict[str, Definition] = {
    "aten.one_hot": _one_hot,
    "aten._euclidean_dist": _euclidean_distances,
    "aten._native_multi_head_attention": _self_attention,
    "aten._transformer_encoder_layer_fwd": _encoder_layer,
}
