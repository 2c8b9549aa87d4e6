import copy

import pytest
import torch

from compile_backend import meta_eager
from compile_backend.check import Check
from compile_backend.restore import restored
from symbolic import evaluate
from tests.compile_backend.helpers import Watched, tensors
from tests.harness.checks import COUNT
from tests.models import FAMILIES

NAMES = ["llama", "bert", "gpt2", "t5", "resnet", "vit"]
SETTINGS = [(False, True), (True, False)]  # dynamic, autocast
CASES = [(name, *setting) for name in NAMES for setting in SETTINGS]
if COUNT <= 4:
    CASES = [("llama", False, True), ("resnet", False, False), ("vit", True, True)]


def inputs_of(family, sizes, device="cpu"):
    def make(name, shape, dtype):
        shape = [evaluate(size, sizes) for size in shape]
        if dtype.is_floating_point:
            return torch.randn(shape, device=device)
        ids = torch.randint(1, 2 if "mask" in name else 99, shape, device=device)
        ids[0, -1] = 0  # without padding, transformers drops the mask, but only in eager
        return ids

    return {name: make(name, *spec) for name, spec in family.inputs.items()}


def fully_checked(graph, inputs):
    assert not Check(restored(graph), inputs).notes()
    return meta_eager(graph, inputs)


@pytest.mark.parametrize(("name", "dynamic", "autocast"), CASES)
def test_values_and_gradients_are_eagers(name, dynamic, autocast, device):
    family = FAMILIES[name]
    model = family.build().to(device)

    def loss(model, inputs):
        with torch.autocast(device, enabled=autocast):
            hidden = model(**inputs)[0]
            torch._dynamo.graph_break()
            return hidden, (hidden @ hidden.mT).float().mean()

    compiled = torch.compile(loss, backend=fully_checked, dynamic=dynamic)
    for sizes in family.sizes[1 : 2 + dynamic]:
        inputs, outcomes = inputs_of(family, sizes, device), []
        for fn in (loss, compiled):
            torch.manual_seed(0)
            hidden, total = fn(model, inputs)
            outcomes.append((hidden, torch.autograd.grad(total, list(model.parameters()), materialize_grads=True)))
        torch.testing.assert_close(*outcomes)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (torch.optim.SGD, {"momentum": 0.9, "weight_decay": 0.1, "foreach": False}),
        (torch.optim.SGD, {"foreach": True}),
        (torch.optim.Adam, {}),
        (torch.optim.AdamW, {}),
    ],
)
def test_optimizer_steps_follow_a_changing_rate(kind, options, device, merging_on_cpu):
    ours = [torch.nn.Parameter(x) for x in tensors(4, device=device)]
    theirs = copy.deepcopy(ours)
    lr = torch.tensor(0.1)
    optimizer, reference = (kind(params, lr=lr, **options) for params in (ours, theirs))
    backend = Watched()
    step = torch.compile(lambda: optimizer.step(), backend=backend)
    for number in range(5):
        for p, q in zip(ours, theirs, strict=True):
            p.grad = q.grad = torch.randn_like(p)
        lr.mul_(0.7)
        with torch.compiler.set_stance("fail_on_recompile" if number > 1 else "default"):
            step()
        reference.step()
        torch.testing.assert_close(ours, theirs)
    assert backend.foreach_ops
