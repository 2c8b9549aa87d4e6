"""`virtual_gpu`: real data, weights without values, memory as it happens, threads and forks."""

import copy
import functools
import gc
import json
import os
import queue
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, IterableDataset, TensorDataset, random_split

from meta_kernels import target, trace, typical_values, virtual_gpu
from meta_kernels.program.steps import Step
from symbolic import evaluate
from tests.harness import T
from tests.models import FAMILIES

MIB = 1 << 20


def test_cpu_tensors_are_real_and_share_memory_with_numpy():
    with virtual_gpu():
        array = np.zeros(3)
        x = torch.from_numpy(array).add_(2)
        assert type(x * torch.ones(3)) is torch.Tensor and array.tolist() == [2, 2, 2]


def test_data_keeps_its_values_on_the_gpu():
    with virtual_gpu() as gpu:
        lengths = torch.tensor([3, 900, 7])
        mask = torch.arange(1000, device="cuda") < lengths.cuda()[:, None]
        lengths.zero_()
        assert nn.Linear(4, 4).cuda()(torch.ones(3, 1000, 4).cuda())[mask].shape == (910, 4)
        assert mask.sum(1).tolist() == [3, 900, 7] and not mask.all()
    assert not [each for each in gpu.assumptions if "typical" in each.reason]


def test_a_label_past_the_classes_is_found():
    with virtual_gpu():
        logits = nn.Linear(4, 7).cuda()(torch.ones(2, 4, device="cuda"))
        F.cross_entropy(logits, torch.tensor([0, 6]).cuda())
        with pytest.raises(IndexError, match="class 7") as caught:
            F.cross_entropy(logits, torch.tensor([0, 7]).cuda())
    assert not isinstance(caught.value, RuntimeError)


def test_weights_have_typical_values_that_are_plain_and_agree():
    with virtual_gpu() as gpu:
        scores = nn.Linear(64, 8).cuda()(torch.ones(500, 64, device="cuda"))
        experts = scores.topk(2).indices.flatten()
        counts = experts.bincount(minlength=8).tolist()
        assert sum(counts) == 1000 and min(counts) > 50
        assert [len(torch.where(experts == at)[0]) for at in range(8)] == counts
        assert json.dumps([scores.mean().item(), float(scores[0, 0])]) and not scores.isnan().any()
        assert scores.detach().cpu().numpy().shape == (500, 8)
    assert {each.origin.file for each in gpu.assumptions if "typical" in each.reason} == {__file__}


def test_large_weights_take_no_memory():
    with virtual_gpu("H200") as gpu:
        weight = nn.Parameter(torch.randn(1 << 17, 1 << 17))
        assert nn.Linear(1 << 17, 1 << 17).bfloat16().cuda().weight.shape == weight.shape
    assert gpu.memory().requested == 2 * (1 << 34) + 2 * (1 << 17)


def test_what_is_written_to_a_real_tensor_reaches_it():
    with virtual_gpu() as gpu:
        buffer, x = torch.zeros(2, 3), torch.ones(3, requires_grad=True)
        buffer[0] = torch.arange(3, device="cuda")
        assert buffer.sum().item() == 3 and not gpu.assumptions[1:]
        nn.Linear(3, 300).cuda()(x.cuda()).sum().backward()
        assert type(x.grad) is torch.Tensor and x.grad.sum().item() and "typical" in gpu.assumptions[-1].reason


def test_memory_runs_out_at_its_line_and_the_program_can_go_on():
    with virtual_gpu(capacity="1GB") as gpu:
        x = torch.empty(600 * MIB, dtype=torch.uint8, device="cuda")
        with pytest.raises(torch.OutOfMemoryError, match="Tried to allocate 600") as caught:
            x + 1
        assert (x[: 100 * MIB] + 1).is_cuda and torch.cuda.memory_stats()["num_ooms"] == 1
    assert "x + 1" in str(caught.traceback[0]) and gpu.memory().allocated == 700 * MIB


@pytest.mark.parametrize("name", ["llama", "bert", "resnet"])
def test_memory_is_that_of_a_trace(name):
    family = FAMILIES[name]

    def train():
        model = family.build().cuda()
        optimizer = torch.optim.AdamW(model.parameters())
        shapes = {key: [evaluate(n, family.sizes[-1]) for n in spec.shape] for key, spec in family.specs().items()}
        inputs = {key: torch.ones(shapes[key], dtype=spec.dtype).cuda() for key, spec in family.specs().items()}
        for _ in range(2):
            with torch.autocast("cuda"):
                loss = model(**inputs)[0].mean()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()

    with target("A100"), typical_values():
        traced = trace(train).memory().at()
    with virtual_gpu("A100") as gpu:
        train()
    usage = gpu.memory()
    assert (usage.requested, usage.allocated, usage.reserved) == (traced.requested, traced.allocated, traced.reserved)
    assert (usage.by_kind, usage.phase, usage.origin.op) == (traced.by_kind, traced.phase, traced.origin.op)


