"""The short-time Fourier transform and its inverse, whose composites pin the signal's length."""

from __future__ import annotations

from meta_kernels.core import (
    Size,
    TensorSpec,
    apply,
    contiguous,
    contiguous_strides,
    eq,
    iterate,
    known,
    make,
    permuted,
    require,
    require_shape,
    result_type,
    rule,
    to_real,
    view_of,
)
from meta_kernels.core.ordering import is_static
from meta_kernels.rules.common import has_elements, require_inexact
from meta_kernels.rules.fourier.kernels import complex_to_complex, complex_to_real, real_to_complex


@rule("stft")
def stft(
    self: TensorSpec,
    n_fft: Size,
    hop_length: Size | None,
    win_length: Size | None,
    window: TensorSpec | None,
    normalized: bool,
    onesided: bool | None,
    return_complex: bool | None,
    align_to_window: bool | None,
) -> TensorSpec:
    require_inexact(self.dtype)
    require(self.ndim in (1, 2), "the input must have rank 1 or 2, but has rank {}", self.ndim)
    if return_complex is None:
        return_complex = self.dtype.is_complex or (window is not None and window.dtype.is_complex)
        require(return_complex, "return_complex must be given for a real input")
    hop, width = _checked_window(n_fft, hop_length, win_length, window)
    length = self.shape[-1]
    require(n_fft <= length, "n_fft is {}, but the signal has only {} points", n_fft, length)
    count = 1 + (length - (width if align_to_window else n_fft)) // hop
    if align_to_window:  # the signal is padded so that its first point meets the window's
        self = contiguous(self, (*self.shape[:-1], length + (n_fft - width) // 2 * 2))
        require((count - 1) * hop + n_fft <= self.shape[-1], "the last frame would end past the padded signal")
    frames = _frames(self, count, n_fft, hop)
    if window is not None or known(width < n_fft):
        taper = contiguous(window or self, (n_fft,))
        frames = iterate((frames, taper), result_type(frames, taper), result_type(frames, taper))
    if frames.dtype.is_complex:
        require(not onesided, "the result cannot be one-sided if the input or the window is complex")
        spectra = complex_to_complex(frames, (2,), 0, True)
    else:
        spectra = real_to_complex(frames, (2,), 0, onesided is not False)
    result = permuted(spectra, (0, 2, 1) if self.ndim == 2 else (2, 1))
    if return_complex:
        return result
    return make((*result.shape, 2), (*[2 * step for step in result.stride], 1), to_real(result.dtype), result.device)


@rule("stft.center")
def centered_stft(
    self: TensorSpec,
    n_fft: Size,
    hop_length: Size | None,
    win_length: Size | None,
    window: TensorSpec | None,
    center: bool,
    pad_mode: str,
    normalized: bool,
    onesided: bool | None,
    return_complex: bool | None,
    align_to_window: bool | None,
) -> TensorSpec:
    if center and self.ndim in (1, 2):
        require(align_to_window is None, "align_to_window cannot be given if center is set")
        padded = apply("pad", contiguous(self, (1, 1, *self.shape)[-3:]), (n_fft // 2, n_fft // 2), pad_mode)
        self = contiguous(self, padded.shape[-self.ndim :])
    return stft(self, n_fft, hop_length, win_length, window, normalized, onesided, return_complex, align_to_window)


@rule("istft")
def istft(
    self: TensorSpec,
    n_fft: Size,
    hop_length: Size | None,
    win_length: Size | None,
    window: TensorSpec | None,
    center: bool,
    normalized: bool,
    onesided: bool | None,
    length: Size | None,
    return_complex: bool,
) -> TensorSpec:
    require(self.dtype.is_complex, "the input must be complex, but is {}", self.dtype)
    require(self.ndim in (2, 3), "the input must have rank 2 or 3, but has rank {}", self.ndim)
    require(has_elements(self.shape), "the input cannot be empty")
    hop, width = _checked_window(n_fft, hop_length, win_length, window)
    require(hop <= width, "hop_length is {}, but the window has only {} points", hop, width)
    *batch, frequencies, count = self.shape
    is_half, is_full = eq(frequencies, n_fft // 2 + 1), eq(frequencies, n_fft)
    if return_complex:
        require(not onesided, "a one-sided input cannot give a complex signal")
    fits = is_half if onesided else is_full if return_complex or onesided is False else is_half | is_full
    require(fits, "{} frequencies do not fit an n_fft of {}", frequencies, n_fft)
    if return_complex:
        frame = complex_to_complex(contiguous(self, (n_fft,)), (0,), 0, False)
    else:
        require(window is None or not window.dtype.is_complex, "a complex window needs return_complex")
        frame = complex_to_real(contiguous(self, (frequencies,)), (0,), 0, n_fft)
    if length is None:
        require(not center or n_fft > 1, "n_fft must be above 1 if center is set")
        length = hop * (count - 1) + (n_fft % 2 if center else n_fft)
    require(length > 0, "the signal must have at least one point, but would have {}", length)
    return contiguous(self, (*batch, length), result_type(frame, window))


def _checked_window(
    n_fft: Size, hop_length: Size | None, win_length: Size | None, window: TensorSpec | None
) -> tuple[Size, Size]:
    """The hop and the window's length, with their defaults."""
    hop = n_fft // 4 if hop_length is None else hop_length
    width = n_fft if win_length is None else win_length
    require(hop > 0, "hop_length must be positive, but is {}", hop)
    require((width > 0) & (width <= n_fft), "win_length must be from 1 to n_fft, {}, but is {}", n_fft, width)
    if window is not None:
        require_shape(window, (width,), "window")
    return hop, width


def _frames(x: TensorSpec, count: Size, n_fft: Size, hop: Size) -> TensorSpec:
    """The overlapping frames of each signal in a batch."""
    shape, step = (x.shape[0] if x.ndim == 2 else 1, count, n_fft), x.stride[-1]
    if not is_static(x.shape + shape) and (x.ndim == 1 or x.stride == contiguous_strides(x.shape)):
        return contiguous(x, shape)  # the same order, without comparing the hop with the length
    return view_of(x, shape, (x.stride[0] if x.ndim == 2 else x.shape[0] * step, hop * step, step))
