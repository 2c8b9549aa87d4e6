"""Kernels whose scratch is as large as their operands, against what a dry run of torch 2.13 as an A100 requested."""

import pytest
import torch

from meta_kernels import TensorSpec, trace

N = 512 * 512
X, PLACES = TensorSpec((512, 512), device="cuda"), TensorSpec((512, 512), torch.int64, "cuda")
aten = torch.ops.aten

# Each with the bytes that it took for each of N elements, beyond its inputs.
PLAIN = {
    "cdist's backward": (lambda x, i: aten._cdist_backward(*[p := x.view(-1, 64)[:64]] * 3, 1.0, p), 4.06),
    "pdist's backward": (lambda x, i: aten._pdist_backward(d := x.view(-1)[:2016], x.view(-1, 64)[:64], 2.0, d), 4),
    "median": (lambda x, i: x.median(), 32.4),
    "mode": (lambda x, i: x.mode(0), 4),
    "mvlgamma": (lambda x, i: x.mvlgamma(3), 16),
    "dist": (lambda x, i: x.dist(x), 4),
    "isinf": (lambda x, i: x.isinf(), 5),
    "ldexp": (lambda x, i: x.ldexp(x), 8),
    "isin": (lambda x, i: torch.isin(x, x[0, :5]), 6),
    "multinomial": (lambda x, i: x.multinomial(3, True), 12.05),
    "normal": (lambda x, i: torch.normal(x, 1.0), 8),
    "randperm": (lambda x, i: torch.randperm(N, device="cuda"), 48.3),
    "index_reduce": (lambda x, i: x.index_reduce(0, i[0], x, "mean"), 12),
}
DETERMINISTIC = {
    "scatter_add": (lambda x, i: x.scatter_add(1, i, x), 52.3),
    "scatter": (lambda x, i: x.scatter(1, i, x), 52.3),
    "scatter of a number": (lambda x, i: x.scatter(1, i, 1.0), 4),
    "index_put": (lambda x, i: x.index_put((i, i), x), 52.3),
    "index_add": (lambda x, i: x.view(-1).index_add(0, i.view(-1), x.view(-1)), 56.3),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", PLAIN | DETERMINISTIC)
def test_scratch(name):
    call, recorded = (PLAIN | DETERMINISTIC)[name]
    torch.use_deterministic_algorithms(name in DETERMINISTIC)
    try:
        memory = trace(call, X, PLACES).memory()
    finally:
        torch.use_deterministic_algorithms(False)
    assert memory.requested() / N - 12 == pytest.approx(recorded, rel=0.02)


@pytest.mark.parametrize("call", [torch.linalg.inv, torch.fft.rfft])
def test_a_librarys_scratch_is_warned_of(call):
    assert "scratch is not counted" in trace(call, X).memory().warnings[0]
