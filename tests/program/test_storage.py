"""What depends on shared memory comes out as in eager: at generic hints, and where a size is 1."""

import itertools

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from meta_kernels import ShapeError, TensorSpec, propagate, trace
from meta_kernels.tensors.trees import leaves
from meta_kernels.testing import verify
from symbolic import dims, evaluate
from tests.harness import T
from tests.program.storage_cases import CASES

B, S = dims("B S")
GRID = [{"B": b, "S": s} for b, s in itertools.product((1, 3), (1, 2, 3, 11))]


def in_eager(program, sizes):
    try:
        return [x.shape for x in leaves(program(torch.rand(sizes["B"], sizes["S"], 4)))]
    except (RuntimeError, IndexError):
        return None


@pytest.mark.parametrize("name", CASES)
def test_reports_and_verdicts_are_eagers(name):
    program = CASES[name]
    truth = [in_eager(program, sizes) for sizes in GRID]
    for hints in (None, {"B": 1, "S": 3}):
        try:
            report = trace(program, T(B, S, 4), hints=hints)
        except ShapeError:
            assert in_eager(program, hints or {"B": 5, "S": 13}) is None
            continue
        for sizes, shapes in zip(GRID, truth, strict=True):
            if report.holds(sizes):
                assert [x.shape for x in leaves(report.at(sizes))] == shapes, sizes
            else:
                assert shapes is None or not all(evaluate(guard, sizes) for guard in report.guards), sizes
    verdict = verify(program, T(B, S, 4), assume=[B <= 12, S <= 12])
    assert verdict.status == ("refuted" if None in truth else "proved"), verdict
    assert verdict.status == "proved" or in_eager(program, verdict.counterexample) is None


def test_a_copy_whose_source_is_gone_needs_no_guard():
    assert not trace(lambda x: (x * 2).transpose(0, 1).contiguous().relu_(), T(B, S, 4)).guards


def test_differences_of_an_empty_dimension_need_no_condition():
    assert trace(CASES["differences_of_nothing"], T(B, S, 4)).holds({"B": 1, "S": 1})


def test_a_view_of_part_of_the_callers_storage_is_taken_on_trust():
    report = trace(lambda x: x.as_strided((20,), (1,)), TensorSpec((4,), stride=(2,)))
    assert [each.reason for each in report.assumptions] == ["the storage has at least 80 bytes"]


@pytest.mark.parametrize("name", ["shifted", "strided_past_the_end", "strided_from_a_slice", "permuted_onto_itself"])
def test_a_graph_is_checked_too(name):
    graph = make_fx(CASES[name], tracing_mode="symbolic")(torch.ones(3, 5, 4))
    for sizes in GRID:
        try:
            propagate(graph, T(sizes["B"], sizes["S"], 4))
        except ShapeError:
            assert in_eager(graph, sizes) is None, sizes
        else:
            assert in_eager(graph, sizes) is not None, sizes


@pytest.mark.parametrize("hints", [None, {"B": 1, "S": 3}])
def test_a_gradient_that_is_kept_as_a_view_has_its_offset(hints):
    def step(x):
        w = x.detach().requires_grad_()
        torch.cat([x, w], 1).exp().sum().backward()
        return w.grad

    report = trace(step, T(B, S, 4), hints=hints)
    for sizes in GRID:
        assert report.at(sizes).storage_offset == step(torch.ones(*sizes.values(), 4)).storage_offset(), sizes
