"""Evenly spaced numbers, and other tensors that a formula fills."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch

from meta_kernels.core import (
    BOOL,
    COMPLEX,
    COMPLEX32,
    FLOAT,
    FLOAT8,
    INDEX,
    NUMERIC,
    REAL,
    WIDE_UNSIGNED,
    ByDevice,
    Scalar,
    Size,
    TensorSpec,
    any_device,
    ceil_div,
    check_dtype,
    dtype_name,
    eq,
    is_integral,
    known,
    maximum,
    minimum,
    numel,
    require,
    require_fits,
    rule,
    scalar_dtype,
    to_complex,
    view_of,
)
from meta_kernels.core.errors import UnsupportedOp
from meta_kernels.core.target import SINCE_2_14, SINCE_2_16, default_dtype
from meta_kernels.core.writing import require_no_overlap
from meta_kernels.rules.copies import fill_
from meta_kernels.rules.creation.filled import empty

REAL_BUT_CUDA_BFLOAT16 = ByDevice(cpu=REAL, cuda=REAL - {torch.bfloat16})
_COUNTED = COMPLEX if SINCE_2_16 else frozenset()  # what `arange` makes besides real numbers
_WHOLE = {torch.bool, torch.int64}
_EYE = ByDevice(cpu=BOOL | NUMERIC | FLOAT8, cuda=BOOL | NUMERIC | FLOAT8 | COMPLEX32 | WIDE_UNSIGNED)


def _is_whole(*values: Scalar) -> bool:
    return set(map(scalar_dtype, values)) <= _WHOLE


def _real(value: Any) -> Any:
    if not isinstance(value, complex):
        return value
    require(value.imag == 0, "a range must be real, but got {}", value)
    return value.real


def _forwards(start: Any, end: Any, step: Any, truncates: bool) -> tuple[Any, Any]:
    """The distance to cover and the step, both made positive. A kernel that `truncates` counts in integers."""
    start, end, step = _real(start), _real(end), _real(step)
    for value in (start, end):
        require(not isinstance(value, float) or math.isfinite(value), "a range cannot start or end at {}", value)
    require((step > 0) | (step < 0), "step cannot be 0")
    sign = 1 if step > 0 else -1
    require(sign * (end - start) >= 0, "step {} leads away from the end {}, from the start {}", step, end, start)
    if truncates:
        start, end, step = (value if _is_whole(value) else math.trunc(value) for value in (start, end, step))
        require(sign * step > 0, "step is 0 as an integer", like=ValueError)
    return sign * (end - start), sign * step


@rule("arange")
def arange_to(end: Scalar, *options: Any) -> TensorSpec:
    return arange(0, end, 1, *options)


@rule("arange.start")
def arange_between(start: Scalar, end: Scalar, *options: Any) -> TensorSpec:
    return arange(start, end, 1, *options)


@rule("arange.start_step")
def arange(start: Scalar, end: Scalar, step: Scalar, dtype: torch.dtype | None, *options: Any) -> TensorSpec:
    if dtype in _COUNTED and any(isinstance(value, complex) and value.imag for value in (start, end, step)):
        raise UnsupportedOp("arange has no rule for a range that leaves the real axis")
    is_whole = _is_whole(start, end, step)
    span, gap = _forwards(start, end, step, dtype is torch.int64 and not (is_whole or SINCE_2_14))
    count = ceil_div(span, gap) if _is_whole(span, gap) else math.ceil(span / gap)
    require(not isinstance(count, int) or count < 1 << 63, "the range is too long")
    result = empty((count,), dtype or (torch.int64 if is_whole else None), *options)
    check_dtype(result.dtype, result.device, REAL | _COUNTED)
    return result


@rule("range")
def closed_range_between(start: Scalar, end: Scalar, *options: Any) -> TensorSpec:
    return closed_range(start, end, 1, *options)


@rule("range.step")
def closed_range(start: Scalar, end: Scalar, step: Scalar, dtype: torch.dtype | None, *options: Any) -> TensorSpec:
    span, gap = _forwards(start, end, step, dtype is not None and is_integral(dtype))
    result = empty((span // gap + 1 if _is_whole(span, gap) else math.floor(span / gap + 1),), dtype, *options)
    check_dtype(result.dtype, result.device, REAL_BUT_CUDA_BFLOAT16)
    return result


@rule("linspace", "linspace.Tensor_Tensor", "linspace.Tensor_Scalar", "linspace.Scalar_Tensor", devices=any_device)
def linspace(start: Any, end: Any, steps: Size, dtype: torch.dtype | None, *options: Any) -> TensorSpec:
    return _linear(start, end, steps, _spaced_dtype(start, end, dtype), *options)


def _spaced_dtype(start: Any, end: Any, dtype: torch.dtype | None) -> torch.dtype | None:
    for value in (start, end):
        if (value.dtype if isinstance(value, TensorSpec) else scalar_dtype(value)).is_complex:
            dtype = dtype or to_complex(default_dtype())
            require(dtype.is_complex, "a complex start or end needs a complex dtype, not {}", dtype_name(dtype))
    return dtype


def _linear(start: Any, end: Any, steps: Size, *options: Any) -> TensorSpec:
    result = _spaced(start, end, steps, *options)
    return fill_(result, start) if known(steps > 0) else result  # a single step is a fill


def _spaced(start: Any, end: Any, steps: Size, *options: Any) -> TensorSpec:
    require(steps >= 0, "steps cannot be negative, but is {}", steps)
    for value in (start, end):
        require(not isinstance(value, TensorSpec) or not value.shape, "start and end must be 0-dim, but got {}", value)
    result = empty((steps,), *options)
    if result.dtype not in NUMERIC and steps > 1:
        check_dtype(result.dtype, result.device, NUMERIC)
    if known(steps > 1):
        require_fits(start, result.dtype, "start")
        require_fits(end, result.dtype, "end")
    return result


@rule("logspace", "logspace.Tensor_Tensor", "logspace.Tensor_Scalar", "logspace.Scalar_Tensor", devices=any_device)
def logspace(start: Any, end: Any, steps: Size, base: float, dtype: torch.dtype | None, *options: Any) -> TensorSpec:
    return _spaced(start, end, steps, _spaced_dtype(start, end, dtype), *options)


def _filling(make_range: Callable[..., TensorSpec]) -> Callable[..., TensorSpec]:
    """A range's `out=` form, which keeps the shape of any `out` that has the right number of elements."""

    def fill(*arguments: Any) -> TensorSpec:
        out: TensorSpec = arguments[-1]
        result = make_range(*arguments[:-1], out.dtype, None, out.device)
        is_moot = 0 in out.shape or out.stride == (1,)
        fits = eq(numel(out), result.shape[0])
        if known(fits) or (not is_moot and fits):
            require_no_overlap(out)
            return out
        return view_of(out, result.shape, (1,))

    return fill


