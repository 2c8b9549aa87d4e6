"""Asks the rules what a foreach call on one member returns, and whether CUDA would take its fast route."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import torch

from meta_kernels import ShapeError, TensorSpec, Undecided, UnsupportedOp, infer
from meta_kernels.foreach import group
from symbolic import Size, evaluate

# A multi-tensor launch holds 320 chunks of 65,536 elements, so larger members would not share one.
MAX_ELEMENTS = 160 * 65536


class Route(NamedTuple):
    result: TensorSpec | None  # None if eager would refuse the call
    obstacle: str | None


def overload_for(name: str, args: tuple[Any, ...], has_alpha: bool) -> Any:
    """The overload that `torch.<name>` picks for arguments in which lists are tuples, or None."""
    packet = getattr(torch.ops.aten, name, None)
    last = args[-1]
    if not isinstance(args[0], tuple):
        wanted = "ScalarAndTensor"
    elif isinstance(last, TensorSpec):
        is_tensor = name.rstrip("_") in ("_foreach_mul", "_foreach_div") or has_alpha or bool(last.shape)
        wanted = "Tensor" if is_tensor else "Scalar"
    elif ("addc" in name and len(args) == 3) or ("norm" in name) or not isinstance(last, tuple):
        wanted = "Scalar"
    else:
        wanted = "List" if isinstance(last[0], TensorSpec) else "ScalarList"
    is_plain = wanted == "List" and (len(args) == 1 or name == "_foreach_copy_")
    return getattr(packet, "default" if is_plain else wanted, None)


def route(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any], known: dict[Any, Route]) -> Route:
    """`known` keeps the answers of one plan, whose members are mostly alike."""
    values = [arg[0] if isinstance(arg, tuple) else arg for arg in (*args, *kwargs.values())]
    key = (op, args, *kwargs.items(), *map(type, values))  # 1 and 1.0 are equal
    if key not in known:
        known[key] = _route(op, args, kwargs)
    return known[key]


def _route(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Route:
    if op is None:
        return Route(None, "no foreach op takes these arguments")
    first = next(arg for arg in args if isinstance(arg, tuple))[0]
    try:
        results = infer(op, *args, **kwargs)
        obstacle = group(op, *args, **kwargs)[0].reason if first.is_cuda else None
    except (ShapeError, UnsupportedOp, Undecided, TypeError) as error:
        return Route(None, f"{op} would fail: {getattr(error, 'reason', error)}")
    return Route(results[0] if results else first, obstacle)


def is_dense(x: TensorSpec) -> bool:
    """Whether its elements fill a range of memory once, which is all that the fast route asks of one tensor."""
    return (
        x.is_contiguous() is True
        or group(overload_for("_foreach_neg", ((x,),), False), [x.replace(device="cuda")])[0].fast
    )


def as_number(value: Any) -> Any:
    """Stands for what reading a CPU tensor gives."""
    if not isinstance(value, TensorSpec):
        return value
    return (
        1j
        if value.dtype.is_complex
        else 1.0
        if value.dtype.is_floating_point
        else 1
        if value.dtype is not torch.bool
        else True
    )


def bytes_of(x: TensorSpec) -> Size:
    return math.prod(x.shape) * x.dtype.itemsize


def at_hints(size: Size, hints: dict[str, int]) -> float:
    """Infinite for a size that values decide."""
    try:
        return size if isinstance(size, int) else evaluate(size, hints)
    except KeyError:
        return math.inf


def size_obstacle(x: TensorSpec, hints: dict[str, int]) -> str | None:
    if (count := at_hints(math.prod(x.shape), hints)) == math.inf:
        return "its size depends on a tensor's values"
    if count > MAX_ELEMENTS:
        return "it is too large to gain from a group"
    return None if count else "it is empty"


def are_same(a: TensorSpec | None, b: TensorSpec) -> bool:
    """Equal but for `requires_grad`."""
    fields = ("shape", "stride", "dtype", "device", "storage_offset", "is_conj", "is_neg")
    return a is not None and all(getattr(a, field) == getattr(b, field) for field in fields)
