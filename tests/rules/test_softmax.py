from tests.harness import T, boolean, call, f16, f32, f64, matches_eager

CALLS = [
    *[
        each
        for name in ("softmax", "log_softmax")
        for each in (
            call(f"{name}.int", T(2, 3, 4), 1),
            call(f"{name}.int", T(2, 3, dtype=f16), -1, f32),
            call(f"{name}.int_out", T(2, 3), 1, f64, out=T(2, 3, dtype=f64)),
            call(f"_{name}", T(2, 3, 4), -1, False),
            call(f"_{name}", T(), 0, False),
            call(f"_{name}", T(2, 0), 1, False),
            call(f"_{name}", T(2, 3, dtype=f16), 1, True),
            call(f"_{name}", T(2, 3, dtype=f16, device="cuda"), 1, True),
            call(f"_{name}_backward_data", T(2, 3, 4), T(2, 3, 4), 1, f32).trusting(),
            call(f"_{name}_backward_data", T(2, 3), T(2, 3), 1, f16).trusting(),
        )
    ],
    call("_safe_softmax", T(2, 3, 4), -1),
    call("_safe_softmax", T(2, 1, 4), 0, f64),
    call("_masked_softmax", T(2, 3, 4), T(2, 3, 4, dtype=boolean), 2, 2),
    call("_masked_softmax", T(2, 3, 4, 4), T(4, 4, dtype=boolean), 3, 0).trusting(),
    call("_masked_softmax", T(2, 3, 4, 4), T(2, 4, dtype=boolean), 3, 1).trusting(),
    call("_masked_softmax", T(2, 3, 4, 4), T(2, 4, dtype=boolean), 3, 0),
    call("_masked_softmax", T(3, 2, 4, 4), T(3, 4, dtype=boolean), 3, 1).trusting(),
    call("_masked_softmax", T(2, 3), T(2, 3), 1, 2),
    call("_masked_softmax_backward", T(2, 3, 4), T(2, 3, 4), T(2, 3, 4, dtype=boolean), 2).trusting(),
    call("_masked_softmax_backward", T(), T(), T(dtype=boolean), 0).trusting(),
]
test_eager = matches_eager(CALLS)
