"""The `c10d` ops behind `torch.distributed.all_reduce` and its kin, and what every collective sends.

A CUDA tensor is held to NCCL's checks, and a CPU tensor to gloo's. Each op writes to its first argument, and its rule
only checks. The other ranks are taken to make the matching call.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from meta_kernels.core import Shape, TensorSpec, eq, numel, require, require_equal, rule, same_dtype
from meta_kernels.core.errors import UnsupportedOp
from meta_kernels.core.layout import is_contiguous, suggested_format

Tensors = Sequence[TensorSpec]


class Group(str):
    """The name of a process group, with its size and this rank's place in it."""

    size: int
    rank: int
    is_fake: bool

    def __new__(cls, name: str, size: int, rank: int, is_fake: bool) -> Group:
        group = super().__new__(cls, name)
        group.size, group.rank, group.is_fake = size, rank, is_fake
        return group


class Collective(NamedTuple):
    kind: str
    payload: int | None  # the argument that holds the whole of what is exchanged; None if the result does
    writes: bool = True


def _family(namespace: str, table: dict[str, Collective]) -> dict[str, Collective]:
    return {f"{namespace}::{name}": collective for names, collective in table.items() for name in names.split()}


_DIFFERENTIABLE = {
    "all_gather_into_tensor": Collective("all_gather", None),
    "reduce_scatter_tensor": Collective("reduce_scatter", 0),
    "all_to_all_single": Collective("all_to_all", 0),
}
COLLECTIVES = {
    **_family(
        "c10d",
        {
            "allreduce_ allreduce_coalesced_": Collective("all_reduce", 0),
            "allgather_ _allgather_base_ allgather_coalesced_": Collective("all_gather", 0),
            "allgather_into_tensor_coalesced_": Collective("all_gather", 0),
            "reduce_scatter_ _reduce_scatter_base_ reduce_scatter_tensor_coalesced_": Collective("reduce_scatter", 1),
            "alltoall_ alltoall_base_": Collective("all_to_all", 1),
            "broadcast_": Collective("broadcast", 0),
            "reduce_": Collective("reduce", 0),
            "gather_ gather_into_tensor_": Collective("gather", 1),
            "scatter_": Collective("scatter", 0),
            "send": Collective("send", 0, writes=False),
            "recv_ recv_any_source_": Collective("recv", 0),
            "barrier monitored_barrier_": Collective("barrier", None, writes=False),
        },
    ),
    **_family(
        "_c10d_functional",
        {
            **_DIFFERENTIABLE,
            "all_reduce all_reduce_ all_reduce_coalesced all_reduce_coalesced_": Collective("all_reduce", 0),
            "all_gather_into_tensor_coalesced all_gather_into_tensor_out": Collective("all_gather", None),
            "reduce_scatter_tensor_coalesced reduce_scatter_tensor_out": Collective("reduce_scatter", 0),
            "broadcast broadcast_": Collective("broadcast", 0),
            "reduce": Collective("reduce", 0),
            "gather": Collective("gather", 0),
            "scatter": Collective("scatter", None),
            "isend": Collective("send", 0),
            "irecv": Collective("recv", 0),
            "batch_p2p_ops": Collective("send_recv", 3),
        },
    ),
    **_family("_c10d_functional_autograd", _DIFFERENTIABLE),
    "_dtensor::shard_dim_alltoall": Collective("all_to_all", 0),
}


@rule("c10d::allreduce_", "c10d::allreduce_coalesced_")
def all_reduce(tensors: Tensors, group: Any, *options: Any) -> None:
    require(len(tensors) > 0, "the list must hold at least one tensor", like=ValueError)
    same_dtype(*tensors)
    _check_dense(*tensors)


@rule("c10d::broadcast_")
def broadcast(tensors: Tensors, group: Group, root: int, *options: Any) -> None:
    check_rank(root, group)
    _check_dense(*tensors)


@rule("c10d::reduce_")
def reduce(tensors: Tensors, group: Group, reduce_op: Any, root: int, *options: Any) -> None:
    broadcast(tensors, group, root)


@rule("c10d::send", "c10d::recv_")
def send(tensors: Tensors, group: Group, peer: int, tag: int) -> None:
    check_rank(peer, group)
    receive_from_any(tensors, group, tag)


@rule("c10d::recv_any_source_")
def receive_from_any(tensors: Tensors, group: Group, tag: int) -> None:
    for x in tensors:
        require(x.is_cuda or is_contiguous(x), "the tensor must be contiguous")


@rule("c10d::barrier", "c10d::monitored_barrier_")
def barrier(*arguments: Any) -> None:
    pass


@rule("c10d::_allgather_base_")
def all_gather_into_tensor(output: TensorSpec, input: TensorSpec, group: Group, *options: Any) -> None:
    _check_parts(output, input, group, "the output", "the input")


@rule("c10d::_reduce_scatter_base_")
def reduce_scatter_tensor(output: TensorSpec, input: TensorSpec, group: Group, *options: Any) -> None:
    _check_parts(input, output, group, "the input", "the output")


@rule("c10d::allgather_into_tensor_coalesced_")
def all_gather_into_tensors(outputs: Tensors, inputs: Tensors, group: Group, *options: Any) -> None:
    require_equal(len(outputs), len(inputs), "the numbers of outputs and inputs")
    for output, input in zip(outputs, inputs, strict=True):
        all_gather_into_tensor(output, input, group)


@rule("c10d::reduce_scatter_tensor_coalesced_")
def reduce_scatter_tensors(outputs: Tensors, inputs: Tensors, group: Group, *options: Any) -> None:
    require_equal(len(outputs), len(inputs), "the numbers of outputs and inputs")
    for output, input in zip(outputs, inputs, strict=True):
        reduce_scatter_tensor(output, input, group)


