import torch

from tests.harness import T, call, f16, f32, i32, matches_eager


def G(*shape, dtype=f16):
    return T(*shape, dtype=dtype, device="cuda")


Q, K = G(2, 4, 5, 8), G(2, 4, 7, 8)
TQ, TK = G(2, 5, 4, 8), G(2, 7, 2, 8)
PQ, PK, STARTS = G(9, 4, 8), G(11, 2, 8), G(3, dtype=i32)
LSE, STATE = G(2, 4, 5, dtype=f32), (G(2, dtype=torch.uint64), G(dtype=torch.uint64))
PAGES = G(3, 256, 2, 8)

CALLS = [
    call("_scaled_dot_product_flash_attention", *[T(2, 4, 5, 8, dtype=f16)] * 3),
    call("_scaled_dot_product_flash_attention", Q, K, K, 0.1, False, True),
    call("_scaled_dot_product_flash_attention", G(2, 4, 1, 8), G(2, 2, 7, 8), G(2, 2, 7, 8)),
    call("_scaled_dot_product_flash_attention", *[G(2, 4, 5, 6)] * 3),
    call("_flash_attention_forward", TQ, TK, TK, None, None, 5, 7, 0.0, True, False).trusting(),
    call("_flash_attention_forward", PQ, PK, PK, STARTS, STARTS, 5, 7, 0.1, True, True).trusting(),
    call(
        "_flash_attention_forward",
        *(PQ, PAGES, PAGES, STARTS, STARTS, 5, 7, 0.0, True, False),
        seqused_k=G(2, dtype=i32),
        block_table=G(2, 3, dtype=i32),
    ).trusting(),
    call("_flash_attention_forward", TQ, TK, TK, None, None, 5, 7, 0.0, True, False, alibi_slopes=G(4, dtype=f32)),
    call(
        "_flash_attention_forward_no_dropout_inplace", PQ, PQ, PK, PK, STARTS, STARTS, 5, 7, 0.0, True, False
    ).trusting(),
    call("_flash_attention_forward_no_dropout_inplace", TQ, TQ, TK, TK, None, None, 5, 7, 0.1, True, False),
    call(
        "_scaled_dot_product_flash_attention_backward", Q, Q, K, K, Q, LSE, None, None, 5, 7, 0.0, False, *STATE
    ).trusting(),
    call("_flash_attention_backward", TQ, TQ, TK, TK, TQ, LSE, None, None, 5, 7, 0.0, False, *STATE).trusting(),
    call(
        "_flash_attention_backward", PQ, PQ, PK, PK, PQ, G(4, 9, dtype=f32), STARTS, STARTS, 5, 7, 0.0, False, *STATE
    ).trusting(),
]
# The backward kernels read logsumexp as float32, without a check.
CALLS = [case.without("dtype") if case.name.endswith("backward") else case for case in CALLS]
test_eager = matches_eager(CALLS)
