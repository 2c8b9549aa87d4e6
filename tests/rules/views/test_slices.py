import itertools

import pytest
import torch

from meta_kernels import Undecided, UnsupportedOp, infer, propagate
from symbolic import dims, minimum
from tests.harness import T, call, i32, i64, matches_eager
from tests.harness.checks import run

aten = torch.ops.aten

OPEN = 2**63 - 1
BOUNDS = [(None, None), (1, OPEN), (0, 3), (-3, -1), (2, -1), (-9, 9), (4, 2), (-OPEN, 2)]

CALLS = [
    *[call("slice.Tensor", T(2, 5), 1, start, end) for start, end in BOUNDS],
    call("slice.Tensor", T(7, 5), 0, 1, None, 3),
    call("slice.Tensor", T(), 0),
    *[call("select.int", T(2, 5, 3), 1, index) for index in (0, -2, 5)],
    call("select.int", T(), 0, 0),
    *[call("narrow", T(2, 5), 1, start, 2) for start in (1, -3, 4, 6)],
    *[call("unbind.int", x, 0) for x in (T(3, 2), T(0, 2), T())],
    *[call(name, T(2, 5), [1, 0, 4], 1) for name in ("split_with_sizes", "split.sizes", "unsafe_split_with_sizes")],
    *[call(name, T(2, 7), 3, 1) for name in ("split.Tensor", "unsafe_split.Tensor", "chunk", "unsafe_chunk")],
    *[call(name, T(0, 2), count) for name in ("split.Tensor", "chunk") for count in (0, 3)],
    call("split_copy.Tensor_out", T(2, 7), 4, 1, out=[T(2, 4), T(5, 2, 3, dtype=i32)]),
    call("chunk", T(6), 4),
    call("tensor_split.sections", T(2, 7), 3, 1),
    call("tensor_split.indices", T(2, 7), [3, 1, -1], 1),
    call("tensor_split.tensor_indices_or_sections", T(2, 7), torch.tensor([3, 1]), 1).without("cuda"),  # by value
    call("unfold", T(2, 7), 1, 3, 2),
    call("unfold", T(), 0, 1, 1),
    *[call("diagonal", T(3, 2, 5), offset, 2, 0) for offset in (0, 1, -2, 9)],
    call("diagonal", T(3), 0, 0, -1),
]
test_eager = matches_eager(CALLS)


def test_a_slice_is_a_formula():
    (N,) = dims("N", min=0)
    assert infer(aten.slice.Tensor, T(N), 0, 0, 9).shape == (minimum(N, 9),)
    assert infer(aten.slice.Tensor, T(N + 1), 0, 1, OPEN).shape == (N,)


def test_bounds_of_either_sign_need_no_guard():
    N, A, B = dims("N A B", min=0)
    x = T(N + 1)
    graph = torch.fx.Graph()
    tensor, start, end = map(graph.placeholder, "xab")
    graph.output(graph.call_function(aten.slice.Tensor, (tensor, 0, start, end, 2)))
    report = propagate(graph, x, A - 6, B - 6)
    assert not report.guards
    for n, a, b in itertools.product(range(4), range(13), range(13)):
        want, got = torch.empty(n + 1)[a - 6 : b - 6 : 2], report.at({"N": n, "A": a, "B": b})
        assert (got.shape, got.storage_offset) == (want.shape, want.storage_offset())


def test_chunks_of_a_multiple_need_no_guard():
    (D,) = dims("D")
    report = run(call("chunk", T(3 * D), 3), [T(3 * D)])
    assert ([x.shape for x in report.outputs], report.guards) == ([(D,)] * 3, ())


@pytest.mark.parametrize(("name", "argument", "hint"), [("split.Tensor", 3, 8), ("chunk", 4, 8), ("chunk", 4, 9)])
def test_splitting_guards_only_the_number_of_pieces(name, argument, hint):
    (N,) = dims("N")
    splitting = call(name, T(N), argument)
    report = run(splitting, splitting.tensors, {"N": hint})
    for n in range(1, 30):
        assert report.holds({"N": n}) == (len(splitting.op(torch.empty(n), argument)) == len(report.outputs))


def test_a_number_of_sections_in_a_tensor_is_undecided():
    with pytest.raises(Undecided):
        infer(aten.tensor_split.tensor_indices_or_sections, T(6), T(dtype=i64))


@pytest.mark.parametrize(
    ("op", "arguments"),
    [
        (aten.unbind.int, ()),
        (aten.split.Tensor, (1,)),
        (aten.chunk.default, (10**9,)),
        (aten.tensor_split.sections, (10**9,)),
        (aten.tensor_split.tensor_indices_or_sections, (T(10**9, dtype=i64),)),
    ],
)
def test_more_results_than_memory_holds_are_refused_at_once(op, arguments):
    with pytest.raises(UnsupportedOp, match="results is not supported: the limit is 1,048,576"):
        infer(op, T(10**12), *arguments)
