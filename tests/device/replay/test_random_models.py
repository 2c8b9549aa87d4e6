"""Random stacks of equal layers, in random programs."""

import contextlib
import functools
import math
import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from meta_kernels import TensorSpec
from symbolic import Dim
from tests.device.replay.harness import compare
from tests.harness.checks import COUNT, SEED

B, S = Dim("B"), Dim("S")
WIDTH = 8


def attention(m, x, side):
    q, k, v = (y.view(*x.shape[:2], 2, 4).transpose(1, 2) for y in m.wide(x).chunk(3, -1))
    return F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).reshape(x.shape)


def written_out_attention(m, x, side):
    scores = m.linear(x) @ x.transpose(1, 2) / math.sqrt(x.shape[-1])
    mask = torch.ones(x.shape[1], x.shape[1], dtype=torch.bool, device=x.device).tril()
    return scores.masked_fill(~mask, -math.inf).softmax(-1) @ x


def assigned(m, x, side):
    y = x.clone()
    y[..., :4] = m.linear(x)[..., 4:]
    return y


def unrecorded(m, x, side):
    with torch.no_grad():
        scale = m.linear(x).abs().amax(-1, keepdim=True)
    return x / scale


def in_float32(m, x, side):
    with torch.autocast(x.device.type, enabled=False):
        return (x.float() @ m.matrix).to(x.dtype)


def averaged(m, x, side):
    m.average.mul_(0.9).add_(x.detach().mean((0, 1)), alpha=0.1)
    return x - m.average.clone()


def cached(m, x, side):
    m.cache.append(x)
    return x + torch.stack(m.cache[-2:]).mean(0)


def rolled(m, x, side):
    m.cache = [torch.cat([m.cache[0], x.detach()], 1)[:, -x.shape[1] :] if m.cache else x.detach().clone()]
    return x + m.cache[0].exp()


def counted(m, x, side):
    m.shared["calls"] += 1
    return x * 2 if m.shared["calls"] % 3 else x.sin()


# Each takes a layer and two tensors of shape (B, S, WIDTH).
PURE = [
    attention,
    written_out_attention,
    assigned,
    unrecorded,
    in_float32,
    averaged,
    lambda m, x, side: m.linear(x),
    lambda m, x, side: m.linear(x).relu_(),
    lambda m, x, side: m.norm(x),
    lambda m, x, side: m.batch(x.transpose(1, 2)).transpose(1, 2),
    lambda m, x, side: m.convolution(x.transpose(1, 2)).transpose(1, 2).contiguous(),
    lambda m, x, side: m.drop(x),
    lambda m, x, side: m.vector * x + x,
    lambda m, x, side: x @ m.matrix,
    lambda m, x, side: x * x,
    lambda m, x, side: x + side,
    lambda m, x, side: side * F.gelu(x),
    lambda m, x, side: x.detach() + m.vector,
    lambda m, x, side: m.linear(x.detach()),
    lambda m, x, side: x * side.detach(),
    lambda m, x, side: torch.cat([-x[..., 4:], x[..., :4]], -1),
    lambda m, x, side: x.flatten(0, 1).tanh().view(x.shape),
    lambda m, x, side: x - x.max(-1, keepdim=True).values,
    lambda m, x, side: torch.maximum(x, side),
    lambda m, x, side: x.sin() if x.shape[1] > 2 else x.cos().cos(),
    lambda m, x, side: x if m.index >= 0 or m.training is None else None,
]
IMPURE = [cached, rolled, counted, lambda m, x, side: x.exp() if m.index % 2 else x / (m.index + 1)]


class Layer(nn.Module):
    def __init__(self, index, pieces, shared):
        super().__init__()
        self.index, self.pieces, self.shared, self.cache = index, pieces, shared, []
        self.linear, self.wide = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, 3 * WIDTH, bias=False)
        self.norm, self.batch, self.drop = nn.LayerNorm(WIDTH), nn.BatchNorm1d(WIDTH), nn.Dropout()
        self.convolution = nn.Conv1d(WIDTH, WIDTH, 3, padding=1)
        self.vector, self.matrix = nn.Parameter(torch.ones(WIDTH)), nn.Parameter(torch.ones(WIDTH, WIDTH))
        self.register_buffer("average", torch.zeros(WIDTH))

    def forward(self, x, side):
        for piece, is_residual in self.pieces:
            y = piece(self, x, side)
            x = x + y if is_residual else y
        return x


