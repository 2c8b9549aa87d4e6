import torch

from meta_kernels import ShapeError
from tests.harness import T, bf16, call, f16, f32, i32, matches_eager

f8, e8m0 = torch.float8_e4m3fn, torch.float8_e8m0fnu
offs = torch.tensor([1, 2], dtype=i32)


def G(*shape, dtype=f32, order=None):
    return T(*shape, dtype=dtype, order=order, device="cuda")


# The scaled kernels need compute capability 9.0 or more, so their answers are read in eager's source.
tokens, experts, ends = G(40, 64, dtype=f8), G(2, 64, 32, dtype=f8, order=(0, 2, 1)), G(2, dtype=i32)
result = G(40, 32, dtype=bf16)
blocked = G(256, 4, dtype=e8m0), G(2, 512, dtype=e8m0)

CALLS = [
    call("_grouped_mm", T(5, 8), T(2, 8, 3, order=(0, 2, 1)), offs),
    call("_grouped_mm", T(2, 5, 8), T(8, 12), offs),
    call("_grouped_mm", T(5, 8), T(8, 3, order=(1, 0)), offs),
    call("_grouped_mm", T(2, 5, 8), T(2, 8, 12)),
    call("_grouped_mm", T(2, 5, 8), T(2, 8, 12), offs),
    call("_grouped_mm", T(2, 5, 8), T(2, 8, 12), None, T(12)),
    call("_grouped_mm", T(2, 5, 8), T(2, 8, 12), None, None, f16),
    call("_scaled_grouped_mm", T(5, 16, dtype=f8), T(2, 16, 16, dtype=f8), T(5), T(2, 16), offs),
    call("_scaled_grouped_mm", tokens, experts, G(40), G(2, 32), ends).gives(result),
    call("_scaled_grouped_mm", tokens, experts, G(40), G(32), ends).gives(ShapeError),
    call("_scaled_grouped_mm", tokens, experts, *blocked, ends).gives(result),
    call("_scaled_grouped_mm", tokens, G(64, 32, dtype=f8, order=(1, 0)), G(80), G(64), ends).gives(
        G(2, 40, 32, dtype=bf16)
    ),
    call("_scaled_grouped_mm_v2", tokens, experts, [G(40)], [1], [], [G(2, 32)], [1], [], ends).gives(result),
    call("_scaled_grouped_mm_v2", tokens, experts, [G()], [0], [], [G()], [0], [], ends).gives(ShapeError),
]
test_eager = matches_eager(CALLS)
