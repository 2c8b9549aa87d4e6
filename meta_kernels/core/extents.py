"""The least and greatest values of indices that are made from sizes or constants.

`table(torch.arange(S))` fails once S outgrows the table, whatever the data. So the two ends of such tensors are
followed through the ops that keep them exact, and are required to be in range where they are used as indices.
Where the ends meet, as in `positions.max()`, the value is known, and can go back to being a size or a condition.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from operator import ge, gt, le, lt
from typing import Any, NamedTuple

import torch

from meta_kernels.core.checks import known, numel, require
from meta_kernels.core.operators import Operator
from meta_kernels.core.spec import TensorSpec
from symbolic import Expr, Size, eq, maximum, minimum, ne
from symbolic.conditions import any_of

Extent = tuple[Size, Size]  # both are values of the tensor, unless it is empty
Arguments = dict[str, Any]  # by name, with an `Operand` for each tensor

INDEX = (torch.int64, torch.int32)


class Operand(NamedTuple):
    spec: TensorSpec
    find_extent: Callable[[], Extent | None]


def is_followed(operator: Operator, result: Any) -> bool:
    """Whether the op's entry in `MAKERS` may know the extent of its result."""
    if operator.name not in MAKERS or type(result) is not TensorSpec:
        return False
    return result.dtype in INDEX or operator.name in _COMPARISONS


def check_indices(operator: Operator, named: Arguments, result: TensorSpec) -> None:
    """For an op in `USERS`."""
    for index, size, wraps in USERS[operator.name](named):
        if (extent := _extent(index)) is not None:
            indices = [x for x in named.get("indices") or () if x is not None] if wraps and "index" not in named else []
            shapes = [result.shape, index.spec.shape, *[x.spec.shape for x in indices]]
            is_moot = any_of([eq(n, 0) for shape in shapes for n in shape])
            reason = "index {} is out of range for size {}"
            require(is_moot | (extent[1] < size), reason, extent[1], size, like=IndexError)
            require(is_moot | (extent[0] >= (-size if wraps else 0)), reason, extent[0], size, like=IndexError)


def by_name(operator: Operator, args: Any, kwargs: Arguments, convert: Callable[[Any], Any]) -> Arguments:
    def each(value: Any) -> Any:
        return list(map(convert, value)) if isinstance(value, (list, tuple)) else convert(value)

    return {name: each(value) for name, value in (*zip(operator.signature.names, args, strict=False), *kwargs.items())}


def _extent(x: Any) -> Extent | None:
    if type(x) is int or isinstance(x, Expr):
        return x, x
    return x.find_extent() if type(x) is Operand and x.spec.dtype in INDEX else None


def _ordered(a: Size, b: Size) -> Extent:
    return (a, b) if known(a <= b) else (b, a) if known(b <= a) else (minimum(a, b), maximum(a, b))


def _range(named: Arguments, result: TensorSpec) -> Extent | None:
    start, step = named.get("start", 0), named.get("step", 1)
    if not isinstance(start, (int, Expr)) or not isinstance(step, (int, Expr)):
        return None
    last = start + (result.shape[0] - 1) * step
    return (start, last) if known(step > 0) else (last, start) if known(step < 0) else None


def _monotonic(function: Callable[..., Size], named: Arguments, result: TensorSpec) -> Extent | None:
    extent = _extent(named["self"])
    return extent and _ordered(function(extent[0]), function(extent[1]))


def _pairs(named: Arguments) -> tuple[Extent, Extent] | None:
    """The operands' extents, if each value of one meets each value of the other."""
    operands = named["self"], named["other"]
    if (a := _extent(operands[0])) is None or (b := _extent(operands[1])) is None or named.get("alpha", 1) != 1:
        return None
    left, right = (x.spec.shape[::-1] if type(x) is Operand else () for x in operands)
    return (a, b) if a[0] == a[1] or b[0] == b[1] or all(1 in pair for pair in zip(left, right, strict=False)) else None


def _arithmetic(
    combine: Callable[[Extent, Extent], Extent | None], named: Arguments, result: TensorSpec
) -> Extent | None:
    pair = _pairs(named)
    return pair and combine(*pair)


def _scaled(a: Extent, b: Extent) -> Extent | None:
    return _ordered(a[0] * b[0], a[1] * b[1]) if a[0] == a[1] or b[0] == b[1] else None


def _divided(a: Extent, b: Extent) -> Extent | None:
    return (a[0] // b[0], a[1] // b[0]) if b[0] == b[1] and known(b[0] > 0) else None


def _rounded(named: Arguments, result: TensorSpec) -> Extent | None:
    pair = _pairs(named)
    return _divided(*pair) if pair and (named.get("rounding_mode") == "floor" or known(pair[0][0] >= 0)) else None


def _remainder(a: Extent, b: Extent) -> Extent | None:
    return (a[0] % b[0],) * 2 if a[0] == a[1] and b[0] == b[1] and known(b[0] > 0) else None


def _compared(relation: Callable[[Size, Size], Any], named: Arguments, result: TensorSpec) -> Extent | None:
    if numel(result) != 1 or (pair := _pairs(named)) is None or any(low != high for low, high in pair):
        return None
    return (relation(pair[0][0], pair[1][0]),) * 2


def _end(at: int, named: Arguments, result: TensorSpec) -> Extent | None:
    extent = _extent(named["self"])
    return extent and (extent[at], extent[at])


def _part(named: Arguments, result: TensorSpec) -> Extent | None:
    """That of a slice or a row, if it holds every value that the whole does."""
    extent, whole = _extent(named["self"]), named["self"].spec
    if extent is None or extent[0] == extent[1] or result.shape == whole.shape:
        return extent
    dim = named.get("dim", 0)
    return extent if whole.stride[dim] == 0 or (whole.shape[dim] == 1 and result.ndim < whole.ndim) else None


def _clamped(named: Arguments, result: TensorSpec) -> Extent | None:
    extent = _extent(named["self"])
    for limit, pick in ((named.get("min"), maximum), (named.get("max"), minimum)):
        if extent and limit is not None:
            extent = (pick(extent[0], limit), pick(extent[1], limit)) if isinstance(limit, (int, Expr)) else None
    return extent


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
MAKERS: dict[str, Callable[[Arguments, TensorSpec], Extent | None]] = _COMPARISONS | _table(
    {
        "arange arange.start arange.start_step": _range,
        "full full_like new_full": lambda named, _: _extent(named["fill_value"]),
        "unsqueeze squeeze squeeze.dim squeeze.dims view _unsafe_view reshape expand t transpose.int permute clone "
        "_to_copy alias detach repeat flip roll to.dtype to.device to.dtype_layout contiguous flatten.using_ints "
        "expand_as": lambda named, _: _extent(named["self"]),
        "scalar_tensor": lambda named, _: _extent(named["s"]),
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
