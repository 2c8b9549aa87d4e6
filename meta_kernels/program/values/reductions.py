"""Elements of the ops that read along dimensions: sums, extremes, tests, and the places that a sort or a draw gives."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence

import torch

from meta_kernels.core.checks import numel, product, replaced
from meta_kernels.program.steps import Tensor
from meta_kernels.program.values import numbers
from meta_kernels.program.values.elimination import certain, implies, possible
from meta_kernels.program.values.moves import where_true
from meta_kernels.program.values.numbers import Number
from meta_kernels.program.values.reader import RULES, Reader, StepResult, element
from meta_kernels.program.values.variables import Data, Index, Role, Variables
from symbolic import Expr, Size, eq, maximum, minimum
from symbolic.conditions import FALSE, all_of
from symbolic.expr import cofactor

_MAX_CORNERS = 3  # dimensions whose ends are tried in all ways
_MAX_EDGES = 16
Along = Callable[[Index], Number]  # an element, by its place along the dimensions that are read


def _reduced(reader: Reader, call: StepResult, index: Index) -> tuple[Along, list[Size]]:
    shape, given = call.x.spec.shape, call["dim"]
    given = (given,) if type(given) is int else given or range(len(shape))
    dims = sorted({dim % len(shape) for dim in given}) if shape else []
    kept = [at for dim, at in enumerate(index) if dim not in dims] if len(index) == len(shape) else index

    def along(places: Index) -> Number:
        inner, outer = iter(places), iter(kept)
        return reader.at(call.x, tuple([next(inner if dim in dims else outer) for dim in range(len(shape))]))

    return along, [shape[dim] for dim in dims]


def _scanned(reader: Reader, call: StepResult, index: Index) -> tuple[Along, list[Size]]:
    if not index:
        return lambda places: reader.at(call.x, ()), []
    dim = call.dim()
    return lambda places: reader.at(call.x, replaced(index, dim, *places)), [index[dim] + 1]


@element("sum cumsum count_nonzero")
def _total(reader: Reader, call: StepResult, index: Index) -> Number | None:
    read, sizes = (_scanned if call.name == "cumsum" else _reduced)(reader, call, index)
    variables = reader.variables
    if call.dtype in (torch.float16, torch.bfloat16):
        return None

    def along(places: Index) -> Number:
        if call.name == "count_nonzero":
            return Number(variables.indicator(reader.truth(read(places))))
        return read(places) if call.dtype.is_floating_point else reader.cast(read(places), torch.int64) or read(places)

    return total(reader, along, sizes, call.result)


def total(reader: Reader, along: Along, sizes: Sequence[Size], source: Tensor) -> Number:
    variables, count = reader.variables, product(sizes)
    since, places = len(variables), variables.positions(sizes)
    term = along(places)
    if (top := _closed_sum(variables, term.top, places, sizes, since)) is not None:
        return Number(top, term.bottom, term.is_rounded or term.bottom != 1)
    # It lies between the count times the least term, and the count times the greatest.
    low, high, bottom = numbers.aligned(*[along(variables.somewhere(sizes)) for _ in range(2)])
    is_of_tokens = isinstance(low, Expr) and any(v.role is Role.TOKEN for v in map(variables.get, low.symbols) if v)
    role = Role.TOKEN_SUM if is_of_tokens else Role.COUNT
    found = variables.between(count * low, count * high, role=role, source=source)
    return Number(variables.where(count > 0, found, 0), bottom, term.is_rounded)


def _closed_sum(variables: Variables, term: Size, places: Index, sizes: Sequence[Size], since: int) -> Size | None:
    """Of a term that is the same everywhere, or linear in each place."""
    if isinstance(term, Expr) and (last := variables.latest(term, since)) and last.cases is not None:
        values = [value for _, value in last.cases if type(value) is int]
        term = next((v for v in values if possible(variables, ~eq(term, v), since) is FALSE), term)
    for place, size in zip(places, sizes, strict=True):
        if not isinstance(place, Expr) or not isinstance(term, Expr):
            term = term * size
            continue
        factor, rest = cofactor(term, place)  # type: ignore[arg-type]
        if any(isinstance(part, Expr) and place in part.symbols for part in (factor, rest)):
            return None
        term = rest * size + factor * (size * (size - 1) // 2)
    return None if isinstance(term, Expr) and variables.latest(term, since) else term


@element("any all")
def _tested(reader: Reader, call: StepResult, index: Index) -> Number:
    along, sizes = _reduced(reader, call, index)
    variables, since = reader.variables, len(reader.variables)
    holds = reader.truth(along(variables.positions(sizes)))
    sought = all_of([holds if call.name == "any" else ~holds, *[size > 0 for size in sizes]])
    surely, maybe = certain(variables, sought, since), possible(variables, sought, since)
    if not implies(maybe, surely):
        maybe = surely | (maybe & eq(variables.between(0, 1, source=call.result), 1))
    return Number(variables.indicator(maybe if call.name == "any" else ~maybe))


def _extreme(reader: Reader, along: Along, sizes: Sequence[Size], is_max: bool) -> Number:
    """The greatest or least element. It is a formula if it lies at a corner, and else some element."""
    variables = reader.variables
    pick: Callable[..., Size] = maximum if is_max else minimum
    ends = [dict.fromkeys((0, size - 1)) for size in sizes]
    if sum(len(pair) > 1 for pair in ends) <= _MAX_CORNERS:
        corners = [along(corner) for corner in itertools.product(*ends)]
        since = len(variables)
        each = along(variables.positions(sizes))
        if each.is_whole and all(corner.is_whole for corner in corners):
            guess = pick(*[corner.top for corner in corners], corners[0].top)
            if possible(variables, all_of([each.top > guess if is_max else each.top < guess]), since) is FALSE:
                return Number(guess)
            some = along(variables.somewhere(sizes))
            return Number(pick(some.top, guess))
    return along(variables.somewhere(sizes))


@element("max min amax amin aminmax cummax cummin")
def _extremes(reader: Reader, call: StepResult, index: Index) -> Number | None:
    if call["other"] is not None:
        return RULES["maximum"](reader, call, index)
    along, sizes = (_scanned if call.name.startswith("cum") else _reduced)(reader, call, index)
    if call.name == "aminmax" or not call.number:
        return _extreme(reader, along, sizes, bool(call.number) if call.name == "aminmax" else "max" in call.name)
    return picked(reader, call, product(sizes))


def picked(reader: Reader, call: StepResult, count: Size, *, is_any: bool = False) -> Number:
    """One of `count` places. `is_any` if it is known that it may be any of them."""
    is_any = is_any or not call.step.operands or reader.is_free(call.x)
    usual = {Data.NEGATIVE: 0, Data.POSITIVE: count - 1} if is_any else None
    return Number(reader.variables.between(0, count - 1, usual=usual, role=Role.PICK, source=call.result))


@element("argmax argmin")
def _place_of_extreme(reader: Reader, call: StepResult, index: Index) -> Number:
    return picked(reader, call, product(_reduced(reader, call, index)[1]))


@element("sort argsort msort topk kthvalue median nanmedian mode")
def _ordered(reader: Reader, call: StepResult, index: Index) -> Number:
    shape = call.x.spec.shape
    if not shape or (call.name.endswith("median") and call["dim"] is None):
        return reader.anywhere(call.x) if call.name != "argsort" and not call.number else numbers.ZERO
    dim = call.dim(default=0 if call.name == "msort" else -1)
    if call.name == "argsort" or call.number:
        place = reader.variables.get(index[dim]) if call.name.endswith("sort") else None
        is_whole = place is not None and place.is_position and place.high == shape[dim] - 1
        return picked(reader, call, shape[dim], is_any=is_whole and reader.is_data(call.x))
    (some,) = reader.variables.somewhere([shape[dim]])
    return reader.at(call.x, (*index[:dim], some, *index[dim + (len(index) == len(shape)) :]))


@element("randperm")
def _shuffled(reader: Reader, call: StepResult, index: Index) -> Number:
    return picked(reader, call, call.shape[0])


@element("multinomial")
def _drawn(reader: Reader, call: StepResult, index: Index) -> Number:
    return picked(reader, call, call.x.spec.shape[-1])


@element("randint randint_like random")
def _drawn_between(reader: Reader, call: StepResult, index: Index) -> Number | None:
    low, high = call.get("low", call.get("from", 0)), call.get("high", call["to"])
    if not isinstance(high, (int, Expr)):
        return None
    usual = {Data.NEGATIVE: low, Data.POSITIVE: high - 1}
    return Number(reader.variables.between(low, high - 1, usual=usual, role=Role.PICK, source=call.result))


@element("rand rand_like")
def _fraction(reader: Reader, call: StepResult, index: Index) -> Number:
    return Number(reader.variables.between(0, numbers.GRAIN - 1, source=call.result), numbers.GRAIN)


@element("bernoulli")
def _coin(reader: Reader, call: StepResult, index: Index) -> Number:
    return Number(reader.variables.between(0, 1, source=call.result))


@element("searchsorted bucketize")
def _bucket(reader: Reader, call: StepResult, index: Index) -> Number:
    edges = call.get("sorted_sequence", call["boundaries"])
    if (exact := _among_listed(reader, call, edges, index)) is not None:
        return exact
    return Number(reader.variables.between(0, edges.spec.shape[-1], source=call.result))


def _among_listed(reader: Reader, call: StepResult, edges: Tensor, index: Index) -> Number | None:
    """Among a few sorted edges, the place is the count of those below."""
    (count, *others) = edges.spec.shape
    if others or type(count) is not int or count > _MAX_EDGES or call["sorter"] or reader.is_data(edges):
        return None
    value, variables = reader.operand(call["self"], index, call.shape), reader.variables
    relation = operator.ge if call["right"] or call["side"] == "right" else operator.gt
    found: Size = count
    for at in reversed(range(count)):
        found = variables.where(numbers.compared(variables, relation, value, reader.at(edges, (at,))), found, at)
    return Number(reader.of_float(found))


@element("nonzero argwhere nonzero_numpy")
def _found(reader: Reader, call: StepResult, index: Index) -> Number:
    column = call.number if call.name == "nonzero_numpy" else index[1]
    return where_true(reader, call.x, lambda place: reader.listed([*map(Number, place or (0,))], column))


@element("unique_dim unique_consecutive unique_dim_consecutive _unique _unique2")
def _distinct(reader: Reader, call: StepResult, index: Index) -> Number:
    if not call.number:
        return reader.anywhere(call.x)
    is_inverse, count = call.number == 1, call.step.results[0].spec.shape[call.get("dim", 0)]
    ends = (0, count - 1) if is_inverse else (1, numel(call.x.spec))
    return Number(reader.variables.between(*ends, source=call.result))


@element("bincount histc")
def _counted(reader: Reader, call: StepResult, index: Index) -> Number | None:
    return None if call["weights"] else Number(reader.variables.between(0, numel(call.x.spec), source=call.result))


@element(
    "max_pool1d_with_indices max_pool2d_with_indices max_pool3d_with_indices "
    "adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d fractional_max_pool2d fractional_max_pool3d"
)
def _pooled(reader: Reader, call: StepResult, index: Index) -> Number | None:
    rank = int(next(filter(str.isdigit, call.name)))
    area = product(call.x.spec.shape[-rank:])
    return Number(reader.variables.between(0, area - 1, source=call.result)) if call.number else None


@element("tril_indices triu_indices")
def _triangle_places(reader: Reader, call: StepResult, index: Index) -> Number:
    variables = reader.variables
    row, column = variables.somewhere((call["row"], call["col"]))
    above = column - row - call.get("offset", 0)
    value = reader.listed([Number(row), Number(column)], index[0]).top
    return Number(variables.choice((above <= 0 if call.name == "tril_indices" else above >= 0, value)))
