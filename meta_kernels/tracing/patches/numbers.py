"""What Python does with a number, for the symbolic ones where torch would refuse, pin, or answer wrongly."""

from __future__ import annotations

import ast
import functools
import math
import operator
import sys
from collections.abc import Callable
from operator import eq, ge, gt, le, lt, ne
from types import FrameType
from typing import Any

import torch

from meta_kernels.compat.features import Feature
from meta_kernels.compat.patching import Change, Patch
from meta_kernels.core import rounding
from meta_kernels.core.scope import depends_on_values
from meta_kernels.device.state.frames import is_called_by, is_users
from meta_kernels.tensors.arithmetic import FUNCTIONS, real
from meta_kernels.tensors.sizes import SYMBOLIC_TYPES, Equality, SizeNode, to_torch
from meta_kernels.tracing import assertions
from meta_kernels.tracing.patches.early_imports import EarlyImports
from meta_kernels.tracing.source.messages import is_only_shown
from meta_kernels.tracing.source.syntax import tested_against
from meta_kernels.tracing.state.errors import Restart
from meta_kernels.tracing.tracer import active_tracer

_MATH = "sqrt log log2 log10 log1p exp pow sin cos tan asin acos atan sinh cosh tanh fabs"
_FLOAT_TESTS = ("isnan", "isinf", "isfinite")
_RELATIONS: dict[Any, Any] = {ast.Lt: lt, ast.LtE: le, ast.Gt: gt, ast.GtE: ge, ast.Eq: eq, ast.NotEq: ne}
# NumPy's functions that give what Python's operators do, for one number each.
_AS_PYTHON = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": operator.eq,
    "not_equal": operator.ne,
}


def _is_ours(number: Any) -> bool:
    return isinstance(number, SYMBOLIC_TYPES) and isinstance(number.node, SizeNode)


def _value(number: Any) -> Any:
    return number.node.value if _is_ours(number) else number


def _pinned(number: Any) -> Any:
    return number.node.pytype(number) if _is_ours(number) else number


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
        tracer = active_tracer()
        if tracer is None or not isinstance(flag.node, SizeNode):
            return original(flag)
        return assertions.truth(tracer, flag.node.value, is_equality=isinstance(flag.node, Equality))

    return truth


