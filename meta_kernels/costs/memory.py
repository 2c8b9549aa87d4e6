"""`Memory`: what a program needs on one device, for all sizes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import torch

from meta_kernels.core.spec import as_device
from meta_kernels.costs.allocator import Allocator, OutOfMemory, configured_options, is_expandable, new_allocator
from meta_kernels.costs.analysis import Analysis
from meta_kernels.costs.search import largest_that_fits
from meta_kernels.costs.units import MIB, parse_bytes
from meta_kernels.costs.usage import Usage
from symbolic import Dim, Size

CUDA_CONTEXT = 768 * MIB  # allowed for what lies outside the allocator: the context, and loaded kernels

Sizes = Mapping[str, int]
Capacity = int | float | str | None
# Gives the analysis of the path that the program takes at those sizes, and raises where the program would fail.
PathFinder = Callable[[Sizes], tuple[Analysis, dict[Dim, int]]]


class Memory:
    """As `torch.cuda.memory_stats` would have it, had the program run in a fresh process."""

    def __init__(self, analysis: Analysis, path_at: PathFinder, device: Any, expandable_segments: bool | None) -> None:
        if expandable_segments not in (None, True, False):
            raise TypeError(f"expandable_segments must be True, False or None, but got {expandable_segments!r}")
        self._path_at, self._analysis, self._options = path_at, analysis, configured_options()
        self.device: torch.device = analysis.first_device if device is None else as_device(device)
        if device is not None and self.device not in analysis.devices:
            known = ", ".join(map(str, analysis.devices)) or "none"
            raise ValueError(f"the program has no tensor on {self.device}; its devices are: {known}")
        self._options.pop("expandable_segments", None)
        self.expandable_segments = is_expandable() if expandable_segments is None else expandable_segments
        self._is_cuda = self.device.type == "cuda"
        self.capacity: int | None = max(analysis.target.memory - CUDA_CONTEXT, 1) if self._is_cuda else None

    @property
    def peak(self) -> Size:
        """The most bytes that are requested at once, wherever the report holds."""
        return self._analysis.requests(self.device).peak

    @property
    def is_upper_bound(self) -> bool:
        """Some size depends on values, and is counted at its largest."""
        return bool(self._analysis.requests(self.device).unknowns)

    @cached_property
    def notes(self) -> tuple[str, ...]:
        """What is not counted, and what is counted at an upper bound."""
        unknowns = sorted(self._analysis.requests(self.device).unknowns, key=lambda symbol: symbol.serial)
        places = list(dict.fromkeys(symbol.origin for symbol in unknowns))
        notes = [
            f"This is an upper bound: values decide a size, which is counted at its largest, in {place}"
            for place in places
        ]
        notes += self._analysis.notes
        if not self._is_cuda:
            return (*notes, "On the CPU, kernels' own copies and scratch are not counted.")
        if self._options:
            notes.append(f"These settings of the allocator are not followed: {', '.join(self._options)}.")
        return (
            *notes,
            f"The CUDA context lies outside these counts; the default capacity leaves it {CUDA_CONTEXT // MIB} MiB.",
        )

    def at(self, sizes: Sizes | None = None) -> Usage:
        """The peaks on a GPU with room to spare. Where a guard is false, the program is run again."""
        analysis, values = self._path_at(sizes or {})
        return analysis.requests(self.device).usage(values, self._allocator(None), analysis.origin_of)

    def requested(self, sizes: Sizes | None = None) -> int:
        analysis, values = self._path_at(sizes or {})
        return max(analysis.requests(self.device).totals(values))

    def timeline(self, sizes: Sizes | None = None) -> list[tuple[str, dict[str, int]]]:
        analysis, values = self._path_at(sizes or {})
        return analysis.requests(self.device).timeline(values)

    def fits(self, sizes: Sizes | None = None, capacity: Capacity = None) -> bool:
        """Whether the program runs to its end when the allocator may reserve no more than `capacity` bytes."""
        limit = self._limit(capacity)
        return self.requested(sizes) <= limit and self._replays(sizes or {}, limit)

    def largest(self, dim: str | Dim, sizes: Sizes | None = None, capacity: Capacity = None) -> int:
        """The largest size of `dim` at which the program fits and runs, given the other sizes. 0 if there is none."""
        limit, dims = self._limit(capacity), self._analysis.dims
        if str(dim) not in dims:
            raise ValueError(f"the program has no dimension {dim}; its dimensions are: {', '.join(dims) or 'none'}")
        others = {str(name): size for name, size in (sizes or {}).items()}
        return largest_that_fits(
            dims[str(dim)],
            lambda size: self.requested(others | {str(dim): size}) <= limit,
            lambda size: self.fits(others | {str(dim): size}, limit),
        )

    def __repr__(self) -> str:
        return f"Memory({self.device}, peak={self.peak})"

    def _limit(self, capacity: Capacity) -> int:
        if capacity is None and self.capacity is None:
            raise ValueError(f"give a capacity: the program runs on {self.device}, which has no default")
        return parse_bytes(self.capacity if capacity is None else capacity)  # type: ignore[arg-type]

    def _allocator(self, capacity: int | None) -> Allocator | None:
        return new_allocator(capacity, self.expandable_segments) if self._is_cuda else None

    def _replays(self, sizes: Sizes, capacity: int) -> bool:
        analysis, values = self._path_at(sizes)
        try:
            if allocator := self._allocator(capacity):
                analysis.requests(self.device).replay(values, allocator)
        except OutOfMemory:
            return False
        return True