@rule("c10d::allgather_")
def all_gather(outputs: Sequence[Tensors], inputs: Tensors, group: Group, *options: Any) -> None:
    for parts, own in zip(outputs, inputs, strict=False):
        _check_list(parts, own, group, may_differ=own.is_cuda)


@rule("c10d::allgather_coalesced_")
def all_gather_coalesced(outputs: Sequence[Tensors], inputs: Tensors, group: Group, *options: Any) -> None:
    for parts in outputs:
        require_equal(len(parts), len(inputs), "the numbers of outputs for a rank and of inputs")
    for at, own in enumerate(inputs):
        _check_list([parts[at] for parts in outputs], own, group)


@rule("c10d::reduce_scatter_")
def reduce_scatter(outputs: Tensors, inputs: Sequence[Tensors], group: Group, *options: Any) -> None:
    for own, parts in zip(outputs, inputs, strict=False):
        _check_list(parts, own, group, may_differ=True)


@rule("c10d::gather_")
def gather(outputs: Sequence[Tensors], inputs: Tensors, group: Group, root: int, *options: Any) -> None:
    check_rank(root, group)
    if root == group.rank:
        require_equal(len(outputs), 1, "the number of lists on the root rank and 1")
        _check_list(outputs[0], inputs[0], group)


@rule("c10d::gather_into_tensor_")
def gather_into_tensor(output: TensorSpec, input: TensorSpec, group: Group, root: int, *options: Any) -> None:
    check_rank(root, group)
    _check_dense(input)
    if root == group.rank:
        same_dtype(output, input)
        require(is_contiguous(output), "the output must be contiguous")
        require_equal(numel(output), numel(input) * group.size, "the elements of the output and of all ranks' inputs")


@rule("c10d::scatter_")
def scatter(outputs: Tensors, inputs: Sequence[Tensors], group: Group, root: int, *options: Any) -> None:
    gather(inputs, outputs, group, root)


@rule("c10d::alltoall_")
def all_to_all(outputs: Tensors, inputs: Tensors, group: Group, *options: Any) -> None:
    require_equal(len(inputs), _size(group), "the number of inputs and the group's size")
    _check_list(outputs, inputs[group.rank], group, may_differ=inputs[0].is_cuda)
    _check_dense(*outputs, *inputs)


@rule("c10d::alltoall_base_")
def all_to_all_single(
    output: TensorSpec, input: TensorSpec, group: Group, output_splits: Shape, input_splits: Shape, *options: Any
) -> None:
    ranks, own = _size(group), []
    for x, splits, name in ((output, output_splits, "output"), (input, input_splits, "input")):
        require(x.ndim > 0, "the {} must have at least one dimension", name, like=IndexError)
        require(is_contiguous(x, suggested_format(x)), "the {} must be contiguous", name, like=ValueError)
        rows = x.shape[0]
        if splits:
            require_equal(len(splits), ranks, f"the number of {name} split sizes and the group's size")
            require_equal(sum(splits), rows, f"the sum of the {name} split sizes and its first size")
        else:
            require(eq(rows % ranks, 0), "the {}'s first size {} does not split among {} ranks", name, rows, ranks)
        row = numel(x.replace(shape=x.shape[1:])) * x.dtype.itemsize
        own.append(row * (splits[group.rank] if splits else rows // ranks))
    require_equal(own[0], own[1], "the bytes that this rank receives from itself and sends to itself")


def _size(group: Any) -> int:
    if not isinstance(group, Group):
        raise UnsupportedOp("only trace answers for this collective, as its result depends on the process group")
    return group.size


def check_rank(rank: int, group: Group, like: type[Exception] = ValueError) -> None:
    require(0 <= rank < _size(group), "rank {} is not in a group of {}", rank, group.size, like=like)


def _check_dense(*tensors: TensorSpec) -> None:
    for x in tensors:
        require(not x.is_cuda or is_contiguous(x, suggested_format(x)), "tensors must be contiguous", like=ValueError)


def _check_parts(whole: TensorSpec, part: TensorSpec, group: Group, whole_name: str, part_name: str) -> None:
    same_dtype(whole, part)
    _check_dense(whole, part)
    ranks = _size(group)
    reason = "{} must have {} times the {} elements of {}, but has {}"
    is_whole = eq(numel(whole), numel(part) * ranks)
    require(is_whole, reason, whole_name, ranks, numel(part), part_name, numel(whole), like=ValueError)
    if not whole.is_cuda:  # gloo joins along the first dimension, and the fake group also stacks
        is_stacked = group.is_fake and whole.ndim == part.ndim + 1
        require(is_stacked or part.ndim > 0, "{} must have at least one dimension", part_name)
        rows, *rest = (1, *part.shape) if is_stacked else part.shape
        _check_shape(whole.shape, (rows * ranks, *rest), f"{whole_name} and {ranks} of {part_name}, joined")


def _check_shape(shape: Shape, expected: Shape, what: str) -> None:
    require_equal(len(shape), len(expected), f"the numbers of dimensions of {what}")
    for size, other in zip(shape, expected, strict=True):
        require_equal(size, other, f"the sizes of {what}")


def _check_list(parts: Tensors, own: TensorSpec, group: Group, *, may_differ: bool = False) -> None:
    """A list with a tensor for each rank. With `may_differ`, only this rank's must be like its own."""
    require_equal(len(parts), _size(group), "the number of tensors in the list and the group's size")
    same_dtype(own, *parts)
    _check_dense(own)
    for part in [parts[group.rank]] if may_differ else parts:
        if own.is_cuda and may_differ:
            require_equal(numel(part), numel(own), "the numbers of elements in this rank's two tensors")
        else:
            _check_shape(part.shape, own.shape, "a tensor in the list and this rank's own")
