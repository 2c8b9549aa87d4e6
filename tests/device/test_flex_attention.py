"""`flex_attention` against eager, in traces and in graphs."""

import pytest
import torch
from torch import nn
from torch._dynamo.backends.common import aot_autograd
from torch.nn.attention import flex_attention as flex
from torch.nn.attention.flex_attention import AuxRequest, create_block_mask, flex_attention

from compile_backend.check import Check
from meta_kernels import ShapeError, TensorSpec, propagate, trace
from meta_kernels.tensors.trees import leaves
from meta_kernels.testing import verify
from symbolic import Dim, evaluate

pytestmark = pytest.mark.filterwarnings("ignore:flex_attention called without")
B, S = Dim("B"), Dim("S")
X = TensorSpec((B, S, 4, 16))
SIZES = [{"B": 2, "S": 5}, {"B": 3, "S": 130}]


def causal(b, h, i, j):
    return i >= j


def with_block_mask(x):
    q = x.transpose(1, 2)
    mask = create_block_mask(causal, None, None, x.shape[1], x.shape[1], device=x.device)
    return flex_attention(q, q, q, block_mask=mask), mask.kv_indices


def with_grouped_heads(x):
    q, slopes = x.transpose(1, 2).contiguous(), torch.arange(4.0, device=x.device)
    out, aux = flex_attention(
        q,
        q[:, :2],
        q[:, :2, :, :8],
        lambda score, b, h, i, j: score + slopes[h] * (j - i),
        enable_gqa=True,
        return_aux=AuxRequest(lse=True),
    )
    return out, aux.lse


def under_autocast(x):
    with torch.autocast(x.device.type, torch.bfloat16):
        return flex_attention(x, x, x, lambda score, *_: score.tanh())


def real(spec, sizes):
    return torch.randn([evaluate(size, sizes) for size in spec.shape], requires_grad=spec.requires_grad)


def assert_agrees(report, fn, spec, points):
    for sizes in points:
        assert report.holds(sizes)
        assert leaves(report.at(sizes)) == list(map(TensorSpec.from_tensor, leaves(fn(real(spec, sizes)))))


@pytest.mark.parametrize("fn", [with_block_mask, with_grouped_heads, under_autocast])
def test_forward(fn):
    for sizes in SIZES:  # A mask of one block takes a path of its own.
        assert_agrees(trace(fn, X, hints=sizes), fn, X, [sizes])


def test_a_causal_block_mask_is_proved_on_a_gpu():
    assert verify(with_block_mask, X.replace(device="cuda")).status == "proved"


def test_backward_reaches_a_learned_bias(monkeypatch):
    bias = nn.Parameter(torch.zeros(4))

    def gradients(x):
        q = x.transpose(1, 2)
        k = q[:, :2] * 2
        out = flex_attention(q, k, k, lambda score, b, h, i, j: score + bias[h], enable_gqa=True)
        return torch.autograd.grad(out.sum(), (q, k, bias))

    spec = X.replace(requires_grad=True)
    with pytest.raises(ShapeError, match="backward on CPU"):
        trace(gradients, spec)
    monkeypatch.setattr(flex, "_validate_device", lambda *tensors: None)  # The unfused code is the same on a GPU.
    assert_agrees(trace(gradients, spec), gradients, spec, SIZES[:1])


def test_a_gpu_trains_and_counts_the_products():
    def step(x):
        with_block_mask(x)[0].sum().backward()
        return x.grad

    report = trace(step, X.replace(device="cuda", requires_grad=True))
    assert report.outputs == X.replace(device="cuda")
    assert report.flops == 7 * (2 * B * 4 * S * S * 16)


def test_what_eager_refuses():
    mask, table = create_block_mask(causal, None, None, 8, 8, device="cpu"), torch.zeros(6)
    x = TensorSpec((1, 2, S, 16))
    assert verify(lambda q: flex_attention(q, q, q, block_mask=mask), x).counterexample["S"] != 8
    assert verify(lambda q: flex_attention(q, q, q, lambda s, b, h, i, j: s + table[j]), x).counterexample["S"] > 6
    with pytest.raises(ShapeError, match="number of heads"):
        trace(lambda q: flex_attention(q, q[:, :1], q[:, :1]), x)


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.bias, self.mask = nn.Parameter(torch.zeros(4)), create_block_mask(causal, None, None, 5, 5, device="cpu")

    def forward(self, x):
        q = x.transpose(1, 2)
        return flex_attention(q, q, q, lambda score, b, h, i, j: score + self.bias[h], self.mask)


def test_an_exported_graph():
    model, x = Attention().requires_grad_(False), torch.randn(2, 5, 4, 16)
    program = torch.export.export(model, (x,), dynamic_shapes=[{0: torch.export.Dim("B")}])
    assert_agrees(propagate(program, spec := TensorSpec((B, 5, 4, 16))), model, spec, SIZES[1:])


def test_the_graphs_of_a_compiler_are_checked_whole():
    results = []

    def compiler(graph, inputs):
        check = Check(graph, inputs)
        assert not check.notes()

        def run(*args):
            results.append((check.report.outputs, graph(*args)))
            return results[-1][1]

        return run

    torch.compile(Attention(), backend=aot_autograd(fw_compiler=compiler))(torch.randn(2, 5, 4, 16)).sum().backward()
    assert len(results) == 2
    for specs, tensors in results:
        assert [x and x.shape for x in specs] == [None if x is None else x.shape for x in tensors]
