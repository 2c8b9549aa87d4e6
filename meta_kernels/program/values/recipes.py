"""The steps that made a tensor. If they read no data, they can be run for real at any sizes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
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


def _is_computed(step: Step, x: Tensor) -> bool:
    """Whether the op of its step made or wrote its values."""
    if x.stated is not None or step.operator is None or x.step < 0:
        return False
    return x.first is None or x in step.results or any(x is written.successor for written in step.written)


def sources(step: Step, x: Tensor) -> list[Tensor]:
    """The tensors whose values it was made from. Of the writes to its storage, the last leads to the others."""
    found: list[Tensor] = []
    for at in reversed(range(min(x.version, len(x.storage.writes)))):
        if (written := x.storage.writes[at]) and written is not x:
            found.append(written)
            break
    if x.first and x not in step.results:
        found.append(x.first)
    if type(x.stated) is tuple:
        found += [item for item in x.stated if type(item) is Tensor]
    elif step.operator and _is_computed(step, x) and not step.operator.info.reads_shapes_only:
        found += step.operands[: 1 if family(step.op) in _READ_FIRST_ONLY else None]
    return found


def is_data(step: Step, x: Tensor) -> bool:
    """Whether data enters at this tensor."""
    if x.version and None in x.storage.writes[: x.version]:
        return True
    if x.stated is not None:
        return x.stated is ...
    return step.operator is None or x.step < 0 or (not step.operator.is_deterministic and _is_computed(step, x))


def is_token(step: Step, x: Tensor) -> bool:
    """Whether it is data of integers or masks that the caller answers for."""
    if x.stated is not None:
        return False
    if step.operator is None or x.step < 0:
        is_float = type(x.spec) is TensorSpec and (x.spec.dtype.is_floating_point or x.spec.dtype.is_complex)
        return bool(step.operands) or not is_float
    return not step.operator.is_deterministic and _is_computed(step, x) and (not family(step.op) or "empty" in step.op)


def lineage(steps: Sequence[Step], tensors: Iterable[Tensor], found: set[Tensor]) -> set[Tensor]:
    """`found`, with the tensors and all that they were made from. What it has already is not looked into."""
    pending = list(tensors)
    while pending:
        if (x := pending.pop()) not in found:
            found.add(x)
            pending += sources(steps[x.step], x)
    return found


class Recipe:
    """For a tensor that needs no data. `steps` are those of the run."""

    def __init__(self, steps: Sequence[Step], x: Tensor) -> None:
        self.x, tensors = x, lineage(steps, [x], set())
        self._leaves = [each for each in tensors if each.stated is not None]
        places = {each.step for each in tensors if _is_computed(steps[each.step], each)}
        self._steps = [(at, steps[at]) for at in sorted(places)]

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
        """The tensor's values at those sizes. None if they cannot be had."""
        try:
            with for_real():
                return _AtSizes(sizes).run(self._leaves, self._steps, self.x)
        except REFUSALS:  # the op refuses these sizes
            return None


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
