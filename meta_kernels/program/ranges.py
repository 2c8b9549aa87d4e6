"""The least and greatest values of indices that are made from sizes or constants.

`table(torch.arange(S))` fails once S outgrows the table, whatever the data. So the two ends of such tensors are
followed through the ops that keep them exact, and are required to be in range where they are used as indices.
Where the ends meet, as in `positions.max()`, the value is known, and can go back to being a size or a condition.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from operator import ge, gt, le, lt
from typing import Any

import torch

from meta_kernels.compat import tensors as compat
from meta_kernels.core.checks import known, numel, require
from meta_kernels.core.spec import TensorSpec
from meta_kernels.program.constants import values_of
from meta_kernels.program.steps import Step, Tensor
from symbolic import Expr, Size, eq, maximum, minimum, ne
from symbolic.conditions import any_of

ValueRange = tuple[Size, Size]  # both are values of the tensor, unless it is empty
Arguments = dict[str, Any]  # by name, with a `Tensor` for each tensor

INDEX = (torch.int64, torch.int32)


def follow(step: Step, is_constant: bool) -> None:
    """Gives the result of an op in `MAKERS` its range. A constant's is not worth computing its operands for."""
    result = step.result
    if type(result) is not TensorSpec or not (result.dtype in INDEX or step.op in _COMPARISONS):
        return
    if not is_constant or all(x.value_range for x in step.operands):
        step.results[0].value_range = MAKERS[step.op](step.named(), result)


def fill(x: Tensor, value: Size) -> None:
    """Notes that every element of `x` is `value`."""
    if x.spec.dtype in INDEX:
        x.value_range = value, value


def only_value(x: Tensor | None) -> Any:
    """The size or condition that a tensor of one element holds, if that is known."""
    if x is None or (found := x.now().value_range) is None or numel(x.spec) != 1:
        return None
    return found[0] if found[0] == found[1] else None


def check_indices(step: Step) -> None:
    """For an op in `USERS`."""
    named = step.named()
    for index, size, wraps in USERS[step.op](named):
        if (ends := range_of(index)) is not None:
            indices = [x for x in named.get("indices") or () if x is not None] if wraps and "index" not in named else []
            shapes = [step.result.shape, index.spec.shape, *[x.spec.shape for x in indices]]
            is_moot = any_of([eq(n, 0) for shape in shapes for n in shape])
            reason = "index {} is out of range for size {}"
            require(is_moot | (ends[1] < size), reason, ends[1], size, like=IndexError)
            require(is_moot | (ends[0] >= (-size if wraps else 0)), reason, ends[0], size, like=IndexError)


def range_of(x: Any) -> ValueRange | None:
    if type(x) is int or isinstance(x, Expr):
        return x, x
    if type(x) is not Tensor or x.spec.dtype not in INDEX:
        return None
    if x.value_range is not None or (values := values_of(x)) is None:
        return x.value_range  # type: ignore[no-any-return]
    with compat.without_torch_function(), compat.plain_kernels():
        members = values.flatten().tolist()
    return (min(members), max(members)) if members else None


def _ordered(a: Size, b: Size) -> ValueRange:
    return (a, b) if known(a <= b) else (b, a) if known(b <= a) else (minimum(a, b), maximum(a, b))


def _arange(named: Arguments, result: TensorSpec) -> ValueRange | None:
    start, step = named.get("start", 0), named.get("step", 1)
    if not isinstance(start, (int, Expr)) or not isinstance(step, (int, Expr)):
        return None
    last = start + (result.shape[0] - 1) * step
    return (start, last) if known(step > 0) else (last, start) if known(step < 0) else None


def _monotonic(function: Callable[..., Size], named: Arguments, result: TensorSpec) -> ValueRange | None:
    ends = range_of(named["self"])
    return ends and _ordered(function(ends[0]), function(ends[1]))


def _pairs(named: Arguments) -> tuple[ValueRange, ValueRange] | None:
    """The operands' ranges, if each value of one meets each value of the other."""
    operands = named["self"], named["other"]
    if (a := range_of(operands[0])) is None or (b := range_of(operands[1])) is None or named.get("alpha", 1) != 1:
        return None
    left, right = (x.spec.shape[::-1] if type(x) is Tensor else () for x in operands)
    return (a, b) if a[0] == a[1] or b[0] == b[1] or all(1 in pair for pair in zip(left, right, strict=False)) else None


def _arithmetic(
    combine: Callable[[ValueRange, ValueRange], ValueRange | None], named: Arguments, result: TensorSpec
) -> ValueRange | None:
    pair = _pairs(named)
    return pair and combine(*pair)


def _scaled(a: ValueRange, b: ValueRange) -> ValueRange | None:
    return _ordered(a[0] * b[0], a[1] * b[1]) if a[0] == a[1] or b[0] == b[1] else None


