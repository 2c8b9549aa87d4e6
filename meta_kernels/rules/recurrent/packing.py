"""Packed sequences. Their sizes depend on the values of the lengths, which stay on the CPU."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import torch

from meta_kernels.core import (
    CPU,
    Scalar,
    Shape,
    Size,
    TensorSpec,
    contiguous,
    dense,
    numel,
    require,
    require_dtype,
    require_equal,
    require_fits,
    require_sizes,
    rule,
    same_device,
    sizes,
    unknown_size,
    uses,
)
from meta_kernels.core.devices import Named
from meta_kernels.core.operands import Arguments, Use


def counts_apart(tensors: Sequence[Named]) -> None:
    """A device policy that leaves out the lengths or batch sizes."""
    same_device([named for named in tensors if named[0] not in ("lengths", "batch_sizes")])


def check_counts(counts: TensorSpec, name: str) -> Size:
    require(counts.device is CPU, "{} must be on the CPU, but is on {}", name, counts.device)
    require_dtype(counts, torch.int64, name)
    return sizes(counts, 1, name)[0]


@rule("_pack_padded_sequence", devices=counts_apart)
def pack_padded_sequence(input: TensorSpec, lengths: TensorSpec, batch_first: bool) -> tuple[TensorSpec, TensorSpec]:
    require(numel(input) > 0, "an empty tensor cannot be packed")
    require(len(input.shape) >= 2, "the input needs a time and a batch dimension", like=IndexError)
    length, batch = input.shape[1::-1] if batch_first else input.shape[:2]
    require_equal(check_counts(lengths, "lengths"), batch, "the number of lengths and the batch size")
    longest = unknown_size(length, 1)
    tokens = longest if batch == 1 else unknown_size(length * batch, batch if isinstance(batch, int) else 1)
    return contiguous(input, (tokens, *input.shape[2:])), contiguous(lengths, (longest,))


@rule("_pack_padded_sequence_backward", devices=counts_apart)
def pack_padded_sequence_backward(
    grad: TensorSpec, input_size: Shape, batch_sizes: TensorSpec, batch_first: bool
) -> TensorSpec:
    check_counts(batch_sizes, "batch_sizes")
    require(len(input_size) >= 2, "input_size needs a time and a batch dimension, but is {}", input_size)
    require_sizes(input_size)
    return _time_major(grad, input_size, batch_first)


@rule("_pad_packed_sequence", devices=counts_apart)
def pad_packed_sequence(
    data: TensorSpec, batch_sizes: TensorSpec, batch_first: bool, padding_value: Scalar, total_length: Size
) -> tuple[TensorSpec, TensorSpec]:
    length = check_counts(batch_sizes, "batch_sizes")
    require(length > 0, "batch_sizes cannot be empty")
    require(len(data.shape) > 0, "data cannot be 0-dim")
    require_fits(padding_value, data.dtype, "padding_value")
    if total_length > 0:
        require(total_length >= length, "total_length {} is below the longest length, {}", total_length, length)
        length = total_length
    batch = unknown_size(data.shape[0], 1)
    shape = (*((batch, length) if batch_first else (length, batch)), *data.shape[1:])
    return _time_major(data, shape, batch_first), contiguous(batch_sizes, (batch,))


def _time_major(like: TensorSpec, shape: Shape, batch_first: bool) -> TensorSpec:
    return dense(like, shape, (1, 0, *range(2, len(shape)))) if batch_first else contiguous(like, shape)


@uses("_pack_padded_sequence.*")
def packed_uses(named: Arguments) -> Iterator[Use]:
    yield Use(named["lengths"], None, 1, what="length")
