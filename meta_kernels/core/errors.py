"""The errors that users see. Their text is put together only when it is read."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from meta_kernels.compat.errors import UnsupportedOp as UnsupportedOp


@dataclass(frozen=True)
class Origin:
    """Where in the user's program something happened. Any part may be unknown."""

    op: str | None = None
    node: str | None = None
    module: str | None = None
    file: str | None = None
    line: int | None = None
    code: str | None = None

    def __str__(self) -> str:
        place = [f"{self.file}:{self.line}"] if self.file else [f"node {self.node}"] if self.node else []
        place += [f"in {self.module}"] if self.module else []
        text = ", ".join(place) or self.op or "the inputs"
        return f"{text}: {self.code}" if self.code else text


class ShapeError(RuntimeError):
    """Eager PyTorch would refuse the call: for its shapes, dtypes, devices or arguments."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason
        self.op: str | None = None
        self.operands: list[tuple[str, Any]] = []
        self.origin: Origin | None = None
        self.notes: list[str] = []
        self.values: tuple[Any, ...] = ()  # those that the reason names
        self.guard: Any = None  # if it was a hint that failed: the condition under which the call does
        self.in_eager: Exception | None = None  # eager's own exception, if its words are known
        self.eager_start: str | None = None  # how eager's message starts, if only that is known
        self.is_device_assert = False  # a GPU's kernel would find it, which is a RuntimeError whatever the CPU raises
        self.report: Any = None  # from `propagate` and `trace`: what was learnt before the failure

    def __str__(self) -> str:
        lines = [f"{self.op}: {self.reason}" if self.op else self.reason]
        lines += [f"  {name}: {value}" for name, value in self.operands]
        if self.origin and (self.origin.file or self.origin.node):
            lines.append(f"  at {self.origin}")
        return "\n".join(lines + [f"  {note}" for note in self.notes])


class ShapeIndexError(ShapeError, IndexError):
    """Where eager raises IndexError."""


class ShapeValueError(ShapeError, ValueError):
    """Where eager raises ValueError."""


class ShapeTypeError(ShapeError, TypeError):
    """Where eager raises TypeError."""


class ShapeAssertionError(ShapeError, AssertionError):
    """Where torch's Python raises AssertionError."""


class ShapeZeroDivisionError(ShapeError, ZeroDivisionError):
    """Where Python divides a number that is made from sizes by zero."""


class ShapeOverflowError(ShapeError, OverflowError):
    """Where Python or eager raises OverflowError."""


class NoKernelError(ShapeError, NotImplementedError):
    """Where eager raises NotImplementedError: it has no kernel for the dtype or device."""


_BY_EAGER_TYPE: dict[type[Exception], type[ShapeError]] = {
    IndexError: ShapeIndexError,
    ValueError: ShapeValueError,
    TypeError: ShapeTypeError,
    AssertionError: ShapeAssertionError,
    ZeroDivisionError: ShapeZeroDivisionError,
    OverflowError: ShapeOverflowError,
    NotImplementedError: NoKernelError,
}


def eager_class(error: ShapeError) -> type[Exception]:
    """The class of the exception that eager raises in its place."""
    return next((kind for kind in _BY_EAGER_TYPE if isinstance(error, kind)), RuntimeError)


def refusal_class(like: type[Exception]) -> type[ShapeError]:
    return _BY_EAGER_TYPE.get(like, ShapeError)


def refusal(reason: str, like: type[Exception] = RuntimeError, values: tuple[Any, ...] = ()) -> ShapeError:
    """A `ShapeError` that `except like` catches too, as it would catch eager's."""
    error = refusal_class(like)(reason)
    error.values = values
    return error


def out_of_scope(what: str) -> UnsupportedOp:
    return UnsupportedOp(f"{what} is not supported: sparse, nested, quantized and mkldnn tensors are out of scope")
