import pytest
import torch

from meta_kernels import propagate
from symbolic import dims
from tests.harness import T, c64, call, f32, matches_eager

INPUT_DTYPES = {"fft": f32, "ifft": f32, "rfft": f32, "irfft": c64, "hfft": c64, "ihfft": f32}

# cuFFT refuses an empty batch, which a dry run cannot show. So shapes are varied on the CPU alone.
CALLS = [
    call("fft_ifft", T(0, 6, dtype=c64), None, 0),
    *[
        each
        for name, dtype in INPUT_DTYPES.items()
        for each in (
            call(f"fft_{name}", T(2, 3, 4, dtype=dtype), 8, 1, "ortho"),
            call(f"fft_{name}2", T(2, 3, 4, dtype=dtype)),
            # cuFFT refuses an empty batch, which a dry run cannot show.
            call(f"fft_{name}n", T(2, 3, 4, 5, dtype=dtype), [2, -1, 4], [3, 0, 1]).without("shape"),
        )
    ],
    call("fft_fft", T(4), None, 0, "unit"),
    call("fft_fft", T()),
    call("fft_fftn", T()),
    call("fft_rfftn", T()),
    call("fft_fft", T(2, 0), 4),
    call("fft_irfft", T(2, 1, dtype=c64)),
    call("fft_fftn", T(2, 3), [2, 2, 2]),
    call("fft_fftn", T(2, 3, 4), [8]),
    call("fft_fft2", T(2, 4, 8)),
    call("fft_fft2", T(2, 3), [2]),
]
test_eager = matches_eager(CALLS)


@pytest.mark.parametrize(("op", "size"), [("fft_fft", 64), ("fft_rfft", 33), ("fft_irfft", 64)])
def test_padding_or_cutting_the_signal_needs_no_guard(op, size):
    B, N = dims("B N")
    graph = torch.fx.Graph()
    graph.output(graph.call_function(getattr(torch.ops.aten, op).default, (graph.placeholder("x"), 64)))
    report = propagate(graph, T(B, N))
    assert report.outputs.shape == (B, size)
    assert not report.guards
