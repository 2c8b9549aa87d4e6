from symbolic import dims
from tests.harness import T, call, matches_eager, u8
from tests.harness.checks import run

IMAGE = T(2, 3, 6, 5)
EDGE_CALLS = [
    each
    for mode in ("reflection", "replication")
    for each in (
        call(f"{mode}_pad1d", T(2, 3, 6), [2, 1]),
        call(f"{mode}_pad1d", T(3, 6), [-3, -3]),
        call(f"{mode}_pad1d", T(3, 6), [-7, 3]),
        call(f"{mode}_pad2d", IMAGE, [2, 1, -1, 3]),
        call(f"{mode}_pad2d", IMAGE, [0, -5, -4, 3]).without("form"),  # CUDA takes any `out` for an empty result
        call(f"{mode}_pad2d", IMAGE, [0, -5, -3, -3]),
        call(f"{mode}_pad3d", T(2, 3, 6, 5, 4), [2, 1, -1, 3, 0, 1]),
        call(f"{mode}_pad3d", T(2, 3, 6, 5, 4), [-2, -2, -1, 3, 0, 1]),
        call(f"{mode}_pad3d", T(3, 6, 5, 4, order=(0, 2, 3, 1)), [1, 1, 1, 1, 1, 1]),
        call(f"{mode}_pad1d_backward", T(2, 3, 9), T(2, 3, 6), [2, 1]).trusting(),
        call(f"{mode}_pad2d_backward", T(2, 3, 8, 8), IMAGE, [2, 1, -1, 3]).trusting(),
        call(f"{mode}_pad3d_backward", T(2, 3, 7, 7, 7), T(2, 3, 6, 5, 4), [2, 1, -1, 3, 0, 1]).trusting(),
    )
]
CALLS = [
    *EDGE_CALLS,
    call("constant_pad_nd", IMAGE, [2, 1, -1, 3], 1.5),
    call("constant_pad_nd", IMAGE, [-1, 0, 0, -2]),
    call("constant_pad_nd", IMAGE, []),
    call("constant_pad_nd", IMAGE, [-6, 3]),
    call("constant_pad_nd", IMAGE, [-5, 0, 1, 1]),
    call("constant_pad_nd", IMAGE, [1, 1, 1]),
    call("constant_pad_nd", T(0, 3), [0, 0, 1, 1]),
    call("constant_pad_nd", T(4, dtype=u8), [1, 1], 300),
    call("constant_pad_nd", T(4, dtype=u8), [0, -1], 300),
    call("pad", IMAGE, [2, 1]),
    call("pad", IMAGE, [2, 1, 0, 3], "reflect"),
    call("pad", IMAGE, [2, 1, 0, 3], "replicate", 0.0),
    call("pad", IMAGE, [2, 1, 0, 3], "replicate", 1.0),
    call("pad", IMAGE, [2, 1, 0, 3], "circular"),
    call("pad", IMAGE, [2, 1], "reflect"),
    call("pad", IMAGE, [2, 1], "circular"),
    call("pad", IMAGE, [2, 1], "mirror"),
    call("_pad_enum", IMAGE, [2, 1, 0, 3], 2),
    call("_pad_circular", T(2, 3, 6), [2, -1]),
    call("_pad_circular", T(2, 3, 6), [7, 0]),
]
test_eager = matches_eager(CALLS)


def test_padding_up_to_a_multiple_needs_no_guard():
    B, S = dims("B S")
    x = T(B, S, 96)
    report = run(call("pad", x, [0, 0, 0, -S % 7]), [x])
    assert report.outputs.shape == (B, S + -S % 7, 96)
    assert not report.guards and not report.requirements
