"""Covers every combination of the sides of a path's forks in a few runs.

Each further run takes a new side of every fork at once. If each fork then ends as it did on the path, and the same ops
follow it, every run reaches the next fork in the same state. So the sides can be combined in any way.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import zip_longest
from typing import Any

from meta_kernels.testing.subject import Outcome
from meta_kernels.tracing.values.plans import Answer, Fork, Route

_MOST_SIDES = 16  # of one fork

Side = tuple[Answer, ...]


class ApartError(Exception):
    """These forks cannot be merged."""

    def __init__(self, forks: Iterable[Fork]) -> None:
        self.names = {fork.name for fork in forks}


def other_sides(path: Outcome, follow: Callable[[Route], Outcome]) -> list[Outcome]:
    """The further runs, or `ApartError`. A path that fails needs none, as it proves nothing."""
    _check(path)
    if path.report.error is not None:
        return []
    runs: list[Outcome] = []
    pending = {fork.name: _beside(fork, 0) for fork in path.forks}
    while any(pending.values()):
        if len(runs) + 1 == _MOST_SIDES:
            raise ApartError(fork for fork in path.forks if pending[fork.name])
        sides = {name: left.pop() for name, left in pending.items() if left}
        runs.append(run := follow(_route(path, sides)))
        expected, found = _sequels(path), _sequels(run)
        if expected != found:
            unlike = [fork for fork, a, b in zip(path.forks, expected, found, strict=False) if a != b]
            raise ApartError(unlike[:1] or path.forks)  # those after the first may differ only through it
        _check(run)
        for fork in run.forks:
            pending[fork.name] += _beside(fork, len(sides[fork.name])) if fork.name in sides else []
    return runs


def _check(run: Outcome) -> None:
    if apart := [fork for fork in run.forks if fork.is_apart]:
        raise ApartError(apart)


def _beside(fork: Fork, given: int) -> list[Side]:
    """The sides that part from the one that was taken, after its first answers."""
    answers = [choice.answer for choice in fork.choices]
    return [(*answers[:at], not answers[at]) for at in range(given, len(answers))]


def _route(path: Outcome, sides: dict[Any, Side]) -> Route:
    groups: list[Side] = [(choice.answer,) for choice in path.choices]
    for fork in reversed(path.forks):
        own = tuple([choice.answer for choice in fork.choices])
        groups[fork.first_choice : fork.first_choice + len(own)] = [sides.get(fork.name, own)]
    return {(number, at): answer for number, side in enumerate(groups) for at, answer in enumerate(side)}


def _sequels(run: Outcome) -> list[Any]:
    """For each fork, how it ended and what the program did until the next."""
    sequels = []
    for fork, later in zip_longest(run.forks, run.forks[1:]):
        choices = run.choices[fork.first_choice + len(fork.choices) : later.first_choice if later else None]
        steps = run.steps[fork.end : later.start if later else None]
        ops = [(step.op, step.place[0]) for step in steps if step.operator]
        end = later.name if later else run.report.error
        sequels.append((fork.ending, [(choice.origin, choice.answer) for choice in choices], ops, end))
    return sequels
