"""Binds a call's arguments to an op's schema: defaults, types, and one form for each kind of value."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import torch

from meta_kernels.compat.ops import schema_of
from meta_kernels.core.checks import fail
from meta_kernels.core.errors import UnsupportedOp, out_of_scope
from meta_kernels.core.spec import QUANTIZED, Number, SubclassSpec, TensorSpec, as_device
from symbolic import Cond, Dim, Expr, from_symint
from symbolic.atoms import FloorDiv
from symbolic.floats import OpaqueFloat, to_float

_REQUIRED = object()
_SCALARS = (bool, int, float, complex, Expr, Cond, OpaqueFloat)
_RESULT_CLASSES: dict[str, Any] = {
    "TensorType": TensorSpec,
    **dict.fromkeys(("IntType", "SymIntType"), (int, Expr, torch.dtype, torch.layout, torch.memory_format)),
    **dict.fromkeys(("BoolType", "SymBoolType"), (bool, Cond)),
    **dict.fromkeys(("FloatType", "SymFloatType", "NumberType"), _SCALARS),
}
_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
# Schemas give the defaults of these types as the numbers of C++ enums.
_DTYPE_CODES = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.half, torch.float, torch.double)
_FORMAT_CODES = (torch.contiguous_format, torch.preserve_format, torch.channels_last, torch.channels_last_3d)


class _WrongType(Exception):
    pass


class Signature:
    def __init__(self, op: Any) -> None:
        self._schema = schema = schema_of(op)
        self.arguments = schema.arguments
        self.names = [a.name for a in self.arguments]
        self.types = [str(a.real_type) for a in self.arguments]
        self.positional = sum(not a.kwarg_only for a in self.arguments)
        self.tensors = [at for at, kind in enumerate(self.types) if "Tensor" in kind]
        self.written = [at for at, a in enumerate(self.arguments) if a.alias_info and a.alias_info.is_write]
        self.outs = [at for at, a in enumerate(self.arguments) if a.is_out]
        self.returns = len(schema.returns)
        self.returned_writes = [  # (result, argument) that are one tensor
            (index, at)
            for index, result in enumerate(schema.returns)
            for at in self.written
            if result.alias_info and result.alias_info.before_set == self.arguments[at].alias_info.before_set
        ]
        self._positions = {name: at for at, name in enumerate(self.names)}
        self._converters = [
            _optional_tensor if _may_be_undefined(schema.name, a.name) else _converter(a.real_type, a.N)
            for a in self.arguments
        ]
        self._as_given = [_as_given(a.real_type) for a in self.arguments]
        self._defaults = [
            convert(a.default_value) if a.has_default_value() else _REQUIRED
            for a, convert in zip(self.arguments, self._converters, strict=True)
        ]
        self._required = max([at + 1 for at, default in enumerate(self._defaults) if default is _REQUIRED], default=0)

    def check_results(self, answer: Any, who: str) -> Any:
        """Raises `TypeError` unless a rule's answer has the results that the schema declares."""
        kinds = [result.type for result in self._schema.returns]
        if len(kinds) == 1:
            fits = _is_of_type(answer, kinds[0])
        elif kinds:  # one of several tensors may be undefined, as a gradient that is not wanted
            fits = isinstance(answer, (tuple, list)) and len(answer) == len(kinds)
            fits = fits and all(x is None or _is_of_type(x, kind) for x, kind in zip(answer, kinds, strict=True))
        else:
            fits = answer is None or answer == ()
        if not fits:
            raise TypeError(f"the rule at {who} returned {answer!r}, but the op's schema is {self._schema}")
        return answer

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        """One value for each argument of the schema."""
        if len(args) > self.positional:
            fail("takes at most {} positional arguments, but got {}", self.positional, len(args), like=TypeError)
        values = self._defaults.copy()
        as_given, converters, at = self._as_given, self._converters, 0
        try:
            for value in args:
                values[at] = value if type(value) in as_given[at] else converters[at](value)
                at += 1
            for name in kwargs:
                at, value = self._positions.get(name, -1), kwargs[name]
                if at < len(args):
                    problem = "an unknown" if at < 0 else "a second value for the"
                    fail("got {} argument {!r}", problem, name, like=TypeError)
                values[at] = converters[at](value)
        except _WrongType:
            fail("the argument {!r} must be {}, but got {!r}", self.names[at], self.types[at], value, like=TypeError)
        if len(args) < self._required:
            for name, value in zip(self.names, values, strict=True):
                if value is _REQUIRED:
                    fail("the argument {!r} is missing", name, like=TypeError)
        return values

    def unbind(self, values: Sequence[Any]) -> tuple[Sequence[Any], dict[str, Any]]:
        return values[: self.positional], dict(
            zip(self.names[self.positional :], values[self.positional :], strict=True)
        )

    def named_tensors(self, values: Sequence[Any]) -> list[tuple[str, TensorSpec]]:
        named = []
        for at in self.tensors:
            name, value = self.names[at], values[at]
            members = [(f"{name}[{i}]", x) for i, x in enumerate(value)] if type(value) is tuple else [(name, value)]
            named += [(label, x) for label, x in members if type(x) is TensorSpec]
        return named


