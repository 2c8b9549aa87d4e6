"""Checks that the fused CUDA kernels share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from meta_kernels.core import (
    Size,
    TensorSpec,
    eq,
    fail,
    permuted,
    product,
    require,
    require_dtype,
    require_equal,
    require_shape,
    same_device,
    sizes,
)
from meta_kernels.core.devices import Named
from meta_kernels.rules.common import Maybe, require_contiguous

SWAP_HEADS = (0, 2, 1, 3)  # between (batch, heads, length, width) and (batch, length, heads, width)


def swap_heads(x: TensorSpec, name: str = "the operand") -> TensorSpec:
    sizes(x, 4, name)
    return permuted(x, SWAP_HEADS)


def seeds_anywhere(tensors: Sequence[Named]) -> None:
    """A device policy: the random state may be on the CPU."""
    same_device([named for named in tensors if not named[0].startswith("philox")])


def require_unit_strides(**operands: TensorSpec) -> None:
    for name, x in operands.items():
        require(eq(x.stride[-1], 1), "the last dimension of {} must have stride 1, but has {}", name, x.stride[-1])


def require_groups(heads: Size, own: Size, name: str) -> None:
    if own != heads or own == 0:
        require(own > 0, "{} has no heads", name)
        require(eq(heads % own, 0), "the {} heads of {} must divide the {} of query", own, name, heads)


def packed_batch(query_starts: TensorSpec | None, key_starts: TensorSpec | None) -> Size | None:
    """The number of sequences that are packed end to end, or None for a dense batch."""
    if query_starts is None and key_starts is None:
        return None
    if query_starts is None or key_starts is None:
        fail("the cumulative lengths of query and key must both be given, or neither")
    for x in (query_starts, key_starts):
        require_dtype(x, torch.int32, "the cumulative lengths")
        sizes(x, 1, "the cumulative lengths")
        require_contiguous(x, "the cumulative lengths")
    count = require_equal(query_starts.shape[0], key_starts.shape[0], "the numbers of cumulative lengths") - 1
    require(count > 0, "the cumulative lengths must describe at least one sequence")
    return count


def check_used_lengths(seqused_k: Maybe, sequences: Size) -> None:
    if seqused_k is not None:
        require_dtype(seqused_k, torch.int32, "seqused_k")
        require_shape(seqused_k, (sequences,), "seqused_k")
        require_contiguous(seqused_k, "seqused_k")


def check_block_table(block_table: TensorSpec, sequences: Size) -> None:
    require_dtype(block_table, torch.int32, "block_table")
    require_equal(sizes(block_table, 2, "block_table")[0], sequences, "block_table's rows and the sequences")
    require_unit_strides(block_table=block_table)


def by_token(x: TensorSpec) -> TensorSpec:
    """The kernels read (batch, length, heads, width)."""
    return permuted(x, (0, 2, 1, 3))


# The products over the query's width and over the value's. The backward pass computes the scores again, and then two
# gradients for each of the two products.
FORWARD, BACKWARD = (1, 1), (3, 2)


def _scores(a: Any, *, length_at: int) -> Size:
    """The number of attention scores. Sequences that are packed together count at their longest."""
    offsets = getattr(a, "cum_seq_q", None) or getattr(a, "cu_seqlens_q", None)
    if offsets and (length_at == -3 or a.query.ndim == 3):
        longest = (a.max_q, a.max_k) if hasattr(a, "max_q") else (a.max_seqlen_q, a.max_seqlen_k)
        return (offsets.shape[0] - 1) * a.query.shape[-2] * product(longest)  # type: ignore[no-any-return]
    return product(a.query.shape[:-1]) * a.key.shape[length_at]  # type: ignore[no-any-return]


def attention_flops(a: Any, result: Any, *, length_at: int, products: tuple[int, int]) -> Size:
    return 2 * _scores(a, length_at=length_at) * (products[0] * a.query.shape[-1] + products[1] * a.value.shape[-1])  # type: ignore[no-any-return]
