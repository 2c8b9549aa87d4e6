"""The kernel needs a B200 and optional packages, so its answers are read in eager's source."""

import torch

from meta_kernels import ShapeError
from tests.harness import T, bf16, call, f64, matches_eager

f8, e8m0 = torch.float8_e4m3fn, torch.float8_e8m0fnu


def G(*shape, dtype=bf16, order=None):
    return T(*shape, dtype=dtype, order=order, device="cuda")


def quantize(x, dim, swizzle=1, form=""):
    options = {"scaling_type": 3, "qdata_dtype": f8, "scaling_algorithm": 0, "swizzle_type": swizzle}
    return call(f"_quantize_tensor{form}", x, dim=dim, **options)


by_rows = G(160, 64, dtype=f8), G(1, 1024, dtype=e8m0)
by_columns = G(160, 64, dtype=f8, order=(1, 0)), G(1024, 1, dtype=e8m0, order=(1, 0))
CALLS = [
    quantize(G(160, 64), [0, 1]).gives(*by_rows),
    quantize(G(160, 64), [-1, -2]).gives(*by_columns),
    quantize(G(5, 64), [0, 1], swizzle=0).gives(G(5, 64, dtype=f8), G(5, 2, dtype=e8m0)),
    quantize(G(2, 5, 3, 64, order=(2, 1, 0, 3)), [1, 3], swizzle=0).gives(
        G(2, 5, 3, 64, dtype=f8, order=(2, 0, 1, 3)), G(2, 5, 3, 2, dtype=e8m0, order=(2, 0, 1, 3))
    ),
    quantize(G(64, 48), [0, 1]).gives(ShapeError),
    quantize(G(64, 64, dtype=f64), [0, 1]).gives(ShapeError),
    quantize(T(64, 64), [0, 1]).without("cuda"),
    quantize(G(160, 64), [0, 1], form="_dual").gives(*by_rows, *by_columns),
    quantize(G(5, 64), [0, 1], form="_dual").gives(ShapeError),
]
test_eager = matches_eager(CALLS)
