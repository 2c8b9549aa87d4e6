"""Ops that work along a dimension: sorts, scans, softmax, norms and losses."""

from __future__ import annotations

from typing import Any

from meta_kernels.core import (
    Shape,
    Size,
    TensorSpec,
    broadcast_shapes,
    contiguous_strides,
    current_target,
    eq,
    negate,
    numel,
    product,
    wrap_dim,
)
from meta_kernels.core.dtypes import INDEX
from meta_kernels.core.limits import GRID_YZ, INT32_MAX, UINT32_MAX, at_most, limits, whole_blocks
from meta_kernels.core.target import SINCE_2_14, SINCE_2_16
from meta_kernels.rules.reductions.common import size_along

_MAX_MODE = 2  # of an embedding bag


def _sorted(count: Size, what: str) -> None:
    at_most(count, INT32_MAX, f"{what}, which the kernel sorts,")


@limits("" if SINCE_2_16 else "sort")
def sort(result: Any, x: TensorSpec, dim: int, *options: Any) -> None:
    at_most(size_along(x, dim), INT32_MAX, "the size of the dimension that is sorted")


@limits("kthvalue" if SINCE_2_16 else "kthvalue sort.stable")
def sort_by_third(result: Any, x: TensorSpec, second: Any, dim: int, *options: Any) -> None:
    sort(result, x, dim)


@limits("_unique _unique2" if SINCE_2_16 else "_unique _unique2 median nanmedian")
def sort_all(result: Any, x: TensorSpec, *options: Any) -> None:
    _sorted(numel(x), "the number of elements")


@limits("unique_consecutive")
def unique_consecutive(result: Any, x: TensorSpec, inverse: bool, counts: bool, dim: int | None) -> None:
    at_most(numel(x) if dim is None else size_along(x, dim), INT32_MAX, "the number of items that are compared")


@limits("isin.Tensor_Tensor")
def isin(result: TensorSpec, elements: TensorSpec, tests: TensorSpec, *options: Any) -> None:
    """It sorts once there are 10 * elements ** 0.145 test elements, which at the limit is 226."""
    _sorted(numel(tests), "the number of test elements")
    at_most(numel(elements), INT32_MAX, "the number of elements, beside many test elements,", numel(tests) < 225)


@limits("searchsorted.Tensor searchsorted.Scalar")
def searchsorted(result: TensorSpec, sequence: TensorSpec, x: Any, out_int32: bool, *options: Any) -> None:
    if out_int32:
        at_most(sequence.shape[-1], INT32_MAX - 1, "the length of a sequence that is searched with out_int32")


@limits("bucketize.Tensor bucketize.Scalar")
def bucketize(result: TensorSpec, x: Any, boundaries: TensorSpec, out_int32: bool, right: bool) -> None:
    searchsorted(result, boundaries, x, out_int32)


@limits("" if SINCE_2_16 else "multinomial")
def multinomial(result: TensorSpec, x: TensorSpec, *options: Any) -> None:
    at_most(x.shape[-1], 1 << 24, "the number of categories")


@limits("embedding_renorm embedding_dense_backward")
def sort_indices(result: TensorSpec, x: TensorSpec, indices: TensorSpec, *options: Any) -> None:
    _sorted(numel(indices), "the number of indices")


@limits("embedding_dense_backward")
def embedding_backward(result: TensorSpec, grad: TensorSpec, indices: TensorSpec, *options: Any) -> None:
    is_sorted = options[2] or numel(indices) > 3072
    at_most(result.shape[1], whole_blocks(32), "the width of an embedding", unless=negate(is_sorted))


@limits("_embedding_bag_backward _embedding_bag_dense_backward")
def bag_backward(result: TensorSpec, grad: TensorSpec, indices: TensorSpec, *options: Any) -> None:
    mode = options[6 if len(options) == 10 else 5]
    if mode != _MAX_MODE:
        sort_indices(result, grad, indices)
        at_most(result.shape[1], whole_blocks(32), "the width of an embedding bag")


@limits("index_put index_put_ _index_put_impl _index_put_impl_ _unsafe_index_put")
def index_put(result: TensorSpec, x: TensorSpec, indices: Any, values: Any, accumulate: bool, *options: Any) -> None:
    if accumulate or current_target().switches.determinism:
        shapes = [index.shape for index in indices if index is not None and index.dtype in INDEX]
        _sorted(product(broadcast_shapes((), *shapes)), "the number of indices")


@limits("_unsafe_masked_index_put_accumulate")
def masked_index_put(result: TensorSpec, x: TensorSpec, mask: TensorSpec, indices: Any, values: TensorSpec) -> None:
    index_put(result, x, indices, values, True)


@limits("cumsum cumsum_ cumprod cumprod_ logcumsumexp _logcumsumexp cummax cummin")
def scan(result: Any, x: TensorSpec, dim: int, *options: Any) -> None:
    """Only the kernel for an outer dimension has any. A sum or product of a single row is not given to it."""
    dim = wrap_dim(dim, x.ndim)
    if dim < x.ndim - 1:
        before, after = product(x.shape[:dim]), product(x.shape[dim + 1 :])
        at_most(after, INT32_MAX, "the number of elements after the dimension that is scanned")
        at_most(before, UINT32_MAX, "the number of rows before the dimension that is scanned")
        is_one_row = type(result) is TensorSpec and eq(before * after, 1)
        at_most(x.shape[dim], UINT32_MAX, "the size of an outer dimension that is scanned", unless=is_one_row)


