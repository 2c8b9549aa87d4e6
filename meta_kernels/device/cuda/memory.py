"""What `torch.cuda` says of memory, from the allocator that follows the run."""

from __future__ import annotations

from typing import Any

import torch

from meta_kernels.compat import cuda as compat
from meta_kernels.compat.patching import Patch
from meta_kernels.core.errors import UnsupportedOp
from meta_kernels.core.target import ambient_target
from meta_kernels.costs.memory import CUDA_CONTEXT
from meta_kernels.costs.snapshots import segments_of
from meta_kernels.device.cuda.answers import answers, gpu, nothing
from meta_kernels.device.session import Session
from meta_kernels.device.threads import on_device
from meta_kernels.program.marks import Mark


def patches() -> list[Patch]:
    common: dict[str, Any] = {
        "empty_cache": lambda session: session.log.run.mark(Mark.EMPTY_CACHE),
        "reset_peak_memory_stats": lambda session, device=None: session.log.run.mark(
            Mark.RESET_PEAK, gpu(session, device)
        ),
        "reset_accumulated_memory_stats": lambda session, device=None: session.log.run.mark(
            Mark.RESET_TOTALS, gpu(session, device)
        ),
        "mem_get_info get_memory_info": _free_and_total,
        "empty_host_cache reset_peak_host_memory_stats reset_accumulated_host_memory_stats": nothing,
    }
    own: dict[str, Any] = {
        "memory_stats_as_nested_dict": _stats,
        "memory_snapshot": lambda session, *args, **options: _snapshot(session, None)["segments"],
        "device_memory_used": lambda session, device=None: (
            ambient_target().memory - _free_and_total(session, device)[0]
        ),
        "get_allocator_backend": lambda session: "native",
        "get_per_process_memory_fraction": lambda session, device=None: session.driver.fractions.get(
            gpu(session, device), 1.0
        ),
        "set_per_process_memory_fraction": _set_fraction,
    }
    return [
        *answers(torch.cuda, common | own),
        *answers(
            torch.accelerator, common | {"memory_stats": lambda session, device=None: torch.cuda.memory_stats(device)}
        ),
        Patch(*compat.SNAPSHOT, on_device(_snapshot)),
        Patch(*compat.RECORD_HISTORY, on_device(nothing)),
    ]


def _stats(session: Session, device: Any = None) -> dict[str, Any]:
    return session.meter().card(gpu(session, device)).counters.as_nested_dict()


def _free_and_total(session: Session, device: Any = None) -> tuple[int, int]:
    total = ambient_target().memory
    session.scope.assume(f"the GPU is taken to be ours alone, and its CUDA context to take {CUDA_CONTEXT >> 20} MiB")
    allocator = session.meter().card(gpu(session, device)).allocator
    return max(min(total - CUDA_CONTEXT, session.capacity or total) - allocator.reserved, 0), total


def _set_fraction(session: Session, fraction: float, device: Any = None) -> None:
    if not isinstance(fraction, float):
        raise TypeError("Invalid type for fraction argument, must be `float`")
    if not 0 <= fraction <= 1:
        raise ValueError(f"Invalid fraction value: {fraction}. Allowed range: 0~1")
    session.driver.fractions[place := gpu(session, device)] = fraction
    session.log.run.mark(Mark.FRACTION, (place, int(fraction * ambient_target().memory)))


def _snapshot(session: Session, original: Any, *args: Any, **options: Any) -> dict[str, Any]:
    meter = session.meter()
    if any(card.counters.is_expandable for card in meter.cards.values()):
        raise UnsupportedOp("the virtual GPU takes no snapshot of expandable segments")
    return {"segments": segments_of(meter), "device_traces": [[] for _ in meter.cards]}
