"""The counters of `torch.cuda.memory_stats`, and the segments of `memory_snapshot`, from an allocator's events."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from itertools import accumulate, compress
from operator import not_
from typing import Any

from meta_kernels.costs.allocator import RANGE, Allocator, Block, ExpandableAllocator

# A block is active as long as it is allocated, since no stream has work to wait for.
_SAME = {"active": "allocation", "active_bytes": "allocated_bytes"}
_OF_REQUESTS = ("allocation", "allocated_bytes", "requested_bytes", "inactive_split", "inactive_split_bytes")
_BY_POOL = "allocation segment inactive_split allocated_bytes reserved_bytes inactive_split_bytes requested_bytes"
_POOLS = ("large_pool", "small_pool", "all")
_ROW = 1 + len(_OF_REQUESTS)
_LONGEST_LOG = _ROW << 12


class Stat:
    __slots__ = ("allocated", "current", "freed", "peak")

    def __init__(self) -> None:
        self.current = self.peak = self.allocated = self.freed = 0

    def add(self, amounts: list[int]) -> None:
        net, moved = sum(amounts), sum(map(abs, amounts))
        if self.current + (rise := (moved + net) // 2) > self.peak:
            self.peak = max(self.peak, max(accumulate(amounts, initial=self.current)))
        self.current, self.allocated, self.freed = self.current + net, self.allocated + rise, self.freed + moved - rise

    def as_dict(self) -> dict[str, int]:
        return {name: getattr(self, name) for name in self.__slots__}


class Counters:
    """It observes the allocator from its first request on. Few programs read it often, so it sums in bulk."""

    def __init__(self, allocator: Allocator) -> None:
        self.allocator, allocator.observer = allocator, self.observe
        self.failures = 0
        self.is_expandable = type(allocator) is ExpandableAllocator
        self._stats = {name: [Stat() for _ in _POOLS] for name in _BY_POOL.split()}
        self._segments: dict[int, Block] = {}  # the first block of each
        self._log: list[int] = []  # for each request that is not summed yet: whether it is small, then `_OF_REQUESTS`
        self._summing = threading.RLock()  # a thread may read the counters while another allocates
        self._least_oversize = allocator.options.max_split_size
        self._oversize = Stat(), Stat()  # allocations, and segments
        self._driver_calls = [0, 0]
        self._earlier_retries = 0

    def observe(self, event: str, block: Block) -> None:
        """A free block is an inactive split unless it is a whole segment."""
        size, before, after, log = block.size, block.before, block.after, self._log
        if event == "alloc":
            count, nbytes = -1, -size
            if after and after.is_free:  # it is the rest of the block that was taken
                count, nbytes = (0, -size) if before or after.after else (1, after.size)
            elif not (before or after):
                count = nbytes = 0
            log += block.pool.is_small, 1, size, block.requested, count, nbytes
        elif event == "free_completed":
            count, merged = 1, 0
            if before and before.is_free:
                count, merged, before = 0, before.size, before.before
            if after and after.is_free:
                count, merged, after = count - 1, merged + after.size, after.after
            count, nbytes = (count, size) if before or after else (count - 1, -merged)
            log += block.pool.is_small, -1, -size, -block.requested, count, nbytes
            if len(log) > _LONGEST_LOG:
                self._sum_log()
        else:
            self._note_segment(block, 1 if event == "segment_alloc" else -1)
        if size >= self._least_oversize:
            self._oversize[event.startswith("segment")].add([1 if event.endswith("alloc") else -1])

    def _note_segment(self, block: Block, sign: int) -> None:
        self._driver_calls[sign < 0] += 1
        self._add("reserved_bytes", [block.pool.is_small], [sign * block.size])
        if self.is_expandable:
            return
        self._add("segment", [block.pool.is_small], [sign])
        if sign > 0:
            self._segments[block.address] = block
        else:
            del self._segments[block.address]

    def _sum_log(self) -> None:
        with self._summing:
            log = self._log[:]
            del self._log[: len(log)]
            for column, name in enumerate(_OF_REQUESTS[: 3 if self.is_expandable else None], 1):
                self._add(name, log[::_ROW], log[column::_ROW])

    def _add(self, name: str, are_small: list[int], amounts: list[int]) -> None:
        large, small, both = self._stats[name]
        large.add(list(compress(amounts, map(not_, are_small))))
        small.add(list(compress(amounts, are_small)))
        both.add(amounts)

    def reset_peaks(self) -> None:
        for stat in self._all():
            stat.peak = stat.current

    def reset_totals(self) -> None:
        for stat in self._all():
            stat.allocated = stat.freed = 0
        self._driver_calls, self.failures, self._earlier_retries = [0, 0], 0, self.allocator.retries

    def as_nested_dict(self) -> dict[str, Any]:
        self._sum_log()
        found: dict[str, Any] = {
            name: {pool: stat.as_dict() for pool, stat in zip(_POOLS, self._stats[source], strict=True)}
            for name, source in ({name: name for name in self._stats} | _SAME).items()
        }
        return found | {
            "num_alloc_retries": self.allocator.retries - self._earlier_retries,
            "num_ooms": self.failures,
            "num_oom_rejections": 0,
            "num_sync_all_streams": 0,
            "num_device_alloc": self._driver_calls[0],
            "num_device_free": self._driver_calls[1],
            "max_split_size": -1 if self._least_oversize == sys.maxsize else self._least_oversize,
            "oversize_allocations": self._oversize[False].as_dict(),
            "oversize_segments": self._oversize[True].as_dict(),
            "reserved_bytes_by_private_pools": {},
        }

    def segments(self) -> Iterator[list[Block]]:
        """The blocks of each."""
        for first in self._segments.values():
            blocks = [first]
            while after := blocks[-1].after:
                blocks.append(after)
            yield blocks

    def _all(self) -> list[Stat]:
        self._sum_log()
        return [stat for stats in (*self._stats.values(), self._oversize) for stat in stats]


def address_of(block: Block) -> int:
    """One that fits 64 bits."""
    segment, offset = divmod(block.address, RANGE)
    return (segment << 40) + offset
