"""Batch norm and instance norm, and eager's choice between cuDNN and its own kernels."""

from __future__ import annotations

from typing import Any, TypeAlias

import torch

from meta_kernels.core import (
    COMPLEX,
    FLOAT,
    FLOAT32_64,
    NO_KERNEL,
    ByDevice,
    Size,
    TensorSpec,
    Truth,
    apply,
    check_dtype,
    contiguous,
    contiguous_strides,
    current_target,
    describe,
    fail,
    guard_layout,
    in_format,
    is_contiguous,
    known,
    limits,
    negate,
    numel,
    preserving,
    require,
    require_dtype,
    require_equal,
    require_shape,
    rule,
    same_dtype,
    scratch,
    sizes,
    suggested,
    suggested_format,
    to_accumulator,
    unknown_size,
)
from meta_kernels.core.kernel_calls import KernelCall
from meta_kernels.core.kernel_limits import INT32_MAX, at_most, whole_blocks
from meta_kernels.rules.common import Maybe, has_elements
from meta_kernels.rules.norms.parameters import parameter_dtype

Three: TypeAlias = tuple[TensorSpec, TensorSpec, TensorSpec]
Four: TypeAlias = tuple[TensorSpec, TensorSpec, TensorSpec, TensorSpec]

CUDNN = ByDevice(cpu=NO_KERNEL, cuda=FLOAT32_64 | {torch.float16})
_NAMES = ("weight", "bias", "running_mean", "running_var")
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def uses_cudnn(
    input: TensorSpec, weight: Maybe, bias: Maybe, running_mean: Maybe, running_var: Maybe, training: bool, eps: float
) -> bool:
    """Whether eager hands this batch norm to cuDNN.

    Both kernels lay out the result of a packed input alike, so its symbolic sizes get no guard on cuDNN's limits.
    """
    if not input.is_cuda or weight is None or bias is None or len(input.shape) < 3 or 0 in input.shape:
        return False
    if torch.bfloat16 in (input.dtype, weight.dtype) or not current_target().switches.cudnn:
        return False
    if input.dtype is torch.float16 and weight.dtype is not torch.float32:
        return False
    if (running_mean is None) != (running_var is None) or (running_mean is None and not training) or eps < 0:
        return False
    fits = _fits_cudnn(input, training)
    return not known(negate(fits)) if is_packed(input) else guard_layout(fits)


def _fits_cudnn(input: TensorSpec, training: bool) -> Truth:
    return (input.shape[0] <= (880_801 if training else 65_535)) & (numel(input) < 2**31 - 1)


def runs_on_cudnn(
    input: TensorSpec, weight: Maybe, bias: Maybe, running_mean: Maybe, running_var: Maybe, training: bool, eps: float
) -> bool:
    """`uses_cudnn` with its guard, for an op whose other results tell the kernels apart."""
    is_chosen = uses_cudnn(input, weight, bias, running_mean, running_var, training, eps)
    return is_chosen and guard_layout(_fits_cudnn(input, training))


