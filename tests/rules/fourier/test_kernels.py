import pytest
import torch

from meta_kernels import ShapeError, infer, propagate
from symbolic import dims
from tests.harness import T, c64, c128, call, matches_eager

DIMS = ([3], [1], [0, 1], [3, 1], [2, 0, 3], [0, 1, 2, 3])

# The kernels trust `torch.fft` to check their dimensions.
CALLS = [
    each.trusting()
    for each in (
        *[call("_fft_c2c", T(2, 3, 4, 5, dtype=c64), dim, 0, True) for dim in (*DIMS, [])],
        *[call("_fft_r2c", T(2, 3, 4, 5), dim, 1, True) for dim in DIMS],
        *[call("_fft_r2c", T(2, 4, 8), dim, 0, False) for dim in ([1], [0, 1], [2, 1])],
        # The sizes go with last_dim_size, which eager checks only by an internal assertion.
        *[call("_fft_c2r", T(3, 3, 3, 3, dtype=c64), dim, 2, 4).without("symbolic") for dim in DIMS],
        call("_fft_c2c", T(1, 4, 1, 2, 1, dtype=c64), [0, 1], 0, False),
        call("_fft_c2r", T(2, 4, 1, dtype=c64), [1, 2], 0, 1),
        call("_fft_c2c.out", T(2, 4, dtype=c64), [0], 0, True, out=T(0, dtype=c128)),
        call("_fft_r2c.out", T(2, 4), [0], 0, False, out=T(0, dtype=c64)),
        # The sizes go with last_dim_size here too.
        call("_fft_c2r.out", T(2, 4, dtype=c64), [0], 0, 2, out=T(0)).without("symbolic"),
        call("_fft_r2c", T(0, 4), [1], 0, True).without("cuda"),  # cuFFT refuses it, which a dry run cannot show
    )
]
test_eager = matches_eager(CALLS)


@pytest.mark.skipif(not torch.backends.mkl.is_available(), reason="only MKL's plan is strict")
def test_spare_frequencies_are_refused():
    with pytest.raises(RuntimeError):
        torch.ops.aten._fft_c2r(torch.ones(5, 8, dtype=c64), [1], 0, 12)
    with pytest.raises(ShapeError, match="8 frequencies"):
        infer(torch.ops.aten._fft_c2r.default, T(5, 8, dtype=c64), [1], 0, 12)


def test_a_real_transform_halves_the_last_dimension_without_a_guard():
    B, N = dims("B N")
    graph = torch.fx.Graph()
    graph.output(graph.call_function(torch.ops.aten._fft_r2c.default, (graph.placeholder("x"), [1], 0, True)))
    report = propagate(graph, T(B, N))
    assert report.outputs == T(B, N // 2 + 1, dtype=c64)
    assert not report.guards
