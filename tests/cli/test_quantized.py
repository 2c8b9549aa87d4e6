"""The stand-ins for bitsandbytes' layers. `test_planning` holds their memory."""

from functools import partial

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from meta_kernels import ShapeError, TensorSpec, trace
from meta_kernels.cli.quantized import Linear4bit, Linear8bit
from symbolic import Dim
from tests.device.replay.conftest import eager_recording  # noqa: F401
from tests.device.replay.harness import compare

KINDS = [Linear8bit, *[partial(Linear4bit, is_nested=nested, dtype=torch.float32) for nested in (False, True)]]


class Layer(nn.Module):
    def __init__(self, kind, is_normed_first):
        super().__init__()
        self.norm, self.linear, self.is_normed_first = nn.LayerNorm(64), kind(64, 64, None), is_normed_first

    def forward(self, x, side):
        return (self.linear(self.norm(x)) if self.is_normed_first else self.norm(self.linear(x))) * side


@pytest.mark.usefixtures("eager_recording")
@pytest.mark.parametrize("is_checkpointed", [False, True])
@pytest.mark.parametrize("is_normed_first", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_a_stack_of_them_is_replayed_as_the_long_way_goes(kind, is_normed_first, is_checkpointed):
    layers = nn.ModuleList(Layer(kind, is_normed_first) for _ in range(8))

    def step(x):
        for layer in layers:
            call = partial(layer, side=x.detach().cos())
            x = checkpoint(call, x, use_reentrant=False) if is_checkpointed else call(x)
        del call
        x.sum().backward()
        return x + 1

    counts = compare(step, TensorSpec((Dim("B"), 3, 64), device="cuda", requires_grad=True), device="cuda")
    keeps_its_input = kind is Linear8bit and not is_normed_first
    assert counts["an input outlives its checkpoint" if keeps_its_input and is_checkpointed else "replayed"]


@pytest.mark.parametrize("kind", KINDS)
def test_an_input_of_another_width_is_refused(kind):
    with pytest.raises(ShapeError):
        trace(kind(64, 64, None), TensorSpec((2, 32), device="cuda"), device="cuda")
