import torch

from meta_kernels import ShapeError
from tests.harness import T, bf16, call, f16, f32, matches_eager

f8, e5m2, f4, e8m0 = torch.float8_e4m3fn, torch.float8_e5m2, torch.float4_e2m1fn_x2, torch.float8_e8m0fnu


def G(*shape, dtype=f32, order=None):
    return T(*shape, dtype=dtype, order=order, device="cuda")


def on_gpu(name, dtype, *rest, order=(1, 0)):
    """These kernels need compute capability 8.9 or more, so their answers are read in eager's source."""
    return call(name, G(200, 256, dtype=dtype), G(256, 384, dtype=dtype, order=order), *rest)


def v2(dtype, scale_a, recipe_a, scale_b, recipe_b, swizzle=0):
    return on_gpu("_scaled_mm_v2", dtype, scale_a, recipe_a, [swizzle], scale_b, recipe_b, [swizzle], None, bf16)


def addmm(x, *options, form="", **kwargs):
    matrices, scale = (G(200, 256, dtype=f8), G(256, 384, dtype=f8, order=(1, 0))), ([G()], [0], [0])
    return call(f"_scaled_addmm{form}", x, *matrices, *scale, *scale, *options, **kwargs)


a, b = T(3, 5, dtype=f8), T(5, 7, dtype=e5m2)
result = G(200, 384, dtype=bf16)
blocks = G(200, 2, order=(1, 0))
nvfp4 = [G(256 * 32, dtype=f8), G()], [2, 0], [G(384 * 32, dtype=f8), G()], [2, 0]

ON_CPU = [
    call("_scaled_mm", a, b, T(), T(1)),
    call("_scaled_mm", a, b, T(3, 1), T(1, 7), T(7, dtype=f16), T(), bf16),
    call("_scaled_mm", a, b, T(3), T(7)),
    call("_scaled_mm", a, b, T(), T(), T(7, dtype=torch.complex64)),
    call("_scaled_mm_v2", a, b, [T()], [0], [0], [T()], [0], [0], None, None).trusting(),
    call("_scaled_mm_v2", a, b, [T(3, 1)], [1], [], [T(1, 7)], [1], [], T(7), bf16, [1, 0]).trusting(),
    call("_scaled_mm_v2", a, b, [T()], [0], [], [T()], [0], [], T(7, dtype=torch.float64), bf16),
    call("_scaled_mm_v2", a, b, [T(3, 1)], [0], [], [T(1, 7)], [0], [], None, bf16),
    call("_scaled_mm_v2", a, b, [T(3, 1)], [4], [], [T(1, 7)], [4], [], None, bf16),
    call("_scaled_mm_v2", a, b, [T()], [0], [1], [T()], [0], [0], None, None),
]
CALLS = [
    *ON_CPU,
    on_gpu("_scaled_mm", f8, G(), G()).gives(G(200, 384, dtype=f8)),
    on_gpu("_scaled_mm", f8, G(), G(), order=(0, 1)).gives(ShapeError),
    on_gpu("_scaled_mm", e5m2, G(), G()).gives(ShapeError),
    on_gpu("_scaled_mm", f8, G(200, 1), G(1, 384), G(384, dtype=bf16), None, bf16).gives(result),
    on_gpu("_scaled_mm", f8, G(), G(), G(384, dtype=f16), None, bf16).gives(ShapeError),
    on_gpu("_scaled_mm", f8, blocks, G(2, 3, order=(1, 0)), None, None, bf16).gives(result),
    on_gpu("_scaled_mm", f8, blocks, G(2, 384), None, None, bf16).gives(result),
    on_gpu("_scaled_mm", f8, G(256, 8, dtype=e8m0), G(384, 8, dtype=e8m0), None, None, bf16).gives(result),
    on_gpu("_scaled_mm", f8, G(200, 8, dtype=e8m0), G(384, 8, dtype=e8m0), None, None, bf16).gives(ShapeError),
    v2(f8, [blocks], [4], [G(4, 3, order=(1, 0))], [5]).gives(result),
    v2(f8, [blocks], [4], [G(384, 2, order=(1, 0))], [4]).gives(result),
    v2(f4, *nvfp4, swizzle=1).gives(result),
    v2(f4, *nvfp4).gives(ShapeError),
    addmm(result, [-1, -2], alpha=2).gives(result),
    addmm(result, form="_").gives(result),
    addmm(result, form=".out", out=G(0, dtype=bf16)).gives(result),
    addmm(result, form=".out", out=G(200, 384, dtype=bf16, order=(1, 0))).gives(ShapeError),
    addmm(G(200, 384, dtype=bf16, order=(1, 0))).gives(ShapeError),
    addmm(G(1, 384, dtype=bf16)).gives(ShapeError),
    addmm(result, [0, 1]).gives(ShapeError),
]
test_eager = matches_eager(CALLS)
