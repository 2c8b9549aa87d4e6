"""Kernels that copy an operand into the layout or dtype that they read, or a result out of the one that they write."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from meta_kernels.core.layout import is_plainly_dense, suggested_format
from meta_kernels.core.spec import TensorSpec
from meta_kernels.costs.kernels.calls import Call, model
from symbolic import maximum

# By the arguments that they read in the layout of their first result, which is allocated before.
_IN_RESULTS_LAYOUT = {
    "self": """
        max_pool2d_with_indices max_pool3d_with_indices avg_pool2d avg_pool3d _adaptive_avg_pool2d upsample_nearest2d
        _upsample_nearest_exact2d
    """,
    "self grad_output": """
        max_pool2d_with_indices_backward max_pool3d_with_indices_backward avg_pool2d_backward
        _adaptive_avg_pool2d_backward
    """,
    "grad_output": """
        upsample_nearest2d_backward _upsample_nearest_exact2d_backward upsample_bilinear2d_backward avg_pool3d_backward
    """,
}
# By the arguments that they read contiguous.
_CONTIGUOUS = {
    "self": """
        adaptive_max_pool2d adaptive_max_pool3d reflection_pad1d reflection_pad2d topk _softmax _log_softmax
        upsample_nearest1d upsample_nearest3d _upsample_nearest_exact1d _upsample_nearest_exact3d
    """,
    "grad_output": """
        upsample_bicubic2d_backward upsample_linear1d_backward upsample_nearest1d_backward upsample_nearest3d_backward
        _upsample_nearest_exact1d_backward _upsample_nearest_exact3d_backward upsample_trilinear3d_backward
        reflection_pad1d_backward reflection_pad2d_backward
    """,
    "grad_output self": "adaptive_max_pool2d_backward adaptive_max_pool3d_backward",
}


def _reads(names: list[str], follows_result: bool, call: Call, a: Any) -> None:
    call.results()
    layout = suggested_format(call.outputs[0]) if follows_result else torch.contiguous_format
    for name in names:
        call.contiguous(getattr(a, name), layout)


for _table in (_IN_RESULTS_LAYOUT, _CONTIGUOUS):
    for _names, _ops in _table.items():
        model(_ops)(partial(_reads, _names.split(), _table is _IN_RESULTS_LAYOUT))


@model("_to_copy copy_")
def transfer(call: Call, a: Any) -> None:
    """Only bytes that are laid out alike cross between devices, so the GPU's side may go through a copy."""
    source, result = getattr(a, "src", a.self), call.outputs[0]
    call.results()
    if type(source) is TensorSpec and source.device is not result.device and source.ndim:
        own = source if source.is_cuda else result
        if not is_plainly_dense(own) or (source.dtype is not result.dtype and a.non_blocking and own is result):
            call.temporary(own, source.dtype)


@model("im2col")
def unfold(call: Call, a: Any) -> None:
    call.temporary(a.self)  # the result is first made like the input, and then resized
    call.contiguous(a.self)


@model("col2im")
def fold(call: Call, a: Any) -> None:
    call.result_of_size(0, maximum(a.self.nbytes, call.outputs[0].nbytes))  # made like the input, and then resized
    call.contiguous(a.self)


@model("where")
def where(call: Call, a: Any) -> None:
    for x in (getattr(a, "self", None), getattr(a, "other", None)):
        if type(x) is TensorSpec:
            call.cast(x, call.outputs[0].dtype)


@model("roll")
def roll(call: Call, a: Any) -> None:
    """One dimension at a time."""
    copy = call.contiguous(a.self)
    for _ in a.shifts[1:]:
        earlier, copy = copy, call.temporary(a.self)
        call.free(earlier)


@model("_fft_c2r")
def inverse_real_transform(call: Call, a: Any) -> None:
    """cuFFT overwrites its input."""
    call.results()
    call.temporary(a.self)
    call.note("cuFFT's scratch is not counted: cuFFT picks its size at run time.")
