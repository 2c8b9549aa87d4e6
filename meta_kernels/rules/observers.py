"""The fused observer and fake quantiser of quantisation-aware training. All its tensors are ordinary ones."""

from __future__ import annotations

from typing import Any

import torch

from meta_kernels.core import (
    FLOAT,
    TensorSpec,
    contiguous,
    numel,
    preserving,
    require,
    require_equal,
    rule,
)


@rule("_fused_moving_avg_obs_fq_helper", dtypes=FLOAT)
def observe_and_fake_quantize(
    self: TensorSpec,
    observer_on: TensorSpec,
    fake_quant_on: TensorSpec,
    running_min: TensorSpec,
    running_max: TensorSpec,
    scale: TensorSpec,
    zero_point: TensorSpec,
    averaging_const: float,
    quant_min: int,
    quant_max: int,
    ch_axis: int,
    per_row_fake_quant: bool,
    symmetric_quant: bool,
) -> tuple[TensorSpec, TensorSpec]:
    """What eager checks only while a flag's value is 1 is left unchecked."""
    require(ch_axis < len(self.shape), "ch_axis {} is out of range for rank {}", ch_axis, len(self.shape))
    if per_row_fake_quant and not self.is_cuda:
        require(ch_axis == 0, "per-row quantisation needs a ch_axis of 0, but it is {}", ch_axis)
    for name, flag in (("observer_on", observer_on), ("fake_quant_on", fake_quant_on)):
        require_equal(numel(flag), 1, f"the size of {name} and 1")
    return preserving(self), preserving(self, torch.bool)


@rule("_fused_moving_avg_obs_fq_helper_functional", dtypes=FLOAT)
def observe_and_fake_quantize_functional(self: TensorSpec, *arguments: Any) -> tuple[TensorSpec, ...]:
    results = observe_and_fake_quantize(self, *arguments)
    statistics, ch_axis, per_row = arguments[2:6], arguments[9], arguments[10]
    if per_row and 0 in statistics[0].shape:  # the first call sizes them
        return *results, *[contiguous(x, (self.shape[ch_axis],)) for x in statistics]
    return *results, *map(preserving, statistics)
