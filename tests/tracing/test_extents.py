"""Indices that are made from sizes or constants must be in range, exactly where eager says so."""

import itertools

import pytest
import torch
import torch.nn.functional as F

from meta_kernels import ShapeError, TensorSpec, trace
from symbolic import Dim

N, M = Dim("N", min=0), Dim("M", min=0)


def positions(x):
    return torch.arange(x.shape[0])


def shifted_in_place(x):
    index = positions(x)
    index += 2
    return index


def overwritten_through_a_view(x):
    index = positions(x)
    index[:].zero_()
    return index


INDICES = {
    "range": positions,
    "steps": lambda x: torch.arange(1, 2 * x.shape[0] + 1, 2),
    "backwards": lambda x: torch.arange(x.shape[0], 0, -1),
    "shifted": lambda x: positions(x) - 2,
    "in place": shifted_in_place,
    "mirrored": lambda x: 3 - positions(x),
    "negated": lambda x: -positions(x),
    "scaled": lambda x: positions(x) * 2,
    "halved": lambda x: positions(x) // 2,
    "clamped": lambda x: positions(x).clamp(max=3),
    "moved about": lambda x: positions(x)[None].expand(2, -1).t().contiguous().flatten().int().long().flip(0),
    "relative": lambda x: (positions(x)[:, None] - positions(x)[None] + 2).flatten(),
    "filled": lambda x: torch.full((2,), x.shape[0]),
    "constant": lambda x: torch.tensor([0, 3, -2]),
}
USES = {
    "embedding": lambda table, index: F.embedding(index, table),
    "subscript": lambda table, index: table[index],
    "index_select": lambda table, index: table.index_select(0, index),
    "gather": lambda table, index: table[:, 0].gather(0, index),
    "scatter": lambda table, index: table[:, 0].scatter(0, index, 1.0),
    "index_put": lambda table, index: table.index_put((index,), torch.ones(())),
    "index_fill": lambda table, index: table.index_fill(0, index, 1.0),
    "take": lambda table, index: table.take(index),
}


def succeeds(run):
    try:
        run()
    except (RuntimeError, IndexError):
        return False
    return True


@pytest.mark.parametrize(
    ("index", "use"),
    [*itertools.product(INDICES, ["embedding", "subscript"]), *(("shifted", use) for use in list(USES)[2:])],
)
def test_requirements_are_eagers(index, use):
    def program(x, table):
        return USES[use](table, INDICES[index](x))

    def traced(n, m, **options):
        return trace(program, TensorSpec((n,)), TensorSpec((m, 2)), **options)

    grid = list(itertools.product(range(6), range(1, 6)))
    works = {(n, m): succeeds(lambda n=n, m=m: program(torch.zeros(n), torch.zeros(m, 2))) for n, m in grid}
    assert not all(works.values())
    assert {point: succeeds(lambda point=point: traced(*point)) for point in grid} == works
    if any(works.values()):
        n, m = max(point for point in grid if works[point])
        report = traced(N, M, hints={"N": n, "M": m})
        for (n, m), is_fine in works.items():
            assert succeeds(lambda n=n, m=m: report.at({"N": n, "M": m})) == is_fine, (n, m)


@pytest.mark.parametrize(
    "index", [overwritten_through_a_view, lambda x: positions(x) - positions(x), lambda x: positions(x) % 4]
)
def test_values_that_stay_in_range_require_nothing(index):
    report = trace(lambda x: F.embedding(index(x), torch.zeros(4, 2)), TensorSpec((N,)))
    assert report.holds({"N": 1000})


def test_a_large_known_range_is_checked():
    with pytest.raises(ShapeError, match=r"aten\.embedding: index 512 is out of range for size 512") as caught:
        trace(lambda x: F.embedding(positions(x), torch.zeros(512, 2)), TensorSpec((513,)))
    assert isinstance(caught.value, IndexError) and caught.value.origin.file == __file__


@pytest.mark.parametrize(
    "size",
    [
        lambda n: torch.tensor(n),
        lambda n: torch.tensor([n], dtype=torch.int32)[0] * 2,
        lambda n: torch.scalar_tensor(n, dtype=torch.int64) % 3,
        lambda n: torch.div(n, 4, rounding_mode="trunc"),
        lambda n: torch.div(torch.tensor(n) - 7, 2, rounding_mode="floor") + 4,
        lambda n: torch.arange(n).max() + 1,
        lambda n: torch.arange(n + 1)[1:].min(),
        lambda n: overwritten_through_a_view(torch.ones(n)).max(),
        lambda n: torch.ones(3, n, dtype=torch.bool).sum(1)[0],
        lambda n: (torch.arange(n) + 2)[None].expand(3, -1)[1].min(),
    ],
)
def test_a_size_that_passes_through_a_tensor_is_still_a_formula(size):
    def program(x):
        return x.new_zeros(size(x.shape[0]).item())

    report = trace(program, TensorSpec((Dim("N"),)))
    assert not report.guards and not report.unknowns
    for n in range(1, 10):
        assert report.at({"N": n}).shape == program(torch.zeros(n)).shape


def test_a_branch_on_the_last_position_is_a_guard():
    report = trace(lambda x: x[:8] if positions(x).max() + 1 > 8 else x, TensorSpec((Dim("N"),)))
    assert [str(guard) for guard in report.guards] == ["N >= 9"]


@pytest.mark.parametrize("value", [lambda x: positions(x).prod(), lambda x: (positions(x) % 3).sum()])
def test_a_value_that_is_not_followed_is_a_fresh_symbol(value):
    assert trace(lambda x: value(x).item(), TensorSpec((Dim("N", min=2),))).unknowns
