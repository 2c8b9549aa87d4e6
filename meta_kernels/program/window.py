"""A list that forgets its start, for a run that may go on for days."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from meta_kernels.program.steps import Step

FORGOTTEN = Step("forgotten", (), {}, [], None, (None, ""))


class Window:
    """Items keep their places. One that was dropped reads as `FORGOTTEN`, and slices and loops leave it out."""

    def __init__(self) -> None:
        self._items: list[object] = []
        self.start = 0
        self.append = self._items.append

    def forget(self, end: int) -> list[Any]:
        dropped = self._items[: end - self.start]
        del self._items[: end - self.start]
        self.start = end
        return dropped

    def __len__(self) -> int:
        return self.start + len(self._items)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items)

    def __reversed__(self) -> Iterator[Any]:
        return reversed(self._items)

    def __getitem__(self, at: Any) -> Any:
        if type(at) is slice:
            return self._items[self._shifted(at)]
        return self._items[at - self.start] if at >= self.start else self._items[at] if at < 0 else FORGOTTEN

    def __setitem__(self, at: int, item: Any) -> None:
        self._items[at - self.start] = item

    def __delitem__(self, span: slice) -> None:
        del self._items[self._shifted(span)]

    def _shifted(self, span: slice) -> slice:
        first, start, stop = self.start, span.start, span.stop
        return slice(
            start - first if start and start > first else start and min(start, 0),
            stop - first if stop and stop > first else stop and min(stop, 0),
        )
