import pytest
import torch

from meta_kernels import ShapeError, TensorSpec, infer
from symbolic import dims
from tests.harness import T, boolean, c64, call, f16, f32, f64, i8, i32, i64, matches_eager
from tests.harness.checks import run

aten = torch.ops.aten


def G(*shape, dtype=f32, order=None, device="cuda:0"):
    return T(*shape, dtype=dtype, order=order, device=device)


UNARY = (
    "abs acos asin atan ceil cos cosh erf erfc exp expm1 floor frac lgamma log log10 log1p log2 neg reciprocal round "
    "rsqrt sigmoid sign sin sinh sqrt tan tanh trunc"
)
BINARY = ["add", "sub", "mul", "div", "pow", "clamp_min", "clamp_max", "maximum", "minimum"]
XS = [T(2, 3), T(4)]
ODD_STRIDES = TensorSpec((2, 1, 3), f32, "cuda:0", (3, 77, 1))
GAPS = TensorSpec((2, 3), f32, "cuda:0", (6, 2))

# Each of these is run in place too, in every dtype.
FAMILIES = [
    *((f"{name}.default", ([T(2, 3)],)) for name in UNARY.split()),
    *((f"{name}.Scalar", (XS, 2)) for name in BINARY),
    *((f"{name}.ScalarList", (XS, [2, 0.5])) for name in BINARY),
    *((f"{name}.List", (XS, XS)) for name in BINARY),
    *((f"{name}.Tensor", (XS, T())) for name in ("add", "mul", "div")),
    ("lerp.Scalar", (XS, XS, 0.5)),
    ("lerp.ScalarList", (XS, XS, [0.5, 1])),
    ("lerp.List", (XS, XS, XS)),
    *((f"{name}.Scalar", (XS, XS, XS, 2)) for name in ("addcmul", "addcdiv")),
    *((f"{name}.ScalarList", (XS, XS, XS, [2, 0.5])) for name in ("addcmul", "addcdiv")),
]
PACKED = [f"_foreach_{name}{form}.Tensor" for name in ("addcmul", "addcdiv") for form in ("", "_")]

CALLS = [
    *(call(f"_foreach_{name}", *args) for name, args in FAMILIES),
    *(call(f"_foreach_{name.replace('.', '_.')}", *args) for name, args in FAMILIES),
    *(call(name, XS, XS, XS, T(2)) for name in PACKED),
    call("_foreach_pow.ScalarAndTensor", 2.0, XS),
    call("_foreach_add.List", [T(2, 1), T(4, dtype=i32)], [T(3), T(dtype=f64)], alpha=2),
    call("_foreach_add.ScalarList", [T(3, dtype=boolean)] * 3, [True, 1, 1.0]),
    call("_foreach_neg", []),
    call("_foreach_add.List", XS, XS[:1]),
    call("_foreach_add.ScalarList", XS, [1]),
    call("_foreach_add.List", XS, XS[::-1]),
    call("_foreach_mul.Tensor", XS, T(1)),
    call("_foreach_add_.List", [T(3)], [T(2, 3)]),
    # The routes' layouts.
    call("_foreach_add.Scalar", [ODD_STRIDES], 1),
    call("_foreach_add.Scalar", [ODD_STRIDES, GAPS], 1),
    call("_foreach_addcmul.Scalar", [ODD_STRIDES], [G()], [ODD_STRIDES]),
    call("_foreach_addcmul.Scalar", [ODD_STRIDES], [ODD_STRIDES], [G()]),
    call("_foreach_addcdiv.Scalar", [ODD_STRIDES], [ODD_STRIDES], [G()]),
    *(call(name, [ODD_STRIDES], [ODD_STRIDES], [ODD_STRIDES], T(1, dtype=c64)) for name in PACKED),
    # What only one route refuses.
    call("_foreach_add.Scalar", [G(3, dtype=i8)], 300),
    call("_foreach_add.Scalar", [G(3, dtype=i8), G(3)], 300),
    call("_foreach_div.Scalar", [G(3)], 1e300),
    call("_foreach_div.ScalarList", [G(3)], [1e300]),
    call("_foreach_div.ScalarList", [G(0), G(3)], [1e300, 1]),
    call("_foreach_sub.Scalar", [G(3)], True),
    call("_foreach_sub.List", [G(3, dtype=boolean)], [G(3, dtype=boolean)], alpha=True),
    call("_foreach_add.List", [G(3)], [G(3)], alpha=True),
    call("_foreach_mul.Scalar", [G(3, dtype=torch.complex32)], 2),
    call("_foreach_pow.ScalarAndTensor", 2.0, [G(3, dtype=i64)]),
    call("_foreach_pow.ScalarAndTensor", 2j, [G(3)]),
    call("_foreach_lerp.Scalar", [G(3)], [G(3)], 1j),
    # CPU tensors beside CUDA lists.
    *(
        call(f"_foreach_{name}.Tensor", members, other)
        for name in ("add", "add_", "mul", "mul_", "div")
        for members in ([G(2, 3)], [GAPS], [G(3, dtype=i64)], [G(dtype=f16)], [T(3), G(3), G(3, device="cuda:1")])
        for other in (T(), T(dtype=f64), T(1), T(dtype=c64))
    ),
    *(call("_foreach_mul.Tensor", [T()], other) for other in (G(), G(dtype=f64), G(1))),
    *(call(f"_foreach_{name}.List", [G(3)], [other]) for name in BINARY for other in (T(), T(3))),
]
test_eager = matches_eager(CALLS)


def test_a_cpu_list_beside_a_cuda_list_names_the_index_and_both_devices():
    with pytest.raises(ShapeError, match=r"_foreach_mul.List: at index 2: .*cuda:0.*cpu"):
        infer(aten._foreach_mul.List, [G(3)] * 3, [G(3), T(), T(3)])


def test_a_cpu_scalar_is_read_as_a_number_at_symbolic_sizes():
    (N,) = dims("N")
    assert infer(aten._foreach_mul.Tensor, [G(N, dtype=i64), G(dtype=f16)], T(dtype=f64)) == [G(N), G(dtype=f16)]


def test_routes_that_agree_cost_no_guard():
    N, M = dims("N M")
    report = run(call("_foreach_add.List", [T()], [T()]), [G(N, 3), G(M, 3)])
    assert not report.guards
    assert report.at({"N": 1, "M": 5}) == report.at({"N": 5, "M": 5}) == [G(5, 3)]


def test_routes_that_differ_are_guarded():
    (N,) = dims("N")
    every_other = TensorSpec((N,), i64, "cuda:0", (2,))
    report = run(call("_foreach_pow.ScalarAndTensor", 2.0, [T()]), [every_other])
    assert report.outputs == [G(N)]
    assert not report.holds({"N": 1})
    assert infer(aten._foreach_pow.ScalarAndTensor, 2.0, [TensorSpec((1,), i64, "cuda:0", (2,))])[0].dtype is i64


def test_equal_members_are_worked_out_once():
    first, second, *rest = infer(aten._foreach_sqrt.default, [T(size, dtype=i32) for size in (2, 3) * 500])
    assert (first, second) == (T(2), T(3))
    assert set(map(id, rest)) == {id(first), id(second)}
