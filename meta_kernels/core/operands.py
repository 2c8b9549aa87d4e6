"""The values that an op accepts of an integer operand."""

from __future__ import annotations

from typing import Any, NamedTuple

from meta_kernels.core.spec import Shape
from symbolic import Size

Arguments = dict[str, Any]  # by name; for each tensor, the run's record of it, which has a `spec`


class Use(NamedTuple):
    """Only a tensor of integers, or a mask that is counted, is checked."""

    x: Any
    size: Size | None  # every element must be below it
    low: Size | None = 0  # and at least this
    like: type[Exception] = RuntimeError
    ignored: Size | None = None  # a value that is allowed anyway
    shapes: tuple[Shape, ...] = ()  # nothing is checked if one of these is empty
    what: str = "index"
    is_divisor: bool = False  # no element may be 0
    counted: Shape | None = None  # it is a mask, and what is checked is its count when broadcast to this shape
