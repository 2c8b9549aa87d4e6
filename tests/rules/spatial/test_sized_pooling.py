from symbolic import dims
from tests.harness import T, call, i64, matches_eager
from tests.harness.checks import run

IMAGE, VOLUME = T(2, 3, 9, 8), T(2, 3, 9, 7, 8)
POOLED, POOLED_3D = T(2, 3, 4, 5), T(2, 3, 4, 5, 5)
INDICES, INDICES_3D = T(2, 3, 4, 5, dtype=i64), T(2, 3, 4, 5, 5, dtype=i64)

CALLS = [
    call("_adaptive_avg_pool3d", T(2, 0, 9, 7, 8), [4, 5, 2]),
    call("adaptive_avg_pool1d", T(2, 3, 9), [4]),
    call("adaptive_avg_pool1d", T(2, 3, 9), [1]),
    call("adaptive_avg_pool2d", IMAGE, [4, 5]),
    call("adaptive_avg_pool2d", IMAGE, [1, 1]),
    call("adaptive_avg_pool2d", T(9, 8), [1, 1]),
    call("adaptive_avg_pool3d", VOLUME, [4, 5, 2]),
    call("adaptive_avg_pool3d", VOLUME, [1, 1, 1]),
    call("_adaptive_avg_pool2d", IMAGE, [4, 5]),
    call("_adaptive_avg_pool2d", T(3, 9, 8), [1, 0]),
    call("_adaptive_avg_pool3d", VOLUME, [4, 5, 2]),
    call("_adaptive_avg_pool3d", T(3, 9, 7, 8), [1, 1, 1]),
    call("adaptive_max_pool1d", T(2, 3, 9), [4]),
    call("adaptive_max_pool2d", IMAGE, [4, 5]),
    call("adaptive_max_pool2d", T(3, 9, 8), [4, 5]),
    call("adaptive_max_pool3d", VOLUME, [4, 5, 2]),
    call("fractional_max_pool2d", IMAGE, [2, 3], [4, 5], T(2, 3, 2)),
    call("fractional_max_pool2d", T(3, 9, 8), [2, 3], [8, 6], T(1, 3, 2)),
    call("fractional_max_pool3d", T(2, 4, 9, 7, 8), [2, 3, 2], [4, 4, 5], T(2, 4, 3)),
    call("fractional_max_pool3d", T(2, 4, 9, 7, 8), [2, 3, 2], [4, 5, 5], T(2, 4, 3)),
    call("fractional_max_pool2d", IMAGE, [0, 3], [4, 5], T(2, 3, 2)),
    call("fractional_max_pool3d", T(2, 4, 9, 7, 8), [2, -1, 2], [4, 4, 5], T(2, 4, 3)),
    call("fractional_max_pool2d", T(0, 3, 9, 8), [2, 3], [4, 5], T(0, 4, 2)),
    call("fractional_max_pool3d", T(0, 9, 7, 8), [2, 3, 2], [4, 4, 5], T(0, 1, 3)),
    call("max_unpool2d", POOLED, INDICES, [8, 10]),
    call("max_unpool2d", T(3, 4, 5), T(3, 4, 5, dtype=i64), [8, 10]),
    call("max_unpool3d", POOLED_3D, INDICES_3D, [8, 10, 10], [2, 2, 2], [0, 0, 0]),
    *(
        each.trusting()
        for each in (
            call("_adaptive_avg_pool2d_backward", POOLED, IMAGE),
            call("_adaptive_avg_pool3d_backward", POOLED_3D, VOLUME),
            call("adaptive_max_pool2d_backward", POOLED, IMAGE, INDICES),
            call("adaptive_max_pool3d_backward", POOLED_3D, VOLUME, INDICES_3D),
            call("fractional_max_pool2d_backward", POOLED, IMAGE, [2, 2], [4, 5], INDICES),
            call("fractional_max_pool3d_backward", POOLED_3D, VOLUME, [2, 2, 2], [4, 5, 5], INDICES_3D),
        )
    ),
]
test_eager = matches_eager(CALLS)


def test_global_pooling_needs_no_guard():
    B, H, W = dims("B H W")
    x = T(B, 64, H, W)
    report = run(call("adaptive_avg_pool2d", x, [1, 1]), [x])
    assert report.outputs.shape == (B, 64, 1, 1)
    assert not report.guards and not report.requirements
