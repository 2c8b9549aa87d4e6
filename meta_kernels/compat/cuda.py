"""The private functions through which torch's Python reaches the CUDA driver."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from meta_kernels.compat.sites import Site

START = torch.cuda, "_lazy_init"
DEFER = torch.cuda, "_lazy_call"
SLEEP = torch.cuda, "_sleep"
ACCELERATOR = torch._C, "_get_accelerator"
SET_STREAM_BY_ID = torch.cuda, "_set_stream_by_id"
SNAPSHOT, RECORD_HISTORY = ((torch.cuda.memory, name) for name in ("_snapshot", "_record_memory_history"))
LEGACY_STORAGE = getattr(torch.cuda, "FloatStorage", object).__base__
CUDA_VERSION, CUDNN_VERSION, NCCL_VERSION = "13.0", 92_000, (2, 28, 9)


def cudnn_probes() -> list[Site]:
    """Each says whether cuDNN is there. The module's attributes are those of a proxy."""
    home = getattr(torch.backends.cudnn, "m", torch.backends.cudnn)
    return [(home, "is_available"), (home, "_init")]


def missing_cudnn_switches() -> list[tuple[Site, Callable[..., Any]]]:
    """What `cudnn.flags` calls if cuDNN is there, and a build without it lacks."""
    calls: dict[str, Callable[..., Any]] = {
        "_cuda_get_cudnn_benchmark_limit": lambda: 10,
        "_cuda_set_cudnn_benchmark_limit": lambda limit: None,
    }
    return [] if torch._C._has_cudnn else [((torch._C, name), call) for name, call in calls.items()]


def exchanges() -> list[Site]:
    """Each makes a device current, and returns the one that was."""
    in_python = [(torch.cuda, name) for name in ("_exchange_device", "_maybe_exchange_device")]
    return [*in_python, *[(torch._C, f"_accelerator_{name}Device") for name in ("exchange", "maybeExchange")]]
