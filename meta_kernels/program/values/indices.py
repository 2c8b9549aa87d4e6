"""Checks that each index is in range.

`table(torch.arange(S))` fails once S outgrows the table, and so do positions that count a row's real tokens. Where
ordinary data would fail, that is a requirement. Where only odd data could, it is an assumption.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

import torch

from meta_kernels.core.checks import known, require
from meta_kernels.core.dtypes import INDEX
from meta_kernels.core.errors import refusal
from meta_kernels.core.hints import is_within
from meta_kernels.core.operands import Arguments, Use
from meta_kernels.core.operators import Operator
from meta_kernels.core.scope import depends_on_values
from meta_kernels.program import contents
from meta_kernels.program.interpreter import for_real
from meta_kernels.program.run import Run
from meta_kernels.program.steps import Step, Tensor
from meta_kernels.program.values import hulls
from meta_kernels.program.values.elimination import certain, implies, possible, shortened, slope
from meta_kernels.program.values.notes import notes_of
from meta_kernels.program.values.reader import Part, Reader
from meta_kernels.program.values.recipes import Recipe, family
from meta_kernels.program.values.reductions import total
from meta_kernels.program.values.variables import Data, Role, Variables
from symbolic import Cond, Dim, Expr, Facts, Size, TooComplex, eq, ne
from symbolic.conditions import FALSE, TRUE, Truth, all_of, any_of
from symbolic.evaluation import substitute, truth_at

_INTEGERS = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)
_MAX_POINTS, _MAX_RUNS = 4096, 128  # sizes that are gone through one by one, and those of them that are run
_PROBES = (0, 1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 33, 100, 257)
Point = dict[Dim, int]


def reads_indices(operator: Operator) -> bool:
    return operator.info.uses is not None and bool(operator.signature.tensors)


class Operands:
    """Where the check finds a call's operands in the run. A front end may feed the run only as far as it is asked."""

    def __init__(self, run: Run) -> None:
        self.run = run

    def record_of(self, x: Tensor) -> Tensor:
        return x

    def source_of(self, x: Tensor) -> tuple[Tensor | None, Size]:
        """As `hulls.source_of`, with None for an input whose values are unknown."""
        source, shift = hulls.source_of(self.run.steps, x)
        return None if hulls.is_callers(self.run.steps, source) else source, shift


def check_indices(operator: Operator, named: Arguments, operands: Operands) -> None:
    run, op = operands.run, operator.name
    for use in operator.info.uses(named) if operator.info.uses else ():
        if type(x := use.x) is Tensor and (x.spec.dtype in _INTEGERS or use.counted is not None):
            if (is_used := _is_filled(x.spec.shape, *use.shapes)) is FALSE:
                continue
            if run.is_concrete:
                _Check(run, use, x, is_used).by_values()
                continue
            if "_backward" in op and _was_checked_forwards(run, op, x):
                continue
            source, shift = operands.source_of(x)
            if family(op) == "_pack_padded_sequence" and not (source and family(run.steps[source.step].op) == "sort"):
                run.scope.assume("the lengths are in falling order")
            if source is None and use.counted is None:
                run.scope.assume(_claim(use))
            elif source is None or not _is_plainly_within(use, hulls.hull(run.steps, source), shift):
                _check_new_parts(run, use, operands.record_of(x))


def _is_filled(*shapes: Sequence[Size]) -> Cond:
    sizes = [n for shape in shapes for n in shape if type(n) is not int or not n]
    return all_of([n > 0 for n in sizes]) if sizes else TRUE


def _check_new_parts(run: Run, use: Use, x: Tensor) -> None:
    """A loop that appends to its indices would otherwise have all of them checked at each turn."""
    others = tuple([n for shape in use.shapes for n in shape if n not in x.spec.shape])
    whole, calls = hulls.mapped_from(run.steps, x)
    checked = notes_of(run).checked[calls, use.size, use.low, use.ignored, use.is_divisor, others]
    for part in (use.counted is None and _new_parts(run.steps[whole.step], whole, checked)) or [None]:
        if (is_used := _is_filled(part.shape if part else x.spec.shape, others)) is not FALSE:
            _Check(run, use._replace(x=x), x, is_used, part).run()
    if use.counted is None and not run.scope.is_trying_decomposition:  # which records no requirement
        checked.add(whole)


