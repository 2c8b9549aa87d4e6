"""The settings that the command assumed, in words."""

from __future__ import annotations

import argparse
import os
from typing import Any

from torch import nn

from meta_kernels.cli.tuning import quantized_bits, weights_dtype
from meta_kernels.report.values import dtype_name


def settings_of(model: Any, options: argparse.Namespace) -> list[str]:
    if not isinstance(model, nn.Module):
        return []
    words = [_task(options)]
    if dtype := weights_dtype(model):
        bits = quantized_bits(model)
        words.append(f"{f'{bits}-bit layers, and other ' if bits else ''}weights in {dtype_name(dtype)}")
    rank, _, layers = (options.lora or "").partition(":")
    attention = getattr(getattr(model, "config", None), "_attn_implementation", None)
    optional = {
        f"autocast to {options.autocast}": options.autocast,
        f"float32 adapters of rank {rank} on {layers or 'all linear layers'}": options.lora,
        f"{', '.join(options.freeze)} frozen": options.freeze,
        "checkpointing" if options.checkpoint else "no checkpointing": options.train,
        f"{options.accumulate} micro-batches of this size a step": options.accumulate,
        f"rank {options.rank} of {options.world_size}, {options.shard or 'not sharded'}": options.world_size,
        f"{attention} attention": attention,
        "no padding": attention and not any("attention_mask" in text for text in options.input),
    }
    allocator = os.environ.get("PYTORCH_CUDA_ALLOC_CONF") or os.environ.get("PYTORCH_ALLOC_CONF")
    return [*words, *[text for text, applies in optional.items() if applies], *filter(None, [allocator])]


def _task(options: argparse.Namespace) -> str:
    if options.train:
        return f"training with the optimizer {options.optimizer or 'AdamW'}"
    if options.generate:
        return f"greedy generation of {options.generate:,} tokens"
    return "inference" if options.no_grad else "one forward pass that records gradients (see --no-grad, --train)"
