"""Programs of one rank, for a group of any size that divides 4. Each function builds one that takes [B, S, 8]."""

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import _functional_collectives as functional
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor import parallel as tp
from torch.nn import functional as F
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

PROGRAMS = {}


def program(build):
    PROGRAMS[build.__name__] = build
    return build


def mesh(device="cpu"):
    return dist.init_device_mesh(device, (dist.get_world_size(),))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up, self.down = nn.LayerNorm(8), nn.Linear(8, 16), nn.Linear(16, 8)

    def forward(self, x):
        return x + self.down(F.gelu(self.up(self.norm(x))))


def stack():
    return nn.Sequential(Block(), Block(), nn.Linear(8, 7))


def training(model, steps=2, **options):
    optimizer = torch.optim.AdamW(model.parameters(), **options)

    def step(x):
        for _ in range(steps):
            optimizer.zero_grad()
            (result := model(x)).float().sum().backward()
            optimizer.step()
        return result, [(p, p.grad, optimizer.state[p].get("exp_avg")) for p in model.parameters()]

    return step


@program
def collectives():
    def exchange(x):
        ranks, x = dist.get_world_size(), x.clone()
        dist.all_reduce(x, async_op=True).wait()
        dist.broadcast(x, 1)
        dist.barrier()
        parts, whole = [torch.empty_like(x) for _ in range(ranks)], x.new_empty(ranks * x.shape[0], *x.shape[1:])
        dist.all_gather(parts, x)
        dist.all_gather_into_tensor(whole, x)
        dist.reduce_scatter_tensor(x, whole)
        dist.all_to_all_single(torch.empty_like(whole), whole)
        return torch.cat(parts, 1), whole

    return exchange


@program
def functional_collectives():
    def exchange(x):
        whole = functional.all_gather_tensor(x, 2, dist.group.WORLD)
        return (
            whole * 2,
            functional.all_reduce(x, "sum", dist.group.WORLD).wait(),
            functional.reduce_scatter_tensor(x, "sum", 2, dist.group.WORLD),
        )

    return exchange


@program
def redistribution():
    ranks = mesh()

    def move(x):
        rows = DTensor.from_local(x, ranks, [Shard(0)])
        uneven = distribute_tensor(x, ranks, [Shard(1)])
        partial = DTensor.from_local(x, ranks, [Partial()])
        return (
            rows.redistribute(ranks, [Shard(2)]),
            uneven,
            uneven.full_tensor(),
            partial.redistribute(ranks, [Shard(1)]),
        )

    return move


@program
def sharded_ops():
    ranks = mesh()
    weight = distribute_tensor(torch.ones(8, 12), ranks, [Shard(1)])

    def compute(x):
        rows = DTensor.from_local(x, ranks, [Shard(0)])
        return (
            rows.sum(0),
            rows.softmax(0),
            rows.transpose(1, 2).contiguous().flatten(1),
            torch.cat([rows, rows], 1),
            rows @ weight,
        )

    return compute


@program
def tensor_parallel():
    plan = {"up": tp.ColwiseParallel(), "down": tp.RowwiseParallel()}
    return training(tp.parallelize_module(Block(), mesh(), plan), foreach=False)


@program
def sequence_parallel():
    plan = {
        "norm": tp.SequenceParallel(),
        "up": tp.ColwiseParallel(input_layouts=Shard(1)),
        "down": tp.RowwiseParallel(output_layouts=Shard(1)),
    }
    return training(tp.parallelize_module(Block(), mesh(), plan), foreach=True)


@program
def parallel_loss():
    model = nn.Sequential(nn.Embedding(12, 8), nn.Linear(8, 12))
    plan = {"0": tp.RowwiseParallel(input_layouts=Replicate()), "1": tp.ColwiseParallel(use_local_output=False)}
    tp.parallelize_module(model, mesh(), plan)

    def step(x):
        tokens = x.new_ones(x.shape[:2], dtype=torch.long)
        with tp.loss_parallel():
            (loss := F.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())).backward()
        return loss, model[0].weight.grad, model[1].weight.grad

    return step


def sharded(model, ranks, **options):
    for unit in (model[0], model[1], model):
        fully_shard(unit, mesh=ranks, **options)
    return model


@program
def fsdp():
    return training(sharded(stack(), mesh()))


@program
def fsdp_in_half():
    model = sharded(stack(), mesh(), mp_policy=MixedPrecisionPolicy(torch.bfloat16, torch.float32))

    def step(x):
        for is_last in (False, True):
            model.set_requires_gradient_sync(is_last)
            model(x).sum().backward()
        return nn.utils.clip_grad_norm_(model.parameters(), 1.0), model[2].bias.grad, model.state_dict()

    return step


@program
def fsdp_with_checkpoints():
    model = stack()
    for block in model[:2]:
        block.forward = lambda x, forward=block.forward: checkpoint(forward, x, use_reentrant=False)
    return training(sharded(model, mesh()), fused=True)


@program
def fsdp_in_the_program():
    return lambda x: training(sharded(stack(), mesh()))(x)


@program
def fsdp_and_tensor_parallel():
    ranks, model = dist.init_device_mesh("cpu", (dist.get_world_size() // 2, 2), mesh_dim_names=("dp", "tp")), stack()
    tp.parallelize_module(model, ranks["tp"], {"*.up": tp.ColwiseParallel(), "*.down": tp.RowwiseParallel()})
    return training(sharded(model, ranks["dp"]))


@program
def hybrid_sharding():
    ranks = dist.init_device_mesh("cpu", (2, dist.get_world_size() // 2), mesh_dim_names=("replicas", "shards"))
    return training(sharded(stack(), ranks))


@program
def ddp():
    return training(DistributedDataParallel(stack(), bucket_cap_mb=0.0005), steps=3)


@program
def ddp_in_the_program():
    def step(x):
        model = DistributedDataParallel(
            nn.Sequential(nn.Flatten(0, 1), nn.BatchNorm1d(8), stack()), gradient_as_bucket_view=True
        )
        with model.no_sync():
            model(x).sum().backward()
        return training(model)(x)

    return step


@program
def ddp_with_a_hook_and_unused_parameters():
    inner = stack()
    inner[0].spare = nn.Linear(2, 2)
    model = DistributedDataParallel(inner, find_unused_parameters=True)
    model.register_comm_hook(None, default_hooks.fp16_compress_hook)
    return training(model)
