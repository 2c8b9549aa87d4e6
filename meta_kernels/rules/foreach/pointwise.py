"""The elementwise `_foreach_*` ops."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import torch

from meta_kernels.core import (
    BOOL,
    COMPLEX,
    COMPLEX32,
    CPU,
    FLOAT,
    NUMERIC,
    REAL,
    STANDARD,
    Number,
    Scalar,
    TensorSpec,
    apply,
    check_dtype,
    dtype_name,
    eq,
    numel,
    refuse_devices,
    require,
    require_equal,
    require_fits,
    result_type,
    scalar_dtype,
    sizes,
    to_accumulator,
)
from meta_kernels.core.registry import op_name
from meta_kernels.rules.common import EXTENDED, require_contiguous
from meta_kernels.rules.foreach.base import INTEGRAL, LIST_OPS, Foreach, Kernel
from meta_kernels.rules.foreach.members import Member
from meta_kernels.rules.foreach.routes import Need, alike

ANY = Kernel(STANDARD)
FLOATING = Kernel(FLOAT, avoids=INTEGRAL)
INEXACT = Kernel(FLOAT | COMPLEX, avoids=INTEGRAL)


class Pointwise(Foreach):
    """`ordinary` takes a member's arguments in their order, the last one as `keyword` if there is one."""

    def __init__(self, name: str, ordinary: str, kernel: Kernel, keyword: str | None = None) -> None:
        super().__init__(name, kernel)
        self.ordinary, self.keyword = ordinary, keyword

    def slow(self, member: Member) -> TensorSpec:
        args = list(member.arguments.values())
        kwargs = {self.keyword: args.pop()} if self.keyword else {}
        return apply(self.ordinary, *args, **kwargs)  # type: ignore[no-any-return]

    def fast(self, member: Member) -> TensorSpec:
        result = super().fast(member)
        # The kernel passes over an empty member, and with it that member's entry in a list of numbers.
        if 0 not in result.shape or "List[number]" not in self.signature.types:
            for number in _numbers(member):
                require_fits(number, to_accumulator(result.dtype), "the scalar")
        return result

    def needs(self, members: Sequence[Member]) -> Iterator[Need]:
        yield from super().needs(members)
        yield from self.scalar_needs(members)

    def scalar_needs(self, members: Sequence[Member]) -> Iterator[Need]:
        for member in members:
            x = member.first
            for number in _numbers(member):
                if (dtype := result_type(x, number)) is not x.dtype:
                    reason = "the scalar {} promotes {} from {} to {}"
                    yield Need(False, reason, number, member.label(), dtype_name(x.dtype), dtype_name(dtype))


class Unpromoted(Pointwise):
    """The route ignores the number, so a fast result keeps the list's dtype where a slow one is promoted."""

    def scalar_needs(self, members: Sequence[Member]) -> Iterator[Need]:
        return iter(())


class NumberSubtracted(Pointwise):
    def fast(self, member: Member) -> TensorSpec:
        dtypes = (member.first.dtype, *map(scalar_dtype, _numbers(member)))
        require(torch.bool not in dtypes, "subtraction is not defined for bool")
        return super().fast(member)


class Division(Pointwise):
    """Beside any CUDA member, both routes multiply by a number's reciprocal."""

    def results(self, members: Sequence[Member]) -> list[TensorSpec]:
        _, (name, divisor) = members[0].arguments.items()
        if isinstance(divisor, TensorSpec) or not any(member.first.is_cuda for member in members):
            return super().results(members)
        reciprocal = 1 / divisor if isinstance(divisor, (float, complex)) and divisor else 1.0
        factor = {name: complex(reciprocal) if isinstance(divisor, complex) else reciprocal}
        multiplication = LIST_OPS[op_name(self.name.replace("div", "mul"))]
        return multiplication.results([member.updated(**factor) for member in members])


class ByTensor(Pointwise):
    """One 0-dim tensor, `other`, goes with every member."""

    def scalar_needs(self, members: Sequence[Member]) -> Iterator[Need]:
        yield from super().scalar_needs(members)
        head, other = members[0], members[0].arguments["other"]
        if isinstance(other, TensorSpec) and other.dtype is not head.first.dtype:
            reason = "other is {}, but {} is {}"
            yield Need(False, reason, dtype_name(other.dtype), head.label(), dtype_name(head.first.dtype))

    def fast(self, member: Member) -> TensorSpec:
        other = member.arguments["other"]
        if isinstance(other, TensorSpec) and other.device is not member.first.device:
            refuse_devices((member.label(), member.first), ("other", other))
        return super().fast(member)

    def results(self, members: Sequence[Member]) -> list[TensorSpec]:
        if isinstance(other := members[0].arguments["other"], TensorSpec):
            sizes(other, 0, "other")
        return super().results(members)


class ScaledByTensor(ByTensor):
    """Beside any CUDA member, a CPU `other` is read as a number, before its rank is looked at."""

    def prepare(self, members: list[Member]) -> list[Member]:
        other = members[0].arguments["other"]
        if other.device is not CPU or not any(member.first.is_cuda for member in members):
            return members
        require(eq(numel(other), 1), "other must have one element, but has shape {}", list(other.shape))
        number = other.value if isinstance(other, Number) else _some_number(other.dtype)
        return [member.updated(other=number) for member in members]


