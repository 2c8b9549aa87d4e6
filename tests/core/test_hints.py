import pytest
import torch

from meta_kernels import ShapeError, TensorSpec, trace
from symbolic import Dim, dims

B, S, H, W = dims("B S H W")


def shrinks_to_nothing(x):
    rows = []
    while x.shape[0] > 0:
        rows.append(x[0])
        x = x[1:]
    return rows


@pytest.mark.parametrize(
    ("fn", "shape", "most"),
    [
        (lambda x: x.unbind(0), (S, 4), 16),
        (lambda x: x.flatten(0, 1).split(1), (B, S, 4), 16),
        (lambda x: x.split(8, dim=1), (B, S), 16),
        (lambda x: [x[..., at] for at in range(x.shape[-1])], (B, S), 16),
        (lambda x: list(x.flatten()), (B, H, W), 16),
        (lambda x: x.unbind(0), (Dim("long", min=40), 4), 64),
        (shrinks_to_nothing, (S, 4), 64),
    ],
)
def test_a_count_of_results_or_iterations_is_small_and_not_degenerate(fn, shape, most):
    assert 2 <= len(trace(fn, TensorSpec(shape)).outputs) <= most


def test_the_users_hint_decides_a_count():
    assert len(trace(torch.unbind, TensorSpec((S, 4)), hints={"S": 200}).outputs) == 200
    assert len(trace(shrinks_to_nothing, TensorSpec((S, 4)), hints={"S": 70}).outputs) == 70


def test_other_dimensions_stay_large():
    report = trace(lambda x: (x.unbind(0), x.sum() if x.shape[1] > 500 else x), TensorSpec((B, S)))
    assert report.outputs[1].shape == ()


def test_a_small_count_keeps_to_the_path_so_far():
    report = trace(lambda x: x.unbind(0) if x.shape[0] > 100 else None, TensorSpec((S,)))
    assert 100 < len(report.outputs) <= 256
    assert report.holds({"S": len(report.outputs)})


def test_a_small_count_keeps_to_the_layouts_so_far():
    def pooled(x):
        y = torch.nn.functional.avg_pool2d(x.permute(0, 3, 1, 2), 16)
        return y, int(x.shape[1])

    report = trace(pooled, TensorSpec((B, H, H, 4)))
    sizes = {"B": 2, "H": report.outputs[1]}
    assert report.holds(sizes)
    assert report.at(sizes)[0].stride == pooled(torch.zeros(2, sizes["H"], sizes["H"], 4))[0].stride()


def test_a_program_that_fails_at_a_small_count_runs_at_a_larger_one():
    report = trace(lambda x: x.narrow(0, int(x.shape[0]) - 100, 100), TensorSpec((S,)))
    assert report.outputs.shape == (100,)


def test_a_program_that_fails_at_every_count_is_refused():
    with pytest.raises(ShapeError, match="4 is not 5"):
        trace(lambda x: x.unbind(0)[0] @ x.new_ones(5), TensorSpec((S, 4)))
