"""The transforms of `torch.fft`. Their composites branch on whether each dimension is padded or cut."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from meta_kernels.core import (
    Size,
    TensorSpec,
    any_of,
    contiguous,
    contiguous_strides,
    dtype_name,
    fail,
    is_integral,
    is_minus_one,
    make,
    minimum,
    preserving,
    require,
    rule,
    suggested,
    to_floating,
    view_of,
    wrap_dims,
)
from meta_kernels.core.ordering import Order, is_static
from meta_kernels.rules.fourier.kernels import (
    SIGNALS,
    complex_to_complex,
    complex_to_real,
    real_to_complex,
    spectrum_dtype,
)

_UNSCALED = 0  # scaling changes no metadata

Points: TypeAlias = "Sequence[Size | None]"  # the signal's size in each transformed dimension; None for the default
Transform = Callable[[TensorSpec, Order, Points], TensorSpec]


def _complex(x: TensorSpec, dims: Order, points: Points) -> TensorSpec:
    return complex_to_complex(_resized(_as_complex(x), dims, points), dims, _UNSCALED, True)


def _from_real(x: TensorSpec, dims: Order, points: Points, onesided: bool = True) -> TensorSpec:
    return real_to_complex(_resized(_as_floating(x), dims, points), dims, _UNSCALED, onesided)


def _to_real(x: TensorSpec, dims: Order, points: Points) -> TensorSpec:
    spectrum, length = _half_spectrum(x, dims, points)
    return complex_to_real(spectrum, dims, _UNSCALED, length)


def _from_hermitian(x: TensorSpec, dims: Order, points: Points) -> TensorSpec:
    spectrum, length = _half_spectrum(x, dims, points)
    return complex_to_real(complex_to_complex(spectrum, dims[:-1], _UNSCALED, True), dims[-1:], _UNSCALED, length)


def _to_hermitian(x: TensorSpec, dims: Order, points: Points) -> TensorSpec:
    half = real_to_complex(_resized(_as_floating(x), dims, points), dims[-1:], _UNSCALED, True)
    if len(dims) == 1:
        return _conjugated(half)
    return complex_to_complex(preserving(half), dims[:-1], _UNSCALED, False)


def _forward(x: TensorSpec, dims: Order, points: Points) -> TensorSpec:
    """In one dimension, a real signal is not made complex first."""
    return _complex(x, dims, points) if x.dtype.is_complex else _from_real(x, dims, points, onesided=False)


def _inverse(x: TensorSpec, dims: Order, points: Points) -> TensorSpec:
    result = _forward(x, dims, points)
    return result if x.dtype.is_complex else _conjugated(result)


def _register(name: str, in_one: Transform, in_several: Transform) -> None:
    @rule(f"fft_{name}")
    def one_dimension(self: TensorSpec, n: Size | None, dim: int, norm: str | None) -> TensorSpec:
        dims = _checked_dims(self, (dim,), norm)
        require(n is not None or self.shape[dims[0]] > 0, "dimension {} cannot be empty", dims[0])
        return in_one(self, dims, (n,))

    @rule(f"fft_{name}2", f"fft_{name}n")
    def several_dimensions(
        self: TensorSpec, s: Sequence[Size] | None, dim: Sequence[int] | None, norm: str | None
    ) -> TensorSpec:
        if s is not None:
            require(len(s) <= self.ndim, "s has {} sizes, but the input has rank {}", len(s), self.ndim)
            require(dim is None or len(dim) == len(s), "s and dim must be equally long, but are {} and {}", s, dim)
        if dim is None:
            dim = range(0 if s is None else self.ndim - len(s), self.ndim)
        points = [None] * len(dim) if s is None else [None if is_minus_one(size) else size for size in s]
        dims = _checked_dims(self, dim, norm)
        for each in dims if s is None else [d for d, size in zip(dims, points, strict=True) if size is None]:
            require(self.shape[each] > 0, "dimension {} cannot be empty", each)
        return in_several(self, dims, points)


_register("fft", _forward, _complex)
_register("ifft", _inverse, _complex)
_register("rfft", _from_real, _from_real)
_register("irfft", _to_real, _to_real)
_register("hfft", _from_hermitian, _from_hermitian)
_register("ihfft", _to_hermitian, _to_hermitian)


def _checked_dims(x: TensorSpec, dims: Sequence[int], norm: str | None) -> Order:
    reason = "norm must be 'backward', 'forward' or 'ortho', but is {!r}"
    require(norm in (None, "backward", "forward", "ortho"), reason, norm)
    require(x.ndim > 0 or not dims, "a 0-dim tensor has no dimension to transform", like=IndexError)
    return wrap_dims(dims, x.ndim)


def _as_floating(x: TensorSpec) -> TensorSpec:
    return preserving(x, to_floating(x.dtype)) if is_integral(x.dtype) else x


def _as_complex(x: TensorSpec) -> TensorSpec:
    if x.dtype.is_complex:
        return x
    dtype = to_floating(x.dtype)
    if dtype not in SIGNALS.on(x.device):
        fail("there is no {} transform for {}", x.device.type, dtype_name(dtype))
    return preserving(x, spectrum_dtype(dtype))


def _conjugated(x: TensorSpec) -> TensorSpec:
    return make(x.shape, x.stride, x.dtype, x.device, is_conj=True)


def _half_spectrum(x: TensorSpec, dims: Order, points: Points) -> tuple[TensorSpec, Size]:
    """The frequencies that a real signal is made from, and that signal's last size."""
    require(len(dims) > 0, "at least one dimension must be transformed")
    given = points[-1]
    length = 2 * (x.shape[dims[-1]] - 1) if given is None else given
    require(length > 0, "the signal must have at least one point, but would have {}", length)
    return _resized(_as_complex(x), dims, (*points[:-1], None if given is None else given // 2 + 1)), length


def _resized(x: TensorSpec, dims: Order, points: Points) -> TensorSpec:
    """Cut to the given sizes as a view, and then, if it is too short anywhere, padded as a copy."""
    wanted = list(x.shape)
    for dim, size in zip(dims, points, strict=True):
        if size is not None:
            require(size > 0, "the signal must have at least one point, but would have {}", size)
            wanted[dim] = size
    shape = tuple(wanted)
    if shape == x.shape:
        return x
    if x.stride == contiguous_strides(x.shape) and not is_static(x.shape + shape):
        return contiguous(x, shape)  # the view and the copy order their dimensions alike
    cut = view_of(x, list(map(minimum, x.shape, shape)), x.stride)
    if any_of([shape[dim] > x.shape[dim] for dim in dims]):
        return suggested(cut, shape)
    return view_of(x, shape, x.stride)
