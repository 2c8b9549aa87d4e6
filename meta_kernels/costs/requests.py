"""The requests that a run makes on one device, as formulas and at given sizes."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, cached_property
from itertools import accumulate, islice
from typing import Any

import torch

from meta_kernels.core.cases import ALWAYS
from meta_kernels.core.errors import Origin
from meta_kernels.core.spec import result_at
from meta_kernels.costs.allocator import Allocator
from meta_kernels.costs.bounding import largest_value
from meta_kernels.costs.ledger import Ledger, Planner
from meta_kernels.costs.peak import peak_formula, total_of
from meta_kernels.costs.usage import Held, Usage, held, kind_of
from meta_kernels.program.marks import CACHE, GRADIENTS, KINDS, Holder, Mark
from meta_kernels.program.steps import Storage
from symbolic import Dim, Expr, Size
from symbolic.evaluation import value_at
from symbolic.expr import Unknown

Values = Mapping[Dim, int]
Holders = dict[Storage | None, Holder]


class Requests:
    """Buffers and events are numbered as in the ledger. A run has few distinct sizes, so each is evaluated once."""

    def __init__(self, ledger: Ledger, planner: Planner, device: torch.device) -> None:
        self.ledger, self.device, self._cases, self._facts = ledger, device, planner.cases, planner.scope.facts
        numbers: dict[tuple[Size, int], int] = {}
        number_of = {
            buffer: numbers.setdefault((buffer.size, buffer.cases), len(numbers)) if buffer.device is device else None
            for buffer in ledger.distinct
        }
        self._size_of: list[Any] = list(map(number_of.__getitem__, ledger.buffers))
        self._sizes = [
            self._facts.simplify(size) * (1 if cases == ALWAYS else self._cases.weight(cases))
            for size, cases in numbers
        ]
        self._gaps = list(
            dict.fromkeys(gap for cases in {key[1] for key in numbers} for gap in self._cases.gaps_of(cases))
        )
        self.events, size_of = ledger.events, self._size_of
        if None in number_of.values():
            self.events = self._own(self.events)
        self._changes: list[int] = [size_of[n] if n >= 0 else ~size_of[~n] for n in self.events]
        self.symbols = {symbol for size in self._sizes if isinstance(size, Expr) for symbol in size.symbols}
        self.unknowns = {symbol for symbol in self.symbols if type(symbol) is Unknown}

    @cached_property
    def peak(self) -> Size:
        return peak_formula(self._bounded, self._changes, self._facts, self._gaps)

    def peak_near(self, values: Values) -> Size:
        totals = self.totals(values)
        return total_of(self._bounded, Counter(self._changes[: totals.index(max(totals))]))

    def largest_of_cache(self, values: Values) -> int:
        """The bytes of the largest tensor that a cache of generation holds, or 0."""
        sizes = self._evaluated(values) if self._cache_sizes else []
        return max((sizes[n] for n in self._cache_sizes), default=0)

    def allowance(self, values: Values) -> int:
        """The most that a library may take beyond what is counted."""
        return max((value_at(largest_value(size, values), values) for size in self._allowances), default=0)

    @cached_property
    def _allowances(self) -> set[Size]:
        return {buffer.allowance for buffer in self.ledger.distinct if buffer.device is self.device}

    @cached_property
    def _cache_sizes(self) -> set[int]:
        if CACHE not in self._kinds:
            return set()
        holders = self._holders_where(bool)
        return {size for n, size in enumerate(self._size_of) if size is not None and self._kind(n, holders) == CACHE}

    def totals(self, values: Values) -> list[int]:
        """The bytes requested before any event, and after each."""
        sizes = self._evaluated(values)
        signed = [*sizes, *[-size for size in reversed(sizes)]]
        return list(accumulate(map(signed.__getitem__, self._changes), initial=0))

    def replay(self, values: Values, allocator: Allocator) -> Allocator:
        """Raises `OutOfMemory` if the allocator runs out."""
        sizes, streams = self._evaluated(values), self._streams
        blocks: dict[int, Any] = {}
        allocate, free = allocator.allocate, allocator.free
        value: Any
        pending = zip(self.events, self._changes, strict=True)
        for count, mark, value in self._stretches:
            for event, change in islice(pending, count):
                if event >= 0:
                    if sizes[change]:
                        blocks[~event] = allocate(sizes[change], streams.get(event))
                elif event in blocks:
                    free(blocks.pop(event))
            if mark is Mark.EMPTY_CACHE:
                allocator.empty_cache()
            elif mark is Mark.FRACTION and value[0] is self.device:
                allocator.limit(value[1])
        return allocator

    def usage(self, values: Values, allocator: Allocator | None, origin_of: Callable[[int], Origin]) -> Usage:
        totals, sizes = self.totals(values), self._evaluated(values)
        requested = max(totals)
        events = self.events[: totals.index(requested)]
        present = set(events)
        alive = {n: sizes[self._size_of[n]] for n in events if n >= 0 and ~n not in present}
        by_kind, holders = dict.fromkeys(self._kinds, 0), self._holders_at(values)
        for n, size in alive.items():
            by_kind[self._kind(n, holders)] += size
        last = self.ledger.allocations[events[-1]] if events else None
        step = last.at if last else -1

        def tensors() -> tuple[Held, ...]:
            largest = sorted(filter(alive.get, alive), key=lambda n: -alive[n])
            return tuple(self._held(n, alive[n], values, holders, origin_of) for n in largest)

        if allocator:
            self.replay(values, allocator)
        peaks = (allocator.most_allocated, allocator.most_reserved) if allocator else (requested, requested)
        phase = ((last and self.ledger.context_of(last)) or self.ledger.positions[0].context).phase
        return Usage(requested, *peaks, phase, by_kind, max(step, 0), lambda: origin_of(step), tensors)

    def timeline(self, values: Values) -> list[tuple[str, dict[str, int]]]:
        """For each step: its phase, and the bytes by kind at its highest point."""
        totals, holders, ledger = self.totals(values), self._holders_at(values), self.ledger
        by_kind, rows, done = dict.fromkeys(self._kinds, 0), [], 0
        for step, (context, *_) in enumerate(ledger.positions[:-1] or ledger.positions):
            end = bisect_right(self.events, step, done, key=ledger.step_of)
            rises = [at + 1 for at in range(done, end) if self.events[at] >= 0]
            top = max(rises, key=totals.__getitem__, default=end)
            for at in range(done, top):
                event = self.events[at]
                by_kind[self._kind(max(event, ~event), holders)] += totals[at + 1] - totals[at]
            done = top
            rows.append((context.phase, by_kind.copy()))
        return rows

    def _own(self, events: list[int]) -> list[int]:
        """Those on this device."""
        return [n for n in events if self._size_of[n if n >= 0 else ~n] is not None]

    @cached_property
    def _stretches(self) -> list[tuple[int | None, Mark | None, Any]]:
        """Each mark for the allocator, with the number of events since the one before."""
        stretches: list[tuple[int | None, Mark | None, Any]] = []
        start = 0
        for end, mark, value in self.ledger.marks:
            stretches.append((len(self._own(self.ledger.events[start:end])), mark, value))
            start = end
        return [*stretches, (None, None, None)]

    @cached_property
    def _streams(self) -> dict[int, Any]:
        """By buffer, for those that may not be on the default stream."""
        contexts = enumerate(map(self.ledger.context_of, self.ledger.allocations))
        return {n: context.stream_on(self.device) for n, context in contexts if context and context.streams}

    @cached_property
    def _bounded(self) -> list[Size]:
        return list(map(largest_value, self._sizes))

    def _evaluated(self, values: Values) -> list[int]:
        is_told = not self.unknowns.isdisjoint(values)
        sizes = [largest_value(size, values) for size in self._sizes] if is_told else self._bounded
        inner: dict[Any, int] = {}
        return [value_at(size, values, inner) for size in sizes]

    @cached_property
    def _holders(self) -> Holders:
        holders: dict[Any, Holder] = dict.fromkeys(self.ledger.gradients, Holder(GRADIENTS, None))
        return holders | self.ledger.run.holders

    def _holders_where(self, applies: Callable[[int], bool]) -> Holders:
        """In the cases in which a storage is an earlier one, its holder has that too."""
        holders = self._holders.copy()
        for copy, (source, cases) in reversed(self.ledger.sharing.items()):
            if copy in holders and applies(cases):
                holders.setdefault(source, holders[copy])
        return holders

    def _holders_at(self, values: Values) -> Holders:
        weight = self._cases.weight
        return self._holders_where(cache(lambda cases: bool(value_at(largest_value(weight(cases), values), values))))

    @cached_property
    def _kinds(self) -> list[str]:
        return [*KINDS, *{holder.kind for holder in self._holders.values()}.difference(KINDS)]

    def _kind(self, buffer: int, holders: Holders) -> str:
        each = self.ledger.allocations[buffer]
        return kind_of(each.storage, holders.get(each.storage), self.ledger.context_of(each))

    def _held(self, n: int, nbytes: int, values: Values, holders: Holders, origin_of: Callable[[int], Origin]) -> Held:
        each = self.ledger.allocations[n]
        storage, buffer = (
            each.storage,
            replace(each.buffer, spec=each.buffer.spec and result_at(each.buffer.spec, values)),
        )
        origin = origin_of(storage.made if storage else each.at)
        return held(nbytes, self._kind(n, holders), buffer, storage, holders.get(storage), origin)
