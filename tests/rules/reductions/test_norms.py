from math import inf

from symbolic import dims
from tests.harness import T, c64, c128, call, f16, f32, f64, i8, matches_eager
from tests.harness.checks import run

CALLS = [
    call("linalg_vector_norm", T(2, 3, 4), 2, [0, 2], True),
    call("linalg_vector_norm", T(2, 3), dtype=f64),
    call("linalg_vector_norm", T(2, 1), 0, [1]),
    call("linalg_vector_norm", T(2, 3), 1j),
    call("linalg_vector_norm", T(2, 0), inf, [0]),
    call("linalg_vector_norm", T(2, 0), inf, [1]),
    call("linalg_vector_norm", T(2, 0), -1),
    call("linalg__powsum", T(2, 3, 4), 3, [1], True),
    call("linalg__powsum", T(2, 3), dtype=f16),
    call("linalg__powsum", T(2, 0), -1, [1]),
    call("linalg__powsum", T(2, 0, dtype=i8), 2, [1]),
    call("norm.Scalar", T(2, 3), 1),
    call("norm.Scalar", T(2, 0), inf),
    call("norm.Scalar", T(2, 0), -1),
    call("norm.ScalarOpt_dtype", T(2, 3), None, dtype=f64),
    call("norm.ScalarOpt_dim", T(2, 3, 4), 2, [1], True),
    call("norm.ScalarOpt_dim", T(2, 0), -inf, [1]),
    call("norm.ScalarOpt_dim_dtype", T(2, 3, 4), 2, [0, 1], False, dtype=f32),
    call("norm.ScalarOpt_dim_dtype", T(2, 3, dtype=c64), 2, [0], False, dtype=c128),
    call("norm.dtype_out", T(2, 3, dtype=c64), 2, [0], False, dtype=c128, out=T(3, dtype=f64)),
    *[call("linalg_matrix_norm", T(2, 3, 4), order, [2, 0], True) for order in (1, -inf, 3)],
    call("linalg_matrix_norm", T(2, 3), inf, dtype=f64),
    *[
        call("linalg_matrix_norm", x, order).without("cuda")  # a dry run has no SVD
        for x in (T(0, 3), T(2, 3, 0))
        for order in (1, -1, 2, -2, inf, -inf)
    ],
    # A dry run has no SVD.
    call("linalg_matrix_norm", T(2, 3, 4), 2, [2, 0], True).without("cuda"),
    call("dist", T(2, 3), T(3), 2),
    call("dist", T(2, 3), T(dtype=f64)),
    call("cosine_similarity", T(1, 2, 3), T(2, 1, 3), -1),
    call("cosine_similarity", T(2, 3, dtype=f16), T(dtype=f64), 0),
    call("cosine_similarity", T(), T(), 0),
    call("cosine_similarity", T(2, 3), T(3), 1, -1.0),
    call("renorm", T(2, 3, 4), 2, 1, 1),
    call("renorm", T(2, 0), inf, 0, 1),
    call("renorm", T(3), 2, 0, 1),
]
test_eager = matches_eager(CALLS)


def test_the_similarity_of_all_pairs_needs_no_guard():
    N, D = dims("N D")
    pairs = call("cosine_similarity", T(1, N, D), T(N, 1, D), -1)
    report = run(pairs, pairs.tensors)
    assert (report.outputs.shape, report.guards) == ((N, N), ())
