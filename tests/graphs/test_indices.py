"""An ATen graph's indices are checked as a trace's are."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from torch.fx.experimental.proxy_tensor import make_fx

from meta_kernels import ShapeError, propagate
from meta_kernels.testing import verify
from symbolic import dims
from tests.harness import T, i64
from tests.models import FAMILIES, FirstOutput
from tests.tracing.test_extents import INDICES, USES, overwritten_through_a_view, positions, succeeds

N, M, B, S = dims("N M B S")


def graph_of(program):
    return make_fx(program, tracing_mode="symbolic")(torch.zeros(3), torch.zeros(9, 2))


@pytest.mark.parametrize(
    ("index", "use"),
    [
        *((index, "embedding") for index in sorted(INDICES.keys() - {"in place", "constant"})),
        *(("shifted", use) for use in list(USES)[1:]),
    ],
)
def test_requirements_are_eagers(index, use):
    def program(x, table):
        return USES[use](table, INDICES[index](x))

    graph = graph_of(program)
    for n, m in itertools.product(range(1, 6), repeat=2):
        works = succeeds(lambda n=n, m=m: program(torch.zeros(n), torch.zeros(m, 2)))
        assert succeeds(lambda n=n, m=m: propagate(graph, T(N), T(M, 2), hints={"N": n, "M": m})) == works, (n, m)


def test_indices_that_may_be_overwritten_require_nothing():
    graph = graph_of(lambda x, table: F.embedding(overwritten_through_a_view(x), table))
    assert propagate(graph, T(N), T(4, 2)).holds({"N": 1000})


def test_equal_specs_with_other_indices_are_each_checked():
    graph = graph_of(lambda x, table: (F.embedding(positions(x), table), F.embedding(positions(x) + 1, table)))
    with pytest.raises(ShapeError, match=r"aten\.embedding: index 4 is out of range for size 4"):
        propagate(graph, T(4), T(4, 2))


def test_an_exported_models_position_table_bounds_its_length():
    model, free = FirstOutput(FAMILIES["gpt2"].build().eval()), torch.export.Dim.DYNAMIC
    program = torch.export.export(model, (torch.zeros(2, 5, dtype=i64),), dynamic_shapes=({0: free, 1: free},))
    verdict = verify(program, T(B, S, dtype=i64))
    assert (verdict.status, verdict.counterexample["S"]) == ("refuted", 1025)


def test_a_long_chain_of_indices_is_followed():
    def program(x, table):
        index = positions(x)
        for _ in range(500):
            index = index + 1
        return F.embedding(index, table)

    assert list(map(str, propagate(graph_of(program), T(N), T(504, 2)).requirements)) == ["N <= 4"]
