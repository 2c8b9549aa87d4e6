"""What Python does with a number, for the symbolic ones where torch would refuse or pin."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from meta_kernels.compat.patching import Change, Patch
from meta_kernels.tensors.sizes import Equality, SizeNode, to_torch
from meta_kernels.tracing.functions import assertions
from meta_kernels.tracing.state.frames import is_called_by
from meta_kernels.tracing.tracer import ACTIVE
from symbolic import floats

_MATH = ("sqrt", "log", "log2", "log10", "log1p", "exp", "pow", "sin", "cos", "tan", "tanh", "fabs")


def _hash(original: Callable[[Any], int]) -> Callable[[Any], int]:
    def pinning_hash(size: torch.SymInt) -> int:
        # These two catch the TypeError, and then do without their caches.
        return (
            hash(int(size))
            if isinstance(size.node, SizeNode) and not is_called_by("torch", "einops")
            else original(size)
        )

    return pinning_hash


def _bool(original: Callable[[Any], bool]) -> Callable[[Any], bool]:
    def truth(flag: torch.SymBool) -> bool:
        tracer = ACTIVE.get()
        if tracer is None or not isinstance(flag.node, SizeNode):
            return original(flag)
        return assertions.truth(tracer, flag.node.value, is_equality=isinstance(flag.node, Equality))

    return truth


def _format(original: Callable[[Any, str], str]) -> Callable[[Any, str], str]:
    """`f"{loss.item():.3f}"` shows the symbol."""
    return lambda number, style: repr(number) if isinstance(number.node, SizeNode) else original(number, style)


def _divmod(missing: None) -> Callable[[Any, Any], Any]:
    return lambda a, b: (a // b, a % b) if isinstance(a.node, SizeNode) else NotImplemented


def _reflected_divmod(missing: None) -> Callable[[Any, Any], Any]:
    return lambda b, a: (a // b, a % b) if isinstance(b.node, SizeNode) else NotImplemented


def _math(original: Callable[..., float]) -> Callable[..., Any]:
    @functools.wraps(original)
    def patched(*numbers: Any) -> Any:
        nodes = [getattr(number, "node", None) for number in numbers]
        if SizeNode not in map(type, nodes):
            return original(*numbers)
        return to_torch(
            floats.apply(original, *[n if node is None else node.value for n, node in zip(numbers, nodes, strict=True)])
        )

    return patched


def _float_test(original: Callable[[Any], bool]) -> Callable[[Any], bool]:
    """`math.isnan(loss.item())` is a condition on values."""

    @functools.wraps(original)
    def patched(number: Any) -> Any:
        if type(getattr(number, "node", None)) is not SizeNode:
            return original(number)
        return original(0) if number.node.is_int() else to_torch(floats.apply(original, number.node.value)) > 0

    return patched


def changes() -> list[Change]:
    return [
        Patch(torch.SymInt, "__hash__", _hash),
        Patch(torch.SymBool, "__bool__", _bool),
        Patch(torch.SymInt, "__format__", _format),
        Patch(torch.SymFloat, "__format__", _format),
        Patch(torch.SymInt, "__divmod__", _divmod, adds=True),
        Patch(torch.SymInt, "__rdivmod__", _reflected_divmod, adds=True),
        *[Patch(math, name, _math) for name in _MATH],
        *[Patch(math, name, _float_test) for name in ("isnan", "isinf", "isfinite")],
    ]
