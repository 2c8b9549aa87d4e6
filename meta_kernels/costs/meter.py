"""`Meter`: CUDA's allocator, which follows a run as it grows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, NamedTuple

import torch

from meta_kernels.core.cases import ALWAYS
from meta_kernels.core.errors import Origin, UnsupportedOp
from meta_kernels.costs.allocations import Allocation, Allocations
from meta_kernels.costs.allocator import Block, OutOfMemory, new_allocator
from meta_kernels.costs.counters import Counters
from meta_kernels.costs.ledger import Planner
from meta_kernels.costs.opening import OpenCall, Openings, analysis_scope
from meta_kernels.costs.phases import FORWARD
from meta_kernels.costs.units import MIB
from meta_kernels.costs.usage import Held, Usage, held, kind_of
from meta_kernels.program.marks import GRADIENTS, KINDS, Holder, Mark
from meta_kernels.program.run import Run
from meta_kernels.program.steps import Step, Storage
from symbolic import Size

_turn_of = attrgetter("freed_after")
_MOST_ROUNDING = 40 * MIB  # by which a segment can exceed the request that it is made for


@dataclass(slots=True)
class Live:
    serial: int
    nbytes: int
    block: Block


class Card:
    """The memory of one GPU."""

    def __init__(self, capacity: int | None) -> None:
        self.allocator = new_allocator(capacity)
        if capacity is not None and (names := ", ".join(self.allocator.options.unfollowed)):
            raise UnsupportedOp(f"whether it fits is not known, since the allocator's {names} is not followed")
        self.counters = Counters(self.allocator)
        self.alive: dict[Allocation, None] = {}
        self.requested = self.most_requested = self.serial = self.peak_serial = 0
        self.total = 0  # the bytes of all requests so far
        self.peak: Allocation | None = None  # the request that made the peak
        self.freed_since_peak: list[tuple[Allocation, Holder | None]] = []  # of those that were alive at it

    def allocate(self, new: Allocation, nbytes: int, stream: Any) -> None:
        self.serial += 1
        new.handle = Live(self.serial, nbytes, self.allocator.allocate(nbytes, stream))
        self.alive[new] = None
        self.requested += nbytes
        self.total += nbytes
        if self.requested > self.most_requested:
            self.most_requested, self.peak, self.freed_since_peak = self.requested, new, []
            self.peak_serial = self.serial

    def free(self, old: Allocation, holder_of: Callable[[Allocation], Holder | None]) -> None:
        del self.alive[old]
        live = old.handle
        self.requested -= live.nbytes
        self.allocator.free(live.block)
        if live.serial <= self.peak_serial:
            self.freed_since_peak.append((old, holder_of(old)))


class Shortage(NamedTuple):
    """A request that failed, and the memory at that moment."""

    request: Allocation
    size: int  # of the segment that it needed
    usage: Usage
    alive: list[Allocation]


class Meter(Allocations):
    """`value` gives a size as an int. Without a `capacity`, no GPU runs out."""

    def __init__(
        self,
        run: Run,
        open_call: OpenCall,
        origin_of: Callable[[Step], Origin],
        value: Callable[[Size], int],
        capacity: int | None,
    ) -> None:
        self._scope = analysis_scope(run.scope)
        super().__init__(run, Planner(self._scope, Openings(self._scope, open_call)))
        self._origin_of, self._value, self._capacity = origin_of, value, capacity
        self.cards: dict[torch.device, Card] = {}
        self.current: Allocation | None = None  # the request that an allocator is serving
        self._shortage: Shortage | None = None
        self._frees: list[Storage] = []
        run.frees = self._frees

    def card(self, device: torch.device) -> Card:
        return self.cards.get(device) or self.cards.setdefault(device, Card(self._capacity))

    def worst_growth(self) -> int:
        """The most that the requests so far could have had the allocators reserve, had none been reused."""
        return sum([card.total + card.serial * _MOST_ROUNDING for card in self.cards.values()])

    def has_room(self, nbytes: int) -> bool:
        """Whether each allocator may reserve that much more."""
        allocators = [card.allocator for card in self.cards.values()]
        return all(each.capacity is None or each.reserved + nbytes <= each.capacity for each in allocators)

    def holds_all(self, storages: list[Storage]) -> bool:
        """Of those that are on a GPU."""
        return all(each in self._held or each.freed is not None or not each.spec.is_cuda for each in storages)

    def catch_up(self) -> Shortage | None:
        """Follows the new steps, and gives the first request among theirs that failed."""
        while self._frees:
            self.note_free(self._frees.pop())
        with self._scope:
            self.advance()
        shortage, self._shortage = self._shortage, None
        return shortage

    def allocate(self, new: Allocation) -> None:
        buffer = new.buffer
        if not (card := self.cards.get(buffer.device)) and buffer.device.type != "cuda":
            return
        if self._shortage and (new.at == self._shortage.request.at or not new.storage or new.storage.freed is not None):
            return  # eager would have stopped, so only what outlives the call is counted
        size = buffer.size if buffer.cases == ALWAYS else buffer.size * self._planner.cases.weight(buffer.cases)
        if nbytes := size if type(size) is int else self._value(size):
            card, self.current = card or self.card(buffer.device), new
            try:
                card.allocate(
                    new, nbytes, new.context.stream_on(buffer.device) if new.context.streams and new.at >= 0 else None
                )
            except OutOfMemory as error:
                if self._shortage is None:
                    card.counters.failures += 1
                    counts = card.requested, card.allocator.allocated, card.allocator.reserved
                    usage = self._usage(counts, new, [(each, self._holder(each)) for each in card.alive])
                    self._shortage = Shortage(new, error.size, usage, list(card.alive))

    def free(self, old: Allocation, cases: int, at: int) -> None:
        if old.handle and old in (card := self.cards[old.buffer.device]).alive:
            is_now = cases == ALWAYS or self._value(self._planner.cases.weight(cases))
            if is_now:
                self.current = old
                card.free(old, self._holder)

    def in_order(self, freed: list[Storage]) -> list[Storage]:
        return sorted(freed, key=_turn_of) if len(freed) > 1 else freed

    def take_mark(self, mark: Mark, value: Any) -> None:
        if mark is Mark.EMPTY_CACHE:
            for card in self.cards.values():
                card.allocator.empty_cache()
        elif mark is Mark.RESET_PEAK:
            self.card(value).counters.reset_peaks()
        elif mark is Mark.RESET_TOTALS:
            self.card(value).counters.reset_totals()
        elif mark is Mark.FRACTION:
            self.card(value[0]).allocator.limit(value[1])

    def take_gradient(self, storage: Storage) -> None:
        self.run.holders.setdefault(storage, Holder(GRADIENTS, None))

    def usage(self, device: torch.device) -> Usage:
        """The peaks so far, whatever the program has reset."""
        card = self.card(device)
        alive = [(each, self._holder(each)) for each in card.alive if each.handle.serial <= card.peak_serial]
        counts = card.most_requested, card.allocator.most_allocated, card.allocator.most_reserved
        return self._usage(counts, card.peak, alive + card.freed_since_peak)

    def origin(self, allocation: Allocation | None) -> Origin:
        return self._origin_of(allocation.step) if allocation and allocation.step else Origin()

    def _holder(self, allocation: Allocation) -> Holder | None:
        holders: dict[Any, Holder] = self.run.holders
        return next(filter(None, map(holders.get, (allocation.storage, *allocation.holders))), None)

    def _usage(
        self, counts: tuple[int, int, int], last: Allocation | None, alive: list[tuple[Allocation, Holder | None]]
    ) -> Usage:
        by_kind, kinds = dict.fromkeys(KINDS, 0), {}
        for each, holder in alive:
            kinds[each] = kind_of(each.storage, holder, each.context if each.at >= 0 else None)
            by_kind[kinds[each]] += each.handle.nbytes

        def tensors() -> tuple[Held, ...]:
            largest = sorted(alive, key=lambda pair: -pair[0].handle.nbytes)
            return tuple(
                held(x.handle.nbytes, kinds[x], x.buffer, x.storage, who, self.origin(x)) for x, who in largest
            )

        phase, at = (last.context.phase, max(last.at, 0)) if last else (FORWARD, 0)
        return Usage(*counts, phase, by_kind, at, lambda: self.origin(last), tensors)
