"""The one table of rules, and the decorator that fills it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Literal, TypeVar

from meta_kernels.compat import ops as compat
from meta_kernels.compat import releases
from meta_kernels.core import known_schemas
from meta_kernels.core.devices import DevicePolicy, same_device
from meta_kernels.core.dtypes import Dtypes

_F = TypeVar("_F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Out:
    """How an op's `out=` and in-place forms treat the tensor that they write."""

    cast: Literal["same", "safe", "any"] = "same"  # "safe": the result may move up from bool, integer or real
    layout: Literal["result", "contiguous"] = "result"  # of an `out` that has to be resized
    sets_dtype: bool = False  # a `dtype` argument of None means the dtype of `out`
    refuses_expanded: Literal["always", "unless resized", "never"] = "unless resized"


@dataclass(frozen=True)
class Rule:
    function: Callable[..., Any]
    dtypes: Dtypes | None
    devices: DevicePolicy
    out: Out | None
    aliases_input: bool

    @property
    def is_users(self) -> bool:
        return not where_defined(self.function).startswith("meta_kernels.")


RULES: dict[str, Rule] = {}
on_change: list[Callable[[], None]] = []


def rule(
    *ops: Any,
    dtypes: Dtypes | None = None,
    devices: DevicePolicy = same_device,
    out: Out | None = None,
    aliases_input: bool = False,
) -> Callable[[_F], _F]:
    """Registers a function from an op's arguments to its results, with specs for tensors.

    An op is an overload, or its name: "bmm", "add.Tensor", "mylib::my_op"; one string may list several.
    The function gets every argument of the schema in order, with defaults filled in and tuples for lists.
    The op's in-place, `out=` and `_copy` forms follow from it.

    dtypes: those of the first tensor that the op has kernels for.
    devices: which devices may meet; by default every tensor is on one.
    out: how the `out=` and in-place forms cast and resize.
    aliases_input: the result shares the first tensor's storage, although the schema does not say so.
    """
    names = op_names(ops)
    if not ops:
        raise TypeError("@rule needs an op, as in @rule(torch.ops.mylib.my_op.default)")

    def register(function: _F) -> _F:
        for name in names:
            if name in RULES:
                raise ValueError(f"{name} already has a rule: {where_defined(RULES[name].function)}")
        RULES.update(dict.fromkeys(names, Rule(function, dtypes, devices, out, aliases_input)))
        for notify in on_change:
            notify()
        return function

    return register


def op_name(op: Any) -> str:
    """The registry's key, such as "aten::add.Tensor" or "aten::bmm"."""
    if isinstance(op, str):
        return (op if "::" in op else f"aten::{op}").removesuffix(".default")
    return as_overload(op).name()  # type: ignore[no-any-return]


def op_names(ops: Iterable[Any]) -> list[str]:
    """The registry's keys. On a tested release, a name of ATen's that is no op's is a mistake."""
    names = [op_name(each) for op in ops for each in (op.split() if isinstance(op, str) else [op])]
    for name in names:
        if name.startswith("aten::") and name not in _aten_names() and not releases.untested():
            raise ValueError(f"torch has no op named {name}")
    return names


@cache
def _aten_names() -> set[str]:
    """With those that only other releases have."""
    names = {*compat.all_names(), *known_schemas.recorded()}
    return names | {f"{name.partition('.')[0]}.*" for name in names}


def as_overload(op: Any) -> Any:
    op = compat.overload_behind(op)
    if isinstance(op, compat.OpOverload):
        return op
    if isinstance(op, compat.OpOverloadPacket):
        overloads = [getattr(op, name) for name in op.overloads()]
        functional = [each for each in overloads if not any(a.is_out for a in compat.schema_of(each).arguments)]
        if len(functional) == 1:
            return functional[0]
        raise TypeError(f"{op} has several overloads; name one of: {', '.join(op.overloads())}")
    raise TypeError(f"expected an op such as torch.ops.aten.mm.default, but got {op!r}")


def find_op(name: str) -> Any:
    """The overload for a registry key, or None if this build of torch lacks it."""
    return compat.find(op_name(name))


def where_defined(function: Callable[..., Any]) -> str:
    while isinstance(function, partial):
        function = function.func
    code = getattr(function, "__code__", None)
    return f"{function.__module__}:{code.co_firstlineno}" if code else repr(function)
