"""What the fused optimizers and gradient unscaling share: they update several of their arguments in place."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

from meta_kernels.core import TensorSpec, preserving
from meta_kernels.rules.foreach.base import ListOp
from meta_kernels.rules.foreach.members import Member
from meta_kernels.rules.foreach.routes import Need


class OnClones(ListOp):
    """The functional form of an update: it clones the arguments that the update writes, and returns the clones."""

    def __init__(self, name: str, update: ListOp) -> None:
        super().__init__(name)
        self.update = update

    def answer(self, *values: Any) -> Any:
        cloned = self._cloned(values)
        self.update.answer(*cloned)
        written = [cloned[at] for at in self.update.signature.written]
        return tuple([list(value) if type(value) is tuple else value for value in written])

    def split(self, arguments: dict[str, Any]) -> tuple[list[Member], list[int]]:
        return self.update.split(dict(zip(arguments, self._cloned(list(arguments.values())), strict=True)))

    def needs(self, members: Sequence[Member]) -> Iterator[Need]:
        return self.update.needs(members)

    def results(self, members: Sequence[Member]) -> list[TensorSpec]:
        return self.update.results(members)

    def _cloned(self, values: Sequence[Any]) -> list[Any]:
        clone = cache(preserving)
        cloned = list(values)
        for at in self.update.signature.written:
            cloned[at] = tuple(map(clone, values[at])) if type(values[at]) is tuple else clone(values[at])
        return cloned
