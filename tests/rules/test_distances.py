from symbolic import dims
from tests.harness import T, call, f16, matches_eager
from tests.harness.checks import run

CALLS = [
    *[call("cdist", T(2, 3), T(4, 3), p, mode) for p, mode in [(2.0, None), (2.0, 1), (1.0, 0), (-1.0, 0), (2.0, 3)]],
    call("cdist", T(5, 1, 26, 3), T(2, 4, 3)),
    call("cdist", T(0, 3, dtype=f16), T(4, 3)),
    call("_cdist_forward", T(5, 2, 3), T(4, 3), 2.0, 2),
    call("_cdist_backward", T(5, 2, 4), T(2, 3), T(5, 4, 3), 1.0, T(5, 2, 4)).trusting(),
    call("_cdist_backward", T(0, 2, 4), T(1, 2, 3, order=(0, 2, 1)), T(0, 4, 3), 1.0, T(0, 2, 4)).trusting(),
    call("_cdist_backward", T(5, 2, 0), T(2, 3), T(5, 0, 3), 1.0, T(5, 2, 0)).trusting(),
    call("_euclidean_dist", T(5, 2, 3), T(4, 3)).without("dtype"),  # its steps promote integers by accident
    *[call("pdist", x) for x in (T(5, 3), T(1, 3), T(0, 3), T(5, 0))],
    call("pdist", T(5, 3), -1.0),
    call("_pdist_forward", T(5, 3)).trusting(),
    call("_pdist_backward", T(10), T(5, 3), 2.0, T(10)).trusting(),
]
test_eager = matches_eager(CALLS)


def test_cdist_does_not_guard_on_its_choice_of_algorithm():
    M, N = dims("M N")
    report = run(call("cdist", T(), T()), [T(M, 3), T(N, 3)])
    assert report.outputs == T(M, N)
    assert not report.guards