def _new_parts(step: Step, x: Tensor, checked: set[Tensor]) -> Sequence[Part | None]:
    """Empty unless the tensor was joined from some that were checked, and some that were not."""
    if x.version or x.stated is not None or family(step.op) != "cat" or checked.isdisjoint(step.operands):
        return ()
    if any((each.spec.dtype, each.spec.ndim) != (x.spec.dtype, x.spec.ndim) for each in step.operands):
        return ()
    dim = step.named().get("dim", 0) % x.spec.ndim
    starts = itertools.accumulate([each.spec.shape[dim] for each in step.operands], initial=0)
    return [Part(y.spec.shape, dim, start) for y, start in zip(step.operands, starts, strict=False) if y not in checked]


def _was_checked_forwards(run: Run, op: str, x: Tensor) -> bool:
    forward = family(op).rpartition("_backward")[0]
    return any(family(each.op) == forward and x in each.operands for each in reversed(run.steps))


def _is_plainly_within(use: Use, ends: tuple[Size, Size] | None, shift: Size) -> bool:
    if ends is None or use.size is None or use.low is None or use.x is None or use.x.spec.dtype not in INDEX:
        return False
    return known(ends[0] + shift >= use.low) and known(ends[1] + shift < use.size)


def _claim(use: Use) -> str:
    if use.is_divisor:
        return "no divisor is 0"
    span = f"is at least {use.low}" if use.size is None else f"is in [{use.low}, {use.size})"
    return f"each {use.what} {span}" + ("" if use.ignored is None else f", or is {use.ignored}")


