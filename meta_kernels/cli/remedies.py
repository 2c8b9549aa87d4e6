"""The changes that `--fit` tries, best first: those that leave the mathematics alone, and then the smallest."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import nn

from meta_kernels.cli.stepping import layers_of
from meta_kernels.cli.tuning import quantized_bits, weights_dtype
from meta_kernels.core.target import ambient_target

_RANK = "16"
_WORLDS = [1 << power for power in range(1, 11)]
_TRIED_WORLDS = 2
_SHARE_OF_SHARDS = 0.7  # of the memory: a rank needs the rest for gathered layers and activations
_FUSABLE = ("adamw", "adam")


class Remedy(NamedTuple):
    kind: str  # once one of a kind fits, the others are not tried
    flags: dict[str, Any]
    floor: int  # about the bytes that no smaller batch saves; it only spares hopeless traces
    changes: tuple[str, ...] = ()
    costs: tuple[str, ...] = ()
    replicas: int = 1  # the ranks that share the batch


def remedies(model: nn.Module, options: Any, batch: int, room: int, *, takes_floats: bool) -> Iterator[Remedy]:
    """The first is what was asked. Inputs that were given as floats need autocast to meet weights of another dtype."""
    found = (_for_training if options.train else _for_inference)(model, options, room)
    for remedy in sorted(found, key=lambda each: bool(each.changes) or batch % each.replicas > 0):
        flags = {"autocast": remedy.flags.get("dtype") if takes_floats else None} | remedy.flags
        yield remedy._replace(flags={name: value for name, value in flags.items() if value is not None})


def _for_training(model: nn.Module, options: argparse.Namespace, room: int) -> Iterator[Remedy]:
    optimizer = (options.optimizer or "adamw").lower()
    is_adam, dtype, half = optimizer.partition(":")[0] in _FUSABLE, weights_dtype(model), _half()
    ranks = options.world_size if options.shard not in (None, "ddp") else 1
    weights = _bytes(model) // ranks
    trained = sum(x.nbytes for x in model.parameters() if x.requires_grad) // ranks
    floor = weights + trained * (3 if is_adam else 1)
    yield Remedy("none", {}, floor)
    flags: dict[str, Any] = {"optimizer": f"{optimizer}:fused" if optimizer in _FUSABLE else None}
    yield Remedy("exact", flags, floor)
    costs: tuple[str, ...] = ()
    if not options.checkpoint and layers_of(model):
        flags, costs = flags | {"checkpoint": True}, ("the forward pass runs twice",)
        yield Remedy("exact", flags, floor, (), costs)
    if options.world_size is None and not quantized_bits(model):
        for n in [n for n in _WORLDS if floor / n < _SHARE_OF_SHARDS * room][:_TRIED_WORLDS]:
            sharded = flags | {"world_size": n, "shard": "fsdp"}
            yield Remedy("sharding", sharded, floor // n, (), (f"{n} GPUs", *costs), n)
    changes: tuple[str, ...] = ()
    if dtype is torch.float32 and not options.autocast:
        yield Remedy("precision", flags | {"autocast": half}, floor, (f"products are computed in {half}",), costs)
    if is_adam and ranks == 1 and not options.lora:
        small = flags | {"optimizer": f"{optimizer.partition(':')[0]}8bit"}
        state = 2 * trained // (dtype or torch.float32).itemsize
        yield Remedy("precision", small, weights + trained + state, ("the optimizer's moments have 8 bits",), costs)
    if dtype is torch.float32:
        flags, changes, weights = flags | {"dtype": half}, (f"the weights are in {half}",), weights // 2
        if half == "bf16":  # float16 gradients and moments underflow
            yield Remedy("precision", flags, floor // 2, (*changes, "small updates are lost"), costs)
    if not options.lora:
        flags, changes = flags | {"lora": _RANK}, (*changes, f"only adapters of rank {_RANK} are trained")
        yield Remedy("adapters", flags, weights, changes, costs)
    if quantized_bits(model) != 4 and ranks == 1:
        changes = (*changes, "the frozen weights are rounded to 4 bits")
        yield Remedy("adapters", flags | {"quantize": "4bit"}, weights // 4, changes, costs)


def _for_inference(model: nn.Module, options: argparse.Namespace, room: int) -> Iterator[Remedy]:
    ranks = options.world_size if options.shard not in (None, "ddp") else 1
    weights, bits = _bytes(model) // ranks, quantized_bits(model)
    yield Remedy("none", {}, weights)
    yield Remedy("exact", {}, weights)
    if options.world_size is None and not bits and getattr(model, "tp_plan", None):
        for n in [n for n in _WORLDS[:3] if weights / n < _SHARE_OF_SHARDS * room][:_TRIED_WORLDS]:
            yield Remedy("sharding", {"world_size": n, "shard": "tp"}, weights // n, (), (f"{n} GPUs",))
    flags, changes = dict[str, Any](), tuple[str, ...]()
    if weights_dtype(model) is torch.float32:
        flags, changes, weights = {"dtype": _half()}, (f"the weights are in {_half()}",), weights // 2
        yield Remedy("precision", flags, weights, changes)
    for fewer in [n for n in (8, 4) if n < (bits or 16) and ranks == 1]:
        rounded = (*changes, f"the linear layers are rounded to {fewer} bits")
        yield Remedy(f"{fewer} bits", flags | {"quantize": f"{fewer}bit"}, weights * fewer // (bits or 16), rounded)


def _bytes(model: nn.Module) -> int:
    return sum(x.nbytes for x in model.parameters())


def _half() -> str:
    return "bf16" if ambient_target().capability >= (8, 0) else "fp16"
