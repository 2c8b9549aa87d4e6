"""Memory over the optimizer's steps, in a history of bounded length, and whether it grows."""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

from meta_kernels.running.outcome import Sample

_MOST = 1024
_WARM_UP = 1  # samples; the first step makes the optimizer's state
_WINDOWS = 4
_SMALLEST_BLOCK = 512


class Growth(NamedTuple):
    """In bytes for each step."""

    requested: int
    allocated: float


class History:
    def __init__(self) -> None:
        self.samples: list[Sample] = []
        self._stretch = 1  # the steps that one sample stands for

    def add(self, sample: Sample) -> None:
        if (sample.step - 1) % self._stretch and self.samples:
            self.samples[-1] = _merged(self.samples[-1], sample)
            return
        if len(self.samples) == _MOST:
            self.samples = list(map(_merged, self.samples[::2], self.samples[1::2]))
            self._stretch *= 2
        self.samples.append(sample)

    def growth(self) -> Growth | None:
        """The floor must rise throughout, which neither batches of varying length nor a list that is emptied do."""
        samples = self.samples[_WARM_UP:]
        if not (width := len(samples) // _WINDOWS):
            return None
        windows = [samples[len(samples) - n * width :][:width] for n in range(_WINDOWS, 0, -1)]
        floors = [min(window, key=lambda each: each.requested) for window in windows]
        has_more_tensors = all(a.blocks < b.blocks for a, b in pairwise(floors))
        never_falls = width > 1 and all(a.requested <= b.requested for a, b in pairwise(samples))
        if not all(a.requested < b.requested for a, b in pairwise(floors)) or not (has_more_tensors or never_falls):
            return None
        first, last = floors[0], floors[-1]
        steps, more = last.step - first.step, last.requested - first.requested
        return Growth(-(-more // steps), max(more, _SMALLEST_BLOCK * (last.blocks - first.blocks)) / steps)


def _merged(a: Sample, b: Sample) -> Sample:
    lower = a if a.requested <= b.requested else b
    return lower._replace(peak=max(a.peak, b.peak), reserved=max(a.reserved, b.reserved))
