from symbolic import dims
from tests.harness import T, call, f64, i32, i64, matches_eager, u8
from tests.harness.checks import run

INDEX = T(2, 4, dtype=i64)

CALLS = [
    call("gather", T(5, 3), 1, INDEX),
    call("gather", T(5, 6), -2, T(7, 6, dtype=i32)),
    call("gather", T(), 0, T(3, dtype=i64)),
    call("gather", T(5, 3), 0, T(0)),
    call("gather", T(5, 3), 0, INDEX),
    call("take_along_dim", T(1, 5), INDEX, 1),
    call("take_along_dim", T(2, 5), T(1, 4, dtype=i64), -1),
    call("take_along_dim", T(5, 3), INDEX),
    call("take_along_dim", T(), T(dtype=i64), 0),
    call("scatter.src", T(5, 3), 1, INDEX, T(6, 7)),
    call("scatter.src", T(), 0, T(dtype=i64), T(3)),
    call("scatter.src", T(5, 3), 1, T(0, dtype=i64), T(2)),
    call("scatter.src", T(5, 3), 1, INDEX, T(2, 3)),
    call("scatter.src", T(5, 3), 1, INDEX, T(2, 4, dtype=f64)),
    call("scatter.value", T(5, 3), 1, INDEX, 2.5),
    call("scatter.value", T(5, 3, dtype=u8), 1, INDEX, 300),
    call("scatter.reduce", T(5, 3), 1, INDEX, T(2, 4), reduce="add"),
    call("scatter.reduce", T(5, 3), 1, INDEX, T(2, 4), reduce="multiply"),
    call("scatter.reduce", T(5, 3), 1, INDEX, T(2, 4), reduce="sum"),
    call("scatter.value_reduce", T(5, 3), 1, INDEX, 2, reduce="add"),
    call("scatter.value_reduce", T(5, 3), 1, INDEX, 2, reduce="multiply"),
    call("scatter_add", T(5, 3), 1, INDEX, T(2, 4)),
    *[call("scatter_reduce.two", T(5, 3), 1, INDEX, T(2, 4), how) for how in ("sum", "prod", "mean", "amax", "add")],
    *[call("scatter_reduce.two", T(5, 3), 1, INDEX, T(2, 4), how, include_self=False) for how in ("mean", "amin")],
]
test_eager = matches_eager(CALLS)


def test_gather_requires_only_that_the_index_fits_in_the_other_dimensions():
    B, N, S, K = dims("B N S K")
    gathering = call("gather", T(B, S), 1, T(N, K, dtype=i64))
    report = run(gathering, gathering.tensors)
    assert [recorded.condition for recorded in report.requirements] == [N <= B]
    assert not report.guards
