import pytest
import torch

from meta_kernels import ShapeError, TensorSpec, infer
from meta_kernels.core.target import SINCE_2_16
from symbolic.bounds import bounds
from tests.harness import T, c64, call, f16, f64, i32, i64, matches_eager
from tests.harness.checks import run
from tests.rules.linalg.operands import ANY, SQUARE, identity, pivots

SYSTEMS = [
    (T(3, 3), T(3, 4)),
    (T(2, 1, 3, 3), T(5, 3, 4)),
    (T(3, 3), T(3, 0)),
    (T(0, 0, dtype=f16), T(0, 2, dtype=f16)),
    (T(3, 3), T(3, 4, dtype=f64)),
]
adjoint = TensorSpec((3, 3), c64, stride=(1, 3), is_conj=True)

CALLS = [
    call("_linalg_check_errors", T(2, dtype=i32), "inv", is_matrix=False).trusting(),
    *[call("linalg_inv_ex", x) for x in SQUARE],
    *[call("_linalg_solve_ex", a, b) for a, b in SYSTEMS],
    call("_linalg_solve_ex", T(2, 3, 3), T(3)),
    call("_linalg_solve_ex", T(2, 3, 3), T(2, 3)),
    call("_linalg_solve_ex", T(2, 3, 3), T(3, 3)),
    call("_linalg_solve_ex", T(2, 3, 3), T(2, 4, 3), left=False),
    call("_linalg_solve_ex", T(3, 3), T(3), left=False),
    call("linalg_tensorsolve", T(2, 3, 6), T(2, 3)),
    call("linalg_tensorsolve", T(3, 4, 4, 3), T(3, 4), [0, 2]),
    *[call("linalg_lu_solve", a, pivots(*a.shape[:-1]), b) for a, b in SYSTEMS],
    call("linalg_lu_solve", T(3, 3), pivots(3), T(2, 4, 3), left=False, adjoint=True),
    # Eager reads past the end of an LD whose batch has to be broadcast.
    *[call("linalg_ldl_solve", a, pivots(*a.shape[:-1]), b).trusting() for a, b in SYSTEMS if a.ndim == 2],
    call("linalg_ldl_solve", T(2, 3, 3), pivots(2, 3), T(3, 4)).trusting(),
    call("linalg_ldl_solve", T(3, 3), torch.ones(3, dtype=i64), T(3, 4)).trusting(),
    *[call(name, b, a) for name in ("cholesky_solve", "triangular_solve") for a, b in SYSTEMS],
    call("_cholesky_solve_helper", T(2, 3, 4), T(2, 3, 3), False).trusting(),
    *[call("cholesky_inverse", x) for x in SQUARE],
    call("cholesky_inverse.out", identity(), out=T(2)),
    *[call("linalg_solve_triangular", a, b, upper=True) for a, b in SYSTEMS],
    call("linalg_solve_triangular", T(3, 3), T(2, 4, 3), upper=False, left=False),
    call("linalg_solve_triangular", adjoint, T(3, 4, dtype=c64), upper=True).without("symbolic"),  # it drops the bit
    *[
        call("linalg_lstsq", a, b, driver=driver)
        for driver in (None, "gels", "gelsd")
        for a, b in [(T(5, 3), T(5, 2)), (T(2, 3, 4), T(2, 3)), (T(1, 5, 3), T(2, 5, 4))]
    ],
    call("linalg_lstsq", T(5, 3), T(5), driver="qr"),
    # Eager reads ranks that it never wrote, and so has residuals only if that memory happens to hold full ones.
    call("linalg_lstsq", T(1, 5, 3), T(0, 5, 4), driver="gelsd").gives(
        T(0, 3, 4).replace(stride=(20, 1, 5)), T(0), T(1, dtype=torch.int64), T(1, 3)
    ),
    *[call("linalg_lstsq", a, T(5, 0), driver="gelsd") for a in (T(5, 3), T(5, 0))],
    call("linalg_lstsq.out", T(5, 3), T(5), solution=T(0), residuals=T(0), rank=T(0), singular_values=T(0)),
    call(
        "linalg_lstsq.out",
        T(5, 3),
        T(5),
        solution=T(0),
        residuals=T(dtype=f64),
        rank=T(0, dtype=i64),
        singular_values=T(0, 2),
    ),
    *[call("linalg_pinv.atol_rtol_tensor", x) for x in ANY],
    call("linalg_pinv.atol_rtol_tensor", T(2, 3, 3), atol=T(), rtol=T(4, 1), hermitian=True),
    call("linalg_pinv.atol_rtol_float", T(2, 3, 4), rtol=0.1),
    call("linalg_pinv.atol_rtol_tensor", T(3, 4), hermitian=True),
]
test_eager = matches_eager(CALLS)


def test_the_rank_decides_whether_lstsq_has_residuals():
    single = run(call("linalg_lstsq", T(), T(), driver="gelsd"), [T(5, 3), T(5, 2)])
    assert bounds(single.outputs[1].shape[0]) == (0, 2)
    batched = run(call("linalg_lstsq", T(), T(), driver="gelsd"), [T(4, 5, 3), T(4, 5, 2)])
    assert batched.outputs[1].shape == (4, 2)
    assert len(batched.guards) == 1


def test_systems_on_which_eager_may_crash_are_refused():
    if not SINCE_2_16:
        with pytest.raises(ShapeError, match="needs at least one column"):
            infer(torch.ops.aten.linalg_lstsq.default, T(5, 3), T(5, 0), driver="gelss")
    with pytest.raises(ShapeError, match="the batch of LD"):
        infer(torch.ops.aten.linalg_ldl_solve.default, T(2, 3, 3), T(2, 3, dtype=i32), T(4, 2, 3, 5))
