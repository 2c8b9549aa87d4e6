"""A call on lists, taken apart by index. Long lists repeat a few specs, so equal indices are kept once."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from meta_kernels.core import TensorSpec, require
from meta_kernels.core.errors import ShapeError
from symbolic.floats import OpaqueFloat

_T = TypeVar("_T")


@dataclass(slots=True)
class Member:
    """The call at one index, and at every later one that is like it."""

    index: int
    arguments: dict[str, Any]  # in the schema's order, with each list replaced by its entry
    lists: tuple[str, ...]  # the names of the tensor lists

    @property
    def first(self) -> TensorSpec:
        return self.arguments[self.lists[0]]  # type: ignore[no-any-return]

    def label(self, name: str | None = None) -> str:
        return f"{name or self.lists[0]}[{self.index}]"

    def updated(self, /, **arguments: Any) -> Member:
        return Member(self.index, self.arguments | arguments, self.lists)


def split(arguments: Mapping[str, Any], lists: tuple[str, ...]) -> tuple[list[Member], list[int]]:
    """The distinct members, and for each index its place among them. `lists` names the tensor lists."""
    columns = {name: value for name, value in arguments.items() if type(value) is tuple}
    length = len(columns[lists[0]])
    require(length > 0, "{} must hold at least one tensor", lists[0])
    for name, column in columns.items():
        reason = "the lists must be equally long, but {} has {} entries and {} has {}"
        require(len(column) == length, reason, lists[0], length, name, len(column))

    members: list[Member] = []
    places: list[int] = []
    seen: dict[tuple[Any, ...], int] = {}
    keys = [column if name in lists else map(_number_key, column) for name, column in columns.items()]
    for index, key in enumerate(zip(*keys, strict=True)):
        place = seen.setdefault(key, len(members))
        if place == len(members):
            members.append(Member(index, {**arguments, **{name: c[index] for name, c in columns.items()}}, lists))
        places.append(place)
    return members, places


def each(members: Sequence[Member], answer: Callable[[Member], _T]) -> list[_T]:
    """`answer` for every member. A refusal names the index."""
    answers = []
    for member in members:
        try:
            answers.append(answer(member))
        except ShapeError as error:
            error.reason = f"at index {member.index}: {error.reason}"
            error.args = (error.reason,)
            entries = [f"{member.label(name)} is {member.arguments[name]}" for name in member.lists]
            error.notes.insert(0, f"where {', '.join(entries)}")
            raise
    return answers


def _number_key(value: Any) -> Any:
    """Tells 1 from 1.0 and True. Floats of unknown value, such as each parameter's step size, are all alike."""
    return None if isinstance(value, OpaqueFloat) else (type(value), value)
