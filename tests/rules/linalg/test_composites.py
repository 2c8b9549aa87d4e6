"""Composites that need no rule: torch's own definition runs over the rules that they call."""

from tests.harness import T, call, matches_eager
from tests.rules.linalg.operands import identity, pivots

ON_SQUARES = "linalg_det linalg_slogdet logdet linalg_inv inverse linalg_eigh linalg_eigvalsh matrix_exp"
ON_MATRICES = "linalg_svd linalg_svdvals svd qr pinverse linalg_lu_factor linalg_cond linalg_diagonal"

CALLS = [
    *[call(name, T(2, 3, 3)) for name in ON_SQUARES.split()],
    *[call(name, T(2, 3, 4)) for name in ON_MATRICES.split()],
    *[call("linalg_matrix_power", T(2, 3, 3), n) for n in (-2, 0, 1, 3, 5)],
    *[call("linalg_matrix_norm.str_ord", T(2, 3, 4), n, [0, -1], k) for n in ("fro", "nuc") for k in (False, True)],
    call("linalg_cholesky", identity(2)),
    call("linalg_solve", T(2, 3, 3), T(2, 3, 4)),
    call("linalg_solve_ex", T(2, 3, 3), T(3)),
    call("lu_solve", T(2, 3, 4), T(3, 3), pivots(3)),
    call("linalg_vander", T(2, 3), N=4),
    call("linalg_vander", T(2, 3)),
    call("linalg_vecdot", T(2, 3), T(4, 1, 3)),
    call("linalg_vecdot", T(3), T(3)),
    call("linalg_tensorinv", T(2, 3, 6)),
    call("orgqr", T(5, 3), T(3)),
    call("cross", T(5, 3), T(5, 3), 1),
    call("cross", T(5, 3), T(5, 3)),
    call("outer", T(5), T(3)),
    call("bilinear", T(6, 2, 3), T(6, 2, 4), T(5, 3, 4), T(5)),
]
CALLS = [each.without("cuda") for each in CALLS]  # many read values, of which a dry run has none
test_eager = matches_eager(CALLS)