def random_layers(rng):
    pieces = [(piece, rng.random() < 0.5) for piece in rng.sample(PURE, rng.randint(2, 4))]
    pieces += [(rng.choice(IMPURE), False)] * (rng.random() < 0.15)
    shared = {"calls": 0}
    layers = nn.ModuleList(Layer(index, pieces, shared) for index in range(rng.randint(5, 6)))
    first, other = rng.sample(list(layers), 2)
    changes = [
        lambda: setattr(other.linear, "weight", first.linear.weight),
        lambda: setattr(other, "vector", first.vector),
        lambda: layers.__setitem__(4, layers[3]),
        lambda: other.eval(),
        lambda: layers.eval(),
        lambda: other.norm.register_forward_hook(lambda m, args, y: y * 2),
        lambda: other.register_forward_pre_hook(lambda m, args: (args[0].cos(), args[1])),
        lambda: other.register_full_backward_hook(lambda m, inputs, outputs: None),
        lambda: other.linear.weight.register_hook(lambda grad: grad * 2),
        lambda: other.matrix.register_post_accumulate_grad_hook(lambda p: setattr(p, "grad", None)),
        lambda: [setattr(p, "grad", torch.zeros_like(p)) for p in other.parameters()],
    ]
    for change in rng.sample(changes, rng.choice([0, 1, 1, 2])):
        change()
    other.requires_grad_(rng.random() < 0.9)
    return layers


ENDS = [
    *[lambda y, x, layers: y.float().square().mean().backward()] * 4,
    *[lambda y, x, layers: y.sum().backward()] * 2,
    lambda y, x, layers: y.transpose(0, 1).contiguous().tanh().sum().backward(),
    lambda y, x, layers: [y.sum().backward(retain_graph=True), y.square().sum().backward()],
    lambda y, x, layers: [y.sum().backward(), y.sum().backward()],
    lambda y, x, layers: y.mul_(2).sum().backward(),
    lambda y, x, layers: [layers[-2].matrix.detach().add_(1), y.sum().backward()],
    lambda y, x, layers: torch.autograd.grad(y.sum(), x),
    lambda y, x, layers: [setattr(p, "data", p.data.clone()) for p in layers.parameters()],
    lambda y, x, layers: torch.autograd.grad(y.sum(), x, create_graph=True)[0].square().sum().backward(),
    lambda y, x, layers: type(y.grad_fn).__name__,
    lambda y, x, layers: (y.requires_grad, y._is_view(), y.is_inference() or y._version),
]

# What a checkpoint is given for a layer.
WRAPS = [
    lambda layer: layer,
    lambda layer: layer.forward,
    lambda layer: functools.partial(Layer.forward, layer),
    lambda layer: lambda *args: layer(*args).tanh() + 1,
]


def random_program(rng, device):
    layers = random_layers(rng)
    ends = [rng.choice(ENDS) for _ in range(2)]
    mode = rng.choice([*[contextlib.nullcontext] * 4, torch.no_grad, torch.inference_mode])
    ends = ends if mode is contextlib.nullcontext else ENDS[-1:] * 2
    casts, passes, has_side_gradient = rng.random() < 0.4, rng.choice([1, 1, 1, 2]), rng.random() < 0.3
    checkpointed, is_reentrant = rng.choice([(), (), (), (2,), range(6), range(6)]), rng.random() < 0.25
    clears, wrap = rng.random() < 0.5, rng.choice(WRAPS)

    def forward(x):
        side = x.cos() if has_side_gradient else x.detach().cos()
        for at, layer in enumerate(layers):
            x = checkpoint(wrap(layer), x, side, use_reentrant=is_reentrant) if at in checkpointed else layer(x, side)
        return x

    def program(x):
        results = []
        for end in ends:
            with mode(), torch.autocast(device, torch.bfloat16, enabled=casts):
                y = forward(x.sin())
                y = y + forward(x.tanh()) if passes == 2 else y
            results += y.shape, end(y, x, layers)
            layers.zero_grad() if clears else None
        return results, [p.grad for p in layers.parameters()], layers[0].shared["calls"]

    return program


@pytest.mark.usefixtures("eager_recording")
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("part", range(4))
def test_a_trace_with_replays_is_the_long_way(part):
    """About half of the programs end by going the long way, and do not count."""
    replayed = 0
    for number in range(part, 80 * COUNT, 4):
        rng = random.Random(f"{SEED} {number}")
        device, shape = rng.choice(["cpu", "cuda"]), rng.choice([(B, S), (B, S), (2, 3), (1, 4), (3, 1)])
        program, x = random_program(rng, device), TensorSpec((*shape, WIDTH), device=device, requires_grad=True)
        try:
            replayed += bool(compare(program, x, device=device)["replayed"])
        except AssertionError as error:
            error.add_note(f"program {number}")
            raise
        if replayed == COUNT:
            return
    pytest.fail(f"only {replayed} programs were replayed")
