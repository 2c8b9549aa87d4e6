"""Resampling to another size, in every mode of `interpolate`."""

from __future__ import annotations

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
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
    Truth,
    all_of,
    ceil_div,
    check_dtype,
    contiguous,
    describe,
    eq,
    fail,
    known,
    limits,
    maximum,
    ne,
    numel,
    product,
    require,
    require_equal,
    require_shape,
    rule,
    sizes,
    suggested,
)
from meta_kernels.core.kernel_calls import copies_to_contiguous, copies_to_results_layout
from meta_kernels.core.kernel_limits import (
    BLOCK_SHARED_MEMORY,
    GRID_YZ,
    INT32_MAX,
    UINT32_MAX,
    at_most,
    limit,
    whole_blocks,
)
from meta_kernels.core.target import SINCE_2_14
from meta_kernels.rules.spatial.images import require_at_least, require_length
from meta_kernels.rules.spatial.indices import is_channels_last, limit_elements, limit_planes, limit_sides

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


def nearest1d_limits(result: TensorSpec, *arguments: Any) -> None:
    at_most(numel(result), INT32_MAX, "the number of elements of a 1-D nearest resize")


def nearest1d_backward_limits(result: TensorSpec, grad: TensorSpec, *arguments: Any) -> None:
    nearest1d_limits(result)
    nearest1d_limits(grad)


def _is_copied(result: TensorSpec, x: TensorSpec) -> Truth:
    return all_of(map(eq, x.shape, result.shape))


def nearest2d_limits(result: TensorSpec, x: TensorSpec, *options: Any) -> None:
    """A block of 512 threads covers as much of a row as it can, in a power of two."""
    if not (is_channels_last(result) and known(result.shape[1] >= 4)) or x.shape[2:] == (1, 1):
        height, width = result.shape[2:]
        limit_planes(result, 2)
        at_most(width, whole_blocks(512), "the width of a nearest resize", _is_copied(result, x))
        if type(width) is int:
            rows = 512 >> min(width.bit_length() - 1, 9)
            at_most(height, rows * GRID_YZ, f"the height of a nearest resize to width {width}", _is_copied(result, x))
        else:
            at_most(height, GRID_YZ, "the height of a wide nearest resize", height * width <= 512 * GRID_YZ)


def nearest2d_backward_limits(result: TensorSpec, grad: TensorSpec, *options: Any) -> None:
    if is_channels_last(result) and not known(result.shape[1] < 4):
        for x in (result, grad):
            limit_elements(x, "a channels-last gradient", _is_copied(result, grad))


def nearest3d_limits(result: TensorSpec, *arguments: Any) -> None:
    at_most(product(result.shape[1:]), UINT32_MAX - 511, "the number of elements in a 3-D nearest resize's sample")
    limit_planes(result, 3)


def bilinear_limits(result: TensorSpec, x: TensorSpec, *options: Any) -> None:
    is_copied = _is_copied(result, x)
    if is_channels_last(result) and not known(result.shape[1] < 16):
        if not SINCE_2_14:
            limit_elements(x, "a channels-last input", is_copied)
            at_most(numel(result), whole_blocks(1024), "the number of elements of a channels-last resize", is_copied)
    else:
        at_most(product(result.shape[2:]), whole_blocks(1024), "the number of elements in a channel", is_copied)


def bilinear_backward_limits(result: TensorSpec, grad: TensorSpec, *options: Any) -> None:
    for x in () if SINCE_2_14 else (result, grad):
        at_most(numel(x), INT32_MAX, "the number of elements of a bilinear resize's gradient", _is_copied(result, grad))


def _thread_for_each_point(threads: int, result: TensorSpec, x: TensorSpec, *options: Any) -> None:
    limit_sides(x.shape[2:])
    at_most(product(result.shape[2:]), whole_blocks(threads), "the number of elements in a channel")


def linear1d_backward_limits(result: TensorSpec, grad: TensorSpec, *options: Any) -> None:
    _thread_for_each_point(512, grad, result)


def bicubic_backward_limits(result: TensorSpec, grad: TensorSpec, *options: Any) -> None:
    _thread_for_each_point(1024, grad, result)


def bicubic_limits(result: TensorSpec, x: TensorSpec, *options: Any) -> None:
    _thread_for_each_point(1024, result, x)
    limit_planes(result, 2)


