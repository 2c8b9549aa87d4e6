from meta_kernels import ShapeError, infer
from symbolic.bounds import bounds
from tests.harness import T, bf16, call, f16, i8, i32, matches_eager, u8


def G(*shape, dtype):
    return T(*shape, dtype=dtype, device="cuda")


packed = G(4, 4, 32, 1, dtype=i32)

CALLS = [
    call("_int_mm", T(17, 8, dtype=i8), T(8, 24, dtype=i8)),
    call("_int_mm", T(2, 3, dtype=u8), T(3, 4, dtype=i8)),
    call("_int_mm.out", T(17, 8, dtype=i8), T(8, 24, dtype=i8), out=T(17, 24, dtype=i32)),
    call("_weight_int8pack_mm", T(3, 32), T(5, 32, dtype=i8), T(5)).trusting(),
    call("_weight_int8pack_mm", T(3, 32), T(5, 32, dtype=i8), T(4)),
    call("_convert_weight_to_int4pack_for_cpu", T(32, 6, dtype=i32), 2),
    # The kernel's blocks of columns depend on the processor.
    call("_weight_int4pack_mm_for_cpu", T(3, 64), T(16, 32, dtype=u8), 32, T(2, 16, 2)).trusting().without("symbolic"),
    call("_weight_int4pack_mm_for_cpu", T(3, 64), T(16, 32, dtype=u8), 16, T(4, 16, 2)),
    # Eager does not compare the inner sizes, and would read past the weight.
    call("_weight_int4pack_mm_for_cpu", T(3, 64), T(16, 16, dtype=u8), 32, T(2, 16, 2)).gives(ShapeError),
    call("_convert_weight_to_int4pack", T(30, 64, dtype=u8), 8),
    call("_convert_weight_to_int4pack", G(32, 64, dtype=u8), 2),
    # The kernel reads the scales as bfloat16, without a check.
    call("_weight_int4pack_mm", G(3, 128, dtype=bf16), packed, 32, G(4, 32, 2, dtype=bf16)).trusting().without("dtype"),
    call("_weight_int4pack_mm", G(3, 128, dtype=f16), packed, 32, G(4, 32, 2, dtype=f16)),
    call("_weight_int4pack_mm", G(3, 128, dtype=bf16), packed, 256, G(1, 32, 2, dtype=bf16)),
    call("_mixed_dtypes_linear", G(2, 3, 64, dtype=f16), G(64, 128, dtype=u8), G(128, dtype=f16)),
    call(
        "_mixed_dtypes_linear",
        G(3, 64, dtype=bf16),
        G(64, 128, dtype=u8),
        G(256, dtype=bf16),
        bias=G(256, dtype=bf16),
        activation="silu",
    ),
    call("_mixed_dtypes_linear", G(3, 64, dtype=f16), G(64, 32, dtype=u8), G(64, dtype=f16)),
    call("_cslt_compress", T(64, 128, dtype=f16)),
]
test_eager = matches_eager(CALLS)


def test_the_library_decides_the_width_of_a_compressed_matrix():
    rows, columns = infer(call("_cslt_compress").op, G(64, 128, dtype=f16)).shape
    assert (rows, bounds(columns)[0]) == (64, 1)
