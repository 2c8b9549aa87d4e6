"""Histograms and bin counts."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import torch

from meta_kernels.core import (
    FLOAT,
    FLOAT32_64,
    INTEGER,
    NO_KERNEL,
    ByDevice,
    Out,
    Scalar,
    Size,
    TensorSpec,
    apply,
    contiguous,
    describe,
    eq,
    known,
    maximum,
    numel,
    require,
    require_equal,
    require_shape,
    require_sizes,
    rule,
    same_dtype,
    sizes,
    unknown_size,
    uses,
    write_out,
)
from meta_kernels.core.kernel_limits import MAX_CUDA_RANK
from meta_kernels.core.operands import Arguments, Use
from meta_kernels.core.target import SINCE_2_15
from meta_kernels.rules.common import check_kernel
from meta_kernels.rules.reductions.common import Pair, size_along

HISTOGRAM = ByDevice(cpu=FLOAT, cuda=NO_KERNEL)

Range = Sequence[float] | None  # the lowest and highest edge of each dimension in turn


@rule("bincount", dtypes=INTEGER)
def bincount(self: TensorSpec, weights: TensorSpec | None, minlength: Size) -> TensorSpec:
    require(minlength >= 0, "minlength cannot be negative, but is {}", minlength)
    (count,) = sizes(self, 1)
    if known(eq(count, 0)) or (weights is not None and eq(count, 0)):
        return contiguous(self, (minlength,), torch.int64)
    dtype = torch.int64
    if weights is not None:
        require_shape(weights, (count,), "weights")
        dtype = torch.float32 if weights.dtype is torch.float32 else torch.float64
    limit = torch.iinfo(self.dtype).max + 1 if self.dtype.itemsize <= 2 else None
    low = int(known(count > 0))
    if isinstance(minlength, int):
        return contiguous(self, (unknown_size(limit and max(limit, minlength), max(low, minlength)),), dtype)
    return contiguous(self, (maximum(unknown_size(limit, low), minlength),), dtype)


@rule("histc", dtypes=ByDevice(cpu=FLOAT, cuda=INTEGER | FLOAT32_64))
def histc(self: TensorSpec, bins: Size, low: Scalar, high: Scalar) -> TensorSpec:
    _require_bins((bins,))
    if isinstance(low, (int, float)) and isinstance(high, (int, float)) and low != high:  # else the data's range
        _require_range(low, high)
    return contiguous(self, (bins,))


@rule("histc.out")
def histc_out(self: TensorSpec, bins: Size, low: Scalar, high: Scalar, out: TensorSpec) -> TensorSpec:
    policy = Out("any" if self.is_cuda and not SINCE_2_15 else "same")
    return write_out(out, apply("histc", self, bins, low, high), policy)


@rule("histogram.bin_ct", dtypes=HISTOGRAM)
def histogram(self: TensorSpec, bins: Size, ends: Range, weight: TensorSpec | None, density: bool) -> Pair:
    points, weight = _as_points(self, weight)
    return from_bin_counts(points, (bins,), ends, weight, density), contiguous(self, (bins + 1,))


@rule("histogram.bins_tensor", dtypes=HISTOGRAM)
def histogram_with_edges(self: TensorSpec, bins: TensorSpec, weight: TensorSpec | None, density: bool) -> Pair:
    points, weight = _as_points(self, weight)
    return from_bin_edges(points, (bins,), weight, density), contiguous(bins)


@rule("_histogramdd_bin_edges", dtypes=HISTOGRAM)
def bin_edges(
    self: TensorSpec, bins: Sequence[Size], ends: Range, weight: TensorSpec | None, density: bool
) -> list[TensorSpec]:
    _require_points(self, len(bins))
    require_sizes([count + 1 for count in bins])
    if ends is None:  # the data's own range, which the kernel cannot find in half precision
        check_kernel(self, FLOAT32_64)
    else:
        require(len(ends) == 2 * len(bins), "range must have {} numbers, but has {}", 2 * len(bins), len(ends))
        for low, high in zip(ends[::2], ends[1::2], strict=True):
            _require_range(low, high)
    return [contiguous(self, (count + 1,)) for count in bins]


@rule("_histogramdd_from_bin_cts", dtypes=HISTOGRAM)
def from_bin_counts(
    self: TensorSpec, bins: Sequence[Size], ends: Range, weight: TensorSpec | None, density: bool
) -> TensorSpec:
    return from_bin_edges(self, bin_edges(self, bins, ends, weight, density), weight, density)


@rule("_histogramdd_from_bin_tensors", dtypes=HISTOGRAM)
def from_bin_edges(
    self: TensorSpec, bins: Sequence[TensorSpec], weight: TensorSpec | None, density: bool
) -> TensorSpec:
    _require_points(self, len(bins))
    same_dtype(self, weight, *bins)
    if weight is not None:
        require_shape(contiguous(weight, weight.shape or (1,)), self.shape[:-1], "weight")
    counts = [sizes(edges, 1, "each tensor of edges")[0] - 1 for edges in bins]
    _require_bins(counts)
    return contiguous(self, counts)


@rule("histogramdd.int_bins", dtypes=HISTOGRAM)
def histogram_of_points(
    self: TensorSpec, bins: Size, ends: Range, weight: TensorSpec | None, density: bool
) -> tuple[TensorSpec, list[TensorSpec]]:
    """Its composite pins the number of points, where only the number of coordinates matters."""
    counts = [bins] * int(size_along(self, -1))
    return from_bin_counts(self, counts, ends, weight, density), bin_edges(self, counts, ends, weight, density)


def _as_points(x: TensorSpec, weight: TensorSpec | None) -> tuple[TensorSpec, TensorSpec | None]:
    """Each element as a point with one coordinate, and its weight."""
    return contiguous(x, (numel(x), 1)), weight and contiguous(weight, (numel(weight),))


def _require_points(x: TensorSpec, coordinates: int) -> None:
    require(x.ndim >= 2, "the input must have rank 2 or more, but has rank {}", x.ndim)
    require_equal(x.shape[-1], coordinates, "the input's last size and the length of bins")


def _require_bins(counts: Sequence[Size]) -> None:
    for count in counts:
        require(count > 0, "there must be at least one bin, but there are {}", count)


def _require_range(low: float, high: float) -> None:
    require(-math.inf < low <= high < math.inf, "the range must be finite and rising, but is [{}, {}]", low, high)


@uses("bincount.*")
def bincount_uses(named: Arguments) -> Iterator[Use]:
    yield Use(named["self"], None, what="value")


describe("histc", max_rank=MAX_CUDA_RANK - 1)
describe("bincount", is_nondeterministic=lambda x, weights, *_: weights is not None)
describe("histc histc.out", is_nondeterministic=lambda x, *_: x.dtype in FLOAT)
