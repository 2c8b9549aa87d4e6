"""One rank of a distributed job, with no process started and no socket opened."""

from __future__ import annotations

import contextlib
import fnmatch
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import Replicate
from torch.distributed.tensor.parallel import ColwiseParallel, ParallelStyle, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel

from meta_kernels.compat import distributed as compat
from meta_kernels.compat.patching import Rollback
from meta_kernels.core.errors import UnsupportedOp
from meta_kernels.core.spec import as_device

__all__ = ["STRATEGIES", "fake_world", "shard"]

STRATEGIES = ("fsdp", "ddp", "tp", "fsdp+tp")
# The names in the plans of transformers. With None, every rank keeps the whole module.
_STYLES: dict[str, Callable[[], ParallelStyle | None]] = {
    "colwise": ColwiseParallel,
    "rowwise": RowwiseParallel,
    **dict.fromkeys(("colwise_gather_output", "colwise_rep"), lambda: ColwiseParallel(output_layouts=Replicate())),
    **dict.fromkeys(
        ("rowwise_split_input", "rowwise_rep", "embedding_rowwise"), lambda: RowwiseParallel(input_layouts=Replicate())
    ),
    **dict.fromkeys(("replicate", "replicated_with_grad_allreduce"), lambda: None),
}


@contextlib.contextmanager
def fake_world(world_size: int, rank: int = 0) -> Iterator[None]:
    """Makes this process one rank of `world_size`, on torch's fake process group. The groups end with the block."""
    if type(world_size) is not int or world_size < 1:
        raise ValueError(f"world_size must be a positive int, but got {world_size!r}")
    if type(rank) is not int or not 0 <= rank < world_size:
        raise ValueError(f"rank must be an int from 0 to {world_size - 1}, but got {rank!r}")
    if dist.is_initialized():
        raise RuntimeError("this process has a process group already; a trace can use it, and sends nothing over it")
    rollback = Rollback()
    try:
        compat.end_groups_after(rollback)
        compat.start_fake_group(dist.init_process_group, world_size, rank)
        yield
    finally:
        rollback.run()


def shard(
    model: nn.Module,
    strategy: str,
    *,
    device: Any = None,
    tensor_parallel: int | None = None,
    plan: Mapping[str, ParallelStyle | str] | None = None,
    param_dtype: torch.dtype | None = None,
) -> nn.Module:
    """Shards the model in place over all ranks, and returns the module to call.

    device: where the shards go; by default where the model is. A model on "meta" gets memory only for its shards.
    tensor_parallel: for "fsdp+tp", how many ranks split each layer.
    plan: a style for each module that is split, by its path; by default the model's own `tp_plan`.
    param_dtype: the dtype in which FSDP gathers the parameters and computes.
    """
    if strategy not in STRATEGIES:
        raise ValueError(f"strategy must be one of {', '.join(STRATEGIES)}, but got {strategy!r}")
    if not isinstance(model, nn.Module):
        raise TypeError(f"shard takes a module, but got {type(model).__name__}")
    if not dist.is_initialized():
        raise RuntimeError("shard needs a process group; call it inside meta_kernels.distributed.fake_world(...)")
    if (first := next(model.parameters(), None)) is None:
        raise ValueError("the model has no parameters to shard")
    if param_dtype is not None and "fsdp" not in strategy:
        raise ValueError(f"param_dtype is for FSDP, but the strategy is {strategy!r}")
    shape, is_meta = _mesh_shape(strategy, tensor_parallel), first.is_meta
    styles = _styles(model, plan) if "tp" in shape else {}
    where = as_device(device if device is not None else "cpu" if is_meta else first.device)
    if where.type == "cuda" and not compat.can_reach_cuda():
        raise RuntimeError("with no GPU, a model can be sharded for CUDA only inside the function that is traced")
    mesh = init_device_mesh(where.type, tuple(shape.values()), mesh_dim_names=tuple(shape))
    for path, style in styles.items():
        parallelize_module(model, mesh["tp"], {path: style}, src_data_rank=None)
    if "fsdp" in shape:
        policy = MixedPrecisionPolicy(param_dtype, None if param_dtype is None else first.dtype)
        del first  # or its whole tensor would outlive the sharding
        for unit in (*_blocks(model), model):
            fully_shard(unit, mesh=mesh["fsdp"], mp_policy=policy)
    if is_meta:
        _materialize(model, where)
    elif "fsdp" not in shape:
        model.to(where)
    return DistributedDataParallel(model) if strategy == "ddp" else model


def _materialize(model: nn.Module, device: torch.device) -> None:
    """`to_empty` gives each holder of a tied parameter one of its own."""
    first_names: dict[int, str] = {}
    ties = {name: first_names.setdefault(id(x), name) for name, x in model.named_parameters(remove_duplicate=False)}
    ties = {name: first for name, first in ties.items() if name != first}
    holders = {name: (model.get_submodule(name.rpartition(".")[0]), name.rpartition(".")[2]) for name in ties}
    for module, name in holders.values():
        setattr(module, name, None)
    model.to_empty(device=device)
    for name, first in ties.items():
        setattr(*holders[name], model.get_parameter(first))


def _mesh_shape(strategy: str, tensor_parallel: int | None) -> dict[str, int]:
    ranks = dist.get_world_size()
    if strategy != "fsdp+tp":
        if tensor_parallel not in (None, ranks if strategy == "tp" else 1):
            raise ValueError(f'tensor_parallel={tensor_parallel} on {ranks} ranks needs the strategy "fsdp+tp"')
        return {strategy: ranks}
    if type(tensor_parallel) is not int or tensor_parallel < 1 or ranks % tensor_parallel:
        raise ValueError(f'"fsdp+tp" needs a tensor_parallel that divides {ranks} ranks, but got {tensor_parallel!r}')
    return {"fsdp": ranks // tensor_parallel, "tp": tensor_parallel}


def _styles(model: nn.Module, plan: Mapping[str, ParallelStyle | str] | None) -> dict[str, ParallelStyle]:
    is_given = plan is not None
    if not (plan := plan if is_given else getattr(model, "tp_plan", None)):
        raise ValueError(f"{type(model).__name__} has no tp_plan, so tensor parallelism needs `plan`")
    styles, names = {}, [name for name, _ in model.named_modules()]
    for path, style in plan.items():
        if is_given and not fnmatch.filter(names, path):
            raise ValueError(f"the plan's path {path!r} names no module of {type(model).__name__}")
        if isinstance(style, str) and style not in _STYLES:
            raise UnsupportedOp(f"the plan's style {style!r}, for {path}, is not one of {', '.join(_STYLES)}")
        if made := _STYLES[style]() if isinstance(style, str) else style:
            styles[path] = made
    return styles


def _blocks(module: nn.Module) -> Iterator[nn.Module]:
    """The units of FSDP below the root: the members of the outermost lists of layers."""
    is_list = isinstance(module, (nn.ModuleList, nn.Sequential))
    for child in module.children():
        if is_list and type(child).forward is not nn.Module.forward:
            if next(child.parameters(), None) is not None:
                yield child
        else:
            yield from _blocks(child)
