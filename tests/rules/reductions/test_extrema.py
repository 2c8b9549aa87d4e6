import torch

from meta_kernels import propagate
from symbolic import dims
from tests.harness import T, call, f64, matches_eager

CALLS = [
    *[call(name, T(2, 3)) for name in ("max", "min", "_aminmax", "aminmax", "median", "nanmedian", "argmax")],
    *[call(name, T(2, 0)) for name in ("max", "amin", "aminmax", "median", "argmax")],
    *[call(name, T(2, 3, 4), [0, 2], True) for name in ("amax", "amin")],
    *[
        call(name, x, 1 if x.ndim else 0, keepdim)
        for name in ("max.dim", "argmin", "median.dim", "mode")
        for x, keepdim in ((T(2, 3, 4), False), (T(2, 0), False), (T(0, 3), True), (T(), True), (T(2, 1), True))
    ],
    *[call(name, T(2, 3, 4), -2, True) for name in ("min.dim", "_aminmax.dim", "nanmedian.dim", "argmax")],
    *[call(name, T(2, 3), out=T(dtype=f64)) for name in ("max.unary_out", "min.unary_out")],
    call("amax", T(2, 0), [1]),
    call("amax", T(2, 0), [0]),
    call("aminmax", T(2, 3, 4), dim=1),
    call("aminmax", T(2, 3), keepdim=True),
    call("aminmax", T(), dim=0, keepdim=True),
    call("argmax", T(2, 3), None, True),
    call("kthvalue", T(2, 3, 4), 2, 1, True),
    call("kthvalue", T(), 1),
    call("kthvalue", T(2, 3), 4),
    call("kthvalue", T(2, 0), 1),
]
# Given an `out`, eager takes the extreme of no elements, and returns whatever was in memory.
CALLS = [each.refusing("has no identity") if each.name.endswith("unary_out") else each for each in CALLS]
test_eager = matches_eager(CALLS)


def test_only_the_reduced_dimension_must_have_elements():
    graph = torch.fx.Graph()
    graph.output(graph.call_function(torch.ops.aten.amax.default, (graph.placeholder("x"), [1])))
    report = propagate(graph, T(*dims("B S", min=0)))
    assert not report.guards
    assert report.holds({"B": 0, "S": 1})
    assert not report.holds({"B": 1, "S": 0})
