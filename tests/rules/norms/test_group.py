from tests.harness import T, bf16, call, matches_eager

X, NHWC, C, STATISTIC = T(3, 6, 4, 5), T(3, 6, 4, 5, order=(0, 2, 3, 1)), T(6), T(3, 2)

CALLS = [
    call("group_norm", X, 2, C, C),
    call("group_norm", NHWC, 3),
    call("group_norm", T(3, 6, dtype=bf16), 2, C, C),
    call("group_norm", T(3, 6, dtype=bf16), 2, T(6, dtype=bf16), C),
    call("group_norm", X, 4),
    call("group_norm", T(6), 2),
    call("native_group_norm", X, C, C, 3, 6, 20, 2, 1e-5).trusting(),
    call("native_group_norm", NHWC, None, None, 3, 6, 20, 2, 1e-5).trusting(),
    call("native_group_norm", X, C, C, 3, 6, 21, 2, 1e-5),
    call("native_group_norm_backward", X, X, STATISTIC, STATISTIC, C, 3, 6, 20, 2, [True, True, True]).trusting(),
    call(
        "native_group_norm_backward", NHWC, NHWC, STATISTIC, STATISTIC, None, 3, 6, 20, 2, [True, False, False]
    ).trusting(),
    call(
        "native_group_norm_backward", X, X, STATISTIC, T(3, 2, order=(1, 0)), None, 3, 6, 20, 2, [True, False, False]
    ).trusting(),
]
test_eager = matches_eager(CALLS)
