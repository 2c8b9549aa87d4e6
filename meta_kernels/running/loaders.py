"""Counts the batches that `DataLoader`s give, and shortens their passes."""

from __future__ import annotations

import contextlib
import time
from collections import deque
from collections.abc import Callable, Iterator, Sized
from itertools import islice, repeat
from typing import Any

from torch.utils.data import DataLoader

from meta_kernels.compat import loaders as compat
from meta_kernels.compat.patching import Patch

_PATIENCE = 10.0  # seconds in which a stream may reach its end


class Loaders:
    def __init__(self, limit: int | None, assume: Callable[[str], None]) -> None:
        self._limit, self._assume = limit, assume
        self.batch: int | None = None
        self.skipped = 0
        self.full_lengths: set[int] = set()  # of the shortened loaders and their datasets

    def patches(self) -> list[Patch]:
        counting = [Patch(*compat.NEXT, lambda original: lambda batches: self._next(original, batches))]
        if (limit := self._limit) is None:
            return counting
        return [
            *counting,
            Patch(*compat.INDEX_SAMPLER, lambda original: property(lambda x: self._sampler(original.fget(x), x))),
            Patch(DataLoader, "__len__", lambda original: lambda loader: min(original(loader), limit)),
        ]

    def _sampler(self, sampler: Any, loader: Any) -> Any:
        return sampler if compat.is_stream(loader) else _Shortened(self, sampler, loader.dataset)

    def _next(self, original: Any, batches: Any) -> Any:
        number = compat.given(batches) + 1
        is_limited = self._limit is not None and compat.is_stream(batches)
        if is_limited and number > (self._limit or 0):
            raise StopIteration
        batch = original(batches)
        if is_limited and number == self._limit:
            batch = self.last(batch, map(original, repeat(batches)))
        self.batch = number
        return batch

    def last(self, first: Any, rest: Iterator[Any]) -> Any:
        """Of a stream that may have no end."""
        deadline, last = time.monotonic() + _PATIENCE, first
        for last in rest:  # noqa: B007
            self.skipped += 1
            if time.monotonic() > deadline:
                self._assume(f"a loader did not end in {_PATIENCE:.0f} s, so its last batch was not tried")
                break
        return last

    def shortened(self, sampler: Any, dataset: Any) -> Iterator[Any]:
        assert self._limit is not None
        indices, length = iter(sampler), _length(sampler)
        yield from islice(indices, self._limit - 1)
        if length is None:
            yield from (self.last(first, indices) for first in islice(indices, 1))
            return
        if length > self._limit:
            self.skipped += length - self._limit
            self.full_lengths.update(filter(None, (length, _length(dataset))))
        yield from deque(islice(indices, max(length - self._limit + 1, 1)), maxlen=1)


class _Shortened:
    """It skips indices, so the batches that are left out are never loaded."""

    def __init__(self, loaders: Loaders, sampler: Any, dataset: Any) -> None:
        self._loaders, self._sampler, self._dataset = loaders, sampler, dataset

    def __iter__(self) -> Iterator[Any]:
        return self._loaders.shortened(self._sampler, self._dataset)

    def __len__(self) -> int:
        return len(self._sampler)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._sampler, name)


def _length(value: Any) -> int | None:
    with contextlib.suppress(TypeError, NotImplementedError):
        return len(value) if isinstance(value, Sized) else None
    return None
