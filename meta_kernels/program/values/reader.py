"""Reads a tensor's element as a formula in its position, by looking back through the steps that made it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch

from meta_kernels.compat import tensors as compat
from meta_kernels.core.checks import known
from meta_kernels.core.dtypes import INDEX
from meta_kernels.core.spec import TensorSpec, contiguous_strides
from meta_kernels.program import composites
from meta_kernels.program.run import Run
from meta_kernels.program.steps import Step, Tensor
from meta_kernels.program.values import numbers
from meta_kernels.program.values.elimination import possible
from meta_kernels.program.values.notes import Formulas, notes_of
from meta_kernels.program.values.numbers import Number
from meta_kernels.program.values.recipes import Recipe, family
from meta_kernels.program.values.variables import Data, Index, Role
from symbolic import Cond, Expr, Size, TooComplex, eq, ne
from symbolic.conditions import FALSE, TRUE, all_of
from symbolic.expr import cofactor

_MAX_DEPTH = 40  # of Python's own recursion; a longer chain is read in pieces
_MAX_READS = 4000
_MAX_EXACT_READS = 48  # after these, the flags of an earlier test are not followed again
_LONG_TEST = 200  # reads, after which the integers of a test count among its flags
_MAX_ASIDE_READS = 64
_MAX_FLOAT_READS = 30  # of tensors that hold data, whose formulas seldom tell anything
_MAX_LISTED = 8  # elements of a real tensor that are told apart one by one
_MAX_TABULATED = 1 << 24
_MAX_WRITES = 32  # through other views, that are looked back over
_NARROW = (torch.uint8, torch.int8, torch.int16)
_WHOLE_UP_TO = {torch.float16: 2048, torch.bfloat16: 256}


class StepResult:
    """A step, as a rule for one of its results sees it. Arguments that were not given are None."""

    def __init__(self, step: Step, result: Tensor) -> None:
        self.step, self.result, self.name = step, result, family(step.op)
        self.shape, self.dtype = result.spec.shape, result.spec.dtype
        self.number = step.results.index(result)  # among the results
        self._named = step.named()

    def __getitem__(self, name: str) -> Any:
        return self._named.get(name)

    def get(self, name: str, default: Any) -> Any:
        found = self._named.get(name)
        return default if found is None else found

    @property
    def x(self) -> Tensor:
        return self.step.operands[0]

    def dim(self, name: str = "dim", default: int = 0) -> int:
        """Counted from the start of the first operand."""
        return int(self.get(name, default) % max(self.x.spec.ndim, 1))


Rule = Callable[["Reader", StepResult, Index], "Number | None"]
Move = Callable[["Reader", StepResult, Index], "Index | None"]
RULES: dict[str, Rule] = {}  # by family; None stands for a value that is not followed
MOVES: dict[str, Move] = {}  # for ops that only move elements: where in the first operand an element comes from


def _registrar(table: dict[str, Any]) -> Callable[[str], Callable[[Any], Any]]:
    def registrar(names: str) -> Callable[[Any], Any]:
        def register(function: Any) -> Any:
            table.update(dict.fromkeys(names.split(), function))
            return function

        return register

    return registrar


element, move = _registrar(RULES), _registrar(MOVES)


class Part(NamedTuple):
    """Of a tensor, along one dimension."""

    shape: Index
    dim: int
    start: Size


class _TooDeep(Exception):
    """Its arguments are the tensor and the index to read first."""


class Reader:
    """One question about values. One that adds to earlier `formulas` reads only what they lack."""

    def __init__(self, run: Run, formulas: Formulas | None = None, *, is_test: bool = False) -> None:
        formulas = formulas or Formulas()
        self.run, self.notes, self._is_test = run, notes_of(run), is_test
        self.variables, self._read, self._positions = formulas.variables, formulas.elements, formulas.positions
        self._opened: dict[Step, Sequence[Tensor]] = {}
        self._steps: list[Step] = run.steps
        self._depth = self._count = self._floats = 0
        self.is_aside = False  # it serves another reader, and soon gives up
        self._has_met_flags = False
        self.last_mask: Tensor | None = None  # of a loop's `flags & mask`, only the last turn's mask is read

    def note_flags(self) -> None:
        """After a test that data decides. A loop that is steered by such flags would be read over all its turns."""
        kinds = (torch.bool, *INDEX) if self._count > _LONG_TEST or self._has_met_flags else (torch.bool,)
        new = {x for x, _ in self._read if x.spec.dtype in kinds and self._steps[x.step].operands} - self.run.flags
        self.run.flags.update(filter(self.is_data, new))

    def aside(self) -> Reader:
        """A reader with variables of its own, for a short question that this one raises."""
        other = Reader(self.run)
        other.is_aside, other._steps, other._count = True, self._steps, _MAX_READS - _MAX_ASIDE_READS
        return other

    def each(self, x: Tensor, part: Part | None = None) -> Number:
        """Any element of the tensor, or of a part of it."""
        index = []
        for key in enumerate(part.shape if part else x.spec.shape):
            if key not in self._positions:
                self._positions[key] = self.variables.position(key[1])
            index.append(self._positions[key])
        if part:
            index[part.dim] += part.start
        return self.whole(partial(self.at, x, tuple(index)))

    def whole(self, read: Callable[[], Number]) -> Number:
        """The result of a read that may look back over any number of steps."""
        pending = [read]
        while True:
            try:
                self._depth = 0
                found = pending[-1]()
            except _TooDeep as deeper:
                pending.append(partial(self.at, *deeper.args))
            else:
                pending.pop()
                if not pending:
                    return found

    def at(self, x: Tensor, index: Index) -> Number:
        found = self._read.get((x, index))
        if found is None:
            if self._depth >= _MAX_DEPTH and self._count < _MAX_READS:
                raise _TooDeep(x, index)
            self._depth, self._count = self._depth + 1, self._count + 1
            try:
                found = None if self._count > _MAX_READS or 0 in x.spec.shape else self._followed(x, index)
            except (TooComplex, ZeroDivisionError):
                found = None
            found = self._read[x, index] = found or self._unfollowed(x, index)
            self._depth -= 1
        return found

    def operand(self, value: Any, index: Index, shape: Sequence[Size] = ()) -> Number:
        """A number, or the element of a tensor that is broadcast to `shape`, if that is given."""
        if type(value) is not Tensor:
            return numbers.number(self.variables, value) or numbers.unknown(self.variables)
        return self.at(value, self.broadcast(index, value.spec.shape, shape))

    def broadcast(self, index: Index, own: Sequence[Size], whole: Sequence[Size]) -> Index:
        """Where in a tensor of the shape `own` an element of the broadcast `whole` comes from."""
        places: list[Size] = []
        for dim in range(-len(own), 0):
            if own[dim] == 1:
                places.append(0)
            elif (len(whole) == len(index) and own[dim] == whole[dim]) or known(own[dim] > 1):
                places.append(index[dim])
            else:
                places.append(self.variables.where(eq(own[dim], 1), 0, index[dim]))
        return tuple(places)

    def anywhere(self, x: Tensor) -> Number:
        return self.at(x, self.variables.somewhere(x.spec.shape))

    def either(self, a: Number, b: Number) -> Number:
        return numbers.where(self.variables, eq(self.variables.between(0, 1), 1), a, b)

    def truth(self, a: Number) -> Cond:
        is_token = (variable := self.variables.get(a.top)) is not None and variable.role is Role.TOKEN
        return self.variables.truth(self.variables.compared(ne, a.top, 0) if is_token else a.top)

    def recipe(self, x: Tensor) -> Recipe | None:
        return None if self.is_data(x) else Recipe(self._steps, x)

    def is_data(self, x: Tensor) -> bool:
        return self.notes.has_data(self._steps, x)

    def is_free(self, x: Tensor) -> bool:
        """Whether data can put its elements in any order. A mask may have ruled some places out."""
        return x.spec.dtype is not torch.bool and self.is_data(x) and not self.notes.is_masked(self._steps, x)

    def cast(self, a: Number, dtype: torch.dtype) -> Number | None:
        """The value that a tensor of the dtype keeps."""
        variables = self.variables
        if dtype is torch.bool:
            return a if a.top in (0, 1) and a.is_whole else Number(variables.indicator(self.truth(a)))
        if dtype.is_floating_point or dtype.is_complex:
            if dtype in (torch.float32, torch.float64):
                return a
            if dtype not in _WHOLE_UP_TO or not a.is_whole:
                return None
            is_kept = all_of([a.top <= _WHOLE_UP_TO[dtype], a.top >= -_WHOLE_UP_TO[dtype]])
            return Number(
                variables.where(is_kept, a.top, a.top + variables.between(-abs(a.top) // 256, abs(a.top) // 256))
            )
        whole = a.top if a.is_whole else self.of_float(numbers.trunc(variables, a))
        if dtype in _NARROW:
            limits = torch.iinfo(dtype)
            if possible(variables, all_of([whole < limits.min]) | (whole > limits.max)) is not FALSE:
                whole = (whole - limits.min) % (1 << limits.bits) + limits.min
        return Number(whole)

    def of_float(self, whole: Size) -> Size:
        """Only the caller knows how large a float of the data may be, so that no size of it counts as ordinary."""
        is_data = any(variable.source for variable in self.variables.behind(whole))
        return self.variables.marked(whole, Role.CAST) if is_data else whole

    def _followed(self, x: Tensor, index: Index) -> Number | None:
        if x.stated is not None:
            return self._stated(x, index)
        if self._count > _MAX_EXACT_READS and x in self.run.flags and (self._is_test or x.spec.dtype is torch.bool):
            self._has_met_flags |= x.spec.dtype is not torch.bool
            return None
        if x.spec.dtype.is_floating_point:
            self._floats += 1
            if self._floats > _MAX_FLOAT_READS and self.is_data(x):
                return None
        step = self._steps[x.step]
        if x.step < 0 or x not in step.results:
            return self._after_writes(x, index) if x.first else None
        if step.operator is None or step.operator.info.rebinds:
            return None
        call = StepResult(step, x)
        if call.name in MOVES:
            source = MOVES[call.name](self, call, index)
            found = None if source is None else self.at(call.x, source)
            return found and (found if call.x.spec.dtype is call.dtype else self.cast(found, call.dtype))
        if call.name in RULES:
            found = RULES[call.name](self, call, index)
            is_plain = found is None or (call.dtype is torch.int64 and found.is_whole)
            return found if is_plain else self.cast(found, call.dtype)  # type: ignore[arg-type]
        if step.operator.is_composite and not step.written and not self.is_data(x):
            results = self._open(step)
            return self.at(results[call.number], index) if results else None
        return None

    def _open(self, step: Step) -> Sequence[Tensor]:
        """The results of a composite's own steps, which go after a copy of the run's."""
        if step not in self._opened:
            inner = Run(self.run.scope)
            inner.steps = self._steps = list(self._steps)
            self._opened[step] = composites.opened(inner, step)
        return self._opened[step]

    def _unfollowed(self, x: Tensor, index: Index) -> Number:
        variables, step, dtype = self.variables, self._steps[x.step], x.spec.dtype
        is_input = x.step < 0 or (step.operator is None and not step.operands and not x.version)
        if not is_input and self._count <= _MAX_READS and not dtype.is_complex and _is_static(x.spec):
            recipe = self.recipe(x)
            real = None if recipe is None or recipe.symbols else recipe.run({})
            if real is not None and (found := self._tabulated(real, index)):
                return found
        if dtype is torch.bool:
            return Number(variables.between(0, 1, usual={Data.UNPADDED: 1} if is_input else {}, source=x))
        if dtype.is_floating_point or dtype.is_complex:
            usual = {Data.NEGATIVE: -numbers.GRAIN // 2, Data.POSITIVE: numbers.GRAIN // 2} if is_input else {}
            return numbers.unknown(variables, usual=usual, source=x)
        ends = (torch.iinfo(dtype).min, torch.iinfo(dtype).max) if dtype in _NARROW else ()
        details: dict[str, Any] = {"role": Role.TOKEN, "usual": {Data.UNPADDED: 1}} if is_input else {}
        return Number(variables.between(*ends, source=x, **details))

    def _stated(self, x: Tensor, index: Index) -> Number | None:
        if x.stated is ...:
            return None
        if type(x.stated) is not tuple:
            return self._tabulated(x.stated, index)
        found = self.listed(
            [self.anywhere(item) if type(item) is Tensor else self.operand(item, ()) for item in x.stated],
            flat_index(index, x.spec.shape),
        )
        return self.cast(found, x.spec.dtype)

    def listed(self, items: list[Number], place: Size) -> Number:
        if type(place) is int:
            return items[place % len(items)]
        if all(item.is_whole for item in items):
            return Number(self.variables.choice(*[(eq(place, at), item.top) for at, item in enumerate(items)]))
        found = items[-1]
        for at, item in enumerate(items[:-1]):
            found = numbers.where(self.variables, eq(place, at), item, found)
        return found

    def _tabulated(self, real: torch.Tensor, index: Index) -> Number | None:
        """A real tensor is a formula if it is linear in its position. Of any other only the ends are kept."""
        with compat.without_torch_function(), compat.plain_kernels():
            if not real.numel() or real.is_complex() or real.dim() != len(index):
                return None
            for dim in reversed(range(len(index))):
                if type(at := index[dim]) is int:
                    real = real.select(dim, min(max(at, 0), real.shape[dim] - 1))
            index = tuple([at for at in index if type(at) is not int])
            if real.numel() > _MAX_TABULATED:
                return None
            real = real.to("cpu", torch.float64 if real.is_floating_point() else torch.int64)
            low, high = (numbers.number(self.variables, end.item()) for end in real.aminmax())
            if low is None or high is None or low == high:
                return high and low
            is_whole = not real.is_floating_point() or bool((real == real.round()).all())
            steps = [_ends(real.diff(dim=dim)) for dim in range(real.dim())]
            if is_whole and all(len(step) == 1 and abs(*step) < 2**53 for step in steps):
                first = int(real[(0,) * real.dim()].item())
                return Number(first + sum(int(step) * at for (step,), at in zip(steps, index, strict=True)))
            if real.numel() <= _MAX_LISTED:
                items = [self.operand(item, ()) for item in real.flatten().tolist()]
                return self.listed(items, flat_index(index, tuple(real.shape)))
        if is_whole:
            return Number(self.variables.between(low.top, high.top))
        return numbers.unknown(self.variables, (low.top - 1e-6) / low.bottom, (high.top + 1e-6) / high.bottom)

    def _after_writes(self, x: Tensor, index: Index) -> Number | None:
        """Of a tensor that was written through another view: the last write that reached the element."""
        writes = x.storage.writes[: x.version]
        if len(writes) > _MAX_WRITES or None in writes or (found := self._in_base(x, index)) is None:
            return None
        base, place = found
        reached: list[tuple[Cond, Number]] = []
        for written in filter(None, reversed(writes)):
            is_reached, own = self._inverse(written, base, place)
            if is_reached is not FALSE:
                value = self.at(written, own) if written in self._steps[written.step].results else None
                if value is None or written.spec.dtype is not x.spec.dtype:
                    return None
                reached.append((is_reached, value))
                if is_reached is TRUE:
                    break
        result = reached.pop()[1] if reached and reached[-1][0] is TRUE else self.at(base, place)
        for is_reached, value in reversed(reached):
            result = numbers.where(self.variables, is_reached, value, result)
        return result

    def _in_base(self, x: Tensor, index: Index) -> tuple[Tensor, Index] | None:
        """The first tensor on the storage, and the element's place in it."""
        storage = x.storage
        if storage.resized:
            return None
        while True:
            x = x.first or x
            step = self._steps[x.step]
            if x.storage is not storage or x.step < 0 or x not in step.results:
                return None
            if x.step == storage.made:
                return x, index
            call = StepResult(step, x)
            if call.name not in MOVES or (source := MOVES[call.name](self, call, index)) is None:
                return None
            x, index = call.x, source

    def _inverse(self, view: Tensor, base: Tensor, place: Index) -> tuple[Cond, Index]:
        """Whether a view holds that place of its base, and at which index."""
        variables = self.variables
        index = variables.positions(view.spec.shape)
        found = self._in_base(view, index)
        solved: dict[Size, Size] = {0: 0}
        conditions = []
        for theirs, ours in zip(found[1], place, strict=True) if found and found[0] is base else ():
            if not isinstance(theirs, Expr) or not (variable := variables.latest(theirs)):
                conditions.append(eq(theirs, ours))
                continue
            step, start = cofactor(theirs, variable.symbol)
            is_simple = type(step) is int and step > 0 and not (isinstance(start, Expr) and variables.latest(start))
            if not is_simple or variable.symbol in solved or variable.symbol not in index:
                break
            solved[variable.symbol] = at = (ours - start) // step
            conditions += [eq((ours - start) % step, 0), all_of([at >= 0, at <= variable.high])]
        else:
            if found and all(at in solved for at in index):
                return self.run.scope.facts.reduce(all_of(conditions)), tuple([solved[at] for at in index])
        return eq(variables.between(0, 1), 1), variables.somewhere(view.spec.shape)


def flat_index(index: Index, shape: Sequence[Size]) -> Size:
    return sum([at * step for at, step in zip(index, contiguous_strides(tuple(shape)), strict=True)])


def _ends(real: torch.Tensor) -> set[Any]:
    return {end.item() for end in real.aminmax()} if real.numel() else {0}


def _is_static(spec: TensorSpec) -> bool:
    return all(type(size) is int for size in spec.shape)
