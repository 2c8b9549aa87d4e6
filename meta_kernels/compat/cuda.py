"""The private functions through which torch's Python reaches the CUDA driver."""

from __future__ import annotations

import torch

from meta_kernels.compat.sites import Site

START = torch.cuda, "_lazy_init"
DEFER = torch.cuda, "_lazy_call"
SLEEP = torch.cuda, "_sleep"
ACCELERATOR = torch._C, "_get_accelerator"
SET_STREAM_BY_ID = torch.cuda, "_set_stream_by_id"
SNAPSHOT, RECORD_HISTORY = ((torch.cuda.memory, name) for name in ("_snapshot", "_record_memory_history"))
LEGACY_STORAGE = getattr(torch.cuda, "FloatStorage", object).__base__
CUDNN_VERSION = 92_000


def exchanges() -> list[Site]:
    """Each makes a device current, and returns the one that was."""
    in_python = [(torch.cuda, name) for name in ("_exchange_device", "_maybe_exchange_device")]
    return [*in_python, *[(torch._C, f"_accelerator_{name}Device") for name in ("exchange", "maybeExchange")]]