def _divided(a: ValueRange, b: ValueRange) -> ValueRange | None:
    return (a[0] // b[0], a[1] // b[0]) if b[0] == b[1] and known(b[0] > 0) else None


def _rounded(named: Arguments, result: TensorSpec) -> ValueRange | None:
    pair = _pairs(named)
    return _divided(*pair) if pair and (named.get("rounding_mode") == "floor" or known(pair[0][0] >= 0)) else None


def _remainder(a: ValueRange, b: ValueRange) -> ValueRange | None:
    return (a[0] % b[0],) * 2 if a[0] == a[1] and b[0] == b[1] and known(b[0] > 0) else None


def _compared(relation: Callable[[Size, Size], Any], named: Arguments, result: TensorSpec) -> ValueRange | None:
    if numel(result) != 1 or (pair := _pairs(named)) is None or any(low != high for low, high in pair):
        return None
    return (relation(pair[0][0], pair[1][0]),) * 2


def _end(at: int, named: Arguments, result: TensorSpec) -> ValueRange | None:
    ends = range_of(named["self"])
    return ends and (ends[at], ends[at])


def _part(named: Arguments, result: TensorSpec) -> ValueRange | None:
    """That of a slice or a row, if it holds every value that the whole does."""
    ends, whole = range_of(named["self"]), named["self"].spec
    if ends is None or ends[0] == ends[1] or result.shape == whole.shape:
        return ends
    dim = named.get("dim", 0)
    return ends if whole.stride[dim] == 0 or (whole.shape[dim] == 1 and result.ndim < whole.ndim) else None


def _clamped(named: Arguments, result: TensorSpec) -> ValueRange | None:
    ends = range_of(named["self"])
    for limit, pick in ((named.get("min"), maximum), (named.get("max"), minimum)):
        if ends and limit is not None:
            ends = (pick(ends[0], limit), pick(ends[1], limit)) if isinstance(limit, (int, Expr)) else None
    return ends


def _along(wraps: bool, named: Arguments) -> Iterator[tuple[Any, Size, bool]]:
    if shape := named["self"].spec.shape:
        yield named["index"], shape[named["dim"]], wraps


def _subscripts(named: Arguments) -> Iterator[tuple[Any, Size, bool]]:
    # A mask picks a number of elements that values decide, which may be none.
    if all(index is None or index.spec.dtype in INDEX for index in named["indices"]):
        for index, size in zip(named["indices"], named["self"].spec.shape, strict=False):
            yield index, size, True


def _table(entries: dict[str, Callable[..., Any]]) -> dict[str, Callable[..., Any]]:
    return {f"aten.{name}": entry for names, entry in entries.items() for name in names.split()}


_COMPARISONS = _table(
    {f"{test.__name__}.Scalar {test.__name__}.Tensor": partial(_compared, test) for test in (eq, ne, lt, le, gt, ge)}
)
MAKERS: dict[str, Callable[[Arguments, TensorSpec], ValueRange | None]] = _COMPARISONS | _table(
    {
        "arange arange.start arange.start_step": _arange,
        "full full_like new_full": lambda named, _: range_of(named["fill_value"]),
        "unsqueeze squeeze squeeze.dim squeeze.dims view _unsafe_view reshape expand t transpose.int permute clone "
        "_to_copy alias detach repeat flip roll to.dtype to.device to.dtype_layout contiguous flatten.using_ints "
        "expand_as": lambda named, _: range_of(named["self"]),
        "scalar_tensor": lambda named, _: range_of(named["s"]),
        "slice.Tensor select.int": _part,
        "min": partial(_end, 0),
        "max": partial(_end, 1),
        "neg": partial(_monotonic, lambda value: -value),
        "add.Tensor add_.Tensor add.Scalar": partial(_arithmetic, lambda a, b: (a[0] + b[0], a[1] + b[1])),
        "sub.Tensor sub_.Tensor sub.Scalar": partial(_arithmetic, lambda a, b: (a[0] - b[1], a[1] - b[0])),
        "rsub.Scalar rsub.Tensor": partial(_arithmetic, lambda a, b: (b[0] - a[1], b[1] - a[0])),
        "mul.Tensor mul_.Tensor mul.Scalar": partial(_arithmetic, _scaled),
        "floor_divide floor_divide.Scalar": partial(_arithmetic, _divided),
        "div.Tensor_mode div.Scalar_mode": _rounded,
        "remainder.Tensor remainder.Scalar": partial(_arithmetic, _remainder),
        "clamp clamp_ clamp_min clamp_max": _clamped,
    }
)
# Each gives (indices, the size that they index, whether negative ones count from the end).
USERS: dict[str, Callable[[Arguments], Any]] = _table(
    {
        "embedding": lambda named: [(named["indices"], named["weight"].spec.shape[0], False)],
        "take": lambda named: [(named["index"], numel(named["self"].spec), True)],
        "index.Tensor index_put index_put_": _subscripts,
        "index_select gather scatter.src scatter_.src scatter.value scatter_.value scatter_add scatter_add_ "
        "index_add index_add_ index_copy index_copy_": partial(_along, False),
        "index_fill.int_Scalar index_fill_.int_Scalar": partial(_along, True),
    }
)