class DividedByTensor(Division, ScaledByTensor):
    """A CPU `other` becomes a number first, and is then inverted."""


class ScaledProduct(Pointwise):
    """addcmul and addcdiv with one number, which have a second kernel for a list of 0-dim factors."""

    def list_needs(self, members: Sequence[Member]) -> Iterator[Need]:
        head = members[0].first
        for name in ("tensor1", "tensor2") if "addcmul" in self.name else ("tensor1",):
            factors = [member.arguments[name] for member in members]
            if all(not x.shape and x.dtype is head.dtype and x.device is head.device for x in factors):
                return alike(members, [other for other in self.lists if other != name])
        return alike(members, self.lists)


class PackedScalars(Pointwise):
    """addcmul and addcdiv with their numbers in a CPU vector. Only the in-place forms let those affect the route."""

    def scalar_needs(self, members: Sequence[Member]) -> Iterator[Need]:
        return iter(()) if self.signature.returns else super().scalar_needs(members)

    def split(self, arguments: dict[str, Any]) -> tuple[list[Member], list[int]]:
        scalars = arguments["scalars"]
        require(scalars.device is CPU, "scalars must be on the CPU, but is on {}", scalars.device)
        require_equal(sizes(scalars, 1, "scalars")[0], len(arguments["self"]), "the lengths of scalars and self")
        require_contiguous(scalars, "scalars")
        check_dtype(scalars.dtype, CPU, EXTENDED)
        return super().split(arguments | {"scalars": _some_number(scalars.dtype)})


def _numbers(member: Member) -> list[Scalar]:
    return [value for value in member.arguments.values() if not isinstance(value, TensorSpec)]


def _some_number(dtype: torch.dtype) -> Scalar:
    """Stands for an element of a tensor. It has the right kind, and a value that fits every dtype."""
    return 1 + 0j if dtype.is_complex else 1.0 if dtype.is_floating_point else True if dtype in BOOL else 1


def _register(
    name: str,
    ordinary: str,
    kernel: Kernel,
    kind: type[Pointwise] = Pointwise,
    keyword: str | None = None,
    in_place: str | None = None,
) -> None:
    """The overload and its in-place form, which cannot be derived since it picks a route of its own."""
    kind(f"_foreach_{name}", ordinary, kernel, keyword).register()
    kind(f"_foreach_{_in_place(name)}", in_place or _in_place(ordinary), kernel, keyword).register()


def _in_place(name: str) -> str:
    packet, dot, overload = name.partition(".")
    return f"{packet}_{dot}{overload}"


_UNARY = {
    INEXACT: "acos asin atan cos cosh exp expm1 log log10 log1p log2 reciprocal rsqrt sigmoid sin sinh sqrt tan tanh",
    FLOATING: "ceil erf erfc floor frac lgamma round sign trunc",
    Kernel(NUMERIC): "neg",
    Kernel(REAL | BOOL, avoids=COMPLEX | COMPLEX32): "abs",
}
for _kernel, _names in _UNARY.items():
    for _name in _names.split():
        _register(_name, _name, _kernel)

_BOUNDS = {"clamp_min": "clamp_min", "clamp_max": "clamp_max", "maximum": "clamp_min", "minimum": "clamp_max"}
for _name, _clamp in _BOUNDS.items():
    _register(f"{_name}.List", f"{_clamp}.Tensor", FLOATING)
    _register(f"{_name}.Scalar", _clamp, FLOATING)
    _register(f"{_name}.ScalarList", _clamp, FLOATING)

for _overload in ("Scalar", "ScalarList"):
    _register(f"add.{_overload}", "add.Scalar", ANY)
    _register(f"sub.{_overload}", "sub.Scalar", ANY, NumberSubtracted)
    _register(f"mul.{_overload}", "mul.Scalar", ANY)
    _register(f"pow.{_overload}", "pow.Tensor_Scalar", INEXACT, in_place="pow_.Scalar")
_register("div.Scalar", "div.Scalar", INEXACT, Division)
_register("div.ScalarList", "div.Scalar", INEXACT)

_register("add.List", "add.Tensor", ANY, keyword="alpha")
_register("sub.List", "sub.Tensor", ANY, keyword="alpha")
_register("mul.List", "mul.Tensor", ANY)
_register("div.List", "div.Tensor", INEXACT)
_register("pow.List", "pow.Tensor_Tensor", INEXACT, in_place="pow_.Tensor")

_register("add.Tensor", "add.Tensor", ANY, ByTensor, keyword="alpha")
_register("mul.Tensor", "mul.Tensor", ANY, ScaledByTensor)
_register("div.Tensor", "div.Tensor", INEXACT, DividedByTensor)
Unpromoted("_foreach_pow.ScalarAndTensor", "pow.Scalar", Kernel(NUMERIC)).register()

_register("lerp.List", "lerp.Tensor", INEXACT)
_register("lerp.Scalar", "lerp.Scalar", INEXACT, Unpromoted)
_register("lerp.ScalarList", "lerp.Scalar", INEXACT)

for _name in ("addcmul", "addcdiv"):
    _register(f"{_name}.Scalar", _name, INEXACT, ScaledProduct, keyword="value")
    _register(f"{_name}.ScalarList", _name, INEXACT, keyword="value")
    _register(f"{_name}.Tensor", _name, INEXACT, PackedScalars, keyword="value")
