"""What every op on lists has in common. The rules and `meta_kernels.foreach.group` both go through it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from meta_kernels.core import (
    BOOL,
    INTEGER,
    WIDE_UNSIGNED,
    TensorSpec,
    any_device,
    dtype_name,
    fail,
    known,
    negate,
    preserving,
    rule,
)
from meta_kernels.core.errors import ShapeError
from meta_kernels.core.registry import find_op, op_name
from meta_kernels.core.schema import Signature
from meta_kernels.rules.foreach.members import Member, each, split
from meta_kernels.rules.foreach.routes import Need, alike, all_met, on_cuda

INTEGRAL = INTEGER | BOOL | WIDE_UNSIGNED
LIST_OPS: dict[str, ListOp] = {}


class ListOp(ABC):
    """One overload that works through lists of tensors."""

    def __init__(self, name: str) -> None:
        self.name = name

    def register(self) -> None:
        rule(self.name, devices=any_device)(self.answer)
        LIST_OPS[op_name(self.name)] = self

    @cached_property
    def signature(self) -> Signature:
        return Signature(find_op(self.name))

    @cached_property
    def lists(self) -> tuple[str, ...]:
        kinds = zip(self.signature.names, self.signature.types, strict=True)
        return tuple([name for name, kind in kinds if kind == "List[Tensor]"])

    def answer(self, *values: Any) -> Any:
        members, places = self.split(dict(zip(self.signature.names, values, strict=True)))
        results = self.results(self.prepare(members))
        return [results[place] for place in places] if self.signature.returns else None

    def split(self, arguments: dict[str, Any]) -> tuple[list[Member], list[int]]:
        return split(arguments, self.lists)

    def prepare(self, members: list[Member]) -> list[Member]:
        """The members as eager sees them when it picks a route."""
        return members

    @abstractmethod
    def needs(self, members: Sequence[Member]) -> Iterator[Need]:
        """What stands, or may stand, between the members and the fast route."""

    @abstractmethod
    def results(self, members: Sequence[Member]) -> list[TensorSpec]:
        """Refuses what eager refuses, and otherwise gives one result for each member."""


@dataclass(frozen=True)
class Kernel:
    """A multi-tensor kernel. A dtype that it neither has nor avoids is an error."""

    dtypes: frozenset[torch.dtype]
    avoids: frozenset[torch.dtype] = frozenset()  # these take the slow route

    def check(self, dtype: torch.dtype) -> None:
        if dtype not in self.dtypes:
            fail("CUDA's multi-tensor route has no kernel for {}", dtype_name(dtype), like=NotImplementedError)


class Foreach(ListOp):
    """An op with both routes. They differ in the strides of size-1 dimensions, and in what they refuse."""

    def __init__(self, name: str, kernel: Kernel) -> None:
        super().__init__(name)
        self.kernel = kernel

    @abstractmethod
    def slow(self, member: Member) -> TensorSpec:
        """The ordinary op's result."""

    def fast(self, member: Member) -> TensorSpec:
        self.kernel.check(member.first.dtype)
        return preserving(member.first)

    def needs(self, members: Sequence[Member]) -> Iterator[Need]:
        yield from on_cuda(members)
        if (dtype := members[0].first.dtype) in self.kernel.avoids:
            yield Need(False, "the multi-tensor kernel is not used for {}", dtype_name(dtype))
        yield from self.list_needs(members)

    def list_needs(self, members: Sequence[Member]) -> Iterator[Need]:
        return alike(members, self.lists)

    def results(self, members: Sequence[Member]) -> list[TensorSpec]:
        is_fast = all_met(self.needs(members))
        if not known(is_fast) and not known(negate(is_fast)):
            with suppress(ShapeError):  # where the routes agree, the choice is worth no guard
                results = each(members, self.slow)
                if all(x.dtype is self.fast(member).dtype for x, member in zip(results, members, strict=True)):
                    return results
        return each(members, self.fast if is_fast else self.slow)
