"""Resampling to another size, in every mode of `interpolate`."""

from __future__ import annotations

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import torch

from meta_kernels.core import (
    FLOAT,
    FLOAT32_64,
    NO_KERNEL,
    ByDevice,
    Shape,
    Size,
    TensorSpec,
    all_of,
    check_dtype,
    contiguous,
    eq,
    fail,
    ne,
    require,
    require_equal,
    require_shape,
    rule,
    sizes,
    suggested,
)
from meta_kernels.rules.spatial.images import require_at_least, require_length

_BYTES = frozenset({torch.uint8})
_FLOAT = ByDevice(cpu=FLOAT, cuda=FLOAT)
_NEAREST = ByDevice(cpu=FLOAT | _BYTES, cuda=FLOAT | _BYTES)
_NEAREST_BACKWARD = ByDevice(cpu=FLOAT, cuda=FLOAT | _BYTES)
_PLANAR = ByDevice(cpu=FLOAT | _BYTES, cuda=FLOAT)
_ANTIALIASED = ByDevice(cpu=FLOAT32_64 | _BYTES, cuda=FLOAT)
_ANTIALIASED_BACKWARD = ByDevice(cpu=FLOAT32_64, cuda=FLOAT)


@dataclass(frozen=True)
class Mode:
    """One op, with its `.vec` form and its backward."""

    dims: int
    dtypes: ByDevice
    backward_dtypes: ByDevice
    backward_keeps_format: bool = False
    # The device type whose kernel only copies if the size stays, and then takes any dtype.
    copies_on: str = ""
    backward_copies_on: str = ""

    def forward(self, x: TensorSpec, output_size: Shape, *options: object) -> TensorSpec:
        shape = self._resized(sizes(x, self.dims + 2), output_size)
        require(shape[1] > 0, "the input must have channels")
        _check_kernel(x, shape, self.dtypes, self.copies_on)
        return suggested(x, shape)

    def by_size_or_scale(self, x: TensorSpec, output_size: Shape | None, *options: Any) -> TensorSpec:
        scale_factors = options[-1]
        if (output_size is None) == (scale_factors is None):
            fail("exactly one of output_size and scale_factors must be given")
        if output_size is None:
            spatial = sizes(x, self.dims + 2)[2:]
            require_length(scale_factors, self.dims, "scale_factors")
            output_size = tuple(map(_scaled, spatial, scale_factors))
        return self.forward(x, output_size)

    def backward(self, grad_output: TensorSpec, output_size: Shape, input_size: Shape, *options: object) -> TensorSpec:
        require_length(input_size, self.dims + 2, "input_size")
        require_shape(grad_output, self._resized(input_size, output_size), "grad_output")
        _check_kernel(grad_output, input_size, self.backward_dtypes, self.backward_copies_on)
        return (suggested if self.backward_keeps_format else contiguous)(grad_output, input_size)

    def _resized(self, input_size: Shape, output_size: Shape) -> Shape:
        require_length(output_size, self.dims, "output_size")
        require_at_least(input_size[2:], 1, "the input's spatial sizes")
        require_at_least(output_size, 1, "the output size")
        return input_size[:2] + output_size


def _scaled(size: Size, scale: Any) -> Size:
    """`floor(size * scale)` in floating point, as a formula if the scale stands for a short fraction such as 0.6.

    Rounding shows only where the exact product is a whole number, and the float product falls short of it.
    It cannot while the scale is within a relative 2**-54 below the fraction, which rounds back up.
    """
    if isinstance(scale, float):
        require(math.isfinite(scale), "a scale factor cannot be {}", scale)
        if type(size) is not int and float(fraction := Fraction(scale).limit_denominator(1000)) == scale:
            top, bottom = size * fraction.numerator, fraction.denominator
            if Fraction(scale) >= fraction - fraction / 2**54 or ne(top % bottom, 0):
                return top // bottom
    return math.floor(size * scale)  # type: ignore[no-any-return]


def _check_kernel(x: TensorSpec, shape: Shape, dtypes: ByDevice, copies_on: str) -> None:
    if x.dtype in dtypes.on(x.device) or (x.device.type == copies_on and all_of(map(eq, x.shape, shape))):
        return
    if not (x.is_cuda and 0 in shape and dtypes in (_NEAREST, _NEAREST_BACKWARD)):  # those launch nothing
        check_dtype(x.dtype, x.device, dtypes)


_NEAREST_2D = Mode(2, _NEAREST, _NEAREST_BACKWARD, True, copies_on="cuda", backward_copies_on="cuda")
_MODES = {
    "upsample_nearest1d": Mode(1, _NEAREST, _NEAREST_BACKWARD),
    "upsample_nearest2d": _NEAREST_2D,
    "upsample_nearest3d": Mode(3, _NEAREST, _NEAREST_BACKWARD),
    "_upsample_nearest_exact1d": Mode(1, _NEAREST, _NEAREST_BACKWARD),
    "_upsample_nearest_exact2d": _NEAREST_2D,
    "_upsample_nearest_exact3d": Mode(3, _NEAREST, _NEAREST_BACKWARD),
    "upsample_linear1d": Mode(1, _FLOAT, _FLOAT),
    "upsample_bilinear2d": Mode(2, _PLANAR, _FLOAT, True, copies_on="cuda", backward_copies_on="cuda"),
    "upsample_trilinear3d": Mode(3, _FLOAT, _FLOAT, True),
    "upsample_bicubic2d": Mode(2, _PLANAR, _FLOAT, backward_copies_on="cpu"),
    "_upsample_bilinear2d_aa": Mode(2, _ANTIALIASED, _ANTIALIASED_BACKWARD, True, copies_on="cpu"),
    "_upsample_bicubic2d_aa": Mode(2, _ANTIALIASED, _ANTIALIASED_BACKWARD, copies_on="cpu"),
    "_upsample_lanczos2d_aa": Mode(
        2, ByDevice(_ANTIALIASED.cpu, NO_KERNEL), ByDevice(FLOAT32_64, NO_KERNEL), copies_on="cpu"
    ),
}
_AREA = Mode(2, ByDevice(_ANTIALIASED.cpu, NO_KERNEL), ByDevice(NO_KERNEL, NO_KERNEL), copies_on="cpu")


@rule("_upsample_inter_area2d")
def upsample_inter_area(self: TensorSpec, output_size: Shape, *scales: float | None) -> TensorSpec:
    result = _AREA.forward(self, output_size)
    for size, resized, scale in zip(self.shape[2:], output_size, scales, strict=True):
        if scale is not None and scale > 0:
            require_equal(_scaled(size, scale), resized, "the scaled size and the output size")
    return result


rule("_upsample_inter_area2d.vec")(_AREA.by_size_or_scale)
for _name, _mode in _MODES.items():
    rule(_name)(_mode.forward)
    rule(f"{_name}.vec")(_mode.by_size_or_scale)
    rule(f"{_name}_backward")(_mode.backward)
