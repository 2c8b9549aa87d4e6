"""Traces on the fake group, against eager on the same group."""

import copy

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import CPUOffloadPolicy, FullyShardedDataParallel, fully_shard
from torch.distributed.tensor import DTensor, Shard, distribute_tensor
from torch.distributed.tensor.experimental import context_parallel
from torch.nn import functional as F
from torch.nn.parallel import DistributedDataParallel
from torch.testing._internal.distributed.fake_pg import FakeStore

from meta_kernels import ShapeError, UnsupportedOp, trace
from meta_kernels.distributed import fake_world, shard
from meta_kernels.testing import verify
from symbolic import dims
from tests.device.distributed.programs import PROGRAMS, Block, mesh, sharded, stack, training
from tests.device.subclassed import like_eager
from tests.harness import T

B, S = dims("B S")
SIZES = ({"B": 3, "S": 5}, {"B": 1, "S": 1})


@pytest.mark.parametrize("name", ["redistribution", "sequence_parallel"])
def test_the_last_rank_of_four(name):
    with fake_world(4, 3):
        like_eager(PROGRAMS[name](), T(B, S, 8), sizes=({"B": 8, "S": 12}, {"B": 1, "S": 5}))


@pytest.fixture
def world():
    with fake_world(4):
        yield


OPS = {
    "slice of the sharded dimension": lambda x: x[1:],
    "slice of another": lambda x: x[:, :1].squeeze(1),
    "whole slice": lambda x: x[:, 0],
    "mean": lambda x: x.mean(0),
    "product with a number that is read": lambda x: x * x.full_tensor().sum().item(),
    "op that is sharded by its decomposition": lambda x: x.aminmax(dim=-1),
    "copy": copy.deepcopy,
}


@pytest.mark.parametrize("name", OPS)
def test_an_op_on_sharded_rows(world, name):
    ranks = mesh()
    like_eager(lambda x: OPS[name](DTensor.from_local(x, ranks, [Shard(0)])), T(B, S, 8), sizes=SIZES)


@pytest.mark.parametrize("rank", [0, 3])
@pytest.mark.parametrize("dim", [0, None])
def test_argmax_over_a_sharded_symbolic_size(rank, dim):
    with fake_world(4, rank):
        ranks = mesh()
        report = like_eager(lambda x: DTensor.from_local(x, ranks, [Shard(0)]).argmax(dim), T(B, S, 8), sizes=SIZES)
    assert report.outputs.shape == (() if dim is None else (S, 8))


def test_the_cheapest_sharding_changes_with_the_sizes(world):
    ranks = mesh()
    weight = distribute_tensor(torch.ones(64, 64), ranks, [Shard(1)])
    report = like_eager(
        lambda x: DTensor.from_local(x, ranks, [Shard(0)]) @ weight, T(B, 64), sizes=[{"B": 2}, {"B": 99}]
    )
    assert report.at({"B": 2}).placements != report.at({"B": 99}).placements


def test_verdicts_on_tensor_parallel_layers(world):
    layer = nn.Linear(4, 8, bias=False)
    layer.weight = nn.Parameter(distribute_tensor(layer.weight, mesh(), [Shard(0)]))
    assert verify(layer, T(B, 4)).status == "refuted"
    block = shard(Block(), "tp", plan={"up": "colwise", "down": "rowwise"})
    assert verify(block, T(B, 8)).status == "proved"
    assert verify(shard(Block(), "tp", plan={"up": "colwise"}), T(B, 8)).status == "refuted"


def test_the_bytes_of_collectives_are_formulas(world):
    report = trace(PROGRAMS["functional_collectives"](), T(B, S, 8))
    found = [(each.kind, each.ranks, each.nbytes) for each in report.collectives]
    assert found == [("all_gather", 4, 128 * B * S), ("all_reduce", 4, 32 * B * S), ("reduce_scatter", 4, 32 * B * S)]
    assert "all_gather_tensor" in report.collectives[0].origin.code


def test_a_collective_makes_known_values_unknown(world):
    def count():
        dist.all_reduce(total := torch.tensor(2))
        return total.item()

    assert (report := trace(count)).outputs == report.unknowns[0]


def test_split_sizes_stay_symbolic(world):
    def exchange(x):
        dist.all_to_all_single(
            received := x.new_empty(x.shape[0] + 3), x.repeat(4), [x.shape[0], 1, 1, 1], [x.shape[0]] * 4
        )
        return received

    report = trace(exchange, T(B))
    assert (report.outputs, report.guards) == (T(B + 3), ())


def test_nccl_takes_any_shape_but_only_dense_tensors(world):
    trace(dist.all_gather_into_tensor, T(12 * B, device="cuda"), T(B, 3, device="cuda"))
    with pytest.raises(ShapeError, match="contiguous"):
        trace(lambda x: dist.all_reduce(x[:, ::2]), T(3, 4, device="cuda"))


