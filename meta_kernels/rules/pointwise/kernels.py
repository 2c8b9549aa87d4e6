"""The few ways in which elementwise ops set up TensorIterator, and the tables that register them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, TypeAlias

import torch

from meta_kernels.core import (
    COMPLEX,
    COMPLEX32,
    CPU,
    FLOAT,
    FLOAT8,
    WIDE_UNSIGNED,
    ByDevice,
    Dtypes,
    Number,
    Scalar,
    TensorSpec,
    check_dtype,
    contiguous_strides,
    cpu_scalar,
    describe,
    iterate,
    make,
    preserving,
    require_fits,
    result_type,
    rule,
    same_dtype,
    scalar_dtype,
    to_accumulator,
    to_floating,
    write_out,
)
from meta_kernels.core.target import SINCE_2_14
from meta_kernels.rules.common import EXTENDED, SAFE

Operand: TypeAlias = "TensorSpec | Scalar"
Table: TypeAlias = Iterable[tuple[Dtypes, str]]  # the dtypes of a kernel, and the names of the ops that share them

INEXACT = FLOAT | COMPLEX
EVERY_DTYPE = EXTENDED | WIDE_UNSIGNED | FLOAT8 | {torch.float8_e8m0fnu}
INEXACT_WITH_CUDA_COMPLEX32 = ByDevice(cpu=INEXACT, cuda=INEXACT | COMPLEX32)

ONE_CPU_SCALAR = cpu_scalar()
BOOL_REFUSAL = NotImplementedError if SINCE_2_14 else RuntimeError  # from ops that make no sense for a mask

_ZERO_DIM = make((), (), torch.float32, CPU)  # stands for a number, of which only the rank affects the layout


def register(function: Callable[..., Any], table: Table, **options: Any) -> None:
    """Gives each op of the table the rule `function(dtypes, *arguments)`."""
    for dtypes, names in table:
        rule(*names.split(), **options)(partial(function, dtypes))


def mapped(x: TensorSpec) -> TensorSpec:
    """The output of a unary kernel that keeps the dtype."""
    return x if _is_as_new(x) else iterate((x,), x.dtype)


def unary(dtypes: Dtypes, x: TensorSpec, *_: Any) -> TensorSpec:
    check_dtype(x.dtype, x.device, dtypes)
    return x if _is_as_new(x) else iterate((x,), x.dtype)


def unary_floating(dtypes: Dtypes, x: TensorSpec, *_: Any) -> TensorSpec:
    """Integers and bool become the default float dtype."""
    dtype = check_dtype(to_floating(x.dtype), x.device, dtypes)
    return x if dtype is x.dtype and _is_as_new(x) else iterate((x,), dtype, dtype)


def binary(dtypes: Dtypes, a: Operand, b: Operand, *_: Any) -> TensorSpec:
    if type(a) is TensorSpec and type(b) is TensorSpec and a.dtype is b.dtype:
        if a.shape == b.shape and a.stride == b.stride and a.device is b.device and _is_as_new(a):
            result = a
        else:
            result = iterate((a, b), a.dtype)
        check_dtype(a.dtype, result.device, dtypes)
        return result
    return computed_in(result_type(a, b), dtypes, (a, b))


def binary_floating(dtypes: Dtypes, a: Operand, b: Operand, *_: Any) -> TensorSpec:
    return computed_in(to_floating(result_type(a, b)), dtypes, (a, b))


def predicate(dtypes: Dtypes, *operands: Operand) -> TensorSpec:
    return computed_in(result_type(*operands), dtypes, operands, torch.bool)


def computed_in(
    common: torch.dtype, dtypes: Dtypes, operands: Sequence[Operand], dtype: torch.dtype | None = None
) -> TensorSpec:
    """The output of a kernel whose operands are promoted to `common`, which is by default its dtype too."""
    result = iterate([x if type(x) is TensorSpec else _ZERO_DIM for x in operands], dtype or common, common)
    check_dtype(common, result.device, dtypes)
    return result


def unpromoted(dtypes: Dtypes, *operands: TensorSpec) -> TensorSpec:
    """The output of a kernel whose operands must have one dtype."""
    result = iterate(operands, same_dtype(*operands))
    check_dtype(result.dtype, result.device, dtypes)
    return result


def allocated_like(x: TensorSpec, result: TensorSpec) -> TensorSpec:
    """The output of an op that hands the kernel `empty_like(x)`, which is resized if broadcasting outgrows it."""
    return write_out(preserving(x), result, SAFE)


def cast(x: TensorSpec, dtype: torch.dtype) -> TensorSpec:
    return x if x.dtype is dtype else preserving(x, dtype)


def value_of(x: Operand) -> Operand:
    return x.value if isinstance(x, Number) else x


def dtype_of(x: Operand) -> torch.dtype:
    return x.dtype if isinstance(x, TensorSpec) else scalar_dtype(x)


def require_parameter_fits(value: Scalar | None, result: TensorSpec, name: str) -> None:
    """A scalar parameter must fit the result's dtype, or on CUDA the dtype that the kernel computes in."""
    require_fits(value, to_accumulator(result.dtype) if result.is_cuda else result.dtype, name)


def _is_as_new(x: TensorSpec) -> bool:
    """Whether `x` is also the spec of a new contiguous tensor, which spares building one."""
    return (
        x.stride == contiguous_strides(x.shape)
        and x.storage_offset == 0
        and not (x.requires_grad or x.is_conj or x.is_neg)
        and type(x) is TensorSpec
    )


describe(
    "acos asin cosh erfinv exp expm1 log log10 log2 log1p reciprocal rsqrt sinh tan pow.Tensor_Tensor",
    autocast="float32",
)
describe("atan2", autocast="widest")
describe("hardswish.* __lshift__.* __rshift__.*", overlap="elementwise")
