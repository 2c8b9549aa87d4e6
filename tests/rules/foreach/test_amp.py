from meta_kernels import TensorSpec
from tests.harness import T, call, f16, f64, i32, matches_eager

UNSCALE = "_amp_foreach_non_finite_check_and_unscale"

CALLS = [
    *(call(name, [T(2, 3), T(4, dtype=f16)], T(1), T()) for name in (UNSCALE, f"{UNSCALE}_")),
    call(f"{UNSCALE}_", [], T(2), T(dtype=f64)),
    call(f"{UNSCALE}_", [T(3)], T(2), T()),
    call(f"{UNSCALE}_", [TensorSpec((2, 3), stride=(0, 1))], T(), T()),
    *(call(name, T(), T(1, dtype=i32), T(), 2.0, 0.5, 100) for name in ("_amp_update_scale", "_amp_update_scale_")),
    call("_amp_update_scale_", T(), T(), T(), 2.0, 0.5, 100),
]
test_eager = matches_eager(CALLS)