rule("arange.out")(_filling(arange_to))
rule("arange.start_out")(_filling(arange))
rule("range.out_")(_filling(closed_range_between))
rule("range.out")(_filling(closed_range))
for _form in ("out", "Tensor_Tensor_out", "Tensor_Scalar_out", "Scalar_Tensor_out"):
    rule(f"linspace.{_form}", devices=any_device)(_filling(_linear))
    rule(f"logspace.{_form}", devices=any_device)(
        _filling(lambda start, end, steps, base, *options: _spaced(start, end, steps, *options))
    )


def _require_fractional(dtype: torch.dtype) -> None:
    require(not is_integral(dtype), "dtype must be floating point, but is {}", dtype_name(dtype))


@rule("fft_fftfreq")
def fftfreq(n: Size, d: float, *options: Any) -> TensorSpec:
    result = empty((n,), *options)
    _require_fractional(result.dtype)
    check_dtype(result.dtype, result.device, FLOAT | _COUNTED)
    return result


@rule("fft_rfftfreq")
def rfftfreq(n: Size, d: float, *options: Any) -> TensorSpec:
    return fftfreq((n // 2 if n >= 0 else -(-n // 2)) + 1, d, *options)


rule("fft_fftfreq.out")(_filling(fftfreq))
rule("fft_rfftfreq.out")(_filling(rfftfreq))


@rule(
    *[f"{name}_window{form}" for name in ("bartlett", "blackman", "hamming", "hann") for form in ("", ".periodic")],
    "hamming_window.periodic_alpha",
    "hamming_window.periodic_alpha_beta",
)
def window(window_length: Size, *parameters_and_options: Any) -> TensorSpec:
    return _window(FLOAT | _COUNTED, window_length, parameters_and_options[-4:])


@rule("kaiser_window", "kaiser_window.periodic", "kaiser_window.beta")
def kaiser_window(window_length: Size, *parameters_and_options: Any) -> TensorSpec:
    return _window(FLOAT, window_length, parameters_and_options[-4:])


def _window(accepted: frozenset[torch.dtype], length: Size, options: tuple[Any, ...]) -> TensorSpec:
    result = empty((length,), *options)
    _require_fractional(result.dtype)
    if result.dtype not in accepted and length > 1:
        check_dtype(result.dtype, result.device, accepted)
    return result


@rule("eye")
def square_eye(n: Size, *options: Any) -> TensorSpec:
    return eye(n, n, *options)


@rule("eye.m")
def eye(n: Size, m: Size, *options: Any) -> TensorSpec:
    result = empty((n, m), *options)
    check_dtype(result.dtype, result.device, _EYE)
    return result


def _lower_count(rows: Size, columns: Size, offset: Size) -> Size:
    """How many entries lie on or below a diagonal: a triangle, less the corners that stick out of the matrix."""

    def triangle(side: Size) -> Size:
        side = maximum(side, 0)
        return side * (side + 1) // 2

    side = rows + minimum(offset, columns)
    return triangle(side) - triangle(side - rows) - triangle(side - columns) + triangle(side - rows - columns)


@rule("tril_indices")
def tril_indices(row: Size, col: Size, offset: Size, dtype: torch.dtype | None, *options: Any) -> TensorSpec:
    require((row >= 0) & (col >= 0), "row and col cannot be negative, but are {} and {}", row, col)
    result = empty((2, _lower_count(row, col, offset)), dtype, *options)
    if dtype is None and not result.is_cuda:
        result = empty(result.shape, torch.int64, *options)
    if result.dtype not in INDEX and (not result.is_cuda or result.shape[1] > 0):
        check_dtype(result.dtype, result.device, INDEX)
    return result


@rule("triu_indices")
def triu_indices(row: Size, col: Size, offset: Size, *options: Any) -> TensorSpec:
    return tril_indices(col, row, -offset, *options)
