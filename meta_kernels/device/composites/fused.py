"""Composites whose C++ would here keep other tensors alive than on CUDA, for the same results. See `kernels`."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from meta_kernels.compat.ops import DispatchKey, find, run_kernel
from meta_kernels.core.operators import operator_for
from meta_kernels.device.composites.kernels import KERNELS
from meta_kernels.device.ops.mode import RecordingMode
from meta_kernels.program.marks import Mark
from meta_kernels.rules.norms.layer import uses_fused_rms_norm
from meta_kernels.tensors.sizes import to_torch

_RESIZES = """
    upsample_nearest1d upsample_nearest2d upsample_nearest3d _upsample_nearest_exact1d _upsample_nearest_exact2d
    _upsample_nearest_exact3d upsample_linear1d upsample_bilinear2d upsample_bicubic2d upsample_trilinear3d
    _upsample_bilinear2d_aa _upsample_bicubic2d_aa
"""


def _linear(mode: RecordingMode, x: Any, weight: Any, bias: Any) -> None:
    """It adds the bias in place, unless it sees a subclass or a mode."""
    if bias is not None:
        mode.log.run.mark(Mark.BIAS, bias.memory.storage)


def _softmax(kernel: Any, mode: RecordingMode, x: Any, dim: int, dtype: Any) -> Any:
    """The kernel widens float16 as it reads."""
    is_widened = x.spec.is_cuda and x.dtype is torch.float16 and dtype is torch.float32
    return kernel(x, dim, True) if is_widened else None


def _rms_norm(mode: RecordingMode, x: Any, shape: Any, weight: Any, eps: Any) -> Any:
    """Without a CUDA kernel about, the dispatcher would take the fused op for a composite too."""
    if not mode.deferring_guards(uses_fused_rms_norm, *mode.to_specs([x, weight], []))[0]:
        return None
    return run_kernel(find("aten::_fused_rms_norm"), DispatchKey.Autograd, x, shape, weight, eps)[0]


def _resize(name: str, mode: RecordingMode, x: Any, size: Any, *rest: Any) -> Any:
    """torch would pin the sizes to work out the result's."""
    *options, factors = rest
    if torch.are_deterministic_algorithms_enabled():  # it may then be written out in other ops
        return None
    result = mode.answer(operator_for(find(f"aten::{name}.vec")), (x, size, *rest), {}, [])[2]
    return find(f"aten::{name}")(x, list(map(to_torch, result.shape[2:])), *options, *factors or ())


KERNELS.update(
    {
        "aten::linear": _linear,
        "aten::rms_norm": _rms_norm,
        "aten::softmax.int": partial(_softmax, find("aten::_softmax")),
        "aten::log_softmax.int": partial(_softmax, find("aten::_log_softmax")),
        **{f"aten::{name}.vec": partial(_resize, name) for name in _RESIZES.split()},
    }
)