def _may_be_undefined(op: str, argument: str) -> bool:
    """Some schemas say `Tensor` where autograd passes an undefined one."""
    return op.endswith("attention_backward") and argument in ("attn_bias", "cum_seq_q", "cum_seq_k")


def _optional_tensor(value: Any) -> TensorSpec | None:
    return None if value is None else _tensor(value)


def _name(jit_type: Any) -> str:
    return "SymInt" if jit_type.kind() == "SymIntType" else str(jit_type)


def _as_given(jit_type: Any) -> frozenset[type]:
    """The types of the values that need no conversion."""
    if jit_type.kind() == "OptionalType":
        return _as_given(jit_type.getElementType()) | {type(None)}
    return frozenset(_AS_GIVEN.get(_name(jit_type), ()))


def _converter(jit_type: Any, length: int | None = None) -> Callable[[Any], Any]:
    if jit_type.kind() == "OptionalType":
        present = _converter(jit_type.getElementType(), length)
        return lambda value: None if value is None else present(value)
    if jit_type.kind() != "ListType":
        return _CONVERTERS.get(_name(jit_type), lambda value: value)
    member, as_given = _converter(jit_type.getElementType()), _as_given(jit_type.getElementType())

    def convert(value: Any) -> tuple[Any, ...]:
        if type(value) is tuple and as_given.issuperset(map(type, value)):
            return value
        if not isinstance(value, (list, tuple)):
            if not length:
                raise _WrongType
            value = [value] * length  # `int[2]` takes one number for both
        return tuple(map(member, value))

    return convert


def _tensor(value: Any) -> TensorSpec | None:
    if type(value) is int or (type(value) is float and value):  # 0.0 and -0.0 are equal keys
        return _plain_number(value)
    if type(value) is SubclassSpec:
        raise UnsupportedOp(f"only trace runs the code of a tensor subclass, such as {value.cls.__name__}")
    if isinstance(value, TensorSpec):
        return value
    if isinstance(value, torch.Tensor):
        return TensorSpec.from_tensor(value)
    return Number(_scalar(value))


_plain_number = lru_cache(1 << 10, typed=True)(Number)


def _scalar(value: Any) -> Any:
    if isinstance(value, _SCALARS):
        return value
    if isinstance(value, _SYMBOLIC):
        return from_symint(value)
    if isinstance(value, numbers.Number) and hasattr(value, "item"):  # NumPy's
        return value.item()
    raise _WrongType


def _size(value: Any) -> Any:
    value = value if isinstance(value, Expr) else _scalar(value)
    if not isinstance(value, (int, Expr)):
        raise _WrongType
    return int(value) if type(value) is bool else value


def _real(value: Any) -> Any:
    if isinstance(value := _scalar(value), (complex, Cond)):
        raise _WrongType
    return to_float(value)


def _flag(value: Any) -> bool:
    if not isinstance(value := _scalar(value), (int, Cond)):
        raise _WrongType
    return bool(value)


def _instance(kind: type, codes: Sequence[Any] = ()) -> Callable[[Any], Any]:
    def convert(value: Any) -> Any:
        value = codes[value] if type(value) is int and 0 <= value < len(codes) else value
        if not isinstance(value, kind):
            raise _WrongType
        if value in QUANTIZED or (kind is torch.layout and value is not torch.strided):
            raise out_of_scope(str(value))
        return value

    return convert


def _device(value: Any) -> torch.device:
    try:
        return as_device(value)
    except ValueError:
        raise _WrongType from None


_SIZES = (int, Dim, Expr, FloorDiv)
_AS_GIVEN: dict[str, tuple[type, ...]] = {
    "Tensor": (TensorSpec,),
    "int": _SIZES,
    "SymInt": _SIZES,
    "number": (float, *_SIZES),
    "bool": (bool,),
    "float": (float,),
    "str": (str,),
}
_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "Tensor": _tensor,
    "number": _scalar,
    "SymInt": _size,
    "int": _size,
    "float": _real,
    "bool": _flag,
    "str": _instance(str),
    "ScalarType": _instance(torch.dtype, _DTYPE_CODES),
    "MemoryFormat": _instance(torch.memory_format, _FORMAT_CODES),
    "Layout": _instance(torch.layout, (torch.strided,)),
    "Device": _device,
}


def _is_of_type(value: Any, kind: Any) -> bool:
    name = kind.kind()
    if name == "OptionalType":
        return value is None or _is_of_type(value, kind.getElementType())
    if name == "ListType":
        return isinstance(value, (tuple, list)) and all(_is_of_type(x, kind.getElementType()) for x in value)
    return isinstance(value, _RESULT_CLASSES.get(name, object))
