"""The fused attention kernels."""

from __future__ import annotations

from typing import Any

from meta_kernels.core.checks import ceil_div, known, product
from meta_kernels.core.reshaping import permuted
from meta_kernels.core.spec import TensorSpec
from meta_kernels.costs.kernels.calls import Call, at_least, model, rounded_up
from meta_kernels.costs.kernels.reductions import HALVES
from symbolic import Size, maximum, minimum

_LARGE_SHARED_MEMORY = 160 * 1024
_SPLIT_BLOCKS = 200  # the efficient kernel splits keys among blocks until there are this many


def _by_token(x: TensorSpec) -> TensorSpec:
    """The kernels read (batch, length, heads, width)."""
    return permuted(x, (0, 2, 1, 3))


@model("_scaled_dot_product_flash_attention_backward")
def flash_backward(call: Call, a: Any) -> None:
    batch, heads, length, width = a.query.shape
    call.contiguous(_by_token(a.grad_out))
    call.contiguous(_by_token(a.out))
    call.results()
    rows = batch * heads * rounded_up(length, 128)
    call.scratch(4 * rows)
    call.scratch(4 * rows * rounded_up(width, 32 if known(width <= 128) else 64))  # the query's gradient, in float32
    if a.key.shape[1] != heads:
        for _ in "kv":
            call.temporary(a.key.replace(shape=(batch, heads, *a.key.shape[2:])))


@model("_scaled_dot_product_efficient_attention")
def efficient(call: Call, a: Any) -> None:
    call.results()
    if a.query.dtype in HALVES:
        call.scratch(at_least(a.value.shape[-1], 129) * 4 * call.outputs[0].numel())


@model("_scaled_dot_product_efficient_attention_backward")
def efficient_backward(call: Call, a: Any) -> None:
    (batch, heads, length, width), (*_, keys, value_width) = a.query.shape, a.value.shape
    gradient = call.packed(_by_token(a.grad_out_))
    call.results(0, 1, 2)
    call.result_of_size(3, batch * heads * length * rounded_up(keys, 16) * a.query.dtype.itemsize)
    is_half, widest = a.query.dtype in HALVES, maximum(width, value_width)
    if not is_half:  # each row's sum of output times gradient
        terms, sums = call.temporary(gradient), call.scratch(4 * batch * heads * length)
        call.scratch(4 * batch * heads * length)
        call.free(terms, sums)
    else:
        call.scratch(4 * batch * heads * length)
    rows, columns = _tile(call, widest, is_half)
    workspace = ceil_div(length, rows) * ceil_div(width, columns) * (4 * rows * columns + 16)
    if is_half and not known(widest <= columns):  # the gradients of keys and values do not fit in registers
        splits = minimum(ceil_div(keys, columns), maximum(_SPLIT_BLOCKS // (batch * heads), 1))
        workspace += 4 * splits * columns * (rounded_up(width, rows) + rounded_up(value_width, rows))
    call.scratch(batch * heads * workspace)


def _tile(call: Call, width: Size, is_half: bool) -> tuple[int, int]:
    """The queries and keys that a block of the efficient kernel's backward takes."""
    if known(width <= 64):
        return 64, 64
    if call.target.shared_memory < _LARGE_SHARED_MEMORY:
        return 64, 64
    return (128, 128) if is_half and known(width <= 128) else (128, 64)


@model("_scaled_dot_product_cudnn_attention")
def cudnn(call: Call, a: Any) -> None:
    call.results()
    call.briefly(256)


@model("_scaled_dot_product_cudnn_attention_backward")
def cudnn_backward(call: Call, a: Any) -> None:
    """The workspace holds the query's gradient and a sum for each row in float32, and every head's key gradients."""
    call.results()
    if a.grad_out.stride != a.out.stride:
        call.temporary(a.grad_out)
    batch, heads, _, width = a.query.shape
    workspace = 256 + 4 * product(a.query.shape[:3]) * (width + 1)
    if a.key.shape[1] != heads:
        workspace += batch * heads * a.key.shape[2] * (width + a.value.shape[3]) * a.key.dtype.itemsize
    call.scratch(workspace)
