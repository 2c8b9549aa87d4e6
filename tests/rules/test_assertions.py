import operator

import torch

from meta_kernels import propagate
from symbolic import dims
from tests.harness import T, call, f32, f64, matches_eager

aten = torch.ops.aten

TRUE, TOKEN = torch.ones(1), T(2, 3)
RANGES = [(3, None, None), (3, 4, None), (3, 0, 2), (-1, None, 5), (2, 0, 2)]

CALLS = [
    *[call("_assert_async", x) for x in (TRUE, T(2), T(0))],
    call("_assert_async.msg", TRUE, "message"),
    call("_functional_assert_async.msg", TRUE, "message", TOKEN),
    *[call("_assert_scalar", value, "message") for value in (True, 2, 0.0)],
    call("_functional_assert_scalar", True, "message", TOKEN),
    *[
        constraint
        for name in ("sym_constrain_range", "sym_constrain_range_for_size")
        for size, low, high in RANGES
        for constraint in (call(name, size, min=low, max=high), call(f"_functional_{name}", size, low, high, TOKEN))
    ],
    call("_assert_tensor_metadata", T(2, 3), [2, 3], [3, 1], f32, device=torch.device("cpu")),
    call("_assert_tensor_metadata", T(2, 3), None, None, f64),
    call("_make_dep_token", device=torch.device("cpu")),
    call("_print", "text"),
    call("record_stream", T(2), torch.Stream(device="cpu")).without("cuda"),  # the stream stays on the CPU
    call("_foobar", T(2, 3)),
]
test_eager = matches_eager(CALLS)


def test_an_assertion_becomes_a_requirement():
    (N,) = dims("N")
    graph = torch.fx.Graph()
    size = graph.call_function(aten.sym_size.int, (graph.placeholder("x"), 0))
    graph.call_function(aten._assert_scalar.default, (graph.call_function(operator.le, (size, 8)), "too long"))
    graph.output(size)
    report = propagate(graph, T(N))
    assert [requirement.reason for requirement in report.requirements] == ["too long"]
    assert report.holds({"N": 8})
    assert not report.holds({"N": 9})
