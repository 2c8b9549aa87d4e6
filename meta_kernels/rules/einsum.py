"""`einsum`. Eager contracts two operands at a time with bmm, and the result's layout follows from how it does so."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from string import ascii_letters
from typing import Any

import torch

from meta_kernels.core import (
    COMPLEX,
    CPU,
    FLOAT,
    Aliasing,
    Size,
    TensorSpec,
    any_device,
    apply,
    broadcast_shapes,
    contiguous,
    dense,
    describe,
    fail,
    limits,
    make,
    ne,
    permuted,
    product,
    require,
    require_equal,
    rule,
    view_of,
    viewed,
)
from meta_kernels.core.kernel_limits import INT32_MAX
from meta_kernels.core.ordering import Layout, Order, choose_layout, is_static, nesting, orders_agree
from meta_kernels.rules.common import limit_blas

Path = tuple[int, ...] | None
_ELLIPSIS = "."


@rule("einsum", devices=any_device)
def einsum(equation: str, tensors: Sequence[TensorSpec], path: Path) -> TensorSpec:
    places, kept, rank = _parse(equation, tuple([x.ndim for x in tensors]))
    if path is not None:
        length = max(2 * len(tensors) - 2, 1)
        require(len(path) == length, "path must have {} entries, but has {}", length, len(path))
    operands = [aligned(x, dims, rank) for x, dims in zip(tensors, places, strict=True)]
    first = operands[0]
    if len(operands) == 1:
        return apply("sum.dim_IntList", first, list(range(kept, rank))) if kept < rank else first
    shape = broadcast_shapes(*[x.shape for x in operands])[:kept]
    is_uniform = all(x.dtype is first.dtype and x.device is first.device for x in operands)
    is_open = not all(is_static(x.shape, x.stride) or 0 in x.shape for x in operands)
    # Sizes of 1 choose among sum, mul and bmm. For these dtypes, all three have a kernel and keep the dtype.
    is_neutral = first.dtype in FLOAT | COMPLEX or (first.dtype is torch.int64 and not first.is_cuda)
    if is_open and is_uniform and is_neutral:
        order = choose_layout(operands, _order_finder(kept, path), orders_agree)
        return dense(first, shape, order[:kept])
    result = _contracted(operands, kept, path)
    return viewed(result, shape) if kept < rank else result


@lru_cache(1024)
def _parse(equation: str, ranks: tuple[int, ...]) -> tuple[list[list[int]], int, int]:
    """Where each operand's dimensions go among all: the result's first, then the summed ones. Also both counts."""
    left, arrow, right = equation.partition("->")
    terms = [_subscripts(term) for term in left.split(",")]
    require(len(terms) == len(ranks), "the equation has {} operands, but {} were given", len(terms), len(ranks))
    covered = [rank - len(term.replace(_ELLIPSIS, "")) for term, rank in zip(terms, ranks, strict=True)]
    for at, (term, count) in enumerate(zip(terms, covered, strict=True)):
        is_fit = count >= 0 if _ELLIPSIS in term else count == 0
        require(is_fit, "operand {} has rank {}, which does not fit its subscripts", at, ranks[at])
    letters = "".join(terms).replace(_ELLIPSIS, "")
    output = _subscripts(right) if arrow else _ELLIPSIS + "".join(sorted(c for c in letters if letters.count(c) == 1))
    for letter in output.replace(_ELLIPSIS, ""):
        require(letter in letters, "the output subscript {} is in no operand", letter)
        require(output.count(letter) == 1, "the output subscript {} is repeated", letter)

    def labels(term: str, count: int) -> list[str | int]:
        """An ellipsis stands for dimensions that are numbered from the right."""
        return [label for c in term for label in (range(-count, 0) if c == _ELLIPSIS else c)]

    widest = max(covered)
    kept = labels(output, widest)
    everything = kept + labels("".join(sorted(set(_ELLIPSIS + letters) - set(output))), widest)
    places = [list(map(everything.index, labels(term, count))) for term, count in zip(terms, covered, strict=True)]
    return places, len(kept), len(everything)


def _subscripts(term: str) -> str:
    pieces = term.split("...")
    if len(pieces) > 2 or not set("".join(pieces)) <= set(ascii_letters + " "):
        fail('subscripts must be letters and at most one "...", but got "{}"', term)
    return _ELLIPSIS.join(pieces).replace(" ", "")


def aligned(x: TensorSpec, places: list[int], rank: int) -> TensorSpec:
    """A view with every dimension of the equation. A repeated subscript takes the diagonal."""
    shape: list[Size] = [1] * rank
    stride: list[Size] = [1] * rank
    for dim, place in enumerate(places):
        if place in places[:dim]:
            shape[place] = require_equal(shape[place], x.shape[dim], "the sizes of a repeated subscript")
            stride[place] += x.stride[dim]
        else:
            shape[place], stride[place] = x.shape[dim], x.stride[dim]
    return view_of(x, shape, stride)


def _contracted(operands: Sequence[TensorSpec], kept: int, path: Path) -> TensorSpec:
    """The result, with a dimension of size 1 for each that is summed."""
    queue = list(operands)
    for step in range(0, 2 * len(operands) - 2, 2):
        i, j = sorted(path[step : step + 2]) if path else (0, 1)
        require(0 <= i < j < len(queue), "path cannot contract operands {} and {} of {}", i, j, len(queue))
        b, a = queue.pop(j), queue.pop(i)
        finished = [dim for dim in range(kept, a.ndim) if not any(ne(x.shape[dim], 1) for x in queue)]
        queue.insert(len(queue) if path else 0, summed_product(a, b, finished))
    return queue[0]


def summed_product(a: TensorSpec, b: TensorSpec, dims: Sequence[int]) -> TensorSpec:
    """The product of two tensors of one rank, summed over `dims`, which it keeps."""
    in_a, in_b = ({dim for dim in dims if ne(x.shape[dim], 1)} for x in (a, b))
    a, b = _summed(a, in_a - in_b), _summed(b, in_b - in_a)
    shared = sorted(in_a & in_b)
    return _by_bmm(a, b, shared) if shared else apply("mul.Tensor", a, b)


def _summed(x: TensorSpec, dims: set[int]) -> TensorSpec:
    return apply("sum.dim_IntList", x, sorted(dims), True) if dims else x


def _by_bmm(a: TensorSpec, b: TensorSpec, summed: list[int]) -> TensorSpec:
    others = [dim for dim in range(a.ndim) if dim not in summed]
    batch = [dim for dim in others if ne(a.shape[dim], 1) and ne(b.shape[dim], 1)]
    rows = [dim for dim in others if dim not in batch and ne(a.shape[dim], 1)]
    columns = [dim for dim in others if dim not in batch + rows]
    if rows and columns and columns[-1] < rows[0]:  # swapping the operands spares a transposed result
        a, b, rows, columns = b, a, columns, rows

    def folded(x: TensorSpec, *groups: list[int]) -> TensorSpec:
        """Whether it is a view matters only where a stride may be too long for cuBLAS."""
        shape = [product([x.shape[dim] for dim in group]) for group in groups]
        if x.is_cuda and is_static(x.shape, x.stride) and max(x.stride) > INT32_MAX:
            return apply("reshape", permuted(x, [dim for group in groups for dim in group]), shape)  # type: ignore[no-any-return]
        return contiguous(x, shape)

    result = apply("bmm", folded(a, batch, rows, summed), folded(b, batch, summed, columns))
    order = batch + rows + summed + columns
    shape = [1 if dim in summed else (b if dim in columns else a).shape[dim] for dim in order]
    return permuted(contiguous(result, shape), [order.index(dim) for dim in range(a.ndim)])


@lru_cache(256)
def _order_finder(kept: int, path: Path) -> Callable[[tuple[Layout, ...]], Order]:
    """One object for each plan, as `choose_layout` remembers its surveys by it."""
    return partial(_result_order, kept, path)


def _result_order(kept: int, path: Path, layouts: tuple[Layout, ...]) -> Order:
    result = _contracted([make(shape, stride, torch.float32, CPU) for shape, stride in layouts], kept, path)
    order = [dim for dim in nesting(result) or () if dim < kept]
    return (*sorted(set(range(kept)) - set(order)), *order, *range(kept, result.ndim))


@limits("einsum")
def einsum_limits(result: TensorSpec, equation: str, tensors: Sequence[TensorSpec], path: Any) -> None:
    """At known sizes the rule meets those of `bmm`. It does not follow symbols through each contraction."""
    if len(tensors) > 1 and any(type(size) is not int for x in tensors for size in x.shape):
        limit_blas(*[size for x in tensors for size in x.shape])


describe("einsum", autocast="lower")
describe("einsum.*", aliasing=Aliasing.BY_DEFINITION)
