"""The `_foreach_*` ops that reduce each member to one number."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from meta_kernels.core import BOOL, COMPLEX, COMPLEX32, FLOAT, REAL, Scalar, TensorSpec, apply, numel, require
from meta_kernels.rules.foreach.base import INTEGRAL, Foreach, Kernel
from meta_kernels.rules.foreach.members import Member
from meta_kernels.rules.foreach.routes import Need


class Max(Foreach):
    def fast(self, member: Member) -> TensorSpec:
        self.kernel.check(member.first.dtype)
        return self.slow(member)

    def slow(self, member: Member) -> TensorSpec:
        require(numel(member.first) > 0, "an empty tensor has no maximum")
        return apply("max", member.first)  # type: ignore[no-any-return]


class Norm(Foreach):
    """`fast_orders` are those that the multi-tensor kernel has."""

    def __init__(self, name: str, ordinary: str, fast_orders: tuple[float, ...]) -> None:
        super().__init__(name, Kernel(FLOAT, avoids=INTEGRAL | COMPLEX | COMPLEX32))
        self.ordinary, self.fast_orders = ordinary, fast_orders

    def needs(self, members: Sequence[Member]) -> Iterator[Need]:
        yield from super().needs(members)
        order = members[0].arguments["ord"]
        if not isinstance(order, (int, float)) or order not in self.fast_orders:
            yield Need(False, "ord is {}, but the multi-tensor kernel has only {}", order, list(self.fast_orders))

    def fast(self, member: Member) -> TensorSpec:
        """Both ops share the norm's kernel, and its checks of `dtype`."""
        x, order, dtype = member.arguments.values()
        self.kernel.check(x.dtype)
        _check_order(order)
        return apply("linalg_vector_norm", x, order, dtype=dtype)  # type: ignore[no-any-return]

    def slow(self, member: Member) -> TensorSpec:
        x, order, dtype = member.arguments.values()
        if x.is_cuda or self.ordinary == "linalg_vector_norm":
            _check_order(order)
        return apply(self.ordinary, x, order, dtype=dtype)  # type: ignore[no-any-return]


def _check_order(order: Scalar) -> None:
    require(not isinstance(order, (bool, complex)), "ord must be an integer or a float, but is {}", order)


Max("_foreach_max", Kernel(REAL | BOOL)).register()
Norm("_foreach_norm.Scalar", "linalg_vector_norm", (0, 1, 2, math.inf)).register()
Norm("_foreach_powsum.Scalar", "linalg__powsum", (1, 2)).register()
