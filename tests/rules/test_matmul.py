from itertools import product

import pytest
import torch

from meta_kernels import ShapeError, TensorSpec, infer
from symbolic import dims
from tests.harness import T, c64, call, f16, f32, f64, matches_eager
from tests.harness.checks import run

aten = torch.ops.aten

f8 = torch.float8_e4m3fn
conjugated = TensorSpec((3,), c64, is_conj=True)


def G(*shape, dtype=f16):
    return T(*shape, dtype=dtype, device="cuda")


CALLS = [
    call("mm", T(2, 3), T(3, 4)),
    call("mm", T(2, 0), T(0, 4)),
    call("mm", T(2, 3), T(3, 4, dtype=f64)),
    call("mm", T(2, 3, dtype=f8), T(3, 4, dtype=f8)),
    call("addmm", T(4), T(2, 3), T(3, 4), beta=0.5),
    call("addmm", T(2, 4), T(2, 3), T(3, 4)),
    call("addmm", T(2, 4), T(2, 3), T(3, 4), alpha=1j),
    call("_addmm_activation", T(4), T(2, 3), T(3, 4)),
    call("_addmm_activation", T(2, 1), T(2, 3), T(3, 4), use_gelu=True),
    call("bmm", T(5, 2, 3), T(5, 3, 4)),
    call("bmm", T(5, 2, 0), T(5, 0, 4, dtype=f64)),
    call("baddbmm", T(5, 2, 4), T(5, 2, 3), T(5, 3, 4), alpha=2),
    call("baddbmm", T(2, 1), T(5, 2, 3), T(5, 3, 4), beta=0),
    call("addbmm", T(2, 4), T(5, 2, 3), T(5, 3, 4)),
    call("addbmm", T(4), T(5, 2, 3), T(5, 3, 4)),
    call("addbmm", T(4), T(0, 2, 3), T(0, 3, 4, dtype=f64)).without("form"),  # no product is taken, or checked
    call("addbmm_", T(1), T(5, 2, 3), T(5, 3, 4)),
    call("addbmm.out", T(1, dtype=f64), T(5, 2, 3), T(5, 3, 4), out=T(0)),
    call("mv", T(2, 3), T(3)),
    call("mv", T(), T(3)),
    call("addmv", T(2), T(2, 3), T(3)),
    call("addmv", T(), T(2, 3), T(3), beta=0.5),
    *[call("addmv", T(1), T(2, 0), T(0), beta=beta).without("form") for beta in (0, 2)],  # it may shrink an `out`
    call("addmv", T(), T(0, 3), T(3)).without("form"),
    call("addr", T(2, 3), T(2), T(3)),
    call("addr", T(2, 3, order=(1, 0)), T(2), T(3, dtype=f64), beta=0.5),
    call("addr", T(dtype=f64), T(2), T(3), alpha=2),
    call("addr", T(1, 3), T(2), T(3)),
    call("addr", T(3), T(2), T(3), alpha=True),
    *[call(name, a, b) for name in ("dot", "vdot") for a, b in product([T(3, dtype=c64), conjugated], repeat=2)],
    call("mm.dtype", T(2, 3, dtype=f16), T(3, 4, dtype=f16), f32),
    *[call("mm.dtype", G(2, 3), G(3, 4), dtype) for dtype in (f16, f32, f64)],
    # Eager takes an `out` of any shape here, and writes out of bounds.
    *[call("bmm.dtype", G(5, 2, 3), G(5, 3, 4), dtype).without("form") for dtype in (f16, f32, f64)],
    call("bmm.dtype_out", G(5, 2, 3), G(5, 3, 4), f32, out=G(5, 2, 4, dtype=f32)).trusting(),
    call("mm.dtype_out", G(2, 3), G(3, 4), f32, out=G(2, 2, dtype=f32)),
    call("baddbmm.dtype_out", G(5, 2, 4), G(5, 2, 3), G(5, 3, 4), f32, out=G(5, 2, 2, dtype=f32)),
    call("sspaddmm.out", T(2, 4), T(2, 3), T(3, 4), out=T(0)),
    *[call("addmm.dtype", G(2, 4, dtype=dtype), G(2, 3), G(3, 4), f32) for dtype in (f16, f32, f64)],
    call("addmm.dtype", G(4), G(2, 3), G(3, 4), f32),
    *[call("baddbmm.dtype", G(5, 2, 4, dtype=dtype), G(5, 2, 3), G(5, 3, 4), f32) for dtype in (f16, f32, f64)],
    call("baddbmm.dtype", G(4), G(5, 2, 3), G(5, 3, 4), f32),
    *[
        call("matmul", T(*left), T(*right))
        for left in [(3,), (2, 3), (5, 2, 3), (6, 1, 2, 3)]
        for right in [(3,), (3, 4), (5, 3, 4)]
    ],
    call("matmul", T(), T(3)),
    call("matmul", T(5, 2, 0), T(0, 4, dtype=f64)),
    call("matmul", T(5, 2, 3, dtype=f8), T(3, 4, dtype=f8)).without("symbolic"),  # the route depends on exact strides
    call("matmul", T(5, 2, 3, dtype=f8), T(5, 3, 4, dtype=f8)),
    call("matmul.out", T(5, 2, 3), T(3, 4), out=T(5, 2, 4, order=(1, 0, 2))),
    call("linalg_matmul.out", T(2, 3), T(3, 4), out=T(0)),
    call("linalg_matmul", T(5, 2, 3), T(3, 4)),
    *[
        call("linear", T(*shape), T(4, 3), bias)
        for shape in [(3,), (2, 3), (5, 2, 3)]
        for bias in (None, T(4), T(), T(1, 4), T(2, 4), T(1, 1, 4), T(4, dtype=f64))
    ],
    call("linear", T(5, 2, 3, order=(1, 0, 2)), T(4, 3), T(4, dtype=f64)),
    call("linear", T(5, 2, 3), T(3), T()),
    call("linear", T(5, 2, 3), T(3), T(1)),
    call("linear.out", T(5, 2, 3), T(4, 3), T(1, 1, 4), out=T(0)),
]
test_eager = matches_eager(CALLS)


def test_the_error_names_the_op_the_sizes_and_the_operands():
    B, S = dims("B S")
    with pytest.raises(
        ShapeError, match=r"aten.bmm: inner sizes must be equal, but 64 is not 48\n  self: float32\[12\*B, S, 64\]"
    ):
        infer(aten.bmm.default, T(12 * B, S, 64), T(12 * B, 48, S))


def test_products_of_permuted_operands_need_no_guard():
    B, H, S = dims("B H S")
    heads = T(B, H, S, 64, order=(0, 2, 1, 3))
    scores = run(call("matmul", heads, heads), [heads, T(B, H, 64, S, order=(0, 3, 1, 2))])
    projected = run(call("linear", heads, heads, heads), [heads, T(10, 64), T(10)])
    assert (scores.outputs, projected.outputs) == (T(B, H, S, S), T(B, H, S, 10))
    assert not any([scores.guards, scores.requirements, projected.guards, projected.requirements])


@pytest.mark.parametrize("left", [(1, 3), (2, 3), (1, 2, 3)])
@pytest.mark.parametrize("right", [(5, 3, 1), (5, 3, 4)])
def test_a_left_operand_that_requires_grad_is_multiplied_transposed(left, right):
    a, b = torch.ones(left, requires_grad=True), torch.ones(right)
    assert infer(aten.matmul.default, *map(TensorSpec.from_tensor, (a, b))).stride == (a @ b).stride()