@rule("batch_norm")
def batch_norm(
    input: TensorSpec,
    weight: Maybe,
    bias: Maybe,
    running_mean: Maybe,
    running_var: Maybe,
    training: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> TensorSpec:
    if 0 in input.shape:
        return _empty_result(input, weight, bias)
    parameters = (weight, bias, running_mean, running_var)
    channels = _check_sizes(input, parameters, training)
    if weight is not None:
        require(channels > 0, "the weight cannot be empty")
    if uses_cudnn(input, *parameters, training, eps):
        _check_cudnn(input, *parameters)
        return suggested(input)
    _check_native(input, parameters, training)
    return _native_output(input, parameters)


@rule("_batch_norm_impl_index")
def batch_norm_impl_index(
    input: TensorSpec,
    weight: Maybe,
    bias: Maybe,
    running_mean: Maybe,
    running_var: Maybe,
    training: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> tuple[TensorSpec, TensorSpec, TensorSpec, TensorSpec, int]:
    parameters = (weight, bias, running_mean, running_var)
    if not guard_layout(has_elements(input.shape)):
        dtype = torch.float64 if input.dtype is torch.float32 and not input.is_cuda else to_accumulator(input.dtype)
        statistic = contiguous(input, (channels_of(input),), dtype)
        return _empty_result(input, weight, bias), statistic, statistic, _no_reserve(input), 0
    if runs_on_cudnn(input, *parameters, training, eps):
        return *_cudnn_results(input, *parameters, training), 1
    return *native_batch_norm(input, *parameters, training, momentum, eps), _no_reserve(input), 0


@rule("instance_norm")
def instance_norm(
    input: TensorSpec,
    weight: Maybe,
    bias: Maybe,
    running_mean: Maybe,
    running_var: Maybe,
    use_input_stats: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> TensorSpec:
    """A batch norm of one sample, whose channels are those of all the samples."""
    channels, batch = channels_of(input), input.shape[0]
    parameters = (weight, bias, running_mean, running_var)
    require(use_input_stats or None not in parameters[2:], "the running statistics are needed without use_input_stats")
    dtype = (weight or input).dtype
    casts_statistics = running_mean is not None and running_mean.dtype is not dtype
    repeated: list[Maybe] = []
    for name, x in zip(_NAMES, parameters, strict=True):
        if x is not None:
            require(len(x.shape) <= 1, "{} must be a vector, but has rank {}", name, len(x.shape))
            if name.startswith("running"):
                x = contiguous(x, None, dtype if casts_statistics else None)
                require_dtype(x, FLOAT | COMPLEX, name)
                if use_input_stats or 0 not in input.shape:
                    require_shape(x, (channels,), name)
            elif 0 not in input.shape:
                require_equal(numel(x), channels, f"the size of {name} and the number of channels")
            x = contiguous(x, (batch * (numel(x) if 0 in input.shape else channels),))
        repeated.append(x)
    weight, bias, running_mean, running_var = repeated
    merged = contiguous(input, (1, batch * channels, *input.shape[2:]))
    output = batch_norm(merged, weight, bias, running_mean, running_var, use_input_stats, momentum, eps, cudnn_enabled)
    return contiguous(output, input.shape)


@rule("native_batch_norm", "_native_batch_norm_legit")
def native_batch_norm(
    input: TensorSpec,
    weight: Maybe,
    bias: Maybe,
    running_mean: Maybe,
    running_var: Maybe,
    training: bool,
    momentum: float,
    eps: float,
) -> Three:
    parameters = (weight, bias, running_mean, running_var)
    channels = _check_sizes(input, parameters, training)
    dtype = _check_native(input, parameters, training)
    if training and not input.is_cuda:
        require(has_elements(input.shape), "the input cannot be empty in training, but has shape {}", input.shape)
    statistic = contiguous(input, (channels if training or input.is_cuda else 0,), dtype)
    return _native_output(input, parameters), statistic, statistic


@rule("_native_batch_norm_legit.no_stats")
def batch_norm_no_stats(
    input: TensorSpec, weight: Maybe, bias: Maybe, training: bool, momentum: float, eps: float
) -> Three:
    return native_batch_norm(input, weight, bias, None, None, training, momentum, eps)


@rule("_native_batch_norm_legit_no_training")
def batch_norm_no_training(
    input: TensorSpec, weight: Maybe, bias: Maybe, running_mean: Maybe, running_var: Maybe, momentum: float, eps: float
) -> Three:
    return native_batch_norm(input, weight, bias, running_mean, running_var, False, momentum, eps)


@rule("_native_batch_norm_legit_functional")
def batch_norm_functional(
    input: TensorSpec,
    weight: Maybe,
    bias: Maybe,
    running_mean: TensorSpec,
    running_var: TensorSpec,
    training: bool,
    momentum: float,
    eps: float,
) -> tuple[TensorSpec, ...]:
    copies = preserving(running_mean), preserving(running_var)
    return *native_batch_norm(input, weight, bias, *copies, training, momentum, eps), *copies


@rule("_batch_norm_with_update")
def batch_norm_with_update(
    input: TensorSpec, weight: Maybe, bias: Maybe, running_mean: Maybe, running_var: Maybe, momentum: float, eps: float
) -> Four:
    parameters = (weight, bias, running_mean, running_var)
    if runs_on_cudnn(input, *parameters, True, eps):
        return cudnn_batch_norm(input, *parameters, True, momentum, eps)
    return *native_batch_norm(input, *parameters, True, momentum, eps), _no_reserve(input)


@rule("_batch_norm_with_update_functional")
def batch_norm_with_update_functional(
    input: TensorSpec,
    weight: Maybe,
    bias: Maybe,
    running_mean: TensorSpec,
    running_var: TensorSpec,
    momentum: float,
    eps: float,
) -> tuple[TensorSpec, ...]:
    copies = preserving(running_mean), preserving(running_var)
    return *batch_norm_with_update(input, weight, bias, *copies, momentum, eps), *copies


@rule("_batch_norm_no_update")
def batch_norm_no_update(
    input: TensorSpec, weight: Maybe, bias: Maybe, running_mean: Maybe, running_var: Maybe, momentum: float, eps: float
) -> Four:
    require(not input.is_cuda, "the op always runs its CPU kernel, but the input is on {}", input.device)
    return *native_batch_norm(input, weight, bias, running_mean, running_var, False, momentum, eps), _no_reserve(input)


@rule("cudnn_batch_norm")
def cudnn_batch_norm(
    input: TensorSpec,
    weight: Maybe,
    bias: Maybe,
    running_mean: Maybe,
    running_var: Maybe,
    training: bool,
    momentum: float,
    eps: float,
) -> Four:
    results = _cudnn_results(input, weight, bias, running_mean, running_var, training)
    require_suggested_format(input)
    for name, x in zip(_NAMES, (weight, bias, running_mean, running_var), strict=True):
        require(x is None or is_contiguous(x), "{} must be contiguous", name)
    return results


def _cudnn_results(
    input: TensorSpec, weight: Maybe, bias: Maybe, running_mean: Maybe, running_var: Maybe, training: bool
) -> Four:
    channels = _check_sizes(input, (weight, bias, running_mean, running_var), training)
    dtype = _check_cudnn(input, weight, bias, running_mean, running_var)
    statistic = contiguous(input, (channels if training else 0,), dtype)
    reserve = contiguous(input, (unknown_size() if training else 0,), torch.uint8)  # cuDNN picks its size
    return suggested(input), statistic, statistic, reserve


def _check_cudnn(input: TensorSpec, weight: Maybe, bias: Maybe, *statistics: Maybe) -> torch.dtype:
    if weight is None or bias is None:
        fail("cuDNN needs a weight and a bias")
    return check_cudnn_operands(input, weight, bias, *statistics)


def check_cudnn_operands(input: TensorSpec, weight: TensorSpec, *others: Maybe) -> torch.dtype:
    """Returns the dtype of the parameters."""
    check_dtype(input.dtype, input.device, CUDNN)
    require(len(input.shape) <= 5, "cuDNN takes an input of rank 2 to 5, but got rank {}", len(input.shape))
    require_dtype(weight, to_accumulator(input.dtype), "weight")
    return same_dtype(weight, *others)


def require_suggested_format(x: TensorSpec, name: str = "the input") -> None:
    reason = "{} must be contiguous or channels-last"
    require(is_contiguous(x, suggested_format(x, x.shape)), reason, name)


def channels_of(input: TensorSpec) -> Size:
    if len(input.shape) < 2:
        fail("the input needs a batch and a channel dimension, but has rank {}", len(input.shape), like=IndexError)
    return input.shape[1]


def check_channels(channels: Size, names: tuple[str, ...], parameters: tuple[Maybe, ...]) -> Size:
    for name, x in zip(names, parameters, strict=True):
        if x is not None and x.shape != (channels,):
            channels = require_equal(numel(x), channels, f"the size of {name} and the number of channels")
    return channels


def _check_sizes(input: TensorSpec, parameters: tuple[Maybe, ...], training: bool) -> Size:
    channels = check_channels(channels_of(input), _NAMES, parameters)
    has_mean, has_var = parameters[2] is not None, parameters[3] is not None
    require(training or (has_mean and has_var), "running_mean and running_var are needed in evaluation mode")
    require(has_mean == has_var, "running_mean and running_var must both be given, or neither", like=ValueError)
    return channels


def _check_native(input: TensorSpec, parameters: tuple[Maybe, ...], training: bool) -> torch.dtype:
    """Returns the dtype of the saved statistics."""
    check_dtype(input.dtype, input.device, FLOAT)
    for at, x in enumerate(parameters):
        if x is not None and len(x.shape) != 1 and (at > 1 or not _reads_flat_parameters(input, parameters)):
            sizes(x, 1, _NAMES[at])
    if not input.is_cuda:
        return parameter_dtype(input, *parameters)
    if is_packed(input):  # the kernel for other layouts casts as it reads
        parameter_dtype(input, *parameters[:2])
    if running := parameters[2 if training else 3]:  # it picks a kernel, and the other is cast
        check_dtype(running.dtype, input.device, FLOAT)
    return to_accumulator(input.dtype)


def _native_output(input: TensorSpec, parameters: tuple[Maybe, ...]) -> TensorSpec:
    if input.is_cuda:
        return preserving(input)
    if input.stride == contiguous_strides(input.shape):
        return contiguous(input)
    return in_format(input, packed_format(input)) if are_contiguous(parameters) else suggested(input)


def packed_format(x: TensorSpec) -> torch.memory_format:
    """The format in which `x` has no gaps, and else the one that it suggests."""
    if len(x.shape) not in _CHANNELS_LAST or known(is_contiguous(x)):
        return torch.contiguous_format
    channels_last = _CHANNELS_LAST[len(x.shape)]
    is_channels_last = is_contiguous(x, channels_last)
    if known(is_channels_last) or suggested_format(x, x.shape) is channels_last:
        return channels_last
    return torch.contiguous_format if guard_layout(negate(is_channels_last) | is_contiguous(x)) else channels_last


def is_packed(x: TensorSpec) -> bool:
    """Contiguous or channels-last, at every size."""
    return known(is_contiguous(x)) or known(is_contiguous(x, _CHANNELS_LAST.get(len(x.shape), torch.channels_last)))


def _reads_flat_parameters(input: TensorSpec, parameters: tuple[Maybe, ...]) -> bool:
    """Whether the kernel reads the weight and the bias through a bare pointer, so that their rank is free."""
    return is_packed(input) and are_contiguous(parameters) and (not input.is_cuda or input.stride[1] == 1)


def are_contiguous(parameters: tuple[Maybe, ...]) -> bool:
    return all(x is None or known(is_contiguous(x)) for x in parameters)


def _empty_result(input: TensorSpec, weight: Maybe, bias: Maybe) -> TensorSpec:
    """Eager checks nothing here, but uses the first weight and bias so that they get gradients."""
    output = preserving(input)
    for op, x in (("mul.Tensor", weight), ("add.Tensor", bias)):
        if x is not None:
            output = apply(op, output, apply("select.int", x, 0, 0))
    return output


def _no_reserve(input: TensorSpec) -> TensorSpec:
    return contiguous(input, (0,), torch.uint8)


@limits("batch_norm native_batch_norm")
def batch_norm_rows_limits(result: Any, x: TensorSpec, *arguments: Any) -> None:
    if x.ndim == 2:
        at_most(x.shape[0], whole_blocks(8192), "the number of batch norm's rows", unless=numel(x) >= INT32_MAX)


@scratch("cudnn_batch_norm.* _batch_norm_with_update.* _batch_norm_no_update.*")
def cudnn_batch_norm_scratch(call: KernelCall, a: Any) -> None:
    call.results(0, 1, 2)
    call.result_of_size(3, 0)  # cuDNN keeps a reserve only for kernels that are fused with an activation


describe("batch_norm cudnn_batch_norm native_batch_norm _batch_norm_impl_index", statistics_flag="training")
describe("instance_norm", statistics_flag="use_input_stats")