@limits("softmax.int log_softmax.int softmax.int_out log_softmax.int_out _softmax _log_softmax _safe_softmax")
def softmax(result: TensorSpec, x: TensorSpec, dim: int, *options: Any) -> None:
    if all(size == 1 for size in x.shape[wrap_dim(dim, x.ndim) + 1 :]):
        at_most(size_along(x, dim), whole_blocks(1024), "the length of softmax's rows")


@limits("_masked_softmax _masked_softmax_backward")
def masked_softmax(result: TensorSpec, x: TensorSpec, *arguments: Any) -> None:
    """The fused kernel takes short rows, up to 256 in a block."""
    if x.ndim:
        softmax(result, x, -1)
        at_most(product(x.shape[:-1]), whole_blocks(256), "the number of masked softmax's rows", x.shape[-1] > 1024)


@limits("cross_entropy_loss")
def cross_entropy(result: TensorSpec, x: TensorSpec, *options: Any) -> None:
    softmax(result, x, min(x.ndim - 1, 1))
    nll_loss(result, x)


@limits("nll_loss_nd")
def nll_loss(result: TensorSpec, x: TensorSpec, *options: Any) -> None:
    if x.ndim > 2 and not result.shape:
        block_for_each_sample(result, x)


@limits("nll_loss2d_forward")
def nll_loss2d(result: Any, x: TensorSpec, target: TensorSpec, weight: Any, reduction: int, ignored: Size) -> None:
    if reduction:
        block_for_each_sample(result, x)


@limits("nll_loss2d_backward")
def nll_loss2d_backward(result: TensorSpec, grad: TensorSpec, *arguments: Any) -> None:
    nll_loss2d(result, *arguments[:5])


@limits("multi_margin_loss multilabel_margin_loss_forward")
def block_for_each_sample(result: Any, x: TensorSpec, *options: Any) -> None:
    if x.ndim > 1:
        at_most(x.shape[0], INT32_MAX, "the batch size of this loss")


@limits("multi_margin_loss_backward multilabel_margin_loss_backward")
def margin_backward(result: TensorSpec, *arguments: Any) -> None:
    block_for_each_sample(result, result)


@limits("layer_norm native_layer_norm _fused_rms_norm")
def layer_norm(result: Any, x: TensorSpec, normalized_shape: Shape, *options: Any) -> None:
    at_most(product(x.shape[: -len(normalized_shape)]), INT32_MAX, "the number of rows that are normalised")


@limits("rms_norm")
def rms_norm(result: TensorSpec, x: TensorSpec, normalized_shape: Shape, weight: Any, eps: Any) -> None:
    is_fused = not x.dtype.is_complex and (weight is None or weight.dtype is x.dtype)
    if is_fused and result.stride == contiguous_strides(result.shape):
        layer_norm(result, x, normalized_shape)


@limits("native_layer_norm_backward _fused_rms_norm_backward")
def layer_norm_backward(result: Any, grad: TensorSpec, x: TensorSpec, normalized_shape: Shape, *options: Any) -> None:
    layer_norm(result, x, normalized_shape)
    at_most(product(normalized_shape), INT32_MAX, "the length of the rows that are normalised")
    if len(normalized_shape) > 1 and any(gradient is not None for gradient in result[1:]) and not SINCE_2_14:
        # Its kernel for many short rows returns gradients of the last size alone, which autograd refuses.
        is_long = product(normalized_shape) // 32 >= current_target().processors // 2
        rows = product(x.shape[: -len(normalized_shape)])
        at_most(rows, 65_536, "the number of short rows of several dimensions, in this backward,", unless=is_long)


@limits("group_norm")
def group_norm(result: Any, x: TensorSpec, groups: int, *options: Any) -> None:
    at_most(x.shape[0] * groups, INT32_MAX, "the number of groups in a batch")


@limits("native_group_norm")
def native_group_norm(result: Any, *arguments: Any) -> None:
    at_most(numel(result[1]), INT32_MAX, "the number of groups in a batch")


@limits("native_group_norm_backward")
def group_norm_backward(result: Any, *arguments: Any) -> None:
    batch, channels, area, groups, (for_input, *_) = arguments[5:]
    at_most(batch * (groups if area == 1 else channels), INT32_MAX, "the number of channels in a batch")
    if for_input:
        at_most(groups, GRID_YZ, "the number of groups, in group norm's backward,")


@limits("batch_norm_stats batch_norm_backward_reduce batch_norm_backward_elemt native_batch_norm_backward")
def batch_norm(result: Any, x: TensorSpec, *arguments: Any) -> None:
    at_most(x.shape[1], whole_blocks(512), "the number of batch norm's channels")


@limits("_weight_norm_interface")
def weight_norm(result: Any, v: TensorSpec, g: TensorSpec, dim: int) -> None:
    at_most(v.shape[dim], whole_blocks(16) if dim else INT32_MAX, "the number of norms")


@limits("_weight_norm_interface_backward")
def weight_norm_backward(result: Any, grad: TensorSpec, v: TensorSpec, g: TensorSpec, norms: Any, dim: int) -> None:
    weight_norm(result, v, g, dim)


@limits("batch_norm native_batch_norm")
def batch_norm_rows(result: Any, x: TensorSpec, *arguments: Any) -> None:
    if x.ndim == 2:
        at_most(x.shape[0], whole_blocks(8192), "the number of batch norm's rows", unless=numel(x) >= INT32_MAX)
