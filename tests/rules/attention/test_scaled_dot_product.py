import pytest

from symbolic import dims
from tests.harness import T, boolean, call, f16, matches_eager
from tests.harness.checks import run

SDPA = "scaled_dot_product_attention"
BY_TOKEN = (0, 2, 1, 3)
Q, K, LSE = T(2, 4, 5, 8), T(2, 4, 7, 8), T(2, 4, 5, order=(0, 2, 1))


def H(*shape, **options):
    return T(*shape, dtype=f16, **options)


CALLS = [
    call(SDPA, T(2, 4, 5, 8, order=BY_TOKEN), K, K),
    call(SDPA, Q, K, T(2, 4, 7, 16), None, 0.1),
    call(SDPA, Q, K, K, T(5, 7, dtype=boolean)),
    call(SDPA, Q, K, K, T(2, 1, 1, 7), 0.0, True),
    call(SDPA, Q, K, K, T(4, 5, 7)),
    call(SDPA, Q, T(1, 4, 7, 8), T(1, 1, 7, 8), None, 0.0, True),
    call(SDPA, H(3, 4, 1, 8, order=BY_TOKEN), H(3, 2, 7, 8), H(3, 2, 7, 8), enable_gqa=True),
    call(SDPA, H(2, 4, 5, 6, order=BY_TOKEN), H(2, 4, 7, 6), H(2, 4, 7, 6)),
    call(SDPA, T(4, 5, 8), T(2, 7, 8), T(2, 7, 3), enable_gqa=True),
    call(SDPA, T(4, 5, 8, order=(1, 0, 2)), T(4, 7, 8), T(4, 7, 8), T(7)),
    call(SDPA, T(2, 4, 5, 8, order=BY_TOKEN), T(2, 1, 7, 8), T(2, 1, 7, 8)),
    call(SDPA, T(5, 8), T(7, 8), T(2, 7, 3)),
    call(SDPA, T(2, 4, 0, 8), K, K),
    call(SDPA, Q, T(2, 3, 7, 8), T(2, 3, 7, 8), enable_gqa=True),
    call(SDPA, Q, K, K, T(3, 2, 4, 5, 7)),
    call(SDPA, Q, K, K, T(7)),
    call(SDPA, Q, K, T(2, 4, 6, 8)).trusting(),
    call("_scaled_dot_product_flash_attention_for_cpu", Q, K, K, attn_mask=T(5, 7)).trusting(),
    call("_scaled_dot_product_flash_attention_for_cpu", H(2, 4, 5, 8), H(2, 2, 7, 8), H(2, 2, 7, 8)).trusting(),
    call("_scaled_dot_product_flash_attention_for_cpu", Q, K, K, 0.5),
    call("_scaled_dot_product_flash_attention_for_cpu_backward", Q, Q, K, K, Q, LSE, 0.0, False).trusting(),
    call("_scaled_dot_product_fused_attention_overrideable", Q, K, K),
    call(
        "_scaled_dot_product_fused_attention_overrideable_backward",
        *(Q, Q, K, K, Q, [True] * 4, Q, LSE, Q, Q, 5, 7, 0.0, False, Q, Q),
    ),
]
# With more values than keys, the CPU's flash kernel reads past the keys.
CALLS = [each.refusing("values, but only") for each in CALLS]
test_eager = matches_eager(CALLS)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("is_masked", [False, True])
def test_self_attention_adds_no_conditions(device, is_masked):
    B, S = dims("B S")
    x = H(B, 4, S, 64, order=BY_TOKEN, device=device)
    attention = call(SDPA, x, x, x, H(B, 1, S, S, device=device) if is_masked else None, 0.0, not is_masked)
    report = run(attention, attention.tensors)
    assert (report.outputs, list(report.guards), list(report.requirements)) == (x, [], [])
