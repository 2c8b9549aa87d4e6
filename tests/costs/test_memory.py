"""`report.memory()`, and what `torch.cuda` says of memory during a trace."""

import gc
import json
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn.attention.flex_attention import flex_attention

import meta_kernels
from meta_kernels import ShapeError, TensorSpec, Undecided, UnsupportedOp, propagate, trace
from meta_kernels.core import kernel_calls
from meta_kernels.core.target import SINCE_2_16
from meta_kernels.costs.units import GIB, MIB, parse_bytes
from meta_kernels.distributed import fake_world
from symbolic import Dim, dims, evaluate
from tests.costs import workloads

B, S = dims("B S")
ROW = 1024 * 4


def rows(count=B, device="cuda"):
    return TensorSpec((count, 1024), device=device)


def chain(x):
    return x.sin().cos().exp()


def test_a_tensor_is_freed_when_eager_would_free_it():
    assert trace(chain, rows()).memory().peak == 3 * ROW * B
    assert trace(chain, rows().replace(requires_grad=True)).memory().peak == 4 * ROW * B
    assert trace(lambda x: x.sin_().view(-1)[1:], rows()).memory().peak == ROW * B


def test_the_three_counters():
    usage = trace(lambda x: x[:1, :25].sin(), rows()).memory().at({"B": 300})
    assert (usage.requested, usage.allocated, usage.reserved) == (300 * ROW + 100, 300 * ROW + 512, 22 * MIB)


def test_the_peak_is_explained():
    model = nn.Sequential(nn.Linear(1024, 512, bias=False), nn.Tanh())
    model.unused = nn.Parameter(torch.empty(100))
    model.forward = lambda x: model[1](model[0](x))

    def steps(x):
        optimizer = torch.optim.Adam(model[0].parameters(), fused=True)
        for _ in range(2):
            model(x).sum().backward()
            optimizer.step()

    memory, weight = trace(steps, rows(), device="cuda").memory(), 512 * ROW
    usage = memory.at({"B": 100_000})
    assert (usage.phase, usage.origin.op, usage.origin.module) == ("backward", "aten.tanh_backward", "Sequential.1")
    assert list(usage.by_kind.values())[:3] == [weight + 400, weight, 2 * weight + 4]
    assert sum(usage.by_kind.values()) == usage.requested == sum(held.nbytes for held in usage.tensors)
    assert [held.nbytes for held in usage.tensors[:3]] == [100_000 * ROW, 50_000 * ROW, 50_000 * ROW]
    names = {held.name for held in usage.tensors}
    assert (
        "Sequential.0.weight.exp_avg" in names
        and ("cuBLAS's workspace" in names) == kernel_calls.KEEPS_CUBLAS_WORKSPACE
    )
    assert max(sum(kinds.values()) for _, kinds in memory.timeline({"B": 100_000})) == usage.requested
    assert "the backward pass" in str(usage) and "float32[100000, 1024]" in str(usage)


def test_a_copy_that_a_size_of_one_spares():
    memory = trace(lambda x: x.transpose(0, 1).contiguous(), TensorSpec((B, S, 8), device="cuda")).memory()
    assert [evaluate(memory.peak, {"B": b, "S": s}) for b, s in ((2, 3), (1, 3), (2, 1))] == [384, 96, 64]


