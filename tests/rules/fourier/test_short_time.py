import torch

from meta_kernels import propagate
from symbolic import dims
from tests.harness import T, c64, call, f64, matches_eager

CALLS = [
    call("stft", T(3, 20), 8, 2, None, T(8), False, True, True),
    call("stft", T(20), 8, None, 5, None, True, False, False),
    call("stft", T(3, 20), 8, 3, 5, T(5), False, None, True, True),
    call("stft", T(3, 21), 8, 3, 4, T(4), False, None, True, True),
    call("stft", T(3, 20, dtype=c64), 8),
    call("stft", T(20), 8),
    call("stft.center", T(3, 20), 8, 2, None, T(8), True, "reflect", return_complex=True),
    call("stft.center", T(20), 8, 4, None, None, True, "constant", return_complex=True),
    call("stft.center", T(20), 8, return_complex=True, align_to_window=False),
    # The inverse reads the window's values, and refuses one whose zeros the frames do not cover.
    *[
        each.without("cuda")
        for each in (
            call("istft", T(3, 5, 7, dtype=c64), 8, 2, None, T(8, dtype=f64), True),
            call("istft", T(9, 7, dtype=c64), 9, 3, None, None, False, False, None, 40),
            call("istft", T(3, 8, 7, dtype=c64), 8, return_complex=True),
            call("istft", T(5, 7, dtype=c64), 8, return_complex=True),
            call("istft", T(5, 1, dtype=c64), 8),
            call("istft", T(1, 4, dtype=c64), 1, 1),
        )
    ],
]
test_eager = matches_eager(CALLS)


def test_the_number_of_frames_is_a_formula():
    B, L = dims("B L")
    graph = torch.fx.Graph()
    arguments = (graph.placeholder("x"), 400, 160, None, graph.placeholder("window"))
    graph.output(graph.call_function(torch.ops.aten.stft.center, arguments, {"return_complex": True}))
    report = propagate(graph, T(B, L), T(400))
    assert report.outputs.shape == (B, 201, L // 160 + 1)
    assert not report.guards
    assert not report.holds({"B": 1, "L": 200})
