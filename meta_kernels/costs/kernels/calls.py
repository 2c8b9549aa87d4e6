"""The table of kernels' models, and the call that a model describes."""

from __future__ import annotations

import os
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch

from meta_kernels.core.checks import known
from meta_kernels.core.layout import in_format, is_contiguous
from meta_kernels.core.operators import Operator, apply
from meta_kernels.core.spec import TensorSpec, storage_bytes
from meta_kernels.core.target import SINCE_2_15, Target
from meta_kernels.costs.cases import ALWAYS, Cases
from meta_kernels.costs.plans import Buffer, Plan
from meta_kernels.costs.units import MIB
from meta_kernels.tensors.trees import flat
from symbolic import Size, minimum

Model = Callable[["Call", Any], None]  # it gets the call, and the op's arguments as attributes
MODELS: dict[str, Model] = {}  # by name, as "aten.sum" for all of its overloads
KEEPS_CUBLAS_WORKSPACE = not SINCE_2_15 or os.environ.get("TORCH_CUBLAS_WORKSPACE_CACHE") == "1"  # torch reads it once


def model(names: str) -> Callable[[Model], Model]:
    def register(function: Model) -> Model:
        for name in names.split():
            assert f"aten.{name}" not in MODELS, name
            MODELS[f"aten.{name}"] = function
        return function

    return register


def family(operator: Operator) -> str:
    """The name without its overload."""
    return ".".join(operator.name.split(".")[:2])


def arguments(operator: Operator, args: Any, kwargs: Any) -> SimpleNamespace:
    return SimpleNamespace(**dict(zip(operator.signature.names, operator.signature.bind(args, kwargs), strict=True)))


class Call:
    """Results that a model does not allocate come after it, and then its scratch is freed."""

    def __init__(
        self, name: str, result: Any, fresh: tuple[int, ...], device: torch.device, target: Target, cases: Cases
    ):
        self.name, self.device, self.target, self.cases = name, device, target, cases
        self.outputs = [x for x in flat(result) if type(x) is TensorSpec]
        self.plan = Plan()
        self._pending = list(fresh)
        self._scratch: list[int] = []

    def results(self, *places: int) -> None:
        """Allocates those results, or all that are left."""
        for place in places or self._pending[:]:
            if place in self._pending:
                self._pending.remove(place)
                x = self.outputs[place]
                self.plan.results[self.plan.allocate(Buffer(storage_bytes(x), x.device, x))] = place

    def result_of_size(self, place: int, size: Size) -> None:
        """For a result whose storage is larger than its spec shows, or whose size a library chooses."""
        if place in self._pending:
            self._pending.remove(place)
            self.plan.results[self.plan.allocate(Buffer(size, self.device))] = place

    def scratch(self, size: Size, spec: TensorSpec | None = None, cases: int = ALWAYS) -> int:
        self._scratch.append(self.plan.allocate(Buffer(size, self.device, spec, cases)))
        return self._scratch[-1]

    def temporary(self, x: TensorSpec, dtype: torch.dtype | None = None) -> int:
        """A dense tensor of the same shape."""
        like = TensorSpec(x.shape, dtype or x.dtype, x.device)
        return self.scratch(like.nbytes, like)

    def copy_unless(self, test: Callable[[TensorSpec], bool], x: TensorSpec | None) -> int | None:
        if x is None or x.device is not self.device or test(x):
            return None
        return self.scratch(x.nbytes, x.replace(shape=x.shape), ALWAYS & ~self.cases.where(test, x))

    def contiguous(self, x: TensorSpec | None, layout: torch.memory_format = torch.contiguous_format) -> int | None:
        return self.copy_unless(lambda y: known(is_contiguous(y, layout)), x)

    def computed(self, op: str, *args: Any, **kwargs: Any) -> TensorSpec:
        """The result of another op, held as scratch."""
        x: TensorSpec = apply(op, *args, **kwargs)
        self.scratch(storage_bytes(x), x)
        return x

    def cast(self, x: TensorSpec, dtype: torch.dtype) -> TensorSpec:
        return x if x.dtype is dtype else self.computed("_to_copy", x, dtype=dtype)

    def packed(self, x: TensorSpec, layout: torch.memory_format = torch.contiguous_format) -> TensorSpec:
        """`contiguous`, which returns the spec."""
        return x if self.contiguous(x, layout) is None else in_format(x, layout)

    def free(self, *buffers: int | None) -> None:
        for buffer in buffers:
            if buffer is not None:
                self._scratch.remove(buffer)
                self.plan.events.append(~buffer)

    def briefly(self, *sizes: Size) -> None:
        self.free(*[self.scratch(size) for size in sizes])

    def cublas(self) -> None:
        size = 32 * MIB if self.target.capability >= (9, 0) else 8 * MIB + 128 * 1024
        if KEEPS_CUBLAS_WORKSPACE:
            self.plan.allocate(Buffer(size, self.device, library="cuBLAS"))
        else:
            self.briefly(size)

    def note(self, text: str) -> None:
        self.plan.notes[text] = None

    def finish(self) -> Plan:
        self.results()
        self.free(*self._scratch)
        return self.plan


def at_least(size: Size, least: int) -> Size:
    """1 where the size is at least that, and else 0."""
    return minimum(size // least, 1)


def rounded_up(size: Size, multiple: int) -> Size:
    return (size + multiple - 1) // multiple * multiple