def test_off_a_guard_the_program_is_traced_again():
    calls = []

    def either(x):
        calls.append(1)
        return x.sin() if x.shape[0] > 1000 else x.repeat(3, 1)

    memory = trace(either, rows(), hints={"B": 2000}).memory()
    assert [memory.at({"B": b}).requested // ROW for b in (2000, 10, 20)] == [4000, 40, 80]
    assert len(calls) == 2


@pytest.mark.parametrize("expandable_segments", [False, True])
@pytest.mark.parametrize("capacity", [64 * MIB, "1GB", 3e9])
def test_the_largest_size_fits_and_is_near_the_end(capacity, expandable_segments):
    memory = trace(chain, rows()).memory(expandable_segments=expandable_segments)
    size = memory.largest("B", capacity=capacity)
    assert memory.fits({"B": size}, capacity) and not memory.fits({"B": size + size // 30}, capacity)
    assert 0.8 < 3 * ROW * size / parse_bytes(capacity) <= 1


@pytest.mark.parametrize("fineness", [1, 8])
def test_no_size_below_the_largest_runs_out(fineness, monkeypatch):
    """With more sizes than trials, the answer may be lower."""
    monkeypatch.setattr("meta_kernels.costs.memory._TRIALS", [128])
    width = (1 << 16) // fineness

    def fragmenting(x):
        x.new_empty(x.shape[0], width)  # its segment is taken for the next, unless that is larger
        kept = x.new_empty(3 * MIB)
        return kept, x.new_empty(x.shape[0] + 16 * fineness, width), x.new_empty(5 * MIB)

    memory, has_holes = trace(fragmenting, rows()).memory(), False
    for capacity in range(56 * MIB, 80 * MIB, 4 * MIB):
        fitting = [memory.fits({"B": size}, capacity) for size in range(1, 200 * fineness)]
        assert fitting.index(False) * (fineness == 1) <= memory.largest("B", capacity=capacity) <= fitting.index(False)
        has_holes |= any(fitting[fitting.index(False) :])
    assert has_holes


def test_a_program_fits_if_it_recovers():
    def halving(x):
        try:
            return x.repeat(8, 1).sum()
        except torch.OutOfMemoryError:
            return x.repeat(2, 1).sum()

    memory = trace(halving, rows()).memory()
    assert [memory.fits({"B": 64 * MIB // ROW}, n * MIB) for n in (128, 256, 1024)] == [False, True, True]


def test_a_model_that_is_used_by_a_method_counts_whole():
    model = torch.nn.ModuleList([torch.nn.Linear(1024, 1024, bias=False) for _ in range(3)])
    usage = trace(lambda x: model[0](x), rows(1), device="cuda").memory().at()
    assert usage.by_kind["parameters"] == 12 * MIB


@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_compiled_flex_attention_holds_no_scores():
    def peak(attend):
        x = TensorSpec((1, 4, 4096, 16), torch.bfloat16, "cuda", requires_grad=True)
        return trace(lambda x: attend(x, x, x).sum().backward(), x).memory().requested()

    assert peak(torch.compile(flex_attention)) < 8 * MIB
    assert peak(torch.compile(flex_attention, backend="eager")) == peak(flex_attention) > 256 * MIB


def test_what_is_needed_is_the_least_capacity():
    memory, sizes = trace(chain, rows()).memory(), {"B": 50_000}
    for capacity in ("100MB", "80GB"):
        needed = memory.needed(sizes, capacity)
        assert memory.fits(sizes, needed) and not memory.fits(sizes, 0.99 * needed)


def test_an_option_that_is_not_followed_gives_no_fit(monkeypatch):
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", "backend:cudaMallocAsync,pinned_use_background_threads:True")
    memory = trace(chain, rows()).memory()
    assert not memory.fits({"B": 10**8}) and memory.warnings[0].endswith("not followed: backend.")
    with pytest.raises(UnsupportedOp, match="backend"):
        memory.fits({"B": 1})
    with pytest.raises(UnsupportedOp, match="backend"), meta_kernels.virtual_gpu():
        torch.ones(4, device="cuda")


def test_the_size_of_cublas_workspace_follows_the_environment(monkeypatch):
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8:16:2")
    assert trace(lambda x: x @ x, rows(1024)).memory().requested() == 40 * MIB + 32 * 1024


def test_a_cycle_keeps_its_tensor_until_the_program_collects():
    def leak(x, collects):
        for _ in range(100):
            cycle = [x.sin(), *[[] for _ in range(100)]]
            cycle.append(cycle)
            del cycle
            if collects:
                gc.collect(0)

    assert [trace(leak, rows(1), collects).memory().requested() // ROW for collects in (False, True)] == [101, 2]


def test_nccl_gets_room():
    alone = trace(chain, rows()).memory().capacity
    with fake_world(8):
        assert trace(torch.distributed.all_reduce, rows()).memory().capacity == alone - GIB
        assert trace(chain, rows()).memory().capacity == alone


@pytest.mark.parametrize("steps", [1, 2])
def test_one_step_of_an_optimizer_is_not_the_steady_state(steps):
    def train(x):
        optimizer = torch.optim.Adam((layer := torch.nn.Linear(1024, 8, device="cuda")).parameters())
        for _ in range(steps):
            layer(x).sum().backward()
            optimizer.step()

    assert bool(trace(train, rows()).memory().warnings) == (steps == 1)


def test_the_largest_size_is_one_at_which_the_program_runs():
    def largest(fn, dim=B, capacity=GIB):
        return trace(fn, rows(dim)).memory().largest(dim, capacity=capacity)

    assert largest(lambda x: x.view(7, -1, 1024).sin()) % 7 == 0
    assert largest(lambda x: x + torch.empty(500, 1024, device="cuda")[: x.shape[0]]) == 500
    assert largest(chain, Dim("B", max=1000, multiple_of=64)) == 960
    assert largest(chain, Dim("B", min=900)) == pytest.approx(largest(chain), rel=0.001)
    assert largest(chain, Dim("B", min=900), capacity=4 * MIB) == largest(chain, capacity=1000) == 0


def test_the_default_capacity_is_the_targets():
    with meta_kernels.target("T4") as gpu:
        memory = trace(chain, rows()).memory()
    assert gpu.memory - GIB < memory.capacity < gpu.memory
    assert memory.largest("B") == memory.largest("B", capacity=memory.capacity)


def test_each_stream_has_its_own_pools():
    def on(stream):
        def run(x):
            x.sin()
            with torch.cuda.stream(stream()):
                x.sin()

        return trace(run, rows(4096)).memory().at().reserved

    assert (on(lambda: torch.cuda.current_stream()), on(lambda: torch.cuda.Stream())) == (32 * MIB, 48 * MIB)


def test_expandable_segments_follow_the_environment(monkeypatch):
    def grow():
        tensors = [torch.empty(4 * MIB, device="cuda") for _ in range(8)]
        tensors.clear()
        return [torch.empty(8 * MIB, device="cuda") for _ in range(4)]

    report = trace(grow)
    assert report.memory(expandable_segments=False).at().reserved == 256 * MIB
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", "max_split_size_mb:64,expandable_segments:True")
    assert report.memory().at().reserved == 140 * MIB


def test_devices():
    report = trace(lambda x: x.to("cuda:1").sin().to("cuda:0"), rows(device="cpu"))
    assert [report.memory(each).peak for each in (None, 1, "cpu")] == [ROW * B, 2 * ROW * B, ROW * B]
    with pytest.raises(ValueError, match="no tensor on cuda:2"):
        report.memory("cuda:2")
    with pytest.raises(ValueError, match="give a capacity"):
        report.memory("cpu").largest("B")


def test_sizes_that_values_decide_give_an_upper_bound():
    memory = trace(lambda x, keep: x[keep], rows(), TensorSpec((B,), torch.bool, "cuda")).memory()
    assert memory.is_upper_bound and "upper bound" in memory.notes[0]
    assert memory.at({"B": 10}).requested - memory.at({"B": 10, "u0": 4}).requested >= 6 * ROW
    unbounded = trace(lambda x: x.new_empty(x.item()), TensorSpec((), torch.int64, "cuda")).memory()
    with pytest.raises(Undecided, match="no upper bound"):
        unbounded.at()


def test_a_graph_frees_after_the_last_use():
    model = nn.Sequential(nn.Linear(1024, 1024, bias=False), nn.ReLU(), nn.Softmax(-1), nn.Tanh())
    program = torch.export.export(model, (torch.empty(4, 1024),), dynamic_shapes=({0: torch.export.Dim("n")},))
    for report in (
        propagate(program, rows(device="cpu")),
        propagate(torch.fx.symbolic_trace(model), rows(device="cpu")),
    ):
        assert report.memory().peak == 3 * ROW * B + 1024 * ROW
        assert report.memory().at({"B": 8}).by_kind["parameters"] == 1024 * ROW


def test_bad_input():
    memory = trace(lambda x: x.view(2, -1, 1024), rows()).memory()
    with pytest.raises(KeyError, match="no size is given for B"):
        memory.at({})
    with pytest.raises(ShapeError):
        memory.at({"B": 3})
    with pytest.raises(ValueError, match="no dimension C"):
        memory.largest("C")
    with pytest.raises(ValueError, match="does not grow"):
        trace(lambda n: torch.empty(4, device="cuda"), B).memory().largest("B")
    for capacity in ("lots", 0, -1, float("nan")):
        with pytest.raises(ValueError, match="memory"):
            memory.fits({"B": 2}, capacity)
    assert [parse_bytes(text) for text in ("80GB", "80 GiB", "80g", "0.5k", "1_024")] == [80 * GIB] * 3 + [512, 1024]


def test_torch_cuda_answers_truly_during_a_trace():
    def measured(x):
        chain(x)
        before = torch.cuda.max_memory_allocated(), torch.cuda.memory_allocated(), torch.cuda.memory_reserved()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        return *before, torch.cuda.max_memory_allocated(), torch.cuda.memory_stats()["reserved_bytes.all.peak"]

    report = trace(measured, rows(), hints={"B": 4096})
    assert report.outputs == tuple(n * MIB for n in (48, 16, 48, 16, 16))
    assert not report.holds({"B": 8192}) and report.at({"B": 8192})[0] == 96 * MIB
    assert trace(lambda x: torch.cuda.memory_stats()["num_ooms"], rows(4)).outputs == 0


@pytest.mark.parametrize("name", ["perceptron", "encoder", "llama-checkpointed", "llama-prefill", "unet", "lstm"])
def test_a_workload_is_as_on_an_h200(name, kept_cublas_workspace):
    (workload,) = (each for each in workloads.WORKLOADS if each.name == name)
    recorded = json.loads(Path(workloads.__file__).with_suffix(".json").read_text())[name]
    with meta_kernels.target("H200"):
        memory = trace(workload, *workload.specs()).memory(expandable_segments=False)
    for row in recorded["peaks"]:
        if row["sizes"]["B"] > 1:  # the others take another trace
            assert memory.at(row["sizes"]).allocated == pytest.approx(row["allocated"], rel=0.005)
    batch = recorded["largest_batch"]
    most = batch["B"] * (1.04 if SINCE_2_16 else 1)  # its composites run other ops than were recorded, so holes move
    assert 0.96 * batch["B"] <= memory.largest("B", workload.sizes[1], batch["capacity"]) <= most


@pytest.mark.parametrize("batch", [1, 2])
def test_a_gradient_that_needs_no_sum_keeps_its_whole_storage(batch):
    def step(token, x):
        torch.cat([token.expand(x.shape[0], -1, -1), x], 1).square().sum().backward()
        return torch.empty(8 * x.numel())

    token = TensorSpec((1, 1, 64), requires_grad=True)
    known = trace(step, token, TensorSpec((batch, 4096, 64))).memory().requested()
    assert trace(step, token, TensorSpec((B, 4096, 64))).memory().requested({"B": batch}) == known


def test_a_hint_of_one_keeps_the_real_backward():
    layer = torch.nn.Linear(64, 64, device="meta")

    def peak(batch, **hints):
        x = TensorSpec((batch, 197, 64), device="cuda", requires_grad=True)
        memory = trace(lambda x: layer(x).sum().backward(), x, device="cuda", hints=hints).memory()
        return memory.requested(hints), memory.warnings

    assert peak(B, B=1) == (peak(1)[0], ())


@pytest.mark.parametrize("batch", [1, 1000])
def test_a_gradient_holds_the_batchs_only_where_nothing_is_summed(batch):
    token = nn.Parameter(torch.ones(1, 1, 64))

    def steps(x):
        for _ in range(2):
            token.grad = None
            torch.cat([token.expand(x.shape[0], -1, -1), x], 1).sin().sum().backward()

    symbolic = trace(steps, TensorSpec((Dim("B"), 196, 64))).memory().at({"B": batch})
    assert symbolic.by_kind == trace(steps, TensorSpec((batch, 196, 64))).memory().at({}).by_kind


def test_a_parameter_need_not_be_in_a_module():
    weight = nn.Parameter(torch.ones(100, 100))
    usage = trace(lambda x: (x @ weight).sum().backward(), TensorSpec((1, 100))).memory().at({})
    assert usage.by_kind["parameters"] == usage.by_kind["gradients"] == weight.nbytes


@pytest.mark.parametrize("layer", [torch.nn.LayerNorm(16), torch.nn.Linear(16, 16)])
@pytest.mark.parametrize(
    "transform",
    [
        lambda layer: torch.func.vmap(torch.func.grad(lambda x: layer((x[..., None] + torch.ones(9))[..., 0]).sum())),
        lambda layer: lambda x: torch.func.jvp(layer, (x,), (x,)),
    ],
)
def test_a_layer_that_is_rewritten_under_a_transform_costs_what_it_does_at_known_sizes(layer, transform):
    memory = trace(transform(layer), TensorSpec((B, 3, 12, 16))).memory()
    for size in (2, 64):
        known = trace(transform(layer), TensorSpec((size, 3, 12, 16))).memory().at({}).requested
        assert memory.at({"B": size}).requested == known <= evaluate(memory.peak, {"B": size})
    assert memory.is_upper_bound
