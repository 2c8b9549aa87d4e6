"""One typical number for each storage of a run: nothing is NaN, no mask hides anything, and no token is special."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import torch

from meta_kernels.core.checks import numel
from meta_kernels.core.operators import Operator
from meta_kernels.core.spec import CPU, TensorSpec
from meta_kernels.program import contents, values
from meta_kernels.program.contents import Contents
from meta_kernels.program.interpreter import compute, for_real
from meta_kernels.program.run import Run
from meta_kernels.program.steps import Step, Tensor
from meta_kernels.tensors.trees import flat
from symbolic import Expr
from symbolic.expr import Unknown


class _Varied(float):
    """A number that stands for elements which differ from each other."""


# What data gives. Each is near 1, and equals no constant that code is likely to name.
_FLOAT, _INTEGER = _Varied(0.7310585786), 1.3689414214
_RARE = ("aten.isnan", "aten.isinf")  # any other mask picks something
_FEW, _ALL = 16, 256  # of the elements that a mask picks: from a symbolic number, and from a known one
_UNKNOWN = "values that follow from weights, draws on the GPU or very large tensors"

Evaluate = Callable[[Any], Any]  # from a size, a condition or a float to its number


class Estimates:
    def __init__(self, run: Run, evaluate: Evaluate) -> None:
        self._run, self._evaluate = run, evaluate
        self._done = 0
        self.reads = 0  # how often the program has been given typical values
        self.on_read: Callable[[str], None] | None = None  # it is told what is made up, and may raise
        self.after_read: Callable[[bool], None] = lambda is_size: None  # is_size: they gave a tensor its size

    def scalar(self, step: Step) -> Any:
        """The number that an op such as `item` reads."""
        if len(step.operands) == 1 and (reading := values.scalar_value(self._run, step.operands[0])) is not None:
            return self._evaluate(reading.value)
        if found := self._run.flow.result(step):  # of draws
            return found[0]
        numbers = [self.of(x) for x in step.operands]
        if len(numbers) == 2:  # `equal` or `allclose`
            return numbers[0] == numbers[1]
        return numbers[0] if numbers else 0

    def size(self, step: Step, symbol: Unknown) -> int:
        """A size of the op's result that values decide."""
        if any(self._run.steps[x.step].op in _RARE for x in step.operands):
            return symbol.min
        most = _ALL if type(symbol.limit) is int else _FEW
        return max(symbol.min, most if symbol.limit is None else min(most, self._evaluate(symbol.limit)))

    def array(self, x: Tensor) -> torch.Tensor:
        return self.values(x)[0]

    def values(self, x: Tensor) -> tuple[torch.Tensor, bool]:
        """A real tensor that must not be written, and whether its values are only typical."""
        flow, shape = self._run.flow, [int(size) for size in x.spec.shape]
        held = x.storage.contents or (flow.sample(x) if flow.sample and contents.is_affordable(x.storage) else None)
        if held and (real := contents.read(held, x.spec)) is not None:
            return real, held.is_typical
        number = self.of(x)
        with for_real():
            return torch.full((), number, device=CPU).to(x.spec.dtype).expand(shape), True

    def sample(self, x: Tensor) -> Contents:
        """Floats of which nothing is known differ from each other, so that a router spreads its tokens."""
        number, storage = self.of(x), x.storage
        size, seed = int(storage.nbytes) // x.spec.dtype.itemsize, storage.made << 20 ^ storage.version
        dtype = x.spec.dtype
        is_varied = abs(number) == _FLOAT or (dtype.is_floating_point and type(storage.typical) is _Varied)

        def load() -> Any:
            if not is_varied:
                return torch.full((size,), number, device=CPU).to(dtype)
            drawn = compute(torch.rand, (size,), {"device": CPU}, lambda value: value, seed)
            return drawn.div_(2).add_(0.5).mul_(number / _FLOAT).to(dtype)

        return Contents(load, is_typical=True)

    def note_read(self, *, is_size: bool = False) -> None:
        self.note_made_up(_UNKNOWN, "values that follow from weights are taken to be typical ones")
        self.reads += 1
        self.after_read(is_size)

    def note_made_up(self, what: str, assumption: str) -> None:
        if self.on_read:
            self.on_read(what)
        self._run.scope.assume(assumption)

    def of(self, x: Tensor) -> float:
        self.catch_up(len(self._run.steps))
        return float(self._number(x))

    def catch_up(self, end: int) -> None:
        steps = self._run.steps
        while self._done < end:
            self._done += 1  # first, as a step's arguments may be numbers that earlier steps read
            self._follow(steps[self._done - 1])

    def _number(self, value: Any) -> Any:
        if type(value) is tuple:
            return self._number(value[0]) if value else None
        if type(value) is not Tensor:
            return self._evaluate(value)
        if (known := value.storage.typical) is not None:
            return known
        return _FLOAT if value.spec.dtype.is_floating_point or value.spec.dtype.is_complex else _INTEGER

    def _follow(self, step: Step) -> None:
        if step.operator is None:
            for x in step.results:
                if type(x.spec) is TensorSpec:
                    self._arrive(x)
            return
        if (name := _computing_name(step.operator)) is None:
            return
        changed = [x for x in (*step.written, *step.results) if step.written or x.storage.made == x.step]
        number = self._computed(name, step) if changed and (name in _FUNCTIONS or name in _COUNTS) else None
        for at, x in enumerate(changed):
            if number is None or (at and not step.written):  # a second result holds indices
                x.storage.typical = 1.0 if x.spec.dtype is torch.bool else None
            elif x.spec.dtype is torch.bool:
                x.storage.typical = float(bool(number))
            else:
                x.storage.typical = number

    def _arrive(self, x: Tensor) -> None:
        if (real := contents.values_of(x)) is not None and 0 not in x.spec.shape and not x.spec.dtype.is_complex:
            with for_real():
                x.storage.typical = float(real[(-1,) * real.dim()])
        elif not (x.spec.dtype.is_floating_point or x.spec.dtype.is_complex):
            x.storage.typical = 1.0  # it may be a mask

    def _computed(self, name: str, step: Step) -> Any:
        args = step.arguments()[0]
        try:
            if name in _COUNTS:
                whole, part = (self._evaluate(numel(x.spec)) for x in (step.operands[0], step.results[0]))
                each = self._number(args[0])
                is_kept = step.operands[0].spec.dtype.is_floating_point and each == _FLOAT
                return each if is_kept else (_Varied if type(each) is _Varied else float)(each * whole / part)
            if name in ("max", "min") and len(step.operands) == 1:
                args = args[:1]
            numbers = [self._number(x) if _is_number(x) else x for x in args]
            number = _FUNCTIONS[name](*numbers)
            return _Varied(number) if type(number) is _Varied or _is_scaling(name, numbers) else float(number)
        except (ArithmeticError, TypeError, ValueError):  # such as an overload with other arguments
            return None


