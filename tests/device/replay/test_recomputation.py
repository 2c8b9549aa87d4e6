"""Checkpoints that are replayed, and programs whose recomputation is not their forward pass."""

import contextlib
from functools import partial

import pytest
import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts, set_checkpoint_early_stop

from meta_kernels import TensorSpec, trace
from symbolic import Dim
from tests.device.replay.harness import compare, counting
from tests.models import DECODER, TEXT, FirstOutput, from_config

pytestmark = pytest.mark.usefixtures("eager_recording")
B, S = Dim("B"), Dim("S")
X = TensorSpec((B, 2, 16, 8), torch.float16, "cuda", requires_grad=True)
LAYERS = 8
plain = partial(checkpoint, use_reentrant=False)


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.drop, self.twice = nn.Linear(8, 8, dtype=torch.float16), nn.Dropout(), False

    def forward(self, x, unused):
        x = nn.functional.scaled_dot_product_attention(x, x, self.drop(self.linear(x)))
        return x.sin().sin() if self.twice else x.sin() + 1


def program(call=plain, around=contextlib.nullcontext, between=lambda layers, unused: None):
    layers = nn.ModuleList(Layer() for _ in range(LAYERS))

    def step(x):
        unused = [x.detach() + 1 for _ in layers]
        with around():
            for layer, each in zip(layers, unused, strict=True):
                x = call(layer, x, each)
        state = torch.cuda.get_rng_state().tolist()
        between(layers, unused)
        x.sum().backward()
        return state, torch.cuda.get_rng_state().tolist()

    return step


def test_checkpoints_are_replayed_and_leave_the_generator():
    assert compare(program(), X, device="cuda")["replayed"] >= LAYERS - 4
    before, after = trace(program(), X, device="cuda").outputs
    assert before == after


@pytest.mark.parametrize(
    "step",
    [
        program(between=lambda layers, unused: layers[-1].eval()),
        program(between=lambda layers, unused: setattr(layers[-1], "twice", True)),
        program(between=lambda layers, unused: layers[-1].requires_grad_(False)),
        program(between=lambda layers, unused: layers[-1].linear.register_forward_hook(lambda m, x, y: y * 2)),
        program(between=lambda layers, unused: unused[-1].add_(1)),
        program(around=partial(sdpa_kernel, SDPBackend.MATH)),
        lambda x, step=program(): torch.autocast("cuda", torch.bfloat16)(step)(x),  # noqa: B008
    ],
)
def test_a_change_before_the_backward_pass_starts_the_trace_again(step):
    with counting() as runs:
        compare(step, X, device="cuda")
    assert runs[0]["a checkpoint would recompute something else"]


@pytest.mark.parametrize("is_late", ["layer", "scale"])
def test_a_closure_sees_the_last_turn_of_its_loop(is_late):
    layers = nn.ModuleList(Layer() for _ in range(LAYERS))

    def step(x):
        for layer in layers:
            scale = x.detach().cos()
            functions = {
                "layer": lambda y, scale=scale: layer(y, None) * scale,  # noqa: B023
                "scale": lambda y, layer=layer: layer(y, None) * scale,  # noqa: B023
            }
            x = plain(functions[is_late], x)
        x.sum().backward()

    with counting() as runs:
        compare(step, X, device="cuda")
    assert runs[0]["replayed"]


@pytest.mark.parametrize(
    "change",
    [
        lambda weight: weight.detach().add_(1),
        lambda weight: weight.data.mul_(2),
        lambda weight: setattr(weight, "data", weight.data.clone()),
        lambda weight: setattr(weight, "data", weight.data.t()),
        lambda weight: weight.untyped_storage().resize_(0),
        lambda weight: torch.utils.swap_tensors(weight, nn.Parameter(torch.empty_like(weight))),
    ],
)
def test_a_weight_changes_before_the_backward_pass(change):
    with counting() as runs:
        compare(program(between=lambda layers, unused: change(layers[-1].linear.weight)), X, device="cuda")
    assert runs[0]["replayed"]


@pytest.mark.parametrize(
    "step",
    [
        program(partial(plain, preserve_rng_state=False)),
        program(partial(plain, early_stop=False)),
        program(partial(plain, context_fn=partial(create_selective_checkpoint_contexts, [torch.ops.aten.sin.default]))),
        program(partial(plain, plain)),
        program(around=partial(set_checkpoint_early_stop, False)),
        program(around=torch.autograd.graph.save_on_cpu),
    ],
)
def test_other_kinds_of_checkpoint_go_the_long_way(step):
    assert not compare(step, X, device="cuda")["replayed"]


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize(("family", "config"), [("Llama", DECODER), ("Bert", TEXT)])
def test_a_librarys_checkpoints(family, config, device):
    inner = from_config(family, **config | {"num_hidden_layers": 6})().train()
    enable = getattr(inner, "activation_checkpointing_enable", None) or inner.gradient_checkpointing_enable
    enable({"use_reentrant": False})
    model = FirstOutput(inner)

    def steps(ids):
        for _ in range(2):
            with torch.autocast(device, torch.bfloat16):
                loss = model(ids).float().square().mean()
            loss.backward()

    assert compare(steps, TensorSpec((B, S), torch.int64, device), device=device)["replayed"] >= 5


def test_a_checkpoint_inside_a_checkpointed_layer_is_recomputed_twice():
    import torch._dynamo

    class Nested(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = nn.Sequential(nn.Linear(4, 4), nn.GELU())

        def forward(self, x):
            return checkpoint(self.inner, x.cos(), use_reentrant=False, preserve_rng_state=False).sin()

    layers = nn.ModuleList(Nested() for _ in range(8))

    def step(x):
        for layer in layers:
            x = checkpoint(layer, x, use_reentrant=False)
        x.sum().backward()

    layers[0](torch.ones(4))
    assert not compare(step, TensorSpec((2, 4)))["replayed"]