def test_a_long_run_keeps_no_history():
    with virtual_gpu():
        x, counts = torch.zeros(4, device="cuda"), []
        for at in range(20_000):
            x.add_(1)
            if at in (9_999, 19_999):
                gc.collect()
                counts.append(sum(type(each) is Step for each in gc.get_objects()))
        assert x.tolist() == [20_000] * 4
    assert counts[1] < counts[0] + 4100


def test_a_model_from_before_the_block_is_left_whole():
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2))
    before = copy.deepcopy(model.state_dict())
    with virtual_gpu():
        optimizer = torch.optim.SGD(model.cuda().parameters())
        model(torch.ones(3, 2).cuda()).sum().backward()
        optimizer.step()
    torch.testing.assert_close(model.state_dict(), before)


def test_every_thread_is_on_the_gpu():
    tasks, results = queue.Queue(), queue.Queue()

    def serve():
        while task := tasks.get():
            results.put(task())

    def make():
        try:
            return torch.ones(2, device="cuda" if torch.cuda.is_available() else "cpu").device.type
        except Exception as error:
            return error

    outside = make()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        (older := threading.Thread(target=serve)).start()
        with virtual_gpu():
            tasks.put(make)
            assert results.get() == pool.submit(make).result() == "cuda"
            (newer := threading.Thread(target=serve)).start()
        for task in (make, make, None, None):
            tasks.put(task)
        older.join(), newer.join()
        assert [results.get(), results.get(), pool.submit(make).result()] == [outside] * 3


def test_threads_that_a_trace_starts_belong_to_it():
    def both(x):
        with ThreadPoolExecutor(4) as pool:
            return sum(pool.map(lambda n: (x.cuda() * n).sum(0), range(200)))

    assert trace(both, T(5, 3)).outputs == T(3, device="cuda")


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_cannot_use_cuda_once_its_parent_has():
    with virtual_gpu():
        torch.ones(1).cuda()
        if not (child := os.fork()):
            try:
                torch.ones(1).cuda()
            except RuntimeError as error:
                os._exit("forked subprocess" not in str(error))
            finally:
                os._exit(2)
        assert os.waitpid(child, 0)[1] == 0


class Counting(IterableDataset):
    def __iter__(self):
        return (torch.full((2,), n) for n in range(4))


def epoch(workers):
    labels = torch.arange(40)
    part, _ = random_split(TensorDataset(torch.randn(40, 3), labels), [40, 0])
    loader = DataLoader(part, 16, shuffle=True, num_workers=workers, pin_memory=True, timeout=60 * bool(workers))
    seen = [n for x, y in loader if x.is_pinned() for n in y.cuda().tolist()]
    return seen, len(list(DataLoader(Counting(), num_workers=workers)))


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("is_traced", [False, True])
def test_loaders_run_for_real(workers, is_traced):
    state = torch.get_rng_state()
    with target("A100") if is_traced else virtual_gpu():
        seen, count = trace(epoch, workers).outputs if is_traced else epoch(workers)
    assert sorted(seen) == list(range(40)) != seen and count == 4 * max(workers, 1)
    assert not is_traced or torch.equal(state, torch.get_rng_state())


def test_a_dataset_that_writes_its_tensors_leaves_them_as_they_were():
    rows = torch.ones(4, 2)
    trace(lambda: list(DataLoader(range(4), collate_fn=lambda at: rows[at[0]].mul_(2))))
    assert rows.sum() == 8


def test_two_at_once_and_bad_arguments_are_refused():
    with virtual_gpu(), pytest.raises(RuntimeError, match="already"), virtual_gpu():
        pass
    with pytest.raises(ValueError, match="count"), virtual_gpu(count=0):
        pass


def test_a_trace_runs_inside_it():
    with virtual_gpu():
        model = nn.Linear(3, 2).cuda()
        assert trace(model, T(4, 3, device="cuda")).outputs.shape == (4, 2)


def test_new_data_leaves_the_gradient_where_it_is():
    with virtual_gpu():
        weight = nn.Parameter(torch.ones(512, 512, device="cuda"))
        (weight * 2).sum().backward()
        grad, weight.data = weight.grad, weight.data.cpu()
        assert weight.grad is grad and grad.is_cuda and grad.cpu().is_cpu and not weight.is_cuda
        assert torch.cuda.memory_allocated() == grad.nbytes
        weight.data = weight.data.cuda()
        (weight * 2).sum().backward()
        assert weight.grad is grad and torch.cuda.memory_allocated() == 2 * grad.nbytes


