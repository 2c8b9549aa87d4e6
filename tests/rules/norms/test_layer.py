import pytest

from symbolic import dims
from tests.harness import T, bf16, call, f16, f64, matches_eager
from tests.harness.checks import run

X, W, STATISTIC = T(2, 3, 4), T(4), T(2, 3, 1)
GX, GW, GSTATISTIC = T(2, 3, 4, device="cuda"), T(4, device="cuda"), T(2, 3, 1, device="cuda")

CALLS = [
    call("layer_norm", X, [4], W, W),
    call("layer_norm", X, [3, 4]),
    call("layer_norm", T(2, 4, dtype=bf16), [4], W, W),
    call("layer_norm", T(0, 4), [4], W),
    call("layer_norm", X, []),
    call("layer_norm", X, [3]),
    call("native_layer_norm", X, [4], None, W, 1e-5),
    call("native_layer_norm", T(2, 3, 4, dtype=f16), [3, 4], T(3, 4), None, 1e-5),
    call("native_layer_norm", X, [4], T(4, dtype=f64), None, 1e-5),
    call("native_layer_norm_backward", X, X, [4], STATISTIC, STATISTIC, W, W, [True, True, True]).trusting(),
    call("native_layer_norm_backward", X, X, [4], STATISTIC, STATISTIC, None, None, [True, False, False]).trusting(),
    call("rms_norm", X, [4], W),
    call("rms_norm", T(2, 3, 5, 4, order=(0, 2, 3, 1)), [5, 4], T(5, 4)),
    call("rms_norm", T(2, 3, 5, 4, dtype=f16), [4], W, 1e-6),
    call("rms_norm", T(4), [3, 4]),
    call("_fused_rms_norm", X, [4], W, None).trusting(),
    call("_fused_rms_norm", T(2, 3, 5, 4, dtype=bf16), [5, 4], None, 1e-6).trusting(),
    call("_fused_rms_norm_backward", GX, GX, [4], GSTATISTIC, GW, [True, True]).trusting(),
    call("_fused_rms_norm_backward", GX, GX, [4], GSTATISTIC, None, [True, False]).trusting(),
]
test_eager = matches_eager(CALLS)


@pytest.mark.parametrize("name", ["layer_norm", "rms_norm"])
def test_a_transposed_input_needs_no_guard(name):
    B, S = dims("B S")
    norm = call(name, T(B, S, 4, order=(1, 0, 2)), [4], W)
    report = run(norm, norm.tensors)
    assert (report.outputs, list(report.guards)) == (T(B, S, 4), [])
