"""The parts of a run: its steps, the tensors that pass between them, and the storages that those live in."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from meta_kernels.core.operators import Operator
from meta_kernels.core.spec import TensorSpec, storage_bytes
from symbolic import Size, maximum


class Storage:
    """The memory that a tensor and its views share. Steps are given by their place in the run."""

    __slots__ = (
        "contents",
        "freed",
        "freed_after",
        "guards",
        "is_callers",
        "is_pinned",
        "is_watched",
        "made",
        "may_be",
        "may_hold",
        "resized",
        "spec",
        "typical",
        "version",
        "writes",
    )

    def __init__(self, spec: TensorSpec, made: int) -> None:
        self.spec = spec  # of its first tensor
        self.made = made
        self.freed: int | None = None  # the first step that runs without it; None if it outlives the run
        self.freed_after = 0  # so many other storages
        self.version = 0  # counts the writes
        self.writes: Sequence[Tensor | None] = ()  # for each, the tensor as it was written, if that is known
        self.resized: tuple[tuple[int, TensorSpec], ...] = ()  # each step that gave a tensor on it a new spec
        self.is_callers = False  # it was there before the run, and may be larger than its tensors show
        self.is_pinned = False
        self.contents: Any = None  # its values, if they follow from real data
        self.typical: float | None = None  # the number that is expected in it, if that is not the usual one
        self.may_be: tuple[Storage, ...] = ()  # earlier storages that it is at some sizes, or for all that we know
        self.may_hold: tuple[Storage, ...] = ()  # and later ones
        self.guards: frozenset[Any] | None = None  # see `copies`
        self.is_watched = False

    @property
    def nbytes(self) -> Size:
        """At its largest."""
        return maximum(storage_bytes(self.spec), *[storage_bytes(spec) for _, spec in self.resized])

    def link(self, sources: Sequence[Storage]) -> None:
        """Notes that it may be any of the sources."""
        self.may_be = tuple(dict.fromkeys(each for source in sources for each in (source, *source.may_be)))
        for source in self.may_be:
            source.may_hold += (self,)

    def unlink(self) -> None:
        """Marks the storage as unaliased."""
        for source in self.may_be:
            source.may_hold = tuple([each for each in source.may_hold if each is not self])
        for later in self.may_hold:
            if later.freed is None:
                later.may_be = tuple([each for each in later.may_be if each is not self])
        self.may_be = self.may_hold = ()

    def write(self, x: Tensor | None = None) -> None:
        """`x` is the record of the written tensor, as it is afterwards."""
        self.version += 1
        self.contents = None
        if x is not None:
            x.version = self.version
        self.writes = writes = self.writes or []
        writes.append(x)  # type: ignore[attr-defined]
        if self.may_be or self.may_hold:
            for other in {each for source in (self, *self.may_be) for each in (source, *source.may_hold)} - {self}:
                other.version += 1
                other.writes = [*other.writes, None]
                other.contents = None


class Tensor:
    """A tensor between two changes. A write to its storage, or a new spec, gives it a successor."""

    __slots__ = ("first", "spec", "stated", "step", "storage", "successor", "version")

    def __init__(self, spec: TensorSpec, storage: Storage, step: int, first: Tensor | None = None) -> None:
        self.spec, self.storage, self.step = spec, storage, step
        self.version = storage.version
        self.first = first  # the earliest record of the same tensor, unless this is it
        self.successor: Tensor | None = None
        # Values that no step shows: a real tensor, a tuple of sizes and numbers, or `...` for any data.
        self.stated: Any = None

    def succeed(self, spec: TensorSpec, storage: Storage, step: int) -> Tensor:
        self.successor = later = Tensor(spec, storage, step, self.first or self)
        return later

    def now(self) -> Tensor:
        """The record of the same tensor as it is at the end of the run so far."""
        last = self
        while last.successor:
            last = last.successor
        if last.version != last.storage.version:  # it was written through another view
            last = last.succeed(last.spec, last.storage, last.step)
        if last is not self:
            self.successor = last
        return last


class Step:
    """A call of an op, or with no `operator` the arrival of tensors from elsewhere, such as an input."""

    __slots__ = ("args", "kwargs", "op", "operands", "operator", "place", "result", "results", "written")

    def __init__(
        self,
        op: Operator | str,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        operands: list[Tensor],
        result: Any,
        place: Any,
    ) -> None:
        self.operator: Operator | None
        self.operator, self.op = (None, op) if isinstance(op, str) else (op, op.name)
        self.args, self.kwargs, self.result = args, kwargs, result  # with specs for tensors, and tuples for lists
        self.operands = operands  # one for each spec among the arguments, in their order
        for x in operands:
            if x.version != x.storage.version:
                self.operands = [x if x.version == x.storage.version else x.now() for x in operands]
                break
        self.place = place  # the front end's own note of where in the program it is
        self.results: Sequence[Tensor] = ()  # one for each spec in the result
        self.written: Sequence[Tensor] = ()  # the operands that it changes

    def arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """`args` and `kwargs`, with the operands in place of their specs."""
        return with_operands(self.args, self.kwargs, self.operands)

    def named(self) -> dict[str, Any]:
        """The arguments that were given, by name."""
        assert self.operator is not None
        return self.operator.named(*self.arguments())


def with_operands(
    args: Sequence[Any], kwargs: Mapping[str, Any], operands: Sequence[Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """A call's arguments, with the operands in place of its specs."""
    queue = iter(operands)
    given = _filled(args, queue)
    return given, dict(zip(kwargs, _filled(kwargs.values(), queue), strict=True)) if kwargs else {}


def _filled(values: Iterable[Any], queue: Iterator[Any]) -> tuple[Any, ...]:
    filled = []
    for value in values:
        if type(value) is TensorSpec:
            value = next(queue)
        elif isinstance(value, (list, tuple)):
            value = _filled(value, queue)
        filled.append(value)
    return tuple(filled)
