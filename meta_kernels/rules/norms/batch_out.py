"""Batch norm's `out=` forms, which resize their outputs in their own way."""

from __future__ import annotations

from typing import Any

from meta_kernels.core import Out, TensorSpec, contiguous, rule, write_out
from meta_kernels.rules.norms.batch import Maybe, Three, native_batch_norm


@rule("native_batch_norm.out", "_native_batch_norm_legit.out")
def native_batch_norm_out(
    input: TensorSpec,
    weight: Maybe,
    bias: Maybe,
    running_mean: Maybe,
    running_var: Maybe,
    training: bool,
    momentum: float,
    eps: float,
    out: TensorSpec,
    save_mean: TensorSpec,
    save_invstd: TensorSpec,
) -> Three:
    output, mean, invstd = native_batch_norm(input, weight, bias, running_mean, running_var, training, momentum, eps)
    if input.is_cuda:  # its elementwise kernels cast as they write
        policy = Out("any" if not training else "same")
        return write_out(out, output), write_out(save_mean, mean, policy), write_out(save_invstd, invstd, policy)
    out = write_out(out, contiguous(output))
    if not training:
        return out, save_mean, save_invstd
    return out, write_out(save_mean, mean), write_out(save_invstd, invstd)


@rule("_native_batch_norm_legit.no_stats_out")
def batch_norm_no_stats_out(input: TensorSpec, weight: Maybe, bias: Maybe, *arguments: Any) -> Three:
    return native_batch_norm_out(input, weight, bias, None, None, *arguments)


@rule("_batch_norm_with_update.out")
def batch_norm_with_update_out(
    input: TensorSpec,
    weight: Maybe,
    bias: Maybe,
    running_mean: TensorSpec,
    running_var: TensorSpec,
    momentum: float,
    eps: float,
    out: TensorSpec,
    save_mean: TensorSpec,
    save_invstd: TensorSpec,
    reserve: TensorSpec,
) -> tuple[TensorSpec, ...]:
    parameters = (weight, bias, running_mean, running_var)
    return *native_batch_norm_out(input, *parameters, True, momentum, eps, out, save_mean, save_invstd), reserve
