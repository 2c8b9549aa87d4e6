"""`Memory`: what a program needs on one device, for all sizes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import torch

from meta_kernels.core.errors import UnsupportedOp
from meta_kernels.core.spec import as_device
from meta_kernels.core.target import Target
from meta_kernels.costs.allocator import Allocator, OutOfMemory, new_allocator
from meta_kernels.costs.allocator_options import configured_options
from meta_kernels.costs.analysis import Analysis
from meta_kernels.costs.search import largest_that_fits, without_holes
from meta_kernels.costs.units import MIB, parse_bytes
from meta_kernels.costs.usage import Usage
from meta_kernels.program.marks import Mark
from symbolic import Dim, Size

CUDA_CONTEXT = 768 * MIB  # allowed for what lies outside the allocator: the context, and loaded kernels
COMMUNICATOR = 1024 * MIB  # allowed for NCCL's buffers, for each process group that is used
_REPLAYED = 1_500_000  # the most sizes times requests in a search for holes, which takes some seconds
_TRIALS, _RETRACED_TRIALS = range(128, 4097), 8  # sizes in a row that it tries; few where each takes a trace of its own
_STRANDED = 3  # segments of a cache that are allowed for, as `--generate` skips most tokens

Sizes = Mapping[str, int]
Capacity = int | float | str | None
# Gives the analysis of the path that the program takes at those sizes, and raises where the program would fail.
PathFinder = Callable[[Sizes], tuple[Analysis, dict[Dim, int]]]


def default_capacity(gpu: Target, communicators: int = 0) -> int:
    """What the allocator may reserve."""
    return max(gpu.memory - CUDA_CONTEXT - COMMUNICATOR * communicators, 1)


class Memory:
    """As `torch.cuda.memory_stats` would have it, had the program run in a fresh process."""

    def __init__(
        self,
        analysis: Analysis,
        path_at: PathFinder,
        device: Any,
        expandable_segments: bool | None,
        recovers: Callable[[Sizes, int], bool] | None = None,
    ) -> None:
        """`recovers` runs the program in a capacity, with the allocator that the environment sets up."""
        if expandable_segments not in (None, True, False):
            raise TypeError(f"expandable_segments must be True, False or None, but got {expandable_segments!r}")
        self._path_at, self._analysis, self._options = path_at, analysis, configured_options(expandable_segments)
        self.device: torch.device = analysis.first_device if device is None else as_device(device)
        if device is not None and self.device not in analysis.devices:
            known = ", ".join(map(str, analysis.devices)) or "none"
            raise ValueError(f"the program has no tensor on {self.device}; its devices are: {known}")
        self._recovers = recovers if self._options == configured_options() else None
        self.expandable_segments = self._options.is_expandable
        self._is_cuda = self.device.type == "cuda"
        self.capacity = default_capacity(analysis.target, analysis.communicators) if self._is_cuda else None

    @property
    def peak(self) -> Size:
        """The most bytes that are requested at once, wherever the report holds."""
        return self._analysis.requests(self.device).peak

    @property
    def is_upper_bound(self) -> bool:
        """Some size depends on values, and is counted at its largest; or `peak` counts more ops than eager runs."""
        return self._analysis.is_rewritten or bool(self._analysis.requests(self.device).unknowns)

    @cached_property
    def warnings(self) -> tuple[str, ...]:
        """The notes that say why a real job may need more."""
        notes = _first_of_each_kind(self._analysis.notes)
        if self._analysis.lacks_a_steady_step:
            notes.insert(0, "Later steps need more: the optimizer's state is made after the last backward. Trace two.")
        if self._unfollowed:
            notes.append(f"These settings of the allocator are not followed: {', '.join(self._unfollowed)}.")
        return tuple(notes)

    @cached_property
    def notes(self) -> tuple[str, ...]:
        """What is not counted, and what is counted at an upper bound."""
        unknowns = sorted(self._analysis.requests(self.device).unknowns, key=lambda symbol: symbol.serial)
        notes = [
            f"This is an upper bound: values decide a size, which is counted at its largest, in {place}"
            for place in dict.fromkeys(symbol.origin for symbol in unknowns)
        ]
        if self._analysis.is_rewritten:
            notes.append("The peak's formula is an upper bound: under torch.func, a layer is counted as several ops.")
        notes += self.warnings
        if not self._is_cuda:
            return (*notes, "On the CPU, kernels' own copies and scratch are not counted.")
        outside = "and NCCL's buffers lie" if self._analysis.communicators else "lies"
        leaves = f"the default capacity leaves {(self._analysis.target.memory - (self.capacity or 0)) // MIB} MiB"
        return (*notes, f"The CUDA context {outside} outside these counts; {leaves}.")

    def of_each_gpu(self) -> list[Memory]:
        """This one first."""
        others = [each for each in self._analysis.devices if each.type == "cuda" and each != self.device]
        return [
            self,
            *[Memory(self._analysis, self._path_at, each, self.expandable_segments, self._recovers) for each in others],
        ]

    def at(self, sizes: Sizes | None = None) -> Usage:
        """The peaks on a GPU with room to spare. Where a guard is false, the program is run again."""
        analysis, values = self._path_at(sizes or {})
        return analysis.requests(self.device).usage(values, self._allocator(None), analysis.origin_of)

    def requested(self, sizes: Sizes | None = None) -> int:
        analysis, values = self._path_at(sizes or {})
        return max(analysis.requests(self.device).totals(values))

    def peak_near(self, sizes: Sizes | None = None) -> Size:
        """The formula of the moment that is the peak at those sizes. At others, another moment may be higher."""
        analysis, values = self._path_at(sizes or {})
        return analysis.requests(self.device).peak_near(values)

    def timeline(self, sizes: Sizes | None = None) -> list[tuple[str, dict[str, int]]]:
        analysis, values = self._path_at(sizes or {})
        return analysis.requests(self.device).timeline(values)

    def fits(self, sizes: Sizes | None = None, capacity: Capacity = None) -> bool:
        """Whether the program runs to its end when the allocator may reserve no more than `capacity` bytes."""
        limit = self._limit(capacity)
        if self._fits_outright(sizes, limit):
            return True
        return bool(
            self._is_cuda and self._recovers and self._recovers(sizes or {}, max(limit - self._uncounted(sizes), 1))
        )

    def _fits_outright(self, sizes: Sizes | None, limit: int) -> bool:
        if self.requested(sizes) > limit:
            return False
        if self._unfollowed:
            names = ", ".join(self._unfollowed)
            raise UnsupportedOp(f"whether it fits is not known, since the allocator's {names} is not followed")
        return self._replays(sizes or {}, limit)

    def needed(self, sizes: Sizes | None = None, capacity: Capacity = None) -> int:
        """About the least capacity in which it fits. It is above `capacity` exactly if it does not fit in that."""
        limit, usage = self._limit(capacity), self.at(sizes)
        if not self._is_cuda:
            return usage.requested
        ample = usage.reserved + self._uncounted(sizes)
        if self.fits(sizes, limit):
            low, high = usage.allocated - 1, min(ample, limit)
        else:
            low, high = max(usage.allocated - 1, limit), max(ample, limit + 1)
        while high - low > high // 500 + 1:
            middle = (low + high) // 2
            low, high = (low, middle) if self._replays(sizes or {}, middle) else (middle, high)
        return high

    def largest(self, dim: str | Dim, sizes: Sizes | None = None, capacity: Capacity = None) -> int:
        """The size of `dim` up to which the program fits wherever it runs, given the other sizes; or 0."""
        limit, dims, name = self._limit(capacity), self._analysis.dims, str(dim)
        if name not in dims:
            raise ValueError(f"the program has no dimension {dim}; its dimensions are: {', '.join(dims) or 'none'}")
        others = {str(other): size for other, size in (sizes or {}).items()}
        paths: dict[int, int] = {}  # by the size that was tried: the id of its analysis

        def fits(size: int, capacity: int = limit) -> bool:
            """Addresses decide between equal free blocks, and a driver gives both rising and falling ones."""
            paths[size] = id(self._path_at(at := others | {name: size})[0])
            return self._fits_outright(at, capacity) and (self.expandable_segments or self._replays(at, capacity, -1))

        top = largest_that_fits(dims[name], lambda size: self.requested(others | {name: size}) <= limit, fits)
        if not self._is_cuda or not top:
            return top
        analysis, values = self._path_at(others | {name: top})
        requests = analysis.requests(self.device)
        trials = min(max(_REPLAYED // (len(requests.events) + 1), _TRIALS[0]), _TRIALS[-1])
        trials = _RETRACED_TRIALS if 2 * len(set(paths.values())) > len(paths) > 4 else trials
        fixed = max(requests.totals({**values, dims[name]: 1}))

        def room(size: int, waste: float) -> int:
            """Waste grows with the size, but the smallest sizes have some too."""
            requested = self.requested(others | {name: size})
            return requested + int(waste * max(requested - fixed, (limit - fixed) // 2, MIB))

        return without_holes(dims[name], top, limit, fits, room, trials)

    def __repr__(self) -> str:
        return f"Memory({self.device}, peak={self.peak})"

    @cached_property
    def _unfollowed(self) -> tuple[str, ...]:
        marks = self._analysis.requests(self.device).ledger.marks
        collects = self._options.collects_garbage and any(mark is Mark.FRACTION for _, mark, _ in marks)
        return (*self._options.unfollowed, *["garbage_collection_threshold"] * collects) if self._is_cuda else ()

    def _limit(self, capacity: Capacity) -> int:
        if capacity is None and self.capacity is None:
            raise ValueError(f"give a capacity: the program runs on {self.device}, which has no default")
        return parse_bytes(self.capacity if capacity is None else capacity)  # type: ignore[arg-type]

    def _allocator(self, capacity: int | None) -> Allocator | None:
        return new_allocator(capacity, self._options) if self._is_cuda else None

    def _uncounted(self, sizes: Sizes | None) -> int:
        """A growing cache leaves a segment behind at each token, and a small tensor that lands in one keeps it."""
        analysis, values = self._path_at(sizes or {})
        requests = analysis.requests(self.device)
        stranded = 0 if self.expandable_segments else _STRANDED * requests.largest_of_cache(values)
        return stranded + requests.allowance(values)

    def _replays(self, sizes: Sizes, capacity: int, direction: int = 1) -> bool:
        analysis, values = self._path_at(sizes)
        try:
            if allocator := self._allocator(capacity - self._uncounted(sizes)):
                allocator.direction = direction
                analysis.requests(self.device).replay(values, allocator)
        except OutOfMemory:
            return False
        return True


def _first_of_each_kind(notes: list[str]) -> list[str]:
    """Each layer of a model may have the same note, at a place of its own."""
    kinds: dict[str, list[str]] = {}
    for note in notes:
        kinds.setdefault(note.partition(", at ")[0], []).append(note)
    return [first + f" (and {len(rest)} more)" * bool(rest) for first, *rest in kinds.values()]
