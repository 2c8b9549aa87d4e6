"""What code reads from a tensor that needs no data."""

import pytest
import torch

from meta_kernels import trace
from symbolic import dims
from tests.harness import T, i64

B, S = dims("B S")


def is_one_run(positions):
    """As transformers asks it."""
    steps = torch.diff(positions, prepend=positions[:, :1] - 1, dim=-1)
    return ((steps != 1).cumsum(-1)[:, -1] == 0).all()


@pytest.mark.parametrize(
    ("test", "guards"),
    [
        (lambda b, s: is_one_run(torch.arange(s).expand(b, s) + 3), []),
        (lambda b, s: torch.ones(b, s, dtype=torch.bool).all(), []),
        (lambda b, s: torch.ones(b, s).sum() > 0, []),
        (lambda b, s: (torch.arange(s) >= 8).any(), ["S >= 9"]),
    ],
)
def test_a_test_of_such_values_is_a_condition_on_sizes(test, guards):
    report = trace(lambda x: x[0] if test(*x.shape) else x, T(B, S), hints={"B": 2, "S": 12})
    assert report.outputs.shape == (S,) and list(map(str, report.guards)) == guards and not report.assumptions


def test_values_with_no_formula_pin_their_sizes():
    report = trace(lambda x: x[0] if torch.arange(1, x.shape[1]).prod() == 24 else x, T(B, S), hints={"S": 5})
    assert report.outputs.ndim == 1 and list(map(str, report.guards)) == ["S == 5"]
    report = trace(lambda x: x.new_zeros(torch.arange(x.shape[1]).numpy().sum()), T(B, S), hints={"S": 5})
    assert report.outputs.shape == (10,) and list(map(str, report.guards)) == ["S == 5"]


def test_an_integer_that_is_read_has_the_bounds_that_the_shapes_give():
    (longest,) = trace(lambda ids: ids.ne(0).sum(1).max().item(), T(B, S, dtype=i64)).unknowns
    assert (longest.low, longest.limit) == (0, S)
