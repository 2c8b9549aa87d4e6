"""The `_foreach_*` ops that copy or clear their members, and those that only ever loop."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from meta_kernels.core import FLOAT8, STANDARD, WIDE_UNSIGNED, TensorSpec, apply, preserving
from meta_kernels.core.target import SINCE_2_16
from meta_kernels.rules.foreach.base import Foreach, Kernel, ListOp
from meta_kernels.rules.foreach.members import Member, each
from meta_kernels.rules.foreach.routes import Need, alike, same_layout

COPY = Kernel(STANDARD | FLOAT8 | (WIDE_UNSIGNED if SINCE_2_16 else frozenset()))


class Zero(Foreach):
    def prepare(self, members: list[Member]) -> list[Member]:
        """The functional form clears clones."""
        return [m.updated(self=preserving(m.first)) for m in members] if self.signature.returns else members

    def slow(self, member: Member) -> TensorSpec:
        return member.first


class Clone(Foreach):
    """CUDA allocates the results, and then copies into them by either route."""

    def list_needs(self, members: Sequence[Member]) -> Iterator[Need]:
        yield from alike(members, self.lists)
        for member, result in zip(members, each(members, self.slow), strict=True):
            yield from same_layout(result, member.first, "the result", member.label())

    def slow(self, member: Member) -> TensorSpec:
        return preserving(member.first, None, member.arguments["memory_format"])

    def fast(self, member: Member) -> TensorSpec:
        self.kernel.check(member.first.dtype)
        return self.slow(member)


class CopyInPlace(Foreach):
    def list_needs(self, members: Sequence[Member]) -> Iterator[Need]:
        return alike(members, self.lists, own_dtype=("src",))

    def slow(self, member: Member) -> TensorSpec:
        return apply("copy_", *member.arguments.values())  # type: ignore[no-any-return]

    def fast(self, member: Member) -> TensorSpec:
        self.kernel.check(member.arguments["src"].dtype)
        return super().fast(member)


class Loop(ListOp):
    """An op without a multi-tensor kernel."""

    def __init__(self, name: str, ordinary: str) -> None:
        super().__init__(name)
        self.ordinary = ordinary

    def needs(self, members: Sequence[Member]) -> Iterator[Need]:
        yield Need(False, "{} has no multi-tensor kernel", self.name)

    def results(self, members: Sequence[Member]) -> list[TensorSpec]:
        return each(members, lambda member: apply(self.ordinary, *member.arguments.values()))


class Copy(Loop):
    """Gives one result for each entry of `src`, which before 2.16 may be empty, or shorter than `self`."""

    def split(self, arguments: dict[str, Any]) -> tuple[list[Member], list[int]]:
        count = len(arguments["src"])
        return super().split(arguments | {"self": arguments["self"][:count]}) if count else ([], [])


Zero("_foreach_zero", Kernel(STANDARD)).register()
Zero("_foreach_zero_", Kernel(STANDARD)).register()
Clone("_foreach_clone", COPY).register()
CopyInPlace("_foreach_copy_", COPY).register()
(Loop if SINCE_2_16 else Copy)("_foreach_copy", "copy").register()
Loop("_foreach_mm", "mm").register()
