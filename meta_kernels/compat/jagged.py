"""The private parts of jagged nested tensors."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from typing import Any

import torch

from meta_kernels.compat.features import expect_parameters
from meta_kernels.compat.sites import Site


def _module(name: str) -> Any:
    return importlib.import_module(f"torch.nested._internal.{name}")


def sites() -> dict[str, Site]:
    tensors, attention = _module("nested_tensor"), _module("sdpa")
    return {
        "dummy": (tensors, "_nt_view_dummy"),
        "extreme length": (tensors, "_get_sdpa_extreme_seqlen"),
        "attention": (_module("ops"), "jagged_scaled_dot_product_attention"),
        "backend": (attention, "_select_sdp_backend"),
        "has no empty row": (attention, "_check_for_seq_len_0_and_consistent_head_dim_nested_helper"),
        "can use flash": (attention, "can_use_flash_attention"),
        "can use efficient": (attention, "can_use_efficient_attention"),
        "can use cudnn": (attention, "can_use_cudnn_attention"),
        "multiply": (_module("nested_int").NestedIntNode, "mul"),
        "value": (_module("nested_int").NestedIntNode, "value"),
    }


def multiple(node: Any, factor: torch.SymInt) -> Any:
    """The node of a ragged size, times a size that is symbolic."""
    return type(node)(node.nested_int(), node.nested_int_coeff() * factor)


def like(tensor: Any, values: torch.Tensor) -> Any:
    """A view of `values` with the tensor's rows."""
    return _module("nested_tensor").nested_view_from_values_offsets_lengths(
        values,
        tensor.offsets(),
        tensor.lengths(),
        min_seqlen=tensor._maybe_min_seqlen,
        max_seqlen=tensor._maybe_max_seqlen,
    )


def is_nested_int(size: Any) -> bool:
    """Whether it is the ragged size of a jagged tensor, or a multiple of that."""
    return type(size) is torch.SymInt and size.node.is_nested_int()


def nested_int_parts(size: torch.SymInt) -> tuple[int, Any]:
    """Which ragged size it is, and its factor."""
    return size.node.nested_int(), size.node.nested_int_coeff()


def layout_of(tensor: Any) -> tuple[Sequence[Any], Sequence[Any]]:
    """Its sizes and strides."""
    return tensor._size, tensor._strides


def total_rows(tensor: Any) -> Any:
    """The sum of its ragged sizes."""
    return tensor._values.shape[tensor._ragged_idx - 1]


def test() -> None:
    expect_parameters(_module("nested_tensor")._get_sdpa_extreme_seqlen, "func tensor")
    expect_parameters(_module("sdpa")._select_sdp_backend, "query key value attn_mask dropout is_causal enable_gqa")
