"""The settings that say which side of a test of values a trace takes: the user's, and those of `verify`."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from meta_kernels.core.errors import Origin
from meta_kernels.core.scope import Assumption
from meta_kernels.program.run import Run
from meta_kernels.tracing.values.replay import Data
from symbolic import Cond

Answer = bool | int | float
Key = tuple[str | None, int | None, int]  # a file, a line, and how many choices that line has made before
Route = Mapping[tuple[int, int], Answer]  # by the number of a fork or a lone choice, and the place within the fork


class Override:
    """The user's answers for one place. The last is repeated."""

    def __init__(self, place: Any, answers: Any) -> None:
        origin = place.origin if isinstance(place, Assumption) else place
        if not isinstance(origin, (str, Origin)) or origin == "":
            raise TypeError(f'an override is for "file.py:line", a piece of a line or an assumption, but got {place!r}')
        self.place = f"{origin.file}:{origin.line}" if isinstance(origin, Origin) else origin
        self.answers = tuple(answers) if isinstance(answers, (list, tuple)) else (answers,)
        if not self.answers or not all(isinstance(answer, Answer) for answer in self.answers):
            raise TypeError(f"the override for {self.place!r} must be a bool, a number or a list, but got {answers!r}")
        self.is_used = False

    def is_for(self, origin: Origin) -> bool:
        if named := re.fullmatch(r"(.+):(\d+)", self.place):
            file, wanted = (os.sep + os.path.normpath(path).lstrip(os.sep) for path in (origin.file or "", named[1]))
            if origin.line == int(named[2]) and file.endswith(wanted):
                return True
        return "".join(self.place.split()) in "".join((origin.code or "").split())


# None outside `typical_values`.
OVERRIDES: ContextVar[Sequence[Override] | None] = ContextVar("overrides", default=None)


@contextlib.contextmanager
def typical_values(overrides: Mapping[Any, Answer | Sequence[Answer]] | None = None) -> Iterator[None]:
    """Inside it, `trace` goes on where the code reads a tensor's values, and lists each choice in `assumptions`.

    overrides: answers by place, which is "file.py:line", a piece of the line's text, or an earlier assumption.
        A list gives one answer for each time that the place is reached, and its last is repeated.
    """
    if overrides is not None and not isinstance(overrides, Mapping):
        raise TypeError(f'overrides must be a mapping, such as {{"loss.isnan()": True}}, but got {overrides!r}')
    own = [Override(place, answers) for place, answers in (overrides or {}).items()]
    token = OVERRIDES.set([*own, *(OVERRIDES.get() or ())])
    try:
        yield
    finally:
        OVERRIDES.reset(token)
    if unused := [repr(override.place) for override in own if not override.is_used]:
        raise ValueError(f"no values were read at {', '.join(unused)}; `report.assumptions` lists where they were")


class Kind(Enum):
    BRANCH = auto()
    ASSERTION = auto()  # the other side raises at once
    VALIDATION = auto()  # an assertion inside torch, or one that a compiler would skip
    KERNEL = auto()  # a kernel that refuses some values
    NUMBER = auto()  # values became a Python float or an array, so nothing shows what the code does with them


@dataclass(frozen=True)
class Choice:
    key: Key
    origin: Origin
    kind: Kind
    answer: Answer
    condition: Cond  # what the answer says
    order: int  # as that of a `Condition`


@dataclass
class Fork:
    """One pass through a statement whose sides may meet again: see `forks`."""

    name: tuple[Any, int]  # the statement with the kinds of its tensors, and which pass it is
    first_choice: int
    start: int  # with `end`: its steps
    end: int = 0
    choices: Sequence[Choice] = ()
    ending: Any = None  # describes what it has left
    has_tensors: bool = False  # in variables, so that each side may have left other objects
    is_apart: bool = True  # the run could tell its sides apart, even if they end alike


@dataclass
class BranchPlan:
    """How one of `verify`'s traces answers: as the script says, else by the data, else typically."""

    script: Mapping[Key, Answer] = field(default_factory=dict)
    data: Data | None = None
    reads_numbers: bool = False  # `item` gives a plain number, and no symbol
    apart: Collection[Any] | None = None  # the names of forks that are not to be merged. None merges none
    route: Route = field(default_factory=dict)  # in place of a script, whose keys shift with the tests within forks
    # The trace fills these in.
    forks: list[Fork] = field(default_factory=list)
    made: list[Choice] = field(default_factory=list)
    has_read_numbers: bool = False
    python_seed: int | None = None  # the data's, if the code has drawn from `random`
    run: Run | None = None


PLAN: ContextVar[BranchPlan | None] = ContextVar("plan", default=None)
