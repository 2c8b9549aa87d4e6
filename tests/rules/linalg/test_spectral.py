from tests.harness import T, c64, call, matches_eager
from tests.rules.linalg.operands import ANY, SQUARE

CALLS = [
    *[call("_linalg_svd", x) for x in ANY],
    call("_linalg_svd", T(2, 3, 4), True),
    call("_linalg_svd", T(5, 3), False, False),
    *[call("_linalg_svd", T(5, 3), driver=driver) for driver in ("gesvdj", "jacobi")],
    *[call(name, x) for name in ("_linalg_eigh", "linalg_eig", "linalg_eigvals", "linalg_matrix_exp") for x in SQUARE],
    call("_linalg_eigh", T(3, 3), "u", False),
    call("_linalg_eigh", T(3, 3), "X"),
    call("_linalg_eigvals", T(2, 3, 3)),
    call("linalg_eig.out", T(3, 3), eigenvalues=T(2, dtype=c64), eigenvectors=T(2, dtype=c64)),
    call("linalg_eigvals.out", T(3, 3), out=T(3)),
    call("linalg_matrix_exp", T(2, 3, 1, 1, order=(1, 0, 2, 3))),
]
test_eager = matches_eager(CALLS)
