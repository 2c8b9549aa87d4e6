"""What any call must meet around its rule: its devices and dtype, a storage and a rank that exist, and its limits."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import torch

from meta_kernels.compat import generators
from meta_kernels.core.checks import fail
from meta_kernels.core.dtypes import check_dtype
from meta_kernels.core.info import OpInfo
from meta_kernels.core.kernel_limits import MAX_CUDA_RANK, at_most, refuse_if_deterministic
from meta_kernels.core.registry import Rule
from meta_kernels.core.schema import Signature
from meta_kernels.core.spec import CPU, TensorSpec, storage_span
from meta_kernels.core.variants import Answer

_LARGE = 1 << 58  # no dtype makes fewer elements overflow


def launched(op: Any, signature: Signature, rule: Rule, info: OpInfo, function: Callable[..., Any]) -> Answer:
    """The rule's function, between the checks that apply to this op."""
    generator = signature.names.index("generator") if "generator" in signature.names else None
    has_limits = info.limits or info.max_rank or info.is_nondeterministic
    is_pointwise, dtypes, positions = torch.Tag.pointwise in op.tags, rule.dtypes, signature.tensors

    def checked(values: list[Any]) -> Any:
        first = None
        is_mixed = False
        for at in positions:
            value = values[at]
            for x in value if type(value) is tuple else (value,):
                if type(x) is TensorSpec:
                    if first is None:
                        first = x
                    elif x.device is not first.device:
                        is_mixed = True
        if is_mixed:
            rule.devices(signature.named_tensors(values))
        if dtypes is not None and first is not None:
            check_dtype(first.dtype, first.device, dtypes)
        result = function(*values)
        if type(result) is TensorSpec:
            count = 1
            for size in result.shape:
                if type(size) is int:
                    count *= size
            if count > _LARGE:
                _check_storage(result, count)
            if is_pointwise and len(result.shape) > MAX_CUDA_RANK and result.is_cuda:
                _check_rank(result, values)
        if generator is not None:
            _check_generator(result, values[generator])
        if has_limits and (first is None or first.device is not CPU or is_mixed):
            _check_limits(info, result, values)
        return result

    return checked


def _check_storage(x: TensorSpec, count: int) -> None:
    span = storage_span(x)
    if type(span) is int and max(count, span * x.dtype.itemsize) >= 2**63:
        fail("a tensor of shape {} is too large: its size overflows 64 bits", list(x.shape))


def _check_rank(result: TensorSpec, values: Sequence[Any]) -> None:
    """An elementwise kernel first merges the dimensions that are neighbours in every operand."""
    operands = [x for x in (result, *values) if type(x) is TensorSpec]
    if all(type(n) is int for x in operands for n in (*x.shape, *x.stride)):
        dims = sorted([dim for dim in range(-result.ndim, 0) if result.shape[dim] > 1], key=result.stride.__getitem__)

        def stride(x: TensorSpec, dim: int) -> Any:
            return x.stride[dim] if -dim <= x.ndim and x.shape[dim] > 1 else 0

        breaks = sum(any(stride(x, a) * result.shape[a] != stride(x, b) for x in operands) for a, b in pairwise(dims))
        if breaks >= MAX_CUDA_RANK:
            fail("an elementwise op can have at most {} dimensions on CUDA that do not merge", MAX_CUDA_RANK)


def _check_generator(result: Any, generator: Any) -> None:
    x = result[0] if isinstance(result, (tuple, list)) and result else result
    if generator is not None and type(x) is TensorSpec and 0 not in x.shape:
        kinds = generators.device_of(generator).type, x.device.type
        if kinds in (("cpu", "cuda"), ("cuda", "cpu")):
            fail("a {} generator cannot draw on {}", *kinds)


def _check_limits(info: OpInfo, result: Any, values: Sequence[Any]) -> None:
    tensors = [x for x in values if type(x) is TensorSpec][:2] or [result]
    if any(x.is_cuda for x in tensors) and not any(0 in x.shape for x in tensors):
        if info.is_nondeterministic(*values) if callable(info.is_nondeterministic) else info.is_nondeterministic:
            refuse_if_deterministic()
        if info.max_rank:
            at_most(tensors[0].ndim, info.max_rank, "the rank")
        for state in info.limits:
            state(result, *values)
