from meta_kernels import ShapeError
from meta_kernels.core.target import SINCE_2_14
from tests.harness import T, call, f16, f32, i32, i64, matches_eager

BY_TOKEN = (0, 2, 1, 3)


def G(*shape, dtype=f16, order=None):
    return T(*shape, dtype=dtype, order=order, device="cuda")


Q, K, V = G(2, 4, 5, 8, order=BY_TOKEN), G(2, 2, 7, 8), G(2, 2, 7, 16)
OUT, LSE, SEED = G(2, 4, 5, 16, order=BY_TOKEN), G(2, 4, 5, 1, dtype=f32), G(dtype=i64)
PQ, PK, STARTS = G(300, 4, 8), G(400, 4, 8), G(3, dtype=i32)
PACKED_LSE = G(4, 300, dtype=f32) if SINCE_2_14 else G(300, 4, 1, dtype=f32)
FORWARD = "_scaled_dot_product_cudnn_attention"
IN_PLACE, PAGES = "_cudnn_attention_forward_no_dropout_inplace", G(5, 16, 2, 8)
PAGING = {"seqused_k": G(2, dtype=i32), "block_table": G(2, 13, dtype=i32)}
SAVED = (OUT, Q, K, V, OUT, LSE, SEED, SEED, None, None, None, 5, 7, 0.0, False)

CALLS = [
    # The CPU has no such kernel; on CUDA a dry run has no cuDNN attention.
    call(FORWARD, *[T(2, 4, 5, 8, dtype=f16)] * 3, None, True).without("cuda"),
    call(FORWARD, Q, K, V, None, True).gives(OUT, LSE, None, None, 5, 7, SEED, SEED, None),
    call(FORWARD, Q, K, K, G(5, 7), False).gives(Q, None, None, None, 5, 7, SEED, SEED, None),
    call(FORWARD, Q, K, K, G(7), False).gives(ShapeError),
    call("_cudnn_attention_forward", PQ, PK, PK, None, STARTS, STARTS, 200, 300, True).gives(
        PQ, PACKED_LSE, STARTS, STARTS, 200, 300, SEED, SEED, None
    ),
    call(IN_PLACE, PQ, PQ, PK, PK, STARTS, STARTS, 200, 300).gives(PACKED_LSE),
    call(IN_PLACE, PK, PQ, PK, PK, STARTS, STARTS, 200, 300).gives(ShapeError),
    call(IN_PLACE, PQ, PQ, PAGES, PAGES, STARTS, None, 200, 200, **PAGING).gives(PACKED_LSE),
    call(IN_PLACE, PQ, PQ, *[G(5, 17, 2, 8)] * 2, STARTS, None, 200, 200, **PAGING).gives(ShapeError),
    call("_scaled_dot_product_cudnn_attention_backward", *SAVED).gives(Q, K, V),
    call("_cudnn_attention_backward", *SAVED).gives(Q, K, V),
]
test_eager = matches_eager(CALLS)
