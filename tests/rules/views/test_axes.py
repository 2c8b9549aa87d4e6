from symbolic import dims
from tests.harness import T, call, matches_eager
from tests.harness.checks import run

CALLS = [
    call("permute", T(2, 3, 4), [2, 0, -2]),
    call("permute", T(), []),
    call("permute", T(2, 3), [0, 0]),
    call("permute", T(2, 3), [0, 2]),
    *[call(name, T(2, 3, 4), 0, -1) for name in ("transpose.int", "swapaxes", "swapdims", "swapaxes_", "swapdims_")],
    call("transpose.int", T(), 0, -1),
    *[call(name, x) for name in ("t", "numpy_T", "mT") for x in (T(), T(3), T(2, 3), T(2, 3, 4))],
    *[call(f"{name}.int", x, 0, -1) for name in ("movedim", "moveaxis") for x in (T(), T(2, 3, 4))],
    *[call(f"{name}.intlist", T(2, 3, 4, 5), [0, 3], [2, 1]) for name in ("movedim", "moveaxis")],
    call("movedim.intlist", T(2, 3), [0, 1], [1]),
    *[call("unsqueeze", T(2, 3), dim) for dim in (0, -1, 3)],
    call("squeeze", T(2, 1, 3, 1)),
    *[call("squeeze.dim", x, 0) for x in (T(), T(1, 3), T(2, 3))],
    call("squeeze.dims", T(1, 2, 1), [0, 1]),
    call("squeeze.dims", T(1, 2, 1), [0, -3]),
    call("expand", T(3, 1), [1, 2, -1, 4]),
    call("expand", T(3, 1), [1, 1, 3, 0]),
    call("expand", T(), [1, 2]),
    call("expand", T(3), [-1, 3]),
    call("broadcast_to", T(2, 3), [4, 2, 3]),
    call("expand_as", T(3, 1), T(2, 3, 4)),
    call("broadcast_tensors", [T(3), T(2, 1), T(4, 1, 1), T()]),
    call("broadcast_tensors", []),
    call("meshgrid", [T(2), T(), T(3)]),
    *[call("meshgrid.indexing", xs, indexing="xy") for xs in ([T(2)], [T(2), T(3), T(4)])],
    call("meshgrid.indexing", [T(2)], indexing="yx"),
    call("prims::broadcast_in_dim", T(3, 1), [2, 3, 4, 5], [1, 3]).without("argument"),  # it is written in Python
]
test_eager = matches_eager(CALLS)


def test_expanding_a_size_that_may_be_one_needs_no_guard():
    (N,) = dims("N")
    report = run(call("expand", T(N), [5]), [T(N)])
    assert not report.guards
    assert [report.at({"N": n}).stride for n in (1, 5)] == [(0,), (1,)]
    assert not report.holds({"N": 4})
