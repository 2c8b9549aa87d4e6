import sys

import pytest
import torch
import torch.distributed as dist
from torch import nn
from transformers import AutoModelForCausalLM, LlamaConfig

from meta_kernels import UnsupportedOp, trace
from meta_kernels.distributed import fake_world, shard
from symbolic import dims
from tests.device.distributed.programs import Block, stack
from tests.harness import T, i64

B, S = dims("B S")


def test_a_fake_world_puts_everything_back():
    hook = sys.excepthook
    with pytest.raises(KeyError), fake_world(8, rank=5):
        assert (dist.get_rank(), dist.get_world_size(), dist.get_backend()) == (5, 8, "fake")
        raise KeyError
    assert not dist.is_initialized() and sys.excepthook is hook


@pytest.mark.parametrize("arguments", [(0,), ("4",), (4, 4), (4, -1)])
def test_a_bad_world(arguments):
    with pytest.raises(ValueError, match="must be"), fake_world(*arguments):
        pass


def test_a_world_does_not_replace_a_group():
    with fake_world(2):
        with pytest.raises(RuntimeError, match="already"), fake_world(4):
            pass
        assert dist.get_world_size() == 2


def state_of(model):
    modules = [(type(x), set(vars(x)), len(x._forward_hooks), len(x._forward_pre_hooks)) for x in model.modules()]
    return modules, [(id(x), x.shape, x.grad) for x in model.parameters()]


@pytest.mark.parametrize(
    ("strategy", "rows", "kinds"),
    [
        ("fsdp", 32, {"all_gather", "reduce_scatter"}),
        ("ddp", 128, {"broadcast", "all_reduce"}),
        ("tp", 32, {"all_gather", "all_reduce"}),
        ("fsdp+tp", 32, {"all_gather", "all_reduce", "reduce_scatter"}),
    ],
)
def test_a_trace_shards_the_callers_model_and_leaves_it_whole(strategy, rows, kinds):
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4, "vocab_size": 96}
    model = AutoModelForCausalLM.from_config(LlamaConfig(num_hidden_layers=1, **sizes))
    before = state_of(model)

    def step(tokens):
        sharded = shard(model, strategy, device="cuda", tensor_parallel=2 if "+" in strategy else None)
        sharded(tokens, labels=tokens).loss.backward()
        return model.model.layers[0].mlp.up_proj.weight.grad

    with fake_world(4):
        report = trace(step, T(B, S, dtype=i64, device="cuda"))
    local = report.outputs if strategy == "ddp" else report.outputs.inner["_local_tensor"]
    assert (local.shape, local.stride, local.is_cuda) == ((rows, 64), (64, 1), True)
    assert {each.kind for each in report.collectives} == kinds
    assert state_of(model) == before


def test_a_model_on_meta_takes_memory_only_for_its_shards():
    def build():
        with torch.device("meta"):
            model = nn.Sequential(*[nn.Linear(1024, 1024, bias=False) for _ in range(4)])
        return shard(model, "fsdp", device="cuda")[0].weight

    with fake_world(1024):  # more ranks than a trace keeps the values of unasked
        report = trace(build)
    assert report.outputs.inner["_local_tensor"] == T(1, 1024, device="cuda")
    assert report.memory().peak == 4 * 1024 * 4


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"strategy": "zero"}, ValueError, "strategy must be one of"),
        ({"strategy": "tp"}, ValueError, "has no tp_plan"),
        ({"strategy": "tp", "plan": {"up": "sideways"}}, UnsupportedOp, "sideways"),
        ({"strategy": "tp", "plan": {"upp": "colwise"}}, ValueError, "names no module"),
        ({"strategy": "fsdp+tp", "tensor_parallel": 3}, ValueError, "divides 4 ranks"),
        ({"strategy": "fsdp", "tensor_parallel": 2}, ValueError, "needs the strategy"),
        ({"strategy": "ddp", "param_dtype": torch.half}, ValueError, "is for FSDP"),
    ],
)
def test_bad_sharding_leaves_the_model_alone(options, error, words):
    model = Block()
    before = state_of(model)
    with fake_world(4), pytest.raises(error, match=words):
        shard(model, **options)
    assert state_of(model) == before


def test_sharding_needs_a_group():
    with pytest.raises(RuntimeError, match="fake_world"):
        shard(stack(), "fsdp")


def test_sharding_a_model_without_weights_keeps_its_ties():
    with torch.device("meta"):
        model = torch.nn.Sequential(torch.nn.Embedding(10, 4), torch.nn.Linear(4, 10, bias=False))
    model[1].weight = model[0].weight
    with fake_world(2):
        shard(model, "ddp")
    assert model[1].weight is model[0].weight and not model[0].weight.is_meta
