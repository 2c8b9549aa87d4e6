import pytest
import torch
from torch import nn
from torch._higher_order_ops import map as map_op
from torch._higher_order_ops import scan, while_loop
from torch.export import Dim as ExportDim
from torch.export import export

from meta_kernels import ShapeError, propagate
from symbolic import dims
from tests.harness import T, bf16, f16
from tests.tracing.eager import assert_like_eager

(S,) = dims("S")


@torch.library.custom_op("test_higher_order::scale_", mutates_args=["x"])
def scale_(x: torch.Tensor, by: float) -> torch.Tensor:
    return x.mul_(by).sum(1)


scale_.register_fake(lambda x, by: x.new_empty(x.shape[0]))


class Calls(nn.Module):
    def __init__(self, fn):
        super().__init__()
        self.fn = fn

    def forward(self, x):
        return self.fn(x)


def exported(fn):
    return export(Calls(fn), (torch.ones(5, 4),), dynamic_shapes=({0: ExportDim.DYNAMIC},))


def without_grad(x):
    with torch.no_grad():
        y = x.t() * 2
    return y + 1


def cast(x):
    with torch.autocast("cpu", dtype=bf16):
        y = x @ x.t()
        with torch.autocast("cpu", enabled=False):
            z = x @ x.t()
    return y, z, x @ x.t()


def mutated(x):
    y = x.clone()
    return scale_(y[:, 1:], 2.0), y


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: torch.cond(x.sum() > 0, lambda y: y.sin(), lambda y: y.cos(), (x,)),
        lambda x: while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y * 2), (torch.tensor(0), x)),
        lambda x: scan(lambda carry, row: (carry + row, row[:2].clone()), x[0].clone(), x),
        lambda x: map_op(lambda row, other: row[:, None] * other, x, x[0].clone()),
        without_grad,
        cast,
        mutated,
    ],
)
def test_like_eager(fn):
    program = exported(fn)
    for form in (program, program.run_decompositions({})):
        assert_like_eager(propagate(form, T(S, 4)), form.module(), [T(S, 4)], {"S": 2}, {"S": 7})


def test_a_cond_on_sizes_is_a_guard():
    program = exported(
        lambda x: torch.cond(x.shape[0] > 4, lambda y: y[:, :1].clone(), lambda y: y[:, :3].clone(), (x,))
    )
    report = propagate(program, T(S, 4))
    assert (report.outputs.shape, list(map(str, report.guards))) == ((S, 1), ["S >= 5"])
    assert report.at({"S": 3}).shape == (3, 3)


def test_a_cond_on_values_may_give_either_size():
    program = exported(lambda x: torch.cond(x.sum() > 0, lambda y: y[:, :1].clone(), lambda y: y[:, :3].clone(), (x,)))
    rows, columns = propagate(program, T(S, 4)).outputs.shape
    assert (rows, columns.min, columns.max) == (S, 1, 3)


def test_an_error_in_a_body_is_found():
    weight = torch.ones(4, 4)
    program = exported(lambda x: torch.cond(x.sum() > 0, lambda y: y.sin(), lambda y: y @ weight, (x,)))
    with pytest.raises(ShapeError, match="dtype"):
        propagate(program, T(S, 4, dtype=f16))
