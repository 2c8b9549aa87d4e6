import math

from tests.harness import T, c64, call, f16, f64, i64, matches_eager

XS = [T(2, 3), T(4)]
NORMS = ("_foreach_norm.Scalar", "_foreach_powsum.Scalar")

CALLS = [
    call("_foreach_max", XS),
    call("_foreach_max", [T(), T(3, dtype=i64)]),
    call("_foreach_max", [T(3), T(0)]),
    call("_foreach_max", []),
    *(call(name, XS, order) for name in NORMS for order in (2, 3, math.inf, True, 1j)),
    *(call(name, [T(3), T(0)], order) for name in NORMS for order in (0, 1, -1, math.inf)),
    *(call(name, XS, 2, dtype) for name in NORMS for dtype in (f64, f16, i64, c64)),
    *(call(name, [T(3, dtype=c64), T(3, dtype=f16)]) for name in NORMS),
]
test_eager = matches_eager(CALLS)
