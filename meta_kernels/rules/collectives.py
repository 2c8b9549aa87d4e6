"""The functional collectives of `torch.distributed`.

A rule sees a group's name and not the group, so it checks what every backend needs. It trusts `group_size`, and
knows nothing of the other ranks' tensors, of the dtypes that one backend lacks, or of a backend's `config`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from meta_kernels.core import (
    Aliasing,
    Shape,
    Size,
    TensorSpec,
    any_device,
    contiguous,
    describe,
    eq,
    numel,
    require,
    require_equal,
    require_sizes,
    rule,
    same_dtype,
)
from meta_kernels.rules.process_groups import Group, check_rank

_REDUCTIONS = ("sum", "avg", "product", "min", "max", "band", "bor", "bxor")


def _op(name: str) -> str:
    return f"_c10d_functional::{name}"


def _with_autograd(name: str) -> tuple[str, str]:
    return _op(name), f"_c10d_functional_autograd::{name}"


@rule(_op("wait_tensor"), _op("_wrap_tensor_autograd"))
def wait_tensor(tensor: TensorSpec) -> TensorSpec:
    return tensor


@rule(_op("wait_tensors"), devices=any_device)
def wait_tensors(tensors: Sequence[TensorSpec]) -> list[TensorSpec]:
    require(len(tensors) > 0, "the list must hold at least one tensor")
    return list(tensors)


@rule(_op("all_reduce_"))
def all_reduce_(input: TensorSpec, reduce_op: Any, group_name: Any, *config: Any) -> TensorSpec:
    name = _check_reduction(reduce_op)
    is_defined = not input.dtype.is_complex or name in ("sum", "avg", "premul_sum")
    require(is_defined, "reduce_op {!r} is not defined for complex tensors", name)
    return input


@rule(_op("all_reduce"))
def all_reduce(input: TensorSpec, reduce_op: Any, group_name: Any, *config: Any) -> TensorSpec:
    return contiguous(all_reduce_(input, reduce_op, group_name))


@rule(_op("all_reduce_coalesced_"))
def all_reduce_coalesced_(
    inputs: Sequence[TensorSpec], reduce_op: Any, group_name: Any, *config: Any
) -> list[TensorSpec]:
    _check_reduction(reduce_op)
    same_dtype(*_non_empty(inputs))
    return list(inputs)


@rule(_op("all_reduce_coalesced"))
def all_reduce_coalesced(
    inputs: Sequence[TensorSpec], reduce_op: Any, group_name: Any, *config: Any
) -> list[TensorSpec]:
    return list(map(contiguous, all_reduce_coalesced_(inputs, reduce_op, group_name)))


@rule(_op("broadcast_"))
def broadcast_(input: TensorSpec, src: int, group_name: Any) -> TensorSpec:
    require(src >= 0, "src must be a rank, but is {}", src)
    return input


@rule(_op("broadcast"))
def broadcast(input: TensorSpec, src: int, group_name: Any) -> TensorSpec:
    return contiguous(broadcast_(input, src, group_name))


@rule(_op("reduce"))
def reduce(input: TensorSpec, dst: int, reduce_op: Any, group_name: Any) -> TensorSpec:
    if isinstance(group_name, Group):
        check_rank(dst, group_name, RuntimeError)
    return broadcast(all_reduce_(input, reduce_op, group_name), dst, group_name)


@rule(_op("gather"))
def gather(input: TensorSpec, dst: int, group: Group) -> TensorSpec:
    check_rank(dst, group, RuntimeError)
    require(input.is_cuda or group.is_fake or dst != group.rank or input.ndim > 0, "gloo cannot gather a 0-dim tensor")
    return all_gather(input, group.size, group)


@rule(_op("scatter"))
def scatter(input: TensorSpec, src: int, group: Group) -> TensorSpec:
    check_rank(src, group, RuntimeError)
    return reduce_scatter(input, "sum", group.size, group)


@rule(*_with_autograd("all_gather_into_tensor"))
def all_gather(input: TensorSpec, group_size: int, group_name: Any, *config: Any) -> TensorSpec:
    _check_group_size(group_size)
    rows, *rest = input.shape or (1,)
    return contiguous(input, (rows * group_size, *rest))


@rule(_op("all_gather_into_tensor_coalesced"))
def all_gather_coalesced(
    inputs: Sequence[TensorSpec], group_size: int, group_name: Any, *config: Any
) -> list[TensorSpec]:
    return [all_gather(x, group_size, group_name) for x in _non_empty(inputs)]


@rule(_op("all_gather_into_tensor_out"))
def all_gather_out(input: TensorSpec, group_size: int, group_name: Any, *config: Any, out: TensorSpec) -> TensorSpec:
    return _filled(out, all_gather(input, group_size, group_name))


@rule(*_with_autograd("reduce_scatter_tensor"))
def reduce_scatter(input: TensorSpec, reduce_op: str, group_size: int, group_name: Any, *config: Any) -> TensorSpec:
    _check_reduction(reduce_op)
    _check_group_size(group_size)
    rows, rest = _rows(input)
    reason = "the input's first size {} must be a multiple of the group size {}"
    require(eq(rows % group_size, 0), reason, rows, group_size)
    return contiguous(input, (rows // group_size, *rest))


@rule(_op("reduce_scatter_tensor_coalesced"))
def reduce_scatter_coalesced(
    inputs: Sequence[TensorSpec], reduce_op: str, group_size: int, group_name: Any, *config: Any
) -> list[TensorSpec]:
    return [reduce_scatter(x, reduce_op, group_size, group_name) for x in _non_empty(inputs)]


@rule(_op("reduce_scatter_tensor_out"))
def reduce_scatter_out(
    input: TensorSpec, reduce_op: str, group_size: int, group_name: Any, out: TensorSpec
) -> TensorSpec:
    return _filled(out, reduce_scatter(input, reduce_op, group_size, group_name))


@rule(*_with_autograd("all_to_all_single"))
def all_to_all_single(
    input: TensorSpec, output_split_sizes: Shape, input_split_sizes: Shape, group_name: Any, *config: Any
) -> TensorSpec:
    """No input split sizes mean equal parts. The result has as many rows as its split sizes add up to."""
    rows, rest = _rows(input)
    require_sizes((*output_split_sizes, *input_split_sizes))
    if input_split_sizes:
        require_equal(sum(input_split_sizes), rows, "the sum of input_split_sizes and the input's first size")
    if not output_split_sizes:
        require(eq(numel(input), 0), "output_split_sizes must have a size for each rank")
    elif input_split_sizes:
        require_equal(len(output_split_sizes), len(input_split_sizes), "the numbers of output and input split sizes")
    else:
        ranks = len(output_split_sizes)
        require(eq(rows % ranks, 0), "the input's first size {} does not split equally among {} ranks", rows, ranks)
    return contiguous(input, (sum(output_split_sizes), *rest))


def _rows(input: TensorSpec) -> tuple[Size, Shape]:
    require(input.ndim > 0, "the input must have at least one dimension")
    return input.shape[0], input.shape[1:]


def _filled(out: TensorSpec, result: TensorSpec) -> TensorSpec:
    """`out` is a buffer of any shape, and is never resized."""
    same_dtype(result, out)
    require_equal(numel(out), numel(result), "the numbers of elements in out and in the result")
    return out


def _non_empty(inputs: Sequence[TensorSpec]) -> Sequence[TensorSpec]:
    require(len(inputs) > 0, "inputs must hold at least one tensor", like=NotImplementedError)
    return inputs


def _check_reduction(reduce_op: Any) -> str:
    """Returns its name. Some schemas also take a `ReduceOp`, or the member of an enum that it holds."""
    if isinstance(reduce_op, (torch.distributed.ReduceOp, torch.distributed.ReduceOp.RedOpType)):
        member: Any = getattr(reduce_op, "op", reduce_op)
        return str(member.name).lower()
    require(reduce_op in _REDUCTIONS, "reduce_op must be one of {}, but is {!r}", _REDUCTIONS, reduce_op)
    return str(reduce_op)


def _check_group_size(group_size: int) -> None:
    require(group_size > 0, "group_size must be positive, but is {}", group_size)


describe(_op("wait_tensor"), _op("_wrap_tensor_autograd"), aliasing=Aliasing.VIEW)
describe(_op("wait_tensors"), aliasing=Aliasing.EACH)