class _Check:
    def __init__(self, run: Run, use: Use, x: Tensor, is_used: Cond, part: Part | None = None) -> None:
        self._run, self._use, self._x, self._is_used, self._part = run, use, x, is_used, part
        self._notes = notes_of(run)
        self._reader = Reader(run, self._notes.of_indices)
        self._is_partial = False  # the formula may divide by 0 where the index is not used

    def run(self) -> None:
        try:
            value = self._where_used(self._value())
            doubtful = any_of([self._require_never(value, at) for at in range(len(self._faults(0)))])
        except TooComplex:
            doubtful = self._is_used
        if (doubtful := self._run.scope.facts.reduce(doubtful)) is not FALSE:
            recipe = self._reader.recipe(self._x)
            if recipe is None or not self._settled_by_running(recipe, doubtful):
                is_trusted = recipe is None and (
                    self._use.counted is not None or self._notes.has_tokens(self._run.steps, self._x)
                )
                self._run.scope.assume(_claim(self._use), is_doubt=not is_trusted)

    def by_values(self) -> None:
        """For a run without symbols."""
        if (real := contents.values_of(self._x)) is None:
            self._run.scope.assume(f"each {self._use.what} that follows from weights is valid")
        elif fault := self._fault_in(real, {}):
            error = refusal(fault, self._use.like)
            if self._x.spec.is_cuda:
                error.is_device_assert, error.eager_start = True, "CUDA error: device-side assert triggered"
            try:
                raise error
            finally:
                del error  # or its traceback is a cycle, which keeps the program's tensors

    def _value(self) -> Size:
        reader, shape = self._reader, self._use.counted
        if shape is None:
            return reader.each(self._x, self._part).top
        return reader.whole(lambda: total(reader, lambda at: reader.operand(self._x, at, shape), shape, self._x)).top

    def _where_used(self, value: Size) -> Size:
        """Without the care for a divisor of 0, where that size would leave no element to check."""
        filled = [dim > 0 for dim in self._is_used.symbols if substitute(self._is_used, {dim: 0}) is FALSE]
        simple = Facts(filled).simplify(value) if filled else value
        self._is_partial = simple != value
        return simple

    def _faults(self, value: Size) -> list[Truth]:
        """The ways in which an element may be wrong. Being too large comes first."""
        use = self._use
        if use.is_divisor:
            return [eq(value, 0)]
        is_counted = use.ignored is None or ne(value, use.ignored)
        too_large = use.size is not None and all_of([value >= use.size, is_counted])
        return [too_large, use.low is not None and all_of([value < use.low, is_counted])]

    def _require_never(self, value: Size, at: int) -> Cond:
        """Returns the condition under which the check may still fail."""
        variables, is_wrong = self._reader.variables, all_of([self._faults(value)[at], self._is_used])
        if (maybe := possible(variables, is_wrong)) is FALSE:
            return FALSE
        kinds = self._ordinary_data(value, is_too_large=not at)
        surely = any_of([certain(variables, is_wrong), *[self._with_data(value, at, kind) for kind in kinds]])
        is_exact = implies(maybe, surely)
        if surely is not FALSE:
            reason = self._reason(_example(variables, value, kinds[-1] if kinds else None, is_highest=not at))
            fails = maybe if is_exact and not depends_on_values(maybe) else surely
            fails = shortened(fails) & self._is_used if self._is_partial else shortened(fails)
            require(~fails, "{}", reason, like=self._use.like)
        return FALSE if is_exact else possible(variables, is_wrong)

    def _with_data(self, value: Size, at: int, kind: Data) -> Cond:
        """Where that kind of data has the fault. Nothing says what it makes of a size that values decide."""
        variables, is_used = self._reader.variables, self._is_used
        if any(variable.role is Role.FILTER for variable in variables.behind(value)):
            is_used = all_of([part for part in getattr(is_used, "parts", [is_used]) if not depends_on_values(part)])
        found = certain(variables, all_of([self._faults(value)[at], is_used]), data=kind)
        return FALSE if depends_on_values(found) else found

    def _ordinary_data(self, value: Size, *, is_too_large: bool) -> list[Data]:
        behind = self._reader.variables.behind(value)
        roles = [variable.role for variable in behind]
        if not any(variable.usual for variable in behind) or Role.CAST in roles:
            return []
        if self._use.is_divisor or self._use.counted is not None:
            return []
        if self._is_looked_at({variable.source for variable in behind if variable.role not in (None, Role.TOKEN)}):
            return []
        # Two picks may depend on one another. The caller's integers are a mask only where they are summed for a table.
        kinds = [Data.NEGATIVE, Data.POSITIVE] if roles.count(Role.PICK) < 2 else []
        is_mask = Role.TOKEN_SUM in roles and type(self._use.size) is int
        has_bare_tokens = any(v.role is Role.TOKEN for v in self._reader.variables.behind(value, stops_at_usual=True))
        return [*kinds, Data.UNPADDED] if is_too_large and (is_mask or not has_bare_tokens) else kinds

    def _is_looked_at(self, sources: set[Tensor]) -> bool:
        """Whether the program has read a value that follows from one of the tensors, and so may have checked it."""
        return bool(self._run.scope.value_reads) and not self._notes.looked_at(self._run.steps).isdisjoint(sources)

    def _reason(self, example: Size | None) -> str:
        use = self._use
        if use.is_divisor:
            return "an integer is divided by 0"
        subject = f"some {use.what}" if example is None else f"{use.what} {example}"
        return (
            f"{subject} is less than {use.low}"
            if use.size is None
            else f"{subject} is out of range for size {use.size}"
        )

    def _settled_by_running(self, recipe: Recipe, doubtful: Cond) -> bool:
        """For values that need no data. All doubtful sizes are run if they are few, and else some are tried."""
        scope = self._run.scope
        sizes = (self._use.size, self._use.low, *(self._use.counted or ()))
        ends = [end.symbols for end in sizes if isinstance(end, Expr)]
        symbols = recipe.symbols.union(doubtful.symbols, *ends)
        dims = sorted([dim for dim in symbols if dim.name in scope.dims], key=str)
        if depends_on_values(doubtful) and not dims:
            doubtful = TRUE
        if (points := self._all_points(dims, doubtful)) is not None:
            faults = [self._fault_at(recipe, point) for point in points]
            for point, fault in zip(points, faults, strict=True):
                if fault:
                    require(any_of([ne(*pair) for pair in point.items()]), "{}", fault, like=self._use.like)
            return None not in faults
        working = []
        for point in self._probes(dims, doubtful):
            if fault := self._fault_at(recipe, point):
                break
            working += [point] if fault == "" else []
        else:
            return False
        # Some sizes fail, and no formula says which.
        reason = "an index is known to be in range only here"
        if scope.prefer(~doubtful, reason):
            return True
        fault = self._fault_at(recipe, {dim: scope.hints()[dim] for dim in dims})
        for point in working[::-1] if fault != "" else ():
            if scope.prefer(all_of([eq(*pair) for pair in point.items()]), reason):
                return True
        for dim in dims if fault is not None else ():
            scope.pin(dim)
        if fault:
            raise refusal(fault, self._use.like)
        return fault is not None

    def _is_open(self, point: Point, doubtful: Cond) -> bool:
        scope = self._run.scope
        conditions = [doubtful, *[each.condition for each in scope.requirements + scope.guards]]
        return all(map(is_within, point, point.values())) and all(
            truth_at(condition, point) for condition in conditions if condition.symbols <= point.keys()
        )

    def _all_points(self, dims: list[Dim], doubtful: Cond) -> list[Point] | None:
        spans = [self._run.scope.facts.interval(dim) for dim in dims]
        if math.prod([high - low + 1 for low, high in spans]) > _MAX_POINTS:
            return None
        grid = itertools.product(*[range(int(low), int(high) + 1) for low, high in spans])
        points = [point for sizes in grid if self._is_open(point := dict(zip(dims, sizes, strict=True)), doubtful)]
        return points if len(points) <= _MAX_RUNS else None

    def _probes(self, dims: list[Dim], doubtful: Cond) -> Iterator[Point]:
        """Each dimension runs through a few sizes, alone and with the others."""
        size, facts = self._use.size, self._run.scope.facts
        sizes = [*_PROBES, *([size, size + 1, 2 * size + 1, size * size + 1] if type(size) is int else [])]
        least = {dim: max(int(facts.interval(dim)[0]), 2) for dim in dims}
        groups = dict.fromkeys([*[(dim,) for dim in dims], tuple(dims)])
        points = [least | dict.fromkeys(group, n) for n in sizes for group in groups]
        hinted = {dim: self._run.scope.hints()[dim] for dim in dims}
        return (point for point in (*points, hinted) if self._is_open(point, doubtful))

    def _fault_at(self, recipe: Recipe, point: Point) -> str | None:
        """What is wrong at those sizes, or an empty text. None if the values cannot be had."""
        return None if (real := recipe.run(point)) is None else self._fault_in(real, point)

    def _fault_in(self, real: torch.Tensor, point: Point) -> str | None:
        with for_real():
            if self._use.counted is not None:
                real = real.expand([substitute(size, point) for size in self._use.counted]).sum()  # type: ignore[misc]
            is_special = self._use.is_divisor or self._use.ignored is not None
            members = real.unique().tolist() if is_special or not real.numel() else list(map(int, real.aminmax()))
        for member in members:
            is_wrong = substitute(any_of(self._faults(member)), point)
            if is_wrong is TRUE and substitute(self._is_used, point) is not FALSE:
                return self._reason(member)
            if is_wrong is not FALSE and is_wrong is not TRUE:
                return None
        return ""


def _example(variables: Variables, value: Size, data: Data | None, *, is_highest: bool) -> Size | None:
    """For the message: the extreme value, if it lies at the ends of the variables."""
    for _ in range(32):
        if not isinstance(value, Expr) or (variable := variables.latest(value)) is None:
            return value
        if variable.usual and data and data in variable.usual:
            choice = variable.usual[data]
        elif variable.cases is not None:
            holding = [each for case, each in variable.cases if possible(variables, case) is not FALSE]
            if len(holding) > 1 and variable.cases[1][1] == 0:  # a sum of no terms
                holding.pop()
            if len(holding) != 1:
                return None
            choice = holding[0]
        elif (rise := slope(value, variable.symbol)) is not None:
            choice = variable.high if (rise > 0) == is_highest else variable.low
        else:
            return None
        value = substitute(value, {variable.symbol: choice})
    return None
