"""How a rule uses conditions, and the argument checks that many rules share.

- `require(c, ...)`: eager fails unless `c`. It is recorded, and becomes a fact.
- `if c:`: the result differs. It follows the hint and records a guard, so prefer a formula.
- `known(c)`: true only if `c` is proved; records nothing. For a short cut that changes no answer.

`==` and `!=` on sizes compare forms, and so are never right in a rule: use `eq` and `ne`.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

from meta_kernels.core.errors import refusal
from meta_kernels.core.scope import Scope, current_scope
from meta_kernels.core.spec import Shape, TensorSpec
from symbolic import Cond, Expr, Size, eq, oracle
from symbolic.conditions import FALSE, TRUE, Truth
from symbolic.floats import OpaqueFloat


def require(condition: Truth, reason: str, *values: Any, like: type[Exception] = RuntimeError) -> None:
    """`reason` is a format string for `values`; `like` is the exception class that eager raises."""
    if condition is True or condition is TRUE:
        return
    if isinstance(condition, Cond) and condition is not FALSE:
        current_scope().require(condition, reason, values, like)
    elif not condition:
        fail(reason, *values, like=like)


def fail(reason: str, *values: Any, like: type[Exception] = RuntimeError) -> NoReturn:
    raise refusal(reason.format(*values) if values else reason, like, values)


def require_equal(a: Size, b: Size, what: str, like: type[Exception] = RuntimeError) -> Size:
    """Returns the size that both now are."""
    if a is b or a == b:
        return a
    require(eq(a, b), "{} must be equal, but {} is not {}", what, a, b, like=like)
    return b if isinstance(b, int) else simplified(a)


def require_shape(x: TensorSpec, shape: Sequence[Size], name: str, like: type[Exception] = RuntimeError) -> None:
    if x.shape != tuple(shape):
        reason = "{} must have shape {}, but has {}"
        require(len(x.shape) == len(shape), reason, name, list(shape), list(x.shape), like=like)
        for size, wanted in zip(x.shape, shape, strict=True):
            require(eq(size, wanted), reason, name, list(shape), list(x.shape), like=like)


def require_sizes(shape: Iterable[Size]) -> None:
    for size in shape:
        if type(size) is not int or size < 0:
            require(size >= 0, "a size cannot be negative, but got {}", size)


def is_minus_one(size: Size) -> bool:
    """For an argument in which -1 stands for another size. One that values decide is taken for a size, as by torch."""
    if not isinstance(size, Expr):
        return size == -1
    if known(size >= 0):
        return False
    condition = eq(size, -1)
    return not (isinstance(condition, Cond) and current_scope().is_up_to_values(condition)) and bool(condition)


def known(condition: Truth) -> bool:
    if condition is True or condition is TRUE:
        return True
    if condition is False or condition is FALSE:
        return False
    return current_scope().facts.reduce(condition) is TRUE


def known_equal(a: Size, b: Size) -> bool:
    """`known(eq(a, b))`, without building a condition that one sample refutes."""
    if a == b or (type(a) is int and type(b) is int):
        return a == b
    return not can_differ(a, b) and known(eq(a, b))


def can_differ(a: Size, b: Size) -> bool:
    """True only if they differ at one sample that meets the facts. It is the same sample for every pair."""
    if type(a) is int and type(b) is int:
        return a != b
    scope = oracle.current.get()
    return isinstance(scope, Scope) and scope.facts.can_differ(a, b)


def guard_layout(condition: Truth) -> bool:
    """`bool(condition)` for a choice between layouts: if values would decide it, it is guarded as true."""
    return (
        current_scope().guard_layout(condition)
        if isinstance(condition, Cond) and condition.symbols
        else bool(condition)
    )


def is_hinted(condition: Truth) -> bool:
    """Whether a branch would take the condition as true. Records nothing; for choosing which guard to ask for."""
    if not isinstance(condition, Cond) or not condition.symbols:
        return bool(condition)
    return current_scope().is_hinted(condition)


def simplified(size: Size) -> Size:
    return current_scope().facts.simplify(size) if isinstance(size, Expr) else size


def unknown_size(limit: Size | None = None, low: int | None = 0) -> Size:
    """A fresh symbol for an integer that values decide, between `low` and `limit`. None leaves an end open."""
    return current_scope().unknown(low, limit)


def unknown_bool() -> Cond:
    return eq(unknown_size(1), 1)


def unknown_float() -> OpaqueFloat:
    scope = current_scope()
    scope.value_reads += 1
    return OpaqueFloat(None, scope.describe_place())


def sizes(x: TensorSpec, rank: int, name: str = "the input", like: type[Exception] = RuntimeError) -> Shape:
    """The shape of a tensor that must have the given rank."""
    if len(x.shape) != rank:
        fail("{} must have rank {}, but has rank {}", name, rank, len(x.shape), like=like)
    return x.shape


def product(shape: Iterable[Size]) -> Size:
    number = 1
    formula: Size = 1
    for size in shape:
        if type(size) is int:
            number *= size
        else:
            formula = size if formula == 1 else formula * size
    return formula if number == 1 else formula * number


def numel(x: TensorSpec) -> Size:
    return product(x.shape)


def ceil_div(a: Size, b: Size) -> Size:
    """For b > 0."""
    return (a + b - 1) // b


def wrap_dim(dim: int, rank: int) -> int:
    """A dimension index in [0, rank). As in eager, a 0-dim tensor takes 0 and -1."""
    span = rank or 1
    if not -span <= dim < span:
        fail("dimension {} is out of range for rank {}", dim, rank, like=IndexError)
    return dim + span if dim < 0 else dim


def wrap_dims(dims: Iterable[int], rank: int) -> tuple[int, ...]:
    """Distinct dimension indices, in the order given."""
    wrapped = tuple([wrap_dim(dim, rank) for dim in dims])
    if len(set(wrapped)) != len(wrapped):
        fail("a dimension appears more than once in {}", list(wrapped))
    return wrapped


def replaced(shape: Shape, dim: int, *new: Size) -> Shape:
    """The shape with the size at `dim` >= 0 replaced by none, one or several."""
    return (*shape[:dim], *new, *shape[dim + 1 :])
