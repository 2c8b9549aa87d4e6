"""Elements of the ops that move, join, pick or overwrite elements, and compute none."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from meta_kernels.core.checks import product, replaced
from meta_kernels.core.dtypes import INDEX
from meta_kernels.core.spec import contiguous_strides
from meta_kernels.program.steps import Tensor
from meta_kernels.program.values import numbers
from meta_kernels.program.values.elimination import possible
from meta_kernels.program.values.numbers import ZERO, Number
from meta_kernels.program.values.reader import Reader, StepResult, element, flat_index, move
from meta_kernels.program.values.variables import Data, Index, Role
from symbolic import Expr, Size, eq, maximum, ne
from symbolic.conditions import FALSE, all_of
from symbolic.evaluation import substitute

MASKS = (torch.bool, torch.uint8)


def _divisor(size: Size) -> Size:
    """An empty tensor has no element to ask for, but a condition that divides by 0 would be false for it."""
    return maximum(size, 1)


def unravelled(place: Size, shape: Sequence[Size]) -> Index:
    shape = tuple(map(_divisor, shape))
    steps = contiguous_strides(shape)
    return tuple([place // step % size if dim else place // step for dim, (size, step) in enumerate(zip(shape, steps))])  # noqa: B905


def wrapped(reader: Reader, at: Size, size: Size) -> Size:
    """A negative place counts from the end."""
    return reader.variables.where(at >= 0, at, at + size)


@move("alias detach clone contiguous lift lift_fresh _to_copy to type_as resolve_conj resolve_neg _pin_memory positive")
def _same(reader: Reader, call: StepResult, index: Index) -> Index:
    return index


@move("view _unsafe_view reshape view_as reshape_as flatten unflatten ravel squeeze unsqueeze")
def _reshaped(reader: Reader, call: StepResult, index: Index) -> Index | None:
    """Each run of dimensions that holds as many elements on both sides is mapped by itself."""
    if call.x.spec.dtype is not call.dtype:
        return None
    old = call.x.spec.shape
    new = [(size, at) for size, at in zip(call.shape, index, strict=True) if size != 1]
    dims = [dim for dim, size in enumerate(old) if size != 1]
    source: list[Size] = [0] * len(old)
    while dims and new:
        runs = sorted(((i, j) for i in range(1, len(dims) + 1) for j in range(1, len(new) + 1)), key=sum)
        i, j = next(
            ((i, j) for i, j in runs if product(old[dim] for dim in dims[:i]) == product(n for n, _ in new[:j])),
            runs[-1],
        )
        sizes, places = zip(*new[:j], strict=True)
        for dim, at in zip(dims, unravelled(flat_index(places, sizes), [old[dim] for dim in dims[:i]]), strict=False):
            source[dim] = at
        dims, new = dims[i:], new[j:]
    return tuple(source)


@move("t transpose swapaxes swapdims permute numpy_T mT")
def _permuted(reader: Reader, call: StepResult, index: Index) -> Index:
    rank = len(index)
    if call.name == "permute":
        order = [dim % rank for dim in call["dims"]]
    elif call.name in ("t", "numpy_T") or not rank:
        order = list(reversed(range(rank)))
    else:
        order = list(range(rank))
        a, b = (-2, -1) if call.name == "mT" else [call.get(f"dim{n}", call[f"axis{n}"]) for n in (0, 1)]
        order[a], order[b] = order[b], order[a]
    return tuple([index[order.index(dim)] for dim in range(rank)])


@move("expand expand_as broadcast_to")
def _expanded(reader: Reader, call: StepResult, index: Index) -> Index:
    return reader.broadcast(index, call.x.spec.shape, call.shape)


@move("repeat tile")
def _repeated(reader: Reader, call: StepResult, index: Index) -> Index:
    old = call.x.spec.shape
    pairs = zip(index[len(index) - len(old) :], call.shape[len(index) - len(old) :], old, strict=True)
    return tuple([at if new == size else at % _divisor(size) for at, new, size in pairs])


def _start(reader: Reader, start: Size, size: Size) -> Size:
    if start == 0:
        return 0
    start = reader.variables.where(start >= 0, start, maximum(start + size, 0))
    return reader.run.scope.facts.simplify(start)


@move("slice narrow")
def _sliced(reader: Reader, call: StepResult, index: Index) -> Index | None:
    """A start past the end leaves no element to ask for."""
    if type(start := call.get("start", 0)) is Tensor:
        return None
    dim = call.dim()
    return replaced(index, dim, _start(reader, start, call.x.spec.shape[dim]) + index[dim] * call.get("step", 1))


@move("select unbind")
def _selected(reader: Reader, call: StepResult, index: Index) -> Index:
    dim = call.dim()
    return (*index[:dim], wrapped(reader, call.get("index", call.number), call.x.spec.shape[dim]), *index[dim:])


@move("split split_with_sizes unsafe_split unsafe_split_with_sizes chunk unsafe_chunk")
def _part(reader: Reader, call: StepResult, index: Index) -> Index:
    dim = call.dim()
    return replaced(index, dim, index[dim] + sum([part.spec.shape[dim] for part in call.step.results[: call.number]]))


@move("flip")
def _flipped(reader: Reader, call: StepResult, index: Index) -> Index:
    dims = {dim % max(len(index), 1) for dim in call["dims"]}
    return tuple([call.shape[dim] - 1 - at if dim in dims else at for dim, at in enumerate(index)])


@move("roll")
def _rolled(reader: Reader, call: StepResult, index: Index) -> Index:
    if not call["dims"]:
        place = flat_index(index, call.shape) - call["shifts"][0]
        return unravelled(place % _divisor(product(call.shape)), call.shape)
    for shift, dim in zip(call["shifts"], call["dims"], strict=True):
        at = index[dim] - shift % _divisor(call.shape[dim])
        index = replaced(index, dim % len(index), wrapped(reader, at, call.shape[dim]))
    return index


@move("unfold")
def _window(reader: Reader, call: StepResult, index: Index) -> Index:
    dim = call.dim("dimension")
    return replaced(index[:-1], dim, index[dim] * call["step"] + index[-1]) if call.x.spec.ndim else ()


@move("diagonal")
def _diagonal(reader: Reader, call: StepResult, index: Index) -> Index:
    offset, rest = call.get("offset", 0), iter(index[:-1])
    own = {call.dim("dim1", 0): index[-1] + maximum(-offset, 0), call.dim("dim2", 1): index[-1] + maximum(offset, 0)}
    return tuple([own[dim] if dim in own else next(rest) for dim in range(call.x.spec.ndim)])


@element("cat concat concatenate")
def _cat(reader: Reader, call: StepResult, index: Index) -> Number | None:
    """A loop that appends the next position keeps one formula, and does not gain a case at each turn."""
    patterns, x = reader.notes.patterns, call.result
    if not patterns.get(x):
        found = joined(reader, call["tensors"], call.get("dim", 0) % len(index), index)
        if x in patterns or reader.is_aside or call.dtype not in INDEX:
            return found
        patterns[x] = _pattern(reader.aside(), call)
    return found if (pattern := patterns[x]) is None else Number(_at(*pattern, index))


def _at(positions: Index, formula: Size, index: Index) -> Size:
    return substitute(formula, {own: at for own, at in zip(positions, index, strict=True) if isinstance(own, Expr)})  # type: ignore[misc]


def _pattern(reader: Reader, call: StepResult) -> tuple[Index, Size] | None:
    """The formula of the first part in its positions, if the others continue it."""
    variables = reader.variables
    if call.x.spec.ndim != len(call.shape) or reader.notes.patterns.get(call.x, True) is None:
        return None
    index = variables.positions(call.shape)
    guess = reader.whole(partial(reader.at, call.x, index))
    if not guess.is_whole or any(variable.symbol not in index for variable in variables.behind(guess.top)):
        return None
    value = reader.whole(partial(reader.at, call.result, index))
    return (
        (index, guess.top)
        if value.is_whole and possible(variables, all_of([ne(value.top, guess.top)])) is FALSE
        else None
    )


def joined(reader: Reader, tensors: Sequence[Tensor], dim: int, index: Index) -> Number | None:
    start: Size = 0
    parts = []
    for part in tensors:
        if 0 not in part.spec.shape and part.spec.ndim == len(index):
            end = start + part.spec.shape[dim]
            if all_of([index[dim] >= start, index[dim] < end]) is not FALSE:
                parts.append((index[dim] < end, reader.at(part, replaced(index, dim, index[dim] - start))))
            start = end
    found = parts.pop()[1] if parts else None
    for is_before, value in reversed(parts):
        found = numbers.where(reader.variables, all_of([is_before]), value, found)  # type: ignore[arg-type]
    return found


@element("stack")
def _stacked(reader: Reader, call: StepResult, index: Index) -> Number:
    dim = call.get("dim", 0) % len(index)
    return reader.listed([reader.at(part, replaced(index, dim)) for part in call["tensors"]], index[dim])


@element("constant_pad_nd pad")
def _padded(reader: Reader, call: StepResult, index: Index) -> Number:
    if call.get("mode", "constant") != "constant":
        return reader.anywhere(call.x)
    before = [*[0] * len(index), *call["pad"][-2::-2]][-len(index) :]
    source = tuple([at - count for at, count in zip(index, before, strict=True)])
    is_inside = all_of(
        [
            all_of([at >= 0, at < size])
            for at, size, new, count in zip(source, call.x.spec.shape, call.shape, before, strict=True)
            if size != new or count != 0
        ]
    )
    return numbers.where(
        reader.variables, is_inside, reader.at(call.x, source), reader.operand(call.get("value", 0), ())
    )


@element("tril triu")
def _triangle(reader: Reader, call: StepResult, index: Index) -> Number:
    above = index[-1] - index[-2] - call.get("diagonal", 0)
    is_kept = all_of([above <= 0 if call.name == "tril" else above >= 0])
    return numbers.where(reader.variables, is_kept, reader.at(call.x, index), ZERO)


@element("repeat_interleave")
def _interleaved(reader: Reader, call: StepResult, index: Index) -> Number:
    repeats, dim = call["repeats"], call["dim"]
    if call["self"] is None:
        return Number(reader.variables.between(0, repeats.spec.shape[0] - 1))
    if type(repeats) is Tensor:
        return reader.anywhere(call.x)
    if dim is None:
        return reader.at(call.x, unravelled(index[0] // _divisor(repeats), call.x.spec.shape))
    return reader.at(call.x, replaced(index, call.dim(), index[dim] // _divisor(repeats)))


@element("gather take_along_dim")
def _gathered(reader: Reader, call: StepResult, index: Index) -> Number:
    if call.name == "gather" and call.x.spec.ndim == len(index) > 0:
        return reader.at(call.x, replaced(index, call.dim(), reader.at(call["index"], index).top))
    return reader.anywhere(call.x)


@element("index_select")
def _rows(reader: Reader, call: StepResult, index: Index) -> Number:
    if not index:
        return reader.at(call.x, ())
    dim = call.dim()
    return reader.at(
        call.x, replaced(index, dim, reader.operand(call["index"], (index[dim],), call["index"].spec.shape).top)
    )


@element("embedding")
def _looked_up(reader: Reader, call: StepResult, index: Index) -> Number:
    return reader.at(call["weight"], (reader.at(call["indices"], index[:-1]).top, index[-1]))


@element("take")
def _taken(reader: Reader, call: StepResult, index: Index) -> Number:
    shape = call.x.spec.shape
    return reader.at(call.x, unravelled(wrapped(reader, reader.at(call["index"], index).top, product(shape)), shape))


def where_true(reader: Reader, mask: Tensor, value_at: Callable[[Index], Number]) -> Number:
    """The value at some place at which the mask holds. Data can make that the first place, or the last."""
    variables, is_data = reader.variables, reader.is_data(mask)
    ends = [{Data.NEGATIVE: 0, Data.POSITIVE: size - 1, Data.UNPADDED: size - 1} for size in mask.spec.shape]
    place = tuple([variables.between(0, end[Data.POSITIVE], usual=end if is_data else {}) for end in ends])
    value = value_at(place)
    top = variables.choice((reader.truth(reader.at(mask, place)), value.top))
    return value._replace(top=variables.marked(top, Role.FILTER, mask))


@element("masked_select")
def _masked(reader: Reader, call: StepResult, index: Index) -> Number:
    if call.x.spec.shape != call["mask"].spec.shape:
        return reader.anywhere(call.x)
    return where_true(reader, call["mask"], partial(reader.at, call.x))


@element("index _unsafe_index")
def _subscripted(reader: Reader, call: StepResult, index: Index) -> Number:
    x, shape = call.x, call.x.spec.shape
    given = {dim: each for dim, each in enumerate(call["indices"]) if each is not None}
    if any(each.spec.dtype in MASKS for each in given.values()):
        if len(given) > 1:
            return reader.anywhere(x)
        ((dim, mask),) = given.items()
        return where_true(reader, mask, lambda place: reader.at(x, replaced(index, dim, *place)))
    rank = max(each.spec.ndim for each in given.values())
    first = min(given) if max(given) - min(given) < len(given) else 0
    shared, rest = index[first : first + rank], iter(index[:first] + index[first + rank :])
    source = [
        wrapped(reader, reader.operand(given[dim], shared, call.shape[first : first + rank]).top, size)
        if dim in given
        else next(rest)
        for dim, size in enumerate(shape)
    ]
    return reader.at(x, tuple(source))


@element("copy fill")
def _copied(reader: Reader, call: StepResult, index: Index) -> Number:
    return reader.operand(call.get("src", call["value"]), index, call.shape)


@element("select_scatter slice_scatter")
def _with_part(reader: Reader, call: StepResult, index: Index) -> Number:
    dim, src = call.dim(), call["src"]
    if call.name == "select_scatter":
        is_inside, source = eq(index[dim], wrapped(reader, call["index"], call.shape[dim])), replaced(index, dim)
    else:
        at, step = index[dim] - _start(reader, call.get("start", 0), call.shape[dim]), call.get("step", 1)
        is_inside = all_of([at >= 0, eq(at % step, 0), at // step < src.spec.shape[dim]])
        source = replaced(index, dim, at // step)
    return numbers.where(reader.variables, is_inside, reader.at(src, source), reader.at(call.x, index))


@element("scatter index_copy index_fill index_put _index_put_impl _unsafe_index_put put masked_scatter")
def _overwritten(reader: Reader, call: StepResult, index: Index) -> Number | None:
    if call["accumulate"] or call["reduce"]:
        return None
    new: Any = next(call[name] for name in ("src", "source", "values", "value") if call[name] is not None)
    value = reader.anywhere(new) if type(new) is Tensor else reader.operand(new, ())
    masks = call["indices"] or [call["mask"]]
    if len(masks) == 1 and masks[0] is not None and masks[0].spec.dtype in MASKS:
        rank = masks[0].spec.ndim if call["indices"] else len(index)
        is_written = reader.truth(reader.operand(masks[0], index[:rank], call.shape[:rank]))
        return numbers.where(reader.variables, is_written, value, reader.at(call.x, index))
    variables, places = reader.variables, [x for x in call["indices"] or [call["index"]] if x is not None]
    if type(new) is not Tensor or not places or not all(reader.is_data(x) for x in places):
        return reader.either(value, reader.at(call.x, index))
    # Data can send the element that is written last to this place.
    last = tuple([variables.between(0, size - 1, usual={Data.POSITIVE: size - 1}) for size in new.spec.shape])
    is_whole = call.name != "scatter" or new.spec.shape == places[0].spec.shape
    is_written = eq(variables.between(0, 1, usual={Data.POSITIVE: 1} if is_whole else {}), 1)
    is_written &= all_of([size > 0 for x in places for size in x.spec.shape])
    return numbers.where(variables, is_written, reader.at(new, last), reader.at(call.x, index))
