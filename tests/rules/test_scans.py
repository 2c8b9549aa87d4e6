from tests.harness import T, boolean, call, f64, i32, i64, matches_eager

CALLS = [
    *[call(name, T(2, 3, 4), 1) for name in ("cumsum", "cumprod", "cummax", "cummin", "logcumsumexp")],
    call("_logcumsumexp", T(2, 3, 4), 1).without("form"),  # its kernel never looks at the dtype of out
    *[call(name, x, 0) for name in ("cumsum", "cummax", "logcumsumexp") for x in (T(), T(0, 3))],
    *[call(name, x, 2) for name in ("cumsum", "cummax", "logcumsumexp") for x in (T(), T(0, 3))],
    call("cumsum", T(2, 3, dtype=boolean), -1, dtype=i32),
    call("cumsum_", T(2, 3, dtype=i32), 0),
    call("cumprod_", T(2, 3), 0, dtype=f64),
    *[call(name, T(2, 3), T(2, 3), T(2, 3, dtype=i64), 1).trusting() for name in ("_cummax_helper", "_cummin_helper")],
]
test_eager = matches_eager(CALLS)
