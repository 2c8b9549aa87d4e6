"""Padding. Amounts come in (before, after) pairs from the last dimension backwards, and a negative one crops."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

from meta_kernels.core import (
    COMPLEX,
    FLOAT,
    NUMERIC,
    Scalar,
    Shape,
    Size,
    TensorSpec,
    all_of,
    any_of,
    apply,
    contiguous,
    describe,
    fail,
    guard_layout,
    known,
    limits,
    minimum,
    preserving,
    product,
    require,
    require_fits,
    require_shape,
    rule,
    same_dtype,
    suggested,
    view_of,
)
from meta_kernels.core.kernel_calls import copies_to_contiguous
from meta_kernels.core.kernel_limits import INT32_MAX, at_most
from meta_kernels.core.ordering import dense_strides, is_static, nesting
from meta_kernels.core.target import SINCE_2_14, SINCE_2_15
from meta_kernels.rules.spatial.images import (
    check_image_kernel,
    require_at_least,
    require_length,
    split_filled_image,
    split_image,
)
from meta_kernels.rules.spatial.indices import limit_span

_MODES = ("reflect", "replicate", "circular", "constant")  # in the order of eager's enum


@rule("constant_pad_nd")
def constant_pad_nd(self: TensorSpec, pad: Shape, value: Scalar) -> TensorSpec:
    shape = _padded_shape(self, pad)
    _check_crops(self, pad)
    # A pure crop is a clone of a view, and so keeps any order of dimensions.
    only_crops = all_of([amount <= 0 for amount in pad])
    if not is_static(shape) and _is_in_a_format(self):  # a crop is then laid out like any other result
        if not known(only_crops):
            require_fits(value, self.dtype)
        return suggested(self, shape)
    if not guard_layout(~only_crops):
        return preserving(view_of(self, shape, self.stride))
    require_fits(value, self.dtype)
    return suggested(self, shape)


def edge_pad(dims: int, reflects: bool, self: TensorSpec, padding: Shape) -> TensorSpec:
    shape = _edge_padded_shape(dims, reflects, self, padding)
    check_image_kernel(self, NUMERIC, shape if reflects else self.shape)
    return _laid_out(self, shape)


def edge_pad_backward(
    dims: int, reflects: bool, grad_output: TensorSpec, self: TensorSpec, padding: Shape
) -> TensorSpec:
    require_shape(grad_output, _edge_padded_shape(dims, reflects, self, padding), "grad_output")
    same_dtype(self, grad_output)
    check_image_kernel(self, FLOAT | COMPLEX, self.shape, cpu_skips_empty=True)
    return _laid_out(self, self.shape)


@rule("_pad_circular")
def pad_circular(self: TensorSpec, pad: Shape) -> TensorSpec:
    shape = _padded_shape(self, pad)
    split_image(self, len(pad) // 2)
    _check_crops(self, pad)
    for size, before, after in _sides(self, pad):
        reason = "padding ({}, {}) would wrap more than once around size {}"
        require((before <= size) & (after <= size), reason, before, after, size)
    return contiguous(self, shape)


@rule("pad")
def pad(self: TensorSpec, pad: Shape, mode: str, value: Any) -> TensorSpec:
    if mode == "constant":
        return constant_pad_nd(self, pad, 0.0 if value is None else value)
    if mode not in _MODES:
        fail("mode must be one of {}, but got {!r}", ", ".join(_MODES), mode, like=NotImplementedError)
    _check_pairs(self, pad)
    require(not value, "mode {!r} takes no value", mode)
    dims = len(pad) // 2
    if not (1 <= dims <= 3 and 1 <= self.ndim - dims <= 2):
        reason = "mode {!r} pads 1 to 3 dimensions and leaves 1 or 2, but got {} for rank {}"
        fail(reason, mode, list(pad), self.ndim, like=NotImplementedError)
    if mode == "circular":
        return pad_circular(self, pad)
    return apply(f"{'reflection' if mode == 'reflect' else 'replication'}_pad{dims}d", self, pad)  # type: ignore[no-any-return]


@rule("_pad_enum")
def pad_enum(self: TensorSpec, amounts: Shape, mode: int, value: Any) -> TensorSpec:
    return pad(self, amounts, _MODES[mode] if 0 <= mode < len(_MODES) else str(mode), value)


def _is_in_a_format(x: TensorSpec) -> bool:
    if nesting(x) == tuple(range(x.ndim)):  # row-major, with or without gaps
        return True
    return x.ndim in (4, 5) and x.stride == dense_strides(x.shape, (0, *range(2, x.ndim), 1))


def _check_pairs(x: TensorSpec, pad: Shape) -> None:
    if len(pad) % 2 or len(pad) > 2 * len(x.shape):
        fail("the padding must have a pair for each of at most {} dimensions, but is {}", x.ndim, list(pad))


def _sides(x: TensorSpec, pad: Shape) -> Iterator[tuple[Size, Size, Size]]:
    return zip(x.shape[::-1], pad[::2], pad[1::2], strict=False)


def _padded_shape(x: TensorSpec, pad: Shape) -> Shape:
    _check_pairs(x, pad)
    padded = [size + (before + after) for size, before, after in _sides(x, pad)]
    return (*x.shape[: len(x.shape) - len(padded)], *padded[::-1])


def _check_crops(x: TensorSpec, pad: Shape) -> None:
    for size, before, after in _sides(x, pad):
        if type(before) is int and type(after) is int and before >= 0 and after >= 0:
            continue
        if (cropped := minimum(before, 0) + minimum(after, 0)) != 0:
            require(size + cropped >= 0, "padding ({}, {}) crops more than the size {}", before, after, size)


def _edge_padded_shape(dims: int, reflects: bool, x: TensorSpec, padding: Shape) -> Shape:
    require_length(padding, 2 * dims, "padding")
    split_filled_image(x, dims)
    for size, before, after in _sides(x, padding) if reflects else ():
        reason = "padding ({}, {}) must be less than the size {} that it reflects"
        require((before < size) & (after < size), reason, before, after, size)
    shape = _padded_shape(x, padding)
    require_at_least(shape[-dims:], int(SINCE_2_15 if reflects else SINCE_2_14), "the padded sizes")
    require(any_of([size > 0 for size in shape[-dims:]]), "the padding {} leaves nothing", list(padding))
    return shape


def _laid_out(x: TensorSpec, shape: Shape) -> TensorSpec:
    return contiguous(x, shape) if x.is_cuda else suggested(x, shape)


for _dims in (1, 2, 3):
    for _name, _reflects in ((f"reflection_pad{_dims}d", True), (f"replication_pad{_dims}d", False)):
        rule(_name)(partial(edge_pad, _dims, _reflects))
        rule(f"{_name}_backward")(partial(edge_pad_backward, _dims, _reflects))


@limits("reflection_pad1d reflection_pad2d reflection_pad3d replication_pad2d")
def pad_limits(result: TensorSpec, x: TensorSpec, padding: Shape) -> None:
    limit_span(x, "the input")


@limits("reflection_pad2d")
def reflected_plane_limits(result: TensorSpec, *arguments: Any) -> None:
    if not SINCE_2_15:
        at_most(product(result.shape[-2:]), INT32_MAX, "the number of elements in a padded channel")


@limits("reflection_pad1d_backward")
def pad_backward_limits(result: TensorSpec, grad: TensorSpec, x: TensorSpec, padding: Shape) -> None:
    limit_span(x, "the input")


@limits("reflection_pad3d_backward replication_pad2d_backward replication_pad3d_backward")
def pad_backward_of_both_limits(result: TensorSpec, grad: TensorSpec, x: TensorSpec, padding: Shape) -> None:
    limit_span(x, "the input")
    limit_span(grad, "the gradient")


describe(
    """
    reflection_pad1d_backward reflection_pad3d_backward replication_pad1d_backward replication_pad2d_backward
    replication_pad3d_backward
""",
    is_nondeterministic=True,
)
describe("reflection_pad1d.* reflection_pad2d.*", scratch=copies_to_contiguous("self"))
describe("reflection_pad1d_backward.* reflection_pad2d_backward.*", scratch=copies_to_contiguous("grad_output"))
