import math

import pytest

from symbolic import dims
from tests.harness import T, call, i64, matches_eager
from tests.harness.checks import run

NEAREST = [f"{stem}{n}d" for stem in ("upsample_nearest", "_upsample_nearest_exact") for n in (1, 2, 3)]
SMOOTH = ["upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d", "upsample_bicubic2d"]
ANTIALIASED = [f"_upsample_{mode}2d_aa" for mode in ("bilinear", "bicubic", "lanczos")]


def calls_of(name):
    dims = int(name.removesuffix("_aa")[-2])
    small, large = [4, 5, 6][:dims], [7, 9, 8][:dims]
    corners = [] if name in NEAREST else [False]
    yield call(name, T(2, 3, *small), large, *corners)
    yield call(f"{name}.vec", T(2, 3, *small), None, *corners, [1.7, 2.0, 0.5][:dims])
    yield call(f"{name}_backward", T(2, 3, *large), large, [2, 3, *small], *corners).trusting()
    if dims == 2:  # some kernels only copy
        yield call(name, T(2, 3, *small), small, *corners).trusting()
        yield call(f"{name}_backward", T(2, 3, *small), small, [2, 3, *small], *corners).trusting()


CALLS = [
    *(each for name in NEAREST + SMOOTH + ANTIALIASED for each in calls_of(name)),
    call("upsample_nearest2d.vec", T(2, 3, 4, 5), [7, 9], None),
    call("upsample_nearest2d.vec", T(2, 3, 4, 5), [7, 9], [2.0, 2.0]),
    call("upsample_nearest2d.vec", T(2, 3, 4, 5), None, None),
    call("upsample_nearest2d.vec", T(2, 3, 4, 5), None, [2.0]),
    call("upsample_nearest2d.vec", T(2, 3, 4, 5), None, [2.0, math.inf]),
    call("upsample_nearest2d", T(0, 3, 4, 5), [7, 9]),
    call("upsample_nearest1d", T(0, 3, 4, dtype=i64), [7]),
    call("upsample_nearest2d", T(2, 0, 4, 5), [7, 9]),
    call("_upsample_inter_area2d", T(2, 3, 8, 6), [4, 9]),
    call("_upsample_inter_area2d", T(2, 3, 8, 6), [8, 6]),
    call("_upsample_inter_area2d", T(2, 3, 8, 6), [4, 9], 0.5, 1.5),
    call("_upsample_inter_area2d", T(2, 3, 8, 6), [4, 9], 0.5, 0.5),
    call("_upsample_inter_area2d.vec", T(2, 3, 8, 6), None, [0.5, 1.7]),
]
test_eager = matches_eager(CALLS)


def scaled(scale, hint):
    x = T(1, 1, *dims("n"))
    return run(call("upsample_nearest1d.vec", x, None, [scale]), [x], {"n": hint})


@pytest.mark.parametrize("scale", [2.0, 0.5, 0.6, 1.7, 1 / 3, 1.1])
def test_a_short_fraction_scales_by_a_formula(scale):
    report = scaled(scale, 30)
    assert not report.guards
    for n in range(3, 400):
        assert report.at({"n": n}).shape[2] == math.floor(n * scale)


@pytest.mark.parametrize("hint", [31, 80, 90])
def test_a_scale_that_can_round_down_is_guarded(hint):
    assert math.floor(90 * 0.7) == 62
    report = scaled(0.7, hint)
    assert report.holds({"n": hint})
    for n in filter(lambda n: report.holds({"n": n}), range(1, 200)):
        assert report.at({"n": n}).shape[2] == math.floor(n * 0.7)
