"""The allocator of a script, which also keeps each step's peak, and a history for torch's memory viewer."""

from __future__ import annotations

import pickle
from collections import deque
from typing import Any

import torch

from meta_kernels.costs.allocations import Allocation
from meta_kernels.costs.allocator import Block
from meta_kernels.costs.counters import address_of
from meta_kernels.costs.meter import Card, Meter
from meta_kernels.costs.snapshots import frames_of, segments_of

_KEPT_EVENTS = 200_000  # of each GPU; the viewer is slow with more


class Recorder(Meter):
    recent_peak = 0  # the most bytes allocated on any GPU, since this was reset
    events: dict[int, deque[dict[str, Any]]] | None = None  # by GPU, if they are kept
    _clock = 0

    def card(self, device: torch.device) -> Card:
        is_new, card = device not in self.cards, super().card(device)
        if is_new and self.events is not None:
            events = self.events[device.index] = deque(maxlen=_KEPT_EVENTS)

            def observe(action: str, block: Block) -> None:
                card.counters.observe(action, block)
                if action == "free_completed":
                    events.append(self._event("free_requested", block))
                events.append(self._event(action, block))

            card.allocator.observer = observe
        return card

    def allocate(self, new: Allocation) -> None:
        super().allocate(new)
        if new.handle:
            self.recent_peak = max(self.recent_peak, self.cards[new.buffer.device].allocator.allocated)

    def fullest(self) -> torch.device | None:
        return max(self.cards, key=lambda gpu: self.cards[gpu].allocator.most_reserved, default=None)

    def snapshot(self) -> bytes | None:
        """As `torch.cuda.memory._dump_snapshot` writes it."""
        if self.events is None:
            return None
        traces = [list(self.events.get(index, ())) for index in range(max(self.events, default=0) + 1)]
        return pickle.dumps({"segments": segments_of(self), "device_traces": traces}, protocol=4)

    def _event(self, action: str, block: Block) -> dict[str, Any]:
        self._clock += 1
        return {
            "action": action,
            "addr": address_of(block),
            "size": block.size if action.startswith("segment") else block.requested,
            "stream": getattr(getattr(block.pool.stream, "stream", block.pool.stream), "cuda_stream", 0),
            "time_us": self._clock,
            "frames": frames_of(self, self.current),
        }
