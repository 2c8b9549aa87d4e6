from tests.harness import T, bf16, boolean, c64, call, i32, matches_eager

COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
X, BITS = T(2, 3, order=(1, 0)), T(2, 3, dtype=i32, order=(1, 0))
OF_TWO_KINDS = ("__and__", "__or__", "__xor__", "__lshift__", "__rshift__", "bitwise_and", "bitwise_or", "bitwise_xor")
SHIFTS = ("bitwise_left_shift", "bitwise_right_shift")

CALLS = [
    call("eq.Tensor", T(3, dtype=bf16), T(dtype=c64)).without("cuda"),
    *[call(f"{name}.Tensor", X, T(3)) for name in COMPARISONS],
    *[call(f"{name}.Scalar", X, 0.5) for name in COMPARISONS],
    call("lt.Tensor", T(3, dtype=c64), T(3)),
    *[call(f"logical_{name}", X, T(3)) for name in ("and", "or", "xor")],
    *[call(f"logical_{name}.out", T(), X, out=T(0, dtype=boolean)) for name in ("and", "or", "xor")],
    *[call(f"{name}.Tensor", BITS, T(3, dtype=i32)) for name in OF_TWO_KINDS + SHIFTS],
    *[call(f"{name}.Scalar", BITS, 1) for name in OF_TWO_KINDS],
    *[call(f"{name}.Tensor_Scalar", BITS, 1) for name in SHIFTS],
    *[call(f"{name}.Scalar_Tensor", 1, BITS) for name in OF_TWO_KINDS[5:] + SHIFTS],
    call("bitwise_and.Scalar", BITS, 0.5),
]
test_eager = matches_eager(CALLS)
