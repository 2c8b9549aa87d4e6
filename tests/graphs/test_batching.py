import pytest
import torch
from torch import nn

from meta_kernels import ShapeError, propagate
from symbolic import dims
from tests.harness import T, boolean
from tests.tracing.eager import assert_like_eager

B, S = dims("B S")


class Masks(nn.Module):
    def forward(self, x, weight):
        def allowed(row, key):
            return torch.mul(row[:2], weight.sum(1)).sum() >= key

        keys = torch.arange(x.shape[1])
        return torch.vmap(torch.vmap(allowed, (None, 0)), (0, None))(x, keys).logical_not()


@pytest.fixture(scope="module")
def program():
    free = torch.export.Dim.DYNAMIC
    return torch.export.export(Masks(), (torch.ones(3, 4), torch.ones(2, 5)), dynamic_shapes=({0: free, 1: free}, None))


def test_nested_vmaps(program):
    inputs = [T(B, S), T(2, 5)]
    report = propagate(program, *inputs)
    assert report.outputs.shape == (B, S)
    assert (report["_add_batch_dim"], report["ge"]) == (T(S), T(dtype=boolean))
    assert_like_eager(report, Masks(), inputs, {"B": 2, "S": 7}, {"B": 5, "S": 3})


def test_an_error_inside_names_its_node_and_leaves_the_vmap(program):
    with pytest.raises(ShapeError, match="cuda") as caught:
        propagate(program, T(B, S), T(2, 5, device="cuda"))
    assert caught.value.report.failed_step.name == "mul"
    assert torch.vmap(torch.sum)(torch.ones(2, 3)).tolist() == [3, 3]
    assert not torch._C._are_functorch_transforms_active()