def antialiased_limits(
    reach: int, result: TensorSpec, x: TensorSpec, size: Any, align_corners: bool, *scales: Any
) -> None:
    """A block keeps the filter's weights for 32 columns, and at least one row of partial sums, in shared memory."""
    scales = scales if len(scales) == 2 else scales[0] or (None, None)
    tall, wide = (
        1 + 2 * maximum(_support(reach, old, new, scale, align_corners), reach)
        for old, new, scale in zip(x.shape[2:], result.shape[2:], scales, strict=True)
    )
    reason = "an antialiased resize from {} to {} shrinks too much for the {} bytes of a block's shared memory on CUDA"
    fits = (33 * tall + 32 * wide) * x.dtype.itemsize <= BLOCK_SHARED_MEMORY
    limit(fits, reason, list(x.shape[2:]), list(result.shape[2:]), BLOCK_SHARED_MEMORY)
    limit_planes(result, 2)
    for side, threads in zip(result.shape[2:], (8, 32), strict=True):
        at_most(side, whole_blocks(threads), "a side of an antialiased resize")


def _support(reach: int, old: Size, new: Size, scale: Any, align_corners: bool) -> Size:
    """How many elements of the input lie on either side of one of the result."""
    if align_corners:
        return 0 if new == 1 else ceil_div(reach * (old - 1), maximum(new - 1, 1))
    if isinstance(scale, float) and scale > 0:
        return math.ceil(reach / scale)
    return ceil_div(reach * old, new)


# The limits of each mode of `interpolate`, and of its backward.
_LIMITS: dict[str, tuple[Any, Any]] = {
    "upsample_nearest1d": (nearest1d_limits, nearest1d_backward_limits),
    "_upsample_nearest_exact1d": (nearest1d_limits, nearest1d_backward_limits),
    "upsample_nearest2d": (nearest2d_limits, nearest2d_backward_limits),
    "_upsample_nearest_exact2d": (nearest2d_limits, nearest2d_backward_limits),
    "upsample_nearest3d": (nearest3d_limits, None),
    "_upsample_nearest_exact3d": (nearest3d_limits, None),
    "upsample_linear1d": (partial(_thread_for_each_point, 512), linear1d_backward_limits),
    "upsample_bilinear2d": (bilinear_limits, bilinear_backward_limits),
    "upsample_trilinear3d": (partial(_thread_for_each_point, 512), None),
    "upsample_bicubic2d": (bicubic_limits, bicubic_backward_limits),
    "_upsample_bilinear2d_aa": (partial(antialiased_limits, 1), None),
    "_upsample_bicubic2d_aa": (partial(antialiased_limits, 2), None),
}


for _name, (_forward, _backward) in _LIMITS.items():
    limits(f"{_name} {_name}.vec")(_forward)
    if _backward:
        limits(f"{_name}_backward")(_backward)


describe(
    """
    upsample_nearest1d upsample_nearest2d upsample_nearest3d _upsample_nearest_exact1d _upsample_nearest_exact2d
    _upsample_nearest_exact3d upsample_linear1d upsample_bilinear2d _upsample_bilinear2d_aa upsample_trilinear3d
    upsample_bicubic2d _upsample_bicubic2d_aa
""",
    autocast="float32",
)
describe(
    """
    upsample_linear1d_backward upsample_bilinear2d_backward upsample_trilinear3d_backward
    upsample_bicubic2d_backward _upsample_bilinear2d_aa_backward _upsample_bicubic2d_aa_backward
""",
    is_nondeterministic=True,
)
describe("upsample_nearest2d.* _upsample_nearest_exact2d.*", scratch=copies_to_results_layout("self"))
describe(
    "upsample_nearest2d_backward.* _upsample_nearest_exact2d_backward.* upsample_bilinear2d_backward.*",
    scratch=copies_to_results_layout("grad_output"),
)
describe(
    "upsample_nearest1d.* upsample_nearest3d.* _upsample_nearest_exact1d.* _upsample_nearest_exact3d.*",
    scratch=copies_to_contiguous("self"),
)
describe(
    """
    upsample_bicubic2d_backward.* upsample_linear1d_backward.* upsample_nearest1d_backward.*
    upsample_nearest3d_backward.* _upsample_nearest_exact1d_backward.* _upsample_nearest_exact3d_backward.*
    upsample_trilinear3d_backward.*
""",
    scratch=copies_to_contiguous("grad_output"),
)
