from symbolic import dims
from tests.harness import T, call, matches_eager
from tests.harness.checks import run

CALLS = [
    call("pixel_shuffle", T(2, 8, 3, 5), 2),
    call("pixel_shuffle", T(2, 7, 9, 3, 5), 3),
    call("pixel_shuffle", T(0, 8, 3, 5), 2),
    call("pixel_unshuffle", T(2, 3, 4, 6), 2),
    call("pixel_unshuffle", T(3, 4, 6), 1),
    call("pixel_unshuffle", T(0, 3, 4, 6), 2),
    call("channel_shuffle", T(2, 6, 4, 5), 3),
    call("channel_shuffle", T(2, 6, 4), 2),
    call("channel_shuffle", T(0, 6, 4, 5), 3),
    call("native_channel_shuffle", T(2, 6, 4, 5, 7), 3),
    call("im2col", T(2, 3, 9, 8), [2, 3], [2, 1], [1, 0], [1, 2]),
    call("im2col", T(3, 9, 8), [2, 3], [1, 1], [0, 0], [1, 1]),
    call("im2col", T(3, 9, 8), [2], [1, 1], [0, 0], [1, 1]),
    call("col2im", T(2, 18, 27), [9, 8], [2, 3], [2, 1], [1, 0], [1, 2]),
    call("col2im", T(8, 9), [4, 4], [2, 2], [1, 1], [0, 0], [1, 1]),
]
test_eager = matches_eager(CALLS)


def test_unshuffling_requires_even_sizes():
    B, H = dims("B H")
    x = T(B, 3, H, 8)
    report = run(call("pixel_unshuffle", x, 2), [x])
    assert report.at({"B": 1, "H": 6}).shape == (1, 12, 3, 4)
    assert not report.holds({"B": 1, "H": 7})
    assert not report.guards
