from tests.harness import T, call, matches_eager, u8

X, C = T(2, 3, 4, 5, order=(0, 2, 3, 1)), T(3)
OUTS = {"out": T(0), "save_mean": C, "save_invstd": C}

CALLS = [
    case.trusting().without("dtype", "symbolic")  # the kernels write through bare pointers
    for case in (
        call("native_batch_norm.out", X, C, C, C, C, True, 0.1, 1e-5, **OUTS),
        call("_native_batch_norm_legit.out", X, C, C, C, C, False, 0.1, 1e-5, **OUTS),
        call("_native_batch_norm_legit.no_stats_out", X, C, C, True, 0.1, 1e-5, **OUTS),
        call("_batch_norm_with_update.out", X, C, None, C, C, 0.1, 1e-5, **OUTS, reserve=T(2, dtype=u8)),
    )
]
test_eager = matches_eager(CALLS)