@lru_cache(1 << 12)
def _computing_name(op: Operator) -> str | None:
    """None if it leaves the numbers as they are. A loss scaler's check finds no infinity, and so sets no flag."""
    name = op.name.split(".")[1].strip("_")
    is_view = op.is_inplace_view or (op.is_view and not op.is_composite)
    return None if is_view or name.startswith("amp_foreach") else name


def _is_scaling(name: str, numbers: list[Any]) -> bool:
    """Whether it only scales or adds varied numbers. Samples of any other result could leave its range."""
    varied = [type(x) is _Varied for x in numbers]
    if name in ("add", "sub"):
        return any(varied) and all(type(x) is _Varied or x == 0 for x in numbers)
    return any(varied) if name in ("mul", "neg", "abs") else name == "div" and varied == [True, False]


def _is_number(value: Any) -> bool:
    """Lists of sizes are not needed, and would be evaluated in vain."""
    return type(value) is not tuple or not any(isinstance(x, (int, Expr)) for x in flat(value))


def _table(entries: dict[str, Callable[..., Any]]) -> dict[str, Callable[..., Any]]:
    return {name: function for names, function in entries.items() for name in names.split()}


def _clamp(x: float, low: Any = None, high: Any = None) -> float:
    return min(max(x, -math.inf if low is None else low), math.inf if high is None else high)


_COUNTS = ("sum", "count_nonzero")
_FUNCTIONS = _table(
    {
        "to to_copy clone contiguous reshape flatten repeat repeat_interleave cat stack index index_select gather "
        "masked_select flip roll constant_pad_nd pad any all is_all_true is_any_true amax amin mean median type_as "
        "scalar_tensor lift_fresh_copy masked_fill index_put scatter tril triu nan_to_num": lambda x, *_: x,
        "zeros zeros_like new_zeros zero isnan isinf isposinf isneginf isin": lambda *_: 0,
        "ones ones_like new_ones isfinite": lambda *_: 1,
        "log_softmax log_sigmoid log_sigmoid_forward": lambda *_: -_FLOAT,
        "index_copy": lambda x, dim, index, source: source,
        "rand rand_like": lambda *_: 0.5,
        "uniform": lambda x, low=0, high=1: (low + high) / 2,
        "full full_like fill copy": lambda _, value, *rest: value,
        "new_full": lambda x, shape, value: value,
        **{name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge", "add", "mul", "neg", "abs")},
        "sub": lambda a, b, *_: a if a == b == _FLOAT else a - b,  # two pieces of data differ
        "rsub": lambda a, b, *_: b - a,
        "div true_divide": operator.truediv,
        "reciprocal": lambda x: 1 / x,
        "logical_not bitwise_not": operator.not_,
        "logical_and bitwise_and and iand": lambda a, b: b and a,
        "logical_or bitwise_or or ior": lambda a, b: a or b,
        "logical_xor bitwise_xor xor ixor": lambda a, b: bool(a) != bool(b),
        "max maximum": lambda *numbers: max(numbers),
        "min minimum": lambda *numbers: min(numbers),
        "where": lambda test, a, b: a if test else b,
        "clamp clamp_min": _clamp,
        "clamp_max": min,
    }
)
