from meta_kernels import ShapeError, infer
from symbolic import dims, minimum
from tests.harness import T, call, i32, matches_eager
from tests.rules.linalg.operands import ANY, EMPTY, SQUARE, identity, pivots

CALLS = [
    *[call(name, x) for name in ("linalg_cholesky_ex", "linalg_ldl_factor_ex") for x in SQUARE],
    *[call(name, x) for name in ("_linalg_det", "_linalg_slogdet") for x in SQUARE],
    call("linalg_cholesky_ex", T(2, 3, 3), upper=True),
    *[call("cholesky", x, True) for x in (identity(), identity(2), T(3, 4), T(0), *EMPTY)],
    *[call(name, x) for name in ("linalg_lu_factor_ex", "linalg_lu", "linalg_qr", "geqrf") for x in ANY],
    *[call(name, x, pivot=False) for name in ("linalg_lu_factor_ex", "linalg_lu") for x in (T(3, 4), T(0, 4))],
    call("lu_unpack", T(2, 3, 4), pivots(2, 3)).trusting(),
    call("lu_unpack", T(4, 3), pivots(3), False, True).trusting(),
    call("lu_unpack", T(4, 3), T(5), True, False).trusting(),
    call("lu_unpack", T(4, 3), pivots(2)).gives(ShapeError),  # eager reads past the pivots
    call("lu_unpack", T(4, 0), T(0, dtype=i32)).trusting(),
    *[call("linalg_qr", x, mode) for mode in ("complete", "r", "raw") for x in (T(2, 5, 3), T(3, 4))],
    *[call("geqrf.a", T(3, 4), a=a, tau=tau) for a, tau in [(T(2), T(3)), (T(0), T(3)), (T(0), T(1))]],
    call("linalg_householder_product", T(2, 5, 4), T(2, 3)),
    call("linalg_householder_product", T(3, 3), T(3)),
    call("linalg_householder_product", T(3, 3), T()),
    call("linalg_householder_product.out", T(3, 3), T(3), out=T(2)),
    call("ormqr", T(2, 5, 3), T(2, 3), T(2, 5, 4)),
    call("ormqr", T(3, 4), T(3), T(5, 3), False, True),
    call("ormqr.out", T(3, 4), T(3), T(3, 5), out=T(2)),
]
test_eager = matches_eager(CALLS)


def test_reduced_qr_is_one_formula_for_tall_and_wide_matrices():
    M, N = dims("M N")
    q, r = infer(call("linalg_qr").op, T(M, N))
    assert (q.shape, r.shape) == ((M, minimum(M, N)), (minimum(M, N), N))
