from meta_kernels.rules.dropout import uses_fused_dropout
from tests.harness import T, boolean, call, matches_eager, u8

X = T(2, 3, 4, 5)

CALLS = [
    call("dropout", X, 0.5, True),
    call("dropout", T(2, 1, 4), 1.0, True),
    call("dropout", T(2, 3), 0.0, True),
    call("dropout", T(2, 3), 0.5, False),
    call("dropout", T(0, 3), 0.5, True),
    call("dropout", X, 1.5, False),
    call("native_dropout", X, 0.5, True),
    call("native_dropout", T(2, 1, 4), 1.0, None),
    call("native_dropout", T(0, 3), 0.5, True),
    call("native_dropout", X, 1.5, True),
    call("native_dropout_backward", X, T(2, 3, 4, 5, dtype=boolean), 2.0).trusting(),
    call("_fused_dropout", X, 0.5),
    call("_fused_dropout", T(2, 3, 4, 5, device="cuda"), 0.5),
    call("_masked_scale", T(2, 3, 4, 5, device="cuda"), T(2, 3, 4, 5, dtype=u8, device="cuda"), 2.0).trusting(),
]
test_eager = matches_eager(CALLS)


def test_only_a_real_dropout_on_cuda_is_fused():
    x = T(2, 3, device="cuda")
    assert uses_fused_dropout(x, 0.5, True)
    assert not any(uses_fused_dropout(*case) for case in ((X, 0.5, True), (x, 1.0, True), (x, 0.5, False)))
