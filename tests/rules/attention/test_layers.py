from tests.harness import T, boolean, call, f64, matches_eager

X, VECTOR = T(2, 5, 8), T(8)
ATTENTION = (8, 4, T(24, 8), T(24), T(8, 8), VECTOR)
REST = (1e-5, VECTOR, VECTOR, VECTOR, VECTOR, T(6, 8), T(6), T(8, 6), VECTOR)

CALLS = [
    # The CPU reads qkv_bias through a bare pointer, whatever its dtype.
    call("_transform_bias_rescale_qkv", T(2, 5, 24), T(24), 4).trusting().without("dtype"),
    call("_transform_bias_rescale_qkv", T(2, 5, 24), T(24), 3),
    # These layers read qkv_bias in the same way, so no dtype is varied below.
    call("_native_multi_head_attention", X, X, X, *ATTENTION).without("dtype"),
    call("_native_multi_head_attention", X, X, X, *ATTENTION, T(2, 5, dtype=boolean), True, False, 1)
    .trusting()
    .without("dtype"),
    call("_native_multi_head_attention", X, X, X, *ATTENTION, None, False).without("dtype"),
    call("_native_multi_head_attention", *[T(0, 5, 8)] * 3, *ATTENTION).trusting(),
    call("_transformer_encoder_layer_fwd", X, *ATTENTION, True, False, *REST).without("dtype"),
    call("_transformer_encoder_layer_fwd", X, *ATTENTION, False, True, *REST, T(5, 5, dtype=boolean), 0)
    .trusting()
    .without("dtype"),
    call("_native_multi_head_attention", X, X, T(2, 5, 8, dtype=f64), *ATTENTION),
    call("_native_multi_head_attention", *[T(2, 5, 8, dtype=f64)] * 3, *ATTENTION),
    call("_triton_scaled_dot_attention", X, X, X),
    call("_triton_multi_head_attention", X, X, X, *ATTENTION),
]
test_eager = matches_eager(CALLS)
