"""The counters of `torch.cuda.memory_stats`, and the segments of `memory_snapshot`, from an allocator's events."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any

from meta_kernels.costs.allocator import RANGE, Allocator, Block, ExpandableAllocator

# A block is active as long as it is allocated, since no stream has work to wait for.
_SAME = {"active": "allocation", "active_bytes": "allocated_bytes"}
_BY_POOL = "allocation segment inactive_split allocated_bytes reserved_bytes inactive_split_bytes requested_bytes"
_POOLS = ("large_pool", "small_pool", "all")


class Stat:
    __slots__ = ("allocated", "current", "freed", "peak")

    def __init__(self) -> None:
        self.current = self.peak = self.allocated = self.freed = 0

    def add(self, amount: int) -> None:
        self.current += amount
        if amount < 0:
            self.freed -= amount
        else:
            self.allocated += amount
            if self.current > self.peak:
                self.peak = self.current

    def as_dict(self) -> dict[str, int]:
        return {name: getattr(self, name) for name in self.__slots__}


class Counters:
    """It observes the allocator from its first request on."""

    def __init__(self, allocator: Allocator) -> None:
        self.allocator, allocator.observer = allocator, self.observe
        self.failures = 0
        self.is_expandable = type(allocator) is ExpandableAllocator
        self._stats = {name: [Stat() for _ in _POOLS] for name in _BY_POOL.split()}
        self._segments: dict[int, Block] = {}  # the first block of each
        self._whole: dict[int, int] = {}  # by address: the size of each segment that is wholly free
        self._oversize = Stat(), Stat()  # allocations, and segments
        self._driver_calls = [0, 0]
        self._earlier_retries = 0

    def observe(self, event: str, block: Block) -> None:
        sign = 1 if event.endswith("alloc") else -1
        if block.size >= self.allocator.options.max_split_size:
            self._oversize[event.startswith("segment")].add(sign)
        if event.startswith("segment"):
            self._driver_calls[sign < 0] += 1
            changes = {"reserved_bytes": sign * block.size} | ({} if self.is_expandable else self._segment(block, sign))
        else:
            changes = {
                "allocation": sign,
                "allocated_bytes": sign * block.size,
                "requested_bytes": sign * block.requested,
            }
            if not self.is_expandable:
                changes["inactive_split"], changes["inactive_split_bytes"] = self._split(block, sign)
        for name, amount in changes.items():
            stats = self._stats[name]
            stats[block.pool.is_small].add(amount)
            stats[2].add(amount)

    def _segment(self, block: Block, sign: int) -> dict[str, int]:
        if sign > 0:
            self._segments[block.address], self._whole[block.address] = block, block.size
        else:
            del self._segments[block.address], self._whole[block.address]
        return {"segment": sign}

    def _split(self, block: Block, sign: int) -> tuple[int, int]:
        """The change in the number and the bytes of free blocks that are not a whole segment."""
        before, after = block.before, block.after
        if sign > 0:  # a free block after it is the rest of the one that was taken
            has_rest, whole = bool(after and after.is_free), self._whole.pop(block.address, None)
            return (has_rest - 1, -block.size) if whole is None else (has_rest, whole - block.size)
        free = [each for each in (before, after) if each and each.is_free]
        first, last = (each if each and each.is_free else block for each in (before, after))
        if first.before or last.after:
            return 1 - len(free), block.size
        rest = sum(each.size for each in free)
        self._whole[first.address] = rest + block.size
        return -len(free), -rest

    def reset_peaks(self) -> None:
        for stat in self._all():
            stat.peak = stat.current

    def reset_totals(self) -> None:
        for stat in self._all():
            stat.allocated = stat.freed = 0
        self._driver_calls, self.failures, self._earlier_retries = [0, 0], 0, self.allocator.retries

    def as_nested_dict(self) -> dict[str, Any]:
        oversize = self.allocator.options.max_split_size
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
            "max_split_size": -1 if oversize == sys.maxsize else oversize,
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
        return [stat for stats in (*self._stats.values(), self._oversize) for stat in stats]


def address_of(block: Block) -> int:
    """One that fits 64 bits."""
    segment, offset = divmod(block.address, RANGE)
    return (segment << 40) + offset
