from tests.harness import T, boolean, call, f16, matches_eager


def H(*shape):
    return T(*shape, dtype=f16)


Q, K = H(2, 4, 5, 8), H(2, 4, 7, 8)

CALLS = [
    call("_fused_sdp_choice", Q, K, K),
    call("_fused_sdp_choice", Q, K, K, None, 0.1),
    call("_fused_sdp_choice", Q, K, K, None, 0.0, True),
    call("_fused_sdp_choice", Q, K, H(2, 4, 7, 16)),
    call("_fused_sdp_choice", Q, K, K, T(5, 7, dtype=boolean)),
    call("_fused_sdp_choice", Q, K, K, H(2, 1, 1, 7)),
    call("_fused_sdp_choice", Q, H(2, 2, 7, 8), H(2, 2, 7, 8), enable_gqa=True),
    call("_fused_sdp_choice", Q, H(2, 1, 7, 8), H(2, 1, 7, 8)),
    call("_fused_sdp_choice", *[H(2, 4, 5, 264)] * 3),
    call("_fused_sdp_choice", *[H(2, 4, 5, 1)] * 3),
    call("_fused_sdp_choice", *[H(4, 5, 8)] * 3),
]
test_eager = matches_eager(CALLS)