def _float_bool(original: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda number: bool(number != 0) if _is_ours(number) else original(number)


def _is_only_shown(number: Any, frame: FrameType | None) -> bool:
    """Whether the text is for people. Any other may become a key or a name, so it needs the number itself."""
    tracer = active_tracer()
    if tracer is None or frame is None or not is_users(frame.f_code.co_filename):
        return True
    value = number.node.value
    if rounding.is_read(value):
        return True
    if hasattr(value, "symbols") and depends_on_values(value) and not (tracer.chooser and tracer.chooser.plan):
        return True
    return is_only_shown(frame)


def _repr(original: Callable[[Any], str]) -> Callable[[Any], str]:
    def text(number: Any) -> str:
        is_shown = not _is_ours(number) or _is_only_shown(number, sys._getframe(1))
        return original(number) if is_shown else repr(_pinned(number))

    return text


def _format(original: Callable[[Any, str], str]) -> Callable[[Any, str], str]:
    """`f"{loss.item():.3f}"` shows the symbol."""

    def text(number: Any, style: str) -> str:
        if not _is_ours(number):
            return original(number, style)
        return repr(number) if _is_only_shown(number, sys._getframe(1)) else format(_pinned(number), style)

    return text


def _divmod(missing: None) -> Callable[[Any, Any], Any]:
    return lambda a, b: (a // b, a % b) if isinstance(a.node, SizeNode) else NotImplemented


def _reflected_divmod(missing: None) -> Callable[[Any, Any], Any]:
    return lambda b, a: (a // b, a % b) if isinstance(b.node, SizeNode) else NotImplemented


def _operator(function: Callable[..., Any], *, is_reflected: bool = False) -> Callable[[Any], Callable[..., Any]]:
    """For one that torch's own method lacks or gets wrong."""

    def replace(original: Any) -> Callable[..., Any]:
        def method(*numbers: Any) -> Any:
            if _is_ours(numbers[0]) and all(x is None or isinstance(x, (int, float)) or _is_ours(x) for x in numbers):
                values = [int(x) if isinstance(x, torch.SymBool) else _value(x) for x in numbers]
                return to_torch(function(*(values[::-1] if is_reflected else values)))
            return NotImplemented if original is None else original(*numbers)

        return method

    return replace


@functools.cache
def _math(original: Callable[..., float]) -> Callable[..., Any]:
    @functools.wraps(original)
    def patched(*numbers: Any) -> Any:
        return to_torch(real(original, *map(_value, numbers))) if any(map(_is_ours, numbers)) else original(*numbers)

    return patched


@functools.cache
def _float_test(original: Callable[[Any], bool]) -> Callable[[Any], bool]:
    """`math.isnan(loss.item())` is a condition on values. A float that is made from sizes is finite."""

    @functools.wraps(original)
    def patched(number: Any) -> Any:
        if not _is_ours(number):
            return original(number)
        return to_torch(real(original, number.node.value)) > 0 if rounding.is_read(number.node.value) else original(0)

    return patched


_REPLACED = {**dict.fromkeys(_MATH.split(), _math), **dict.fromkeys(_FLOAT_TESTS, _float_test)}
_EARLY_IMPORTS = EarlyImports({id(f := getattr(math, name)): replace(f) for name, replace in _REPLACED.items()})


def _pinning(original: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def convert(number: Any) -> Any:
        frame = sys._getframe(1)
        is_traced = (tracer := active_tracer()) is not None and tracer.chooser is not None and _is_ours(number)
        if is_traced and is_users(frame.f_code.co_filename):
            if _EARLY_IMPORTS.find(frame):
                raise Restart
            if type(number) is torch.SymInt and (test := tested_against(frame)) and test[0] in _RELATIONS:
                return _tested(number, _RELATIONS[test[0]], test[1])
        return original(number)

    return convert


def _tested(size: Any, relation: Callable[[Any, Any], Any], constant: int) -> int:
    """For `len(x) > 0`: a branch, and then any int that takes the same side."""
    answer = bool(relation(size, constant))
    return next(n for n in (constant + 1, constant, constant - 1) if relation(n, constant) == answer)


def _array(missing: None) -> Callable[..., Any]:
    """NumPy would hold a symbol as an object, which changes dtypes and breaks indexing."""

    def to_array(number: Any, dtype: Any = None, copy: Any = None) -> Any:
        numpy, caller = sys.modules["numpy"], sys._getframe(1)
        is_reduced = caller.f_back is not None and caller.f_back.f_code in _codes(numpy.prod, numpy.sum)
        if _is_ours(number) and not is_reduced:
            return numpy.array(_pinned(number), dtype)
        held = numpy.empty((), object)  # `np.prod(x.shape)` stays a formula
        held.fill(number)
        return held

    return to_array


def _codes(*functions: Any) -> list[Any]:
    return [getattr(function, "__wrapped__", function).__code__ for function in functions]


def _ufunc(missing: None) -> Callable[..., Any]:
    def apply(number: Any, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        numpy = sys.modules["numpy"]
        if not _is_ours(number):  # as NumPy does without this method
            inputs = tuple(numpy.asarray(x) if isinstance(x, SYMBOLIC_TYPES) else x for x in inputs)
            return getattr(ufunc, method)(*inputs, **options)
        plain = [x.item() if isinstance(x, (numpy.int64, numpy.float64)) else x for x in inputs]
        is_scalar = all(isinstance(x, (int, float)) or _is_ours(x) for x in plain)
        if is_scalar and method == "__call__" and not options and ufunc.__name__ in _AS_PYTHON:
            return _AS_PYTHON[ufunc.__name__](*plain)
        return getattr(ufunc, method)(*map(_pinned, inputs), **options)

    return apply


def _changes() -> list[Change]:
    numbers = torch.SymInt, torch.SymFloat
    return [
        Patch(torch.SymInt, "__hash__", _hash),
        Patch(torch.SymBool, "__bool__", _bool),
        Patch(torch.SymFloat, "__bool__", _float_bool),
        Patch(torch.SymInt, "__index__", _pinning),
        Patch(torch.SymInt, "__int__", _pinning),
        Patch(torch.SymFloat, "__float__", _pinning),
        Patch(torch.SymInt, "__round__", _operator(FUNCTIONS[round])),
        Patch(torch.SymInt, "__invert__", _operator(lambda size: -size - 1), adds=True),
        Patch(torch.SymFloat, "__pow__", _operator(FUNCTIONS[operator.pow])),
        Patch(torch.SymFloat, "__rpow__", _operator(FUNCTIONS[operator.pow], is_reflected=True)),
        *[Patch(kind, "__repr__", _repr) for kind in SYMBOLIC_TYPES],
        *[Patch(kind, "__format__", _format) for kind in SYMBOLIC_TYPES],
        *[Patch(kind, "__divmod__", _divmod, adds=True) for kind in numbers],
        *[Patch(kind, "__rdivmod__", _reflected_divmod, adds=True) for kind in numbers],
        *[Patch(kind, "__array__", _array, adds=True) for kind in numbers],
        *[Patch(kind, "__array_ufunc__", _ufunc, adds=True) for kind in numbers],
        *[Patch(math, name, replace) for name, replace in _REPLACED.items()],
        _EARLY_IMPORTS,
    ]


FEATURE = Feature("Symbolic numbers", _changes)