def test_objects(world):
    def gather():
        dist.all_gather_object(found := [None] * 4, 7)
        return found

    assert (report := trace(gather)).outputs == [7] * 4 and report.assumptions
    with pytest.raises(UnsupportedOp, match="another rank"):
        trace(lambda: dist.broadcast_object_list([None], src=1))


@pytest.mark.skipif(torch.__version__ < "2.13", reason="earlier releases take the length as a plain int")
def test_context_parallel_attention(world):
    def attend(x):
        with context_parallel(mesh("cuda"), buffers=[x], buffer_seq_dims=[2], no_restore_buffers={x}):
            F.scaled_dot_product_attention(x.requires_grad_(), x, x, is_causal=True).sum().backward()
        return x.grad

    attention = F.scaled_dot_product_attention
    report = trace(attend, T(B, 2, 8 * S, 64, dtype=torch.bfloat16, device="cuda"))
    assert report.outputs.shape == (B, 2, 2 * S, 64)
    assert report.collectives[0].nbytes == 2 * (B * 2 * 8 * S * 64) * 2  # all ranks' keys and values
    assert F.scaled_dot_product_attention is attention


def test_random_shards_on_a_gpu(world):
    def draw(rows):
        return F.dropout(torch.distributed.tensor.randn(4 * rows, 8, device_mesh=mesh("cuda"), placements=[Shard(0)]))

    report = trace(draw, B)
    assert report.outputs.inner["_local_tensor"] == T(B, 8, device="cuda")
    assert "aten.native_dropout" in {step.origin.op for step in report.steps}


def test_fsdp_goes_on_in_eager_between_traces(world):
    model = sharded(stack(), mesh())
    step = training(model, steps=1)
    step(torch.ones(2, 3, 8))
    assert verify(model, T(B, 7)).status == "refuted"
    like_eager(step, T(B, S, 8), sizes=SIZES)


def test_fsdp_frees_each_layer_after_its_use(world):
    def forward(layers, x):
        with torch.device("meta"):
            model = nn.Sequential(*[nn.Linear(512, 512, bias=False) for _ in range(layers)])
        with torch.no_grad():
            return shard(model, "fsdp", device="cuda")(x)

    few, many = (trace(forward, layers, T(1, 512, device="cuda")).memory().peak for layers in (4, 8))
    assert many - few == 4 * (512 * 512 * 4 // 4)  # only the shards of four more layers


def test_offloading_to_the_cpu(world):
    def step(x):
        return training(sharded(stack(), mesh("cuda"), offload_policy=CPUOffloadPolicy()), steps=1)(x)

    result, ((weight, gradient, _), *_) = trace(step, T(B, 8, device="cuda")).outputs
    assert (result.is_cuda, weight.is_cuda, gradient.is_cuda) == (True, False, False)


def test_ddp_fails_after_a_pass_that_left_a_parameter_out(world):
    model = stack()
    model[0].spare = nn.Linear(2, 2)
    ddp = DistributedDataParallel(model)
    reducer = ddp.reducer
    trace(training(ddp, steps=1), T(B, 8))
    with pytest.raises(ShapeError, match=r"the parameters \S*weight.*find_unused_parameters"):
        trace(training(ddp), T(B, 8))
    assert ddp.reducer is reducer


def test_a_group_that_a_trace_starts_ends_with_it():
    def program(x):
        dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=2)
        dist.all_reduce(x)

    assert verify(program, T(B)).status == "proved"
    assert not dist.is_initialized()


def test_a_trace_starts_no_real_group(tmp_path):
    def program():
        dist.init_process_group("gloo", f"file://{tmp_path}/store", rank=1, world_size=2)
        return dist.get_rank(), dist.get_world_size()

    assert trace(program).outputs == (1, 2)
    assert not dist.is_initialized() and not list(tmp_path.iterdir())


def test_a_group_needs_to_know_its_size(monkeypatch):
    monkeypatch.delenv("WORLD_SIZE", raising=False)
    with pytest.raises(UnsupportedOp, match="fake_world"):
        trace(lambda: dist.init_process_group("nccl"))


def test_a_subgroup_may_name_a_real_backend(world):
    assert trace(lambda: dist.new_group([0, 1], backend="gloo").size()).outputs == 2


def test_fsdp_with_no_mesh_keeps_the_model_on_its_gpu(world):
    assert trace(lambda x: fully_shard(stack().cuda())(x), T(B, 8, device="cuda")).outputs.is_cuda


def test_the_first_fsdp_is_unsupported(world):
    assert verify(lambda x: FullyShardedDataParallel(stack())(x), T(B, 8)).status == "unknown"


def test_gathered_rows_may_be_stacked(world):
    assert verify(lambda x: dist.all_gather_into_tensor(x.new_empty(4, *x.shape), x), T(B, 3)).status == "proved"
    assert verify(lambda x: dist.all_gather_into_tensor(x.new_empty(8, 3), x), T(B, 3)).status == "refuted"
