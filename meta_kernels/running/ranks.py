"""Compares the collectives of the ranks that run, group by group, and hands their values over."""

from __future__ import annotations

from collections import defaultdict, deque
from typing import Any, NamedTuple

from meta_kernels.running.outcome import Failure, Frame
from meta_kernels.running.places import own_frame, short_place


class Call(NamedTuple):
    rank: int
    group: tuple[int, ...]
    what: str  # all that the ranks must agree on
    value: Any
    waits: bool
    stack: tuple[Frame, ...]

    def __str__(self) -> str:
        frame = own_frame(self.stack)
        return f"rank {self.rank} calls {self.what}" + (f" at {short_place(frame.file, frame.line)}" if frame else "")


class Meetings:
    def __init__(self, ranks: list[int]) -> None:
        self.ranks = ranks
        self.failure: Failure | None = None
        self._pending: dict[tuple[int, ...], dict[int, deque[Call]]] = defaultdict(lambda: defaultdict(deque))
        self._waiting: dict[int, Call] = {}
        self._ended: set[int] = set()

    def post(self, call: Call) -> dict[int, dict[int, Any]]:
        """The ranks that may go on, each with the values of all."""
        queues = self._pending[call.group]
        queues[call.rank].append(call)
        if call.waits:
            self._waiting[call.rank] = call
        members = [rank for rank in self.ranks if rank in call.group]
        if not all(queues[rank] for rank in members):
            self._check()
            return {}
        first, *others = calls = [queues[rank].popleft() for rank in members]
        if other := next((each for each in others if each.what != first.what), None):
            self._fail(first, f"but {other}")
            return {}
        values = {each.rank: each.value for each in calls}
        return {self._waiting.pop(each.rank).rank: values for each in calls if each.waits}

    def end(self, rank: int) -> None:
        """It has reached the end of the script."""
        self._ended.add(rank)
        self._check()

    def is_waiting_for(self, rank: int, others: set[int]) -> bool:
        call = self._waiting.get(rank)
        return call is not None and any(each in call.group and not self._pending[call.group][each] for each in others)

    def _check(self) -> None:
        for group, queues in self._pending.items():
            absent = [rank for rank in self._ended if rank in group and not queues[rank]]
            if absent and (call := next((queue[0] for queue in queues.values() if queue), None)):
                self._fail(call, f"but rank {absent[0]} has reached the end of the script without it")
        if len(self._waiting) > 1 and len(self._waiting) + len(self._ended) == len(self.ranks):
            first, *others = sorted(self._waiting.values(), key=lambda each: each.rank)
            self._fail(first, f"but {others[0]}, in another group")

    def _fail(self, call: Call, contrast: str) -> None:
        message = f"the ranks would hang, or exchange the wrong data: {call}, {contrast}"
        self.failure = self.failure or Failure("fails", "CollectiveMismatch", message, call.stack)
