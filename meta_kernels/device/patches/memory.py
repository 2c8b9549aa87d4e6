"""What a trace notes for the sake of memory, and what `torch.cuda` says of memory during one."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from meta_kernels.compat import costs, sites
from meta_kernels.compat.patching import Change, Patch
from meta_kernels.core.errors import UnsupportedOp
from meta_kernels.core.spec import as_device
from meta_kernels.core.target import ambient_target
from meta_kernels.costs.allocator import new_allocator
from meta_kernels.costs.analysis import Analysis
from meta_kernels.costs.memory import CUDA_CONTEXT
from meta_kernels.device.session import Session
from meta_kernels.device.threads import active, on_device
from meta_kernels.program.marks import Mark
from symbolic import Undecided

_COUNTERS = {
    "memory_allocated": "allocated_bytes.all.current",
    "max_memory_allocated": "allocated_bytes.all.peak",
    "memory_reserved": "reserved_bytes.all.current",
    "max_memory_reserved": "reserved_bytes.all.peak",
    "memory_cached": "reserved_bytes.all.current",
    "max_memory_cached": "reserved_bytes.all.peak",
}
_RESETS = ("reset_peak_memory_stats", "reset_max_memory_allocated", "reset_max_memory_cached")
_UNANSWERED = ("memory_snapshot", "memory_summary", "memory_stats_as_nested_dict")


class _Stats(dict[str, int]):
    """A counter that is not followed must not read as 0."""

    def __missing__(self, key: str) -> int:
        raise UnsupportedOp(f"a trace does not follow the counter {key}; it has {', '.join(self)}")

    def get(self, key: str, default: Any = None) -> int:
        return self[key]


def changes() -> list[Change]:
    answers: dict[str, Any] = {
        **{name: partial(_counter, key) for name, key in _COUNTERS.items()},
        **dict.fromkeys(_RESETS, partial(_mark, Mark.RESET_PEAK)),
        **{name: partial(_refuse, name) for name in _UNANSWERED},
        "empty_cache": partial(_mark, Mark.EMPTY_CACHE),
        "memory_stats": _stats,
        "mem_get_info": _free_and_total,
    }
    homes = (torch.cuda, torch.cuda.memory, torch.accelerator, torch.accelerator.memory)
    return [
        *[
            Patch(home, name, on_device(answer))
            for name, answer in answers.items()
            for home in homes
            if hasattr(home, name)
        ],
        Patch(torch, "clear_autocast_cache", on_device(_clear_autocast_cache)),
        partial(sites.before_optimizer_steps, partial(_around_step, True)),
        partial(costs.after_optimizer_steps, partial(_around_step, False)),
    ]


def _stats(session: Session, original: Any, device: Any = None) -> dict[str, int]:
    """Replays the run so far. The allocator's counts are no formulas, so this pins the sizes that they depend on."""
    place = as_device(0 if device is None else device)
    if place.type != "cuda":
        raise ValueError(f"Expected a cuda device, but got: {device}")
    session.holders.count_callers(session.stand_ins.device)
    requests = Analysis(session.log.run, session.log.origin, session.log.open_call).requests(place)
    if requests.unknowns:
        raise Undecided(f"the memory in use depends on a tensor's values, at {session.scope.describe_place()}")
    values = {dim: session.scope.pin(dim) for dim in sorted(requests.symbols, key=str)}
    allocator, totals = requests.replay(values, new_allocator(), obeys_resets=True), requests.totals(values)
    counts = {
        "requested": (totals[-1], max(totals[requests.since_reset() :])),
        "allocated": (allocator.allocated, allocator.most_allocated),
        "reserved": (allocator.reserved, allocator.most_reserved),
    }
    return _Stats(
        {
            f"{kind}_bytes.all.{when}": n
            for kind, both in counts.items()
            for when, n in zip(("current", "peak"), both, strict=True)
        }
    )


def _counter(key: str, session: Session, original: Any, device: Any = None) -> int:
    return _stats(session, original, device)[key]


def _free_and_total(session: Session, original: Any, device: Any = None) -> tuple[int, int]:
    total = ambient_target().memory
    session.scope.assume(f"the GPU is taken to be ours alone, and its CUDA context to take {CUDA_CONTEXT >> 20} MiB")
    return max(total - CUDA_CONTEXT - _stats(session, original, device)["reserved_bytes.all.current"], 0), total


def _mark(mark: Mark, session: Session, original: Any, device: Any = None) -> None:
    session.log.run.mark(mark)


def _refuse(name: str, session: Session, *args: Any, **kwargs: Any) -> None:
    raise UnsupportedOp(f"torch.cuda.{name} has no answer in a trace; use memory_stats, or report.memory() afterwards")


def _clear_autocast_cache(session: Session, original: Any) -> None:
    session.cast_weights.clear()
    original()


def _around_step(is_starting: bool, optimizer: torch.optim.Optimizer, args: Any, kwargs: Any) -> None:
    if (session := active()) is not None:
        session.log.run.mark(Mark.OPTIMIZER, is_starting)
        if not is_starting:
            session.holders.note_optimizer(optimizer, session.modules.tensor_names)