def test_a_parameter_is_rebuilt_from_its_attributes():
    with virtual_gpu():
        weight = nn.Linear(4, 4).weight
        empty = type(weight)(weight.to("meta"), **weight.__dict__, requires_grad=False)
        assert isinstance(empty, nn.Parameter) and empty.is_meta and not empty.requires_grad
        with pytest.raises(TypeError, match="colour"):
            nn.Parameter(weight, colour="red")


class Backend:
    @staticmethod
    @functools.cache
    def has_gpu():
        return torch.cuda.is_available()


def test_a_library_that_has_cached_whether_there_is_a_gpu_asks_again():
    before = Backend.has_gpu()
    with virtual_gpu():
        assert Backend.has_gpu()
    assert Backend.has_gpu() == before


def test_per_sample_gradients():
    with virtual_gpu():
        model = nn.Linear(8, 3).cuda()
        gradient = torch.func.grad(lambda weights, x: torch.func.functional_call(model, weights, (x[None],)).sum())
        weights = {name: weight.detach() for name, weight in model.named_parameters()}
        assert torch.vmap(gradient, (None, 0))(weights, torch.ones(5, 8).cuda())["weight"].shape == (5, 3, 8)


def test_typical_values_keep_a_scale_a_masked_diagonal_and_the_sign_of_a_log_probability():
    with virtual_gpu():
        model, scaler = nn.Sequential(nn.Linear(32, 4), nn.BatchNorm1d(4)).cuda(), torch.amp.GradScaler()
        scores = model(torch.ones(4, 32).cuda())
        scaler.scale(scores.sum()).backward()
        scaler.step(torch.optim.SGD(model.parameters()))
        scaler.update()
        assert scaler.get_scale() == 65536
        assert scores.log_softmax(1).mean().item() < 0 and F.logsigmoid(scores).mean().item() < 0
        assert scores.detach().fill_diagonal_(torch.inf).argmax(1).tolist() == [0, 1, 2, 3]


def test_typical_values_keep_a_triangle_and_stay_apart_when_scaled():
    with virtual_gpu():
        x = nn.Linear(32, 4).cuda()(torch.ones(4, 32).cuda())
        for scale in torch.diag_embed(F.softplus(x)), x.tril(-1) + x[0].exp().diag():
            assert torch.distributions.MultivariateNormal(x, scale_tril=scale).sample().shape == (4, 4)
        assert torch.distributions.MultivariateNormal(x, torch.diag_embed(x.exp())).sample().shape == (4, 4)
        for scores in x * 0.125, x / 8, 0.9 * torch.zeros_like(x) + 0.1 * x.abs():
            assert scores.softmax(1).unique().numel() > 1
        assert ((x.sigmoid() + 1) / 2).max().item() <= 1


def test_a_search_for_the_farthest_point_picks_none_twice():
    with virtual_gpu():
        points = nn.Linear(32, 16).cuda()(torch.ones(9, 32).cuda()).detach()
        distances, picked = points.norm(dim=1), set()
        for _ in range(9):
            picked.add(at := int(distances.argmax()))
            distances = torch.minimum(distances, (points - points[at]).norm(dim=1))
            distances[at] = 0
        assert len(picked) == 9


def test_a_checkpoint_draws_the_same_again_and_restores_the_generator():
    drawn = []

    def layer(x):
        drawn.append(torch.randint(1 << 30, (), device="cuda").item())
        return x.sin().sin()

    with virtual_gpu():
        y = checkpoint(layer, torch.ones(2, device="cuda", requires_grad=True), use_reentrant=False)
        state = torch.cuda.get_rng_state()
        y.sum().backward()
        assert torch.equal(state, torch.cuda.get_rng_state()) and drawn[0] == drawn[1]


@pytest.mark.parametrize("run", [lambda work: virtual_gpu()(work)(), lambda work: trace(work).outputs])
@pytest.mark.parametrize(
    "fail",
    [
        lambda x: x.view(-1),
        lambda x: x + x[:3],
        lambda x: x.sum(5),
        lambda x: x[torch.tensor([9])],
        lambda x: F.cross_entropy(x, torch.full((4,), 9)),
        lambda x: torch.einsum("abc,d", x, x),
    ],
)
def test_an_error_that_is_caught_keeps_no_tensor(fail, run):
    def attempt(held):
        """Its frame is in the traceback."""
        try:
            fail(held.cpu())
        except (RuntimeError, IndexError):
            return True

    gc.disable()
    try:
        outputs = run(lambda: (attempt(torch.ones(4, 4, device="cuda").t()), torch.cuda.memory_allocated()))
    finally:
        gc.enable()
    assert outputs == (True, 0)
