"""Elements of the ops that fill a tensor, or compute each element from the same place of their operands."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from meta_kernels.core.checks import known
from meta_kernels.program.values import numbers
from meta_kernels.program.values.moves import joined
from meta_kernels.program.values.numbers import ONE, ZERO, Number, combined, negative, product, quotient
from meta_kernels.program.values.reader import RULES, Reader, StepResult, element
from meta_kernels.program.values.variables import Index
from symbolic import eq, maximum, minimum, ne
from symbolic.conditions import Truth, all_of, any_of

_HALF = Number(1, 2)
_RELATIONS: dict[str, Callable[[Any, Any], Truth]] = {
    "eq": eq,
    **dict.fromkeys(("ne", "not_equal"), ne),
    **dict.fromkeys(("lt", "less"), operator.lt),
    **dict.fromkeys(("le", "less_equal"), operator.le),
    **dict.fromkeys(("gt", "greater"), operator.gt),
    **dict.fromkeys(("ge", "greater_equal"), operator.ge),
}
_BOUNDED = {"sigmoid": (0, 1), "tanh": (-1, 1), "sin": (-1, 1), "cos": (-1, 1), "erf": (-1, 1), "exp": (0, math.inf)}
_BOUNDED |= dict.fromkeys(("softmax", "_softmax"), (0, 1)) | {"frac": (-1, 1)}


def _read(reader: Reader, call: StepResult, index: Index, *names: str) -> list[Number]:
    return [reader.operand(call[name], index, call.shape) for name in names]


def _sum(a: Number, b: Number) -> Number:
    return combined(operator.add, a, b)


@element("zeros zeros_like new_zeros zero _efficientzerotensor")
def _zeros(reader: Reader, call: StepResult, index: Index) -> Number:
    return ZERO


@element("ones ones_like new_ones")
def _ones(reader: Reader, call: StepResult, index: Index) -> Number:
    return ONE


@element("full full_like new_full scalar_tensor")
def _full(reader: Reader, call: StepResult, index: Index) -> Number:
    return reader.operand(call.get("fill_value", call["s"]), ())


@element("eye")
def _eye(reader: Reader, call: StepResult, index: Index) -> Number:
    return Number(reader.variables.indicator(eq(*index)))


@element("arange range")
def _arange(reader: Reader, call: StepResult, index: Index) -> Number:
    start, step = (reader.operand(call.get(name, default), ()) for name, default in (("start", 0), ("step", 1)))
    if not call.dtype.is_floating_point:
        start, step = (a if a.is_whole else Number(numbers.trunc(reader.variables, a)) for a in (start, step))
    return _sum(start, product(step, Number(index[0])))


@element("linspace")
def _linspace(reader: Reader, call: StepResult, index: Index) -> Number | None:
    """The ends are exact."""
    start, end = (reader.operand(call[name], ()) for name in ("start", "end"))
    if not call.dtype.is_floating_point:
        start, end = (Number(numbers.trunc(reader.variables, a)) for a in (start, end))
    last, (at,), variables = call.shape[0] - 1, index, reader.variables
    step = quotient(_sum(end, negative(start)), Number(maximum(last, 1)))
    if step is None:
        return None
    inner = numbers.with_error(variables, _sum(start, product(step, Number(at))))
    low, high = combined(minimum, start, end), combined(maximum, start, end)
    inner = combined(maximum, low, combined(minimum, high, inner))
    return numbers.where(variables, eq(at, 0), start, numbers.where(variables, eq(at, last), end, inner))


@element("add sub subtract rsub")
def _added(reader: Reader, call: StepResult, index: Index) -> Number:
    a, b = _read(reader, call, index, "self", "other")[:: -1 if call.name == "rsub" else 1]
    b = b if call["alpha"] is None else product(b, reader.operand(call["alpha"], ()))
    return _sum(a, b if call.name == "add" else negative(b))


@element("mul multiply")
def _multiplied(reader: Reader, call: StepResult, index: Index) -> Number:
    return product(*_read(reader, call, index, "self", "other"))


@element("neg negative")
def _negated(reader: Reader, call: StepResult, index: Index) -> Number:
    return negative(reader.at(call.x, index))


@element("abs absolute")
def _absolute(reader: Reader, call: StepResult, index: Index) -> Number:
    a = reader.at(call.x, index)
    return a._replace(top=reader.variables.where(a.top >= 0, a.top, -a.top))


@element("sign sgn")
def _sign(reader: Reader, call: StepResult, index: Index) -> Number:
    top = reader.at(call.x, index).top
    return Number(reader.variables.choice((top > 0, 1), (top < 0, -1), (eq(top, 0), 0)))


@element("pow square")
def _power(reader: Reader, call: StepResult, index: Index) -> Number | None:
    exponent = call.get("exponent", 2)
    if type(exponent) not in (int, float) or exponent not in (1, 2, 3):
        return None
    found = a = reader.at(call.x, index)
    for _ in range(int(exponent) - 1):
        found = product(found, a)
    return found


def _whole_quotient(reader: Reader, a: Number, b: Number, is_floored: bool) -> Number | None:
    if (ratio := quotient(a, b)) is None:
        return None
    ratio = ratio._replace(is_rounded=a.is_rounded or b.is_rounded)
    return Number((numbers.floor if is_floored else numbers.trunc)(reader.variables, ratio))


@element("div divide true_divide floor_divide")
def _divided(reader: Reader, call: StepResult, index: Index) -> Number | None:
    a, b = _read(reader, call, index, "self", "other")
    mode = "floor" if call.name == "floor_divide" else call["rounding_mode"]
    return quotient(a, b) if mode is None else _whole_quotient(reader, a, b, mode == "floor")


@element("remainder fmod")
def _remainder(reader: Reader, call: StepResult, index: Index) -> Number | None:
    a, b = _read(reader, call, index, "self", "other")
    if not known(b.top > 0) or b.is_rounded:
        return None
    top, divisor, bottom = numbers.aligned(numbers.with_error(reader.variables, a), b)
    rest = top % divisor
    return Number(
        rest if call.name == "remainder" else reader.variables.where(top >= 0, rest, -(-top % divisor)), bottom
    )


@element("floor ceil trunc fix round")
def _rounded(reader: Reader, call: StepResult, index: Index) -> Number | None:
    a, variables = reader.at(call.x, index), reader.variables
    if a.is_whole or call["decimals"]:
        return None if call["decimals"] else a
    if call.name == "round":  # a half may go either way
        whole = numbers.floor(variables, _sum(a, _HALF)._replace(is_rounded=True))
    elif call.name == "ceil":
        whole = -numbers.floor(variables, negative(a))
    else:
        whole = (numbers.floor if call.name == "floor" else numbers.trunc)(variables, a)
    return Number(reader.of_float(whole))


@element("clamp clip clamp_min clamp_max relu hardtanh")
def _clamped(reader: Reader, call: StepResult, index: Index) -> Number:
    found = reader.operand(call["self"], index, call.shape)
    limits = {"relu": (0, None), "hardtanh": (call.get("min_val", -1), call.get("max_val", 1))}
    for limit, pick in zip(limits.get(call.name, (call["min"], call["max"])), (maximum, minimum), strict=True):
        if limit is not None:
            found = _extreme(reader, pick, found, reader.operand(limit, index, call.shape))
    return found


def _extreme(reader: Reader, pick: Any, a: Number, b: Number) -> Number:
    return combined(pick, *[numbers.with_error(reader.variables, each) for each in (a, b)])


@element("maximum minimum fmax fmin")
def _extremum(reader: Reader, call: StepResult, index: Index) -> Number:
    return _extreme(reader, maximum if "max" in call.name else minimum, *_read(reader, call, index, "self", "other"))


@element("where")
def _where(reader: Reader, call: StepResult, index: Index) -> Number | None:
    if call["self"] is None:
        return None
    mask, a, b = _read(reader, call, index, "condition", "self", "other")
    return numbers.where(reader.variables, reader.truth(mask), a, b)


@element("masked_fill")
def _masked_fill(reader: Reader, call: StepResult, index: Index) -> Number:
    mask, a, b = _read(reader, call, index, "mask", "value", "self")
    return numbers.where(reader.variables, reader.truth(mask), a, b)


@element(" ".join(_RELATIONS))
def _compared(reader: Reader, call: StepResult, index: Index) -> Number | None:
    other = call["other"]
    is_special = other is call.x or (type(other) is float and math.isinf(other))
    if is_special and call.x.spec.dtype.is_floating_point and reader.is_data(call.x):
        return None  # a test for NaN or infinity, which formulas leave out
    a, b = _read(reader, call, index, "self", "other")
    variables, relation = reader.variables, _RELATIONS[call.name]
    if a.is_whole and b.is_whole and type(b.top) is int:
        return Number(variables.compared(relation, a.top, b.top))
    return Number(variables.indicator(numbers.compared(variables, relation, a, b)))


@element("isnan isinf isfinite")
def _is_special(reader: Reader, call: StepResult, index: Index) -> Number | None:
    return (
        None if call.x.spec.dtype.is_floating_point or call.x.spec.dtype.is_complex else Number(int("fin" in call.name))
    )


@element("logical_not bitwise_not")
def _inverted(reader: Reader, call: StepResult, index: Index) -> Number:
    a = reader.at(call.x, index)
    if call.name == "logical_not" or call.dtype is torch.bool:
        return Number(reader.variables.indicator(~reader.truth(a)))
    return Number(-a.top - 1)


@element("logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor and or xor")
def _logic(reader: Reader, call: StepResult, index: Index) -> Number | None:
    kind, variables = call.name.rpartition("_")[2], reader.variables
    has_mask = any(x.spec.dtype is torch.bool for x in call.step.operands)
    if kind == "and" and has_mask and call.dtype is not torch.bool and reader.is_data(call.result):
        mask = next(x for x in call.step.operands if x.spec.dtype is torch.bool)
        reader.last_mask = reader.last_mask or mask
        is_clear = mask is reader.last_mask and reader.operand(mask, index, call.shape).top == 0
        return ZERO if is_clear else Number(variables.between(0, 1, source=call.result))
    a, b = _read(reader, call, index, "self", "other")
    if call.name.startswith("logical") or call.dtype is torch.bool:
        p, q = reader.truth(a), reader.truth(b)
        return Number(variables.indicator({"and": p & q, "or": p | q, "xor": any_of([p & ~q, ~p & q])}[kind]))
    if kind == "and" and type(b.top) is int and b.top >= 0:
        return Number(a.top % (b.top + 1) if (b.top + 1).bit_count() == 1 else variables.between(0, b.top))
    if kind == "xor" and b.top == 1:
        return Number(variables.where(eq(a.top % 2, 0), a.top + 1, a.top - 1))
    return None


@element("lshift rshift bitwise_left_shift bitwise_right_shift")
def _shifted(reader: Reader, call: StepResult, index: Index) -> Number | None:
    a, b = _read(reader, call, index, "self", "other")
    if type(b.top) is not int or not 0 <= b.top < 32 or not a.is_whole:
        return None
    return Number(a.top * 2**b.top if "l" in call.name else a.top // 2**b.top)


@element("log log2 log10 log1p sqrt")
def _concave(reader: Reader, call: StepResult, index: Index) -> Number:
    """From its root on, each lies between 0 and a line."""
    a, variables = reader.at(call.x, index), reader.variables
    past_root = a.top if call.name in ("sqrt", "log1p") else a.top - a.bottom
    high = (2 * past_root // a.bottom + 2) * numbers.GRAIN
    value = Number(variables.between(0, maximum(high, 0)), numbers.GRAIN)
    return numbers.where(variables, all_of([past_root >= 0]), value, numbers.unknown(variables))


def _bounded(ends: tuple[float, float], reader: Reader, call: StepResult, index: Index) -> Number | None:
    return None if call.dtype.is_complex else numbers.unknown(reader.variables, *ends, source=call.result)


RULES.update({name: partial(_bounded, ends) for name, ends in _BOUNDED.items()})


@element("one_hot")
def _one_hot(reader: Reader, call: StepResult, index: Index) -> Number:
    return Number(reader.variables.indicator(eq(reader.at(call.x, index[:-1]).top, index[-1])))


@element("diff")
def _difference(reader: Reader, call: StepResult, index: Index) -> Number | None:
    if call.get("n", 1) != 1 or call.dtype is torch.bool:
        return None
    dim, parts = call.dim(default=-1), [x for x in (call["prepend"], call.x, call["append"]) if x is not None]
    a, b = (joined(reader, parts, dim, (*index[:dim], index[dim] + step, *index[dim + 1 :])) for step in (1, 0))
    return a and b and _sum(a, negative(b))
