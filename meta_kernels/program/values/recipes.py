"""The steps that made a tensor. If they read no data, they can be run for real at any sizes."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import torch

from meta_kernels.core.spec import CPU, TensorSpec
from meta_kernels.program.interpreter import REFUSALS, Interpreter, for_real
from meta_kernels.program.steps import Step, Tensor
from meta_kernels.tensors.trees import flat, tensors_in
from symbolic import Cond, Dim, Expr
from symbolic.evaluation import truth_at, value_at
from symbolic.expr import Unknown
from symbolic.floats import OpaqueFloat

MAX_ELEMENTS = 1 << 20  # of any one tensor that is made for real
_READ_FIRST_ONLY = frozenset({"expand_as", "view_as", "reshape_as", "type_as", "to"})


@cache
def family(op: str) -> str:
    """An ATen op's name without its overload, and without what marks a form that writes or copies."""
    namespace, _, name = op.partition(".")
    name = name.partition(".")[0]
    if name.startswith("__"):
        return name.strip("_").removeprefix("i")  # as in `__iand__`
    name = name.removesuffix("_")
    return "" if namespace != "aten" else name if name in ("_to_copy", "index_copy") else name.removesuffix("_copy")


class Recipe:
    """`steps` are those of the run. It stops at the first data, or else at a tensor for which `until` is true."""

    def __init__(self, steps: Sequence[Step], x: Tensor, until: Callable[[Tensor], bool] | None = None) -> None:
        self.x = x
        self.tensors: set[Tensor] = set()  # it, and all whose values it was made from
        self.has_data = self.is_cut = False
        self.has_tokens = False  # some of the data is integers or masks that the caller answers for
        self._leaves: list[Tensor] = []
        places: set[int] = set()
        pending = deque([x])  # nearest first, as data is mostly near
        while pending and (until or not self.has_data):
            if (each := pending.popleft()) in self.tensors:
                continue
            if until and until(each):
                self.is_cut = True
                break
            self.tensors.add(each)
            step, writes = steps[each.step], each.storage.writes[: each.version]
            pending += [written for written in writes[::-1] if written]
            self.has_data |= None in writes
            is_made = each.first is None or each in step.results
            if not is_made and each.first:
                pending.append(each.first)
            if each.stated is not None:
                self._leaves.append(each)
                self.has_data |= each.stated is ...
                pending += [item for item in each.stated if type(item) is Tensor] if type(each.stated) is tuple else []
            elif step.operator is None or each.step < 0:
                self.has_data = True
                self.has_tokens |= bool(step.operands) or not _is_float(each)
            elif is_made or any(each is written.successor for written in step.written):
                places.add(each.step)
                self._note(step)
                if not step.operator.info.reads_shapes_only:
                    pending += step.operands[: 1 if family(step.op) in _READ_FIRST_ONLY else None]
        self._steps = [(at, steps[at]) for at in sorted(places)]

    def _note(self, step: Step) -> None:
        assert step.operator is not None
        if not step.operator.is_deterministic:
            self.has_data = True
            self.has_tokens |= not family(step.op) or "empty" in step.op

    @property
    def symbols(self) -> set[Dim]:
        """The sizes that the values follow from."""
        values = [leaf.stated for leaf in self._leaves if type(leaf.stated) is tuple]
        values += [(*step.args, *step.kwargs.values()) for _, step in self._steps]
        found: set[Dim] = set()
        for value in flat(values):
            parts = value.shape if type(value) is TensorSpec else getattr(value, "ratio", None) or (value,)
            found.update(*[part.symbols for part in parts if isinstance(part, (Expr, Cond))])
        return found

    def run(self, sizes: Mapping[Dim, int]) -> torch.Tensor | None:
        """The tensor's values at those sizes. None if data decides them, or if they cannot be had."""
        if self.has_data:
            return None
        try:
            with for_real():
                return _AtSizes(sizes).run(self._leaves, self._steps, self.x)
        except REFUSALS:  # the op refuses these sizes
            return None


def _is_float(x: Tensor) -> bool:
    return type(x.spec) is TensorSpec and (x.spec.dtype.is_floating_point or x.spec.dtype.is_complex)


class _AtSizes:
    def __init__(self, sizes: Mapping[Dim, int]) -> None:
        self._sizes = dict(sizes)

    def run(self, leaves: list[Tensor], steps: list[tuple[int, Step]], x: Tensor) -> torch.Tensor:
        reals = Interpreter(self._evaluate)
        work: list[tuple[int, Any]] = [*[(leaf.step, leaf) for leaf in leaves], *steps]
        for _, each in sorted(work, key=lambda item: item[0]):
            for made in (each,) if type(each) is Tensor else each.results:
                self._check_size(made.spec)
            if type(each) is not Tensor:
                for result, real in zip(each.results, tensors_in(reals.call(each)), strict=False):
                    pairs = zip(result.spec.shape, real.shape, strict=True)
                    self._sizes.update({size: n for size, n in pairs if type(size) is Unknown})
            elif type(each.stated) is tuple:
                reals.hold(each, reals.listed(each))
            else:
                reals.hold(each, each.stated.to(CPU, copy=each.storage.version > 0))
        return reals[x]

    def _check_size(self, spec: TensorSpec) -> None:
        sizes = [n for n in spec.shape if type(n) is int or n.symbols <= self._sizes.keys()]  # type: ignore[union-attr]
        if math.prod(map(self._evaluate, sizes)) > MAX_ELEMENTS:
            raise ValueError("too large to make")

    def _evaluate(self, value: Any) -> Any:
        if type(value) is Tensor:  # only its shape and dtype are read
            shape = list(map(self._evaluate, value.spec.shape))
            return torch.empty((), dtype=value.spec.dtype, device=CPU).expand(shape)
        if isinstance(value, OpaqueFloat):
            return self._evaluate(value.ratio[0]) / self._evaluate(value.ratio[1])  # type: ignore[index]
        if isinstance(value, Cond):
            return truth_at(value, self._sizes)
        return value_at(value, self._sizes) if isinstance(value, Expr) else value
