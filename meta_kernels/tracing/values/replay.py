"""Runs the steps that lead to a value for real, on small ordinary data, to show that values can reach a branch."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from meta_kernels.core.spec import TensorSpec, storage_span
from meta_kernels.program.interpreter import REFUSALS, Interpreter, compute
from meta_kernels.program.run import Run
from meta_kernels.program.steps import Step, Tensor
from meta_kernels.tensors.trees import flat
from symbolic import Undecided
from symbolic.expr import Unknown

_BUDGET = 1 << 25  # elements that one trace may compute


@dataclass(frozen=True)
class Data:
    """How inputs are filled: floats from `[low, high)`, or normally if there are no ends; integers likewise."""

    floats: tuple[float, float] | None
    integers: tuple[int, int]
    seed: int

    def __str__(self) -> str:
        floats = "normal" if self.floats is None else f"uniform in [{self.floats[0]}, {self.floats[1]})"
        return f"floats {floats}, integers from {self.integers[0]} to {self.integers[1] - 1}"

    def method_for(self, dtype: torch.dtype) -> tuple[str, tuple[float, ...]]:
        """The method that fills a tensor, and its arguments."""
        if dtype.is_floating_point or dtype.is_complex:
            return ("normal_", ()) if self.floats is None else ("uniform_", self.floats)
        return "random_", (0, 2) if dtype is torch.bool else self.integers


class Replay:
    """`original` gives the user's tensor for an id. Anything that cannot be computed raises `Undecided`."""

    def __init__(self, run: Run, data: Data, evaluate: Callable[[Any], Any], original: Callable[[int], Any]) -> None:
        self._run, self._data, self._evaluate, self._original = run, data, evaluate, original
        self._spent = 0

    def scalar(self, step: Step) -> Any:
        return self._replay(step.operands, step)[1]

    def size(self, step: Step, symbol: Unknown) -> int:
        for spec, real in zip(flat(step.result), flat(self._replay(step.operands, step)[1]), strict=False):
            if type(spec) is TensorSpec and symbol in spec.shape:
                return int(real.shape[spec.shape.index(symbol)])
        raise Undecided(f"the results of {step.op} do not show {symbol}")

    def array(self, x: Tensor) -> torch.Tensor:
        return self._replay([x], None)[0][x]

    def failure(self, step: Step) -> Exception | None:
        """What the kernel raises, for a step that is not yet in the run."""
        reals = self._replay(step.operands, None)[0]
        try:
            reals.call(step, self._data.seed)
        except (RuntimeError, IndexError, ValueError) as error:
            lacks_kernel = isinstance(error, NotImplementedError) or "not implemented for" in str(error)
            return None if lacks_kernel else error.with_traceback(None)
        return None

    def _replay(self, wanted: list[Tensor], last: Step | None) -> tuple[Interpreter, Any]:
        steps = self._run.steps
        end = len(steps) if last is None else next(at for at in reversed(range(len(steps))) if steps[at] is last)
        needed, chosen = {x.storage for x in wanted}, [end] * (last is not None)
        for at in reversed(range(end)):
            if any(x.storage in needed for x in (*steps[at].results, *steps[at].written)):
                needed.update(x.storage for x in steps[at].operands)
                chosen.append(at)
        reals, result = Interpreter(self._unheld), None
        try:
            for at in reversed(chosen):
                result = self._compute(steps[at], reals, self._data.seed << 32 | at)
        except REFUSALS as error:
            raise Undecided(f"the values could not be computed: {error}") from None
        return reals, result

    def _unheld(self, value: Any) -> Any:
        if type(value) is Tensor:
            raise Undecided(f"the values of a {value.spec} are not known")
        return self._evaluate(value)

    def _compute(self, step: Step, reals: Interpreter, seed: int) -> Any:
        for x in step.results:
            self._spent += math.prod([size for size in x.spec.shape if type(size) is int])
        if self._spent > _BUDGET:
            raise Undecided("the tensors are too large")
        if step.operator is None:
            return reals.hold(step.results[0], self._arrival(step, seed))
        if step.operator.op.namespace != "aten":
            raise Undecided(f"{step.op} may do more than compute")
        return reals.call(step, seed)

    def _arrival(self, step: Step, seed: int) -> torch.Tensor:
        x: Any = step.results[0]  # its sizes are all known
        if type(x.stated) is tuple:
            values = Interpreter(lambda n: self.array(n) if type(n) is Tensor else self._evaluate(n)).listed(x)
        elif (own := self._original(step.place[-1])) is not None:
            values = own
        elif step.op == "input":
            values = x.stated
        else:
            raise Undecided(f"the values of a {step.op} are not known")
        memory = torch.empty(storage_span(x.spec) + x.spec.storage_offset, dtype=x.spec.dtype)
        if values is None:
            method, args = self._data.method_for(x.spec.dtype)
            compute(getattr(memory, method), args, {}, lambda value: value, seed)
        tensor = memory.as_strided(x.spec.shape, x.spec.stride, x.spec.storage_offset)
        return tensor if values is None else tensor.copy_(values)
