from symbolic import dims, eq
from tests.harness import T, call, f64, i64, matches_eager, u8
from tests.harness.checks import run

X, LABELS = T(4, 3), T(4, dtype=i64)

CALLS = [
    call("nll_loss_nd", X, LABELS, T(3), 0),
    call("nll_loss_nd", T(3), T(dtype=i64)),
    call("nll_loss_nd", T(4, 3, 5), T(4, 5, dtype=i64), None, 0),
    call("nll_loss_nd", T(4, 3, 5, 2), T(4, 5, 2, dtype=i64), T(3)),
    call("nll_loss_nd", T(4, 3, 5, 2, 6), T(4, 5, 2, 6, dtype=i64), None, 0),
    call("nll_loss_nd", X, T(5, dtype=i64)),
    call("cross_entropy_loss", X, LABELS),
    call("cross_entropy_loss", T(3), T(1, dtype=i64), None, 0),
    call("cross_entropy_loss", T(4, 3, 5), T(4, 5, dtype=i64), None, 0, -100, 0.1),
    call("cross_entropy_loss", X, LABELS, T(3), 1, -100, 0.1).without("cuda"),  # it counts the targets that it keeps
    # The count of kept targets is what refuses uint8, and a dry run cannot take it.
    call("cross_entropy_loss", X, T(4, dtype=u8), T(3), 1, -100, 0.1).without("cuda"),
    call("cross_entropy_loss", T(3), T(1, dtype=i64), None, 1, -100, 0.1),
    call("cross_entropy_loss", X, LABELS, None, 1, -100, 1.5),
    call("cross_entropy_loss", T(4, 3, 5), T(4, 3, 5, dtype=f64), T(3), 0, -100, 0.1),
    call("cross_entropy_loss", T(3), T(3), None, 0),
    call("cross_entropy_loss", X, X, None, 1, 2),
    call("cross_entropy_loss", X, T(4, 3, dtype=i64)),
]
test_eager = matches_eager(CALLS)


def test_equal_batches_are_a_requirement_and_not_a_guard():
    B, N, V = dims("B N V")
    loss = call("cross_entropy_loss", T(B, V), T(N, dtype=i64))
    report = run(loss, loss.tensors)
    assert [recorded.condition for recorded in report.requirements] == [eq(B, N)]
    assert not report.guards
