from tests.harness import T, bf16, call, f16, f32, f64, i32, i64, matches_eager


def G(*shape, dtype=f16):
    return T(*shape, dtype=dtype, device="cuda")


Q, K, V, OUT, BIAS = G(2, 4, 5, 8), G(2, 4, 24, 8), G(2, 4, 24, 16), G(2, 4, 5, 16), G(2, 4, 5, 24)
TQ, TK, STARTS = G(1, 9, 4, 8), G(1, 11, 4, 8), G(3, dtype=i32)
LSE, SEED = G(2, 4, 32, dtype=f32), T(dtype=i64)
BACKWARD = "_scaled_dot_product_efficient_attention_backward"

CALLS = [
    call("_scaled_dot_product_efficient_attention", *[T(2, 4, 5, 8)] * 3, None, True),
    call("_scaled_dot_product_efficient_attention", Q, K, V, BIAS, False, 0.1),
    call("_scaled_dot_product_efficient_attention", Q, Q, Q, G(2, 4, 5, 5), True),
    call("_efficient_attention_forward", TQ, TK, TK, None, None, None, None, None, 0.0, 1, True),
    call("_efficient_attention_forward", TQ, TK, TK, None, STARTS, STARTS, 5, 6, 0.0, 0, True).trusting(),
    call(BACKWARD, OUT, Q, K, V, BIAS, OUT, LSE, SEED, SEED, 0.0, [True] * 4).trusting(),
    call(BACKWARD, OUT, Q, K, V, None, OUT, LSE, SEED, SEED, 0.0, [True, False, False, False]).trusting(),
    call(
        "_efficient_attention_backward", TQ, TQ, TK, TK, None, TQ, STARTS, STARTS, 5, 6, LSE, 0.0, SEED, SEED, 0, False
    ).trusting(),
    call(
        "_efficient_attention_backward",
        *(TQ, TQ, TQ, TQ, None, TQ, None, None, 9, 9, G(1, 4, 32, dtype=f32), 0.0, SEED, SEED, 0, False),
        shared_storage_dqdkdv=True,
    ).trusting(),
    call("_fill_mem_eff_dropout_mask_", G(2, 3, 4, 5, dtype=f32), 0.1, 1, 2).trusting(),
]
# The kernels read every operand as the query's dtype, without a check.
CALLS = [case.without("dtype") for case in CALLS] + [
    call("_scaled_dot_product_efficient_attention", *[G(2, 4, 5, 8, dtype=dtype)] * 3, None, True).without("dtype")
    for dtype in (bf16, f64)
]
test_eager = matches_eager(CALLS)
