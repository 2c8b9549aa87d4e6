import math
from itertools import product

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

from meta_kernels import ShapeError, TensorSpec, infer
from meta_kernels.decompositions import nll_loss_forward, table
from tests.decompositions.transforms import check_traceable

eager = torch.ops.aten.nll_loss_forward.default
NONE, MEAN, SUM = REDUCTIONS = (0, 1, 2)
WEIGHT = torch.tensor([0.5, 2.0, 0.0, 3.0], dtype=torch.float64)
DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]
SAMPLES = {  # the input's shape, the target and ignore_index
    "batch": ((5, 4), [0, 3, 1, 1, 2], -100),
    "some ignored": ((3, 4), [0, -100, 3], -100),
    "a real class ignored": ((5, 4), [0, 3, 1, 1, 2], 1),
    "all ignored": ((2, 4), [7, 7], 7),
    "only a class of weight 0": ((2, 4), [2, 2], -100),
    "empty batch": ((0, 4), [], -100),
    "no classes": ((2, 0), [-100, -100], -100),
    "1-D": ((4,), 3, -100),
    "1-D with a 1-D target": ((4,), [1], -100),
    "1-D ignored": ((4,), 1, 1),
    "1-D of weight 0": ((4,), 2, -100),
}


def scores(*shape, dtype=torch.float64):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(dtype)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("sample", SAMPLES)
def test_output_and_total_weight_are_eagers(sample, device):
    shape, target, ignore_index = SAMPLES[sample]
    target = torch.tensor(target, dtype=torch.int64, device=device)
    for reduction, is_weighted, dtype in product(REDUCTIONS, (False, True), (torch.float64, torch.bfloat16)):
        weight = WEIGHT[: shape[-1]].to(device, dtype) if is_weighted else None
        args = (scores(*shape, dtype=dtype).to(device), target, weight, reduction, ignore_index)
        assert_close(nll_loss_forward(*args), eager(*args), equal_nan=True)


class ClaimsCuda(torch.Tensor):
    """Computes on the CPU, to show the values that the decomposition gives on a GPU."""

    device = torch.device("cuda:0")


def test_cudas_own_values():
    def on_cuda(x, target, ignore_index):
        results = nll_loss_forward(x.as_subclass(ClaimsCuda), target.as_subclass(ClaimsCuda), None, MEAN, ignore_index)
        return [result.item() for result in results]

    assert on_cuda(torch.ones(4), torch.tensor(1), 1) == [0, 0]
    assert on_cuda(torch.ones(4), torch.tensor(1), 2) == [-1, 1]
    assert math.isnan(on_cuda(torch.ones(1, 4), torch.tensor([1]), 1)[0])
    beyond_half = 70_000
    assert on_cuda(torch.ones(beyond_half, 1).half(), torch.zeros(beyond_half).long(), 1) == [-1, math.inf]


def test_a_uint8_target_is_not_wrapped_round_to_ignore_index():
    args = (scores(2, 200), torch.tensor([156, 1], dtype=torch.uint8), None, SUM, -100)
    assert_close(nll_loss_forward(*args), eager(*args))


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("target", [[1, -100, 3], [-100] * 3])
def test_infinities_at_ignored_targets_reach_neither_loss_nor_gradient(target, reduction):
    x = scores(3, 4).index_fill(1, torch.tensor(0), -math.inf).requires_grad_()
    args = (x, torch.tensor(target), torch.tensor([math.inf, 1, 2, 3], dtype=torch.float64), reduction, -100)
    ours, theirs = nll_loss_forward(*args)[0], eager(*args)[0]
    assert_close(ours, theirs, equal_nan=True)
    assert_close(torch.autograd.grad(ours.sum(), x), torch.autograd.grad(theirs.sum(), x))


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("batch", [(), (5,)])
def test_vmap_grad_and_jvp(batch, reduction):
    xs, targets = scores(2, *batch, 4), torch.tensor([[0, 3, 1, 1, 2], [3, 3, 0, 1, 0]])
    targets = targets if batch else targets[:, 0]

    def everything(function, x, target):
        def loss(x):
            return function(x, target, WEIGHT, reduction, 1)[0].sum()

        return (
            *function(x, target, WEIGHT, reduction, 1),
            torch.func.grad(loss)(x),
            torch.func.jvp(loss, (x,), (x.cos(),))[1],
        )

    expected = [everything(eager, *pair) for pair in zip(xs, targets, strict=True)]
    ours = torch.vmap(lambda *pair: everything(nll_loss_forward, *pair))(xs, targets)
    assert_close(ours, tuple(map(torch.stack, zip(*expected, strict=True))))


def test_traceable():
    check_traceable(lambda *xs: nll_loss_forward(*xs, MEAN, 1), scores(3, 4), torch.tensor([0, 1, 3]), WEIGHT)
    check_traceable(lambda *xs: nll_loss_forward(*xs, None, NONE, 1), scores(4), torch.tensor(3))


def test_table_serves_make_fx_and_export():
    loss, inputs = torch.nn.NLLLoss(WEIGHT), (scores(3, 4), torch.tensor([0, -100, 3]))
    traced = make_fx(loss, decomposition_table=table)(*inputs)
    decompositions = torch.export.default_decompositions()
    decompositions.update(table)
    exported = torch.export.export(loss, inputs).run_decompositions(decompositions)
    for module in (traced, exported.module()):
        assert not [node for node in module.graph.nodes if "nll_loss" in str(node.target)]
        assert_close(module(*inputs), loss(*inputs))


@pytest.mark.parametrize(
    ("x", "target", "weight", "word"),
    [
        (scores(3), torch.tensor([0, 1, 2]), None, "target"),
        (scores(2, 3), torch.tensor([0]), None, "target"),
        (scores(1, 3), torch.tensor(0), None, "target"),
        (scores(1, 3), torch.tensor([[0]]), None, "target"),
        (scores(1, 3), torch.tensor([0]).int(), None, "target"),
        (scores(1, 3, 2), torch.tensor([0]), None, "input"),
        (scores(1, 3).long(), torch.tensor([0]), None, "input"),
        (scores(1, 3), torch.tensor([0]), WEIGHT, "weight"),
        (scores(1, 4), torch.tensor([0]), WEIGHT.float(), "weight"),
    ],
)
def test_refuses_what_eager_refuses(x, target, weight, word):
    with pytest.raises((RuntimeError, ValueError, IndexError)):
        eager(x, target, weight, MEAN, -100)
    with pytest.raises((RuntimeError, ValueError), match=f"^nll_loss_forward: .*{word}"):
        nll_loss_forward(x, target, weight, MEAN, -100)


@pytest.mark.parametrize("target", [-1, 4])
def test_a_target_that_is_no_class_fails(target):
    with pytest.raises(RuntimeError, match="out of bounds"):
        nll_loss_forward(scores(1, 4), torch.tensor([target]), None, SUM, -100)


def test_the_shape_rule_names_a_target_too_long_for_one_sample():
    with pytest.raises(ShapeError) as caught:
        infer(eager, TensorSpec((3,)), TensorSpec((3,), torch.int64), None, MEAN, -100)
    assert "target" in caught.value.reason
