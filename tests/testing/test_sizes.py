import itertools

import pytest
import torch
from torch import nn

from meta_kernels import TensorSpec
from meta_kernels.testing import verify
from symbolic import Dim, dims, evaluate

B, H, W, S = dims("B H W S")
BODY = nn.Sequential(nn.Conv2d(1, 2, 5), nn.MaxPool2d(2), nn.Conv2d(2, 2, 5), nn.MaxPool2d(2))
HEAD = nn.Linear(2 * 4 * 4, 10)
IMAGES = TensorSpec((B, 1, H, W))


def lenet(x):
    return HEAD(BODY(x).flatten(1))


def runs(height, width):
    try:
        lenet(torch.zeros(1, 1, height, width))
    except RuntimeError:
        return False
    return True


@pytest.fixture(scope="module")
def verdict():
    return verify(lenet, IMAGES)


def test_a_lenets_condition_is_the_ranges_at_which_eager_runs(verdict):
    assert "(28 <= H <= 31 and 28 <= W <= 31)" in str(verdict.works_if)
    assert "such as B=1, H=28, W=28" in str(verdict)
    assert verdict.is_exhaustive
    for height, width in itertools.product([1, 15, 16, 19, 20, 23, 27, 28, 31, 32, 44, 48, 76, 80], repeat=2):
        assert evaluate(verdict.works_if, {"H": height, "W": width}) == runs(height, width)


def test_a_view_that_must_keep_the_batch_has_the_same_condition(verdict):
    assert verify(lambda x: HEAD(BODY(x).view(-1, 32)), IMAGES, returns=(B, 10)).works_if is verdict.works_if


def test_the_least_sizes(verdict):
    assert verdict.sizes() == [{"B": 1, "H": 28, "W": 28}]


def test_the_nearest_sizes(verdict):
    assert verdict.sizes(near={"B": 8, "H": 32, "W": 32}) == [{"B": 8, "H": 31, "W": 31}]
    assert verdict.sizes(near={"H": 29, "W": 30}) == [{"B": 1, "H": 29, "W": 30}]
    assert verdict.sizes(near={"W": 40}, within={"H": 29}) == [{"B": 1, "H": 29, "W": 31}]


def test_sizes_that_are_equally_near_are_all_given():
    found = verify(lambda x: x.view(-1, 8), TensorSpec((S,)))
    assert found.sizes(near={"S": 100}) == [{"S": 96}, {"S": 104}]


def test_all_sizes_in_a_range(verdict):
    found = verdict.sizes(within={"H": range(18, 34), "W": [22, 28, 45]})
    assert [(s["H"], s["W"]) for s in found] == [(h, w) for h in range(18, 34) for w in (22, 28, 45) if runs(h, w)]
    assert verdict.sizes(within={"H": [20, 24]}) == [{"B": 1, "H": 20, "W": 44}]


def test_sizes_keep_to_the_bounds_and_assumptions():
    n = Dim("n", max=40, multiple_of=4)
    found = verify(lambda x: x.view(-1, 6), TensorSpec((n,)), assume=[n > 12])
    assert found.sizes(within={"n": range(100)}) == [{"n": 24}, {"n": 36}]
    assert found.sizes(near={"n": 1000}) == [{"n": 36}]


def test_a_program_that_never_works_has_no_sizes():
    assert verify(lambda x: x @ x.new_ones(5), TensorSpec((S, 4))).sizes(near={"S": 3}) == []


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"near": {"Z": 3}}, ValueError, "the dimensions are: B, H, W"),
        ({"near": {"H": 2.5}}, TypeError, "an int for H"),
        ({"near": 224}, TypeError, "sizes by name"),
        ({"within": {"H": "28"}}, TypeError, "range or list"),
        ({"within": {"H": range(10**5), "W": range(10**5)}}, ValueError, "narrow it"),
    ],
)
def test_bad_input(verdict, arguments, error, words):
    with pytest.raises(error, match=words):
        verdict.sizes(**arguments)


def test_a_counterexample_near_the_hints(verdict):
    assert verdict.counterexample == {"B": 1, "H": 1, "W": 1}
    nearby = verdict.near({"B": 4, "H": 30, "W": 28})
    assert nearby.counterexample == {"B": 4, "H": 30, "W": 27}
    assert not runs(30, 27)
    assert nearby.origin.op == "aten.linear"
    assert str(verdict.near({"H": 224, "W": 224})).startswith("refuted at B=1, H=224, W=224")


def test_a_proof_has_no_counterexample_near_anything():
    assert verify(torch.relu, IMAGES).near({"H": 5}).counterexample is None


def test_a_search_that_stopped_says_so():
    found = verify(lambda x: sum(x[step] for step in range(len(x))), TensorSpec((S,)))
    assert not found.is_exhaustive
    assert "only the part that was searched" in str(found)
